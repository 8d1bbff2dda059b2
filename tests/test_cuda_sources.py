"""NVRTC compiles every kind of program for old and new GPUs. This needs no GPU."""

import re

import naive
import numpy as np
import pytest

from fastkde import Kernel
from fastkde._backends.gpu import (
    batch_programs,
    lattice_programs,
    pair_programs,
    programs,
    screen_programs,
)
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._model.kernels import Projection
from fastkde._model.profiles import PROFILES
from fastkde._tuning.backends import MOST_TENSOR_AXES

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC is packaged for Linux only")
GAUSSIAN = Kernel("gaussian")


def loop(d, distance, dtype="f8", kernel=GAUSSIAN, **options):
    return PairLoopSpec(
        kernel=kernel.spec(d),
        d=d,
        distance=distance,
        dtype=np.dtype(dtype),
        exp_error=1e-5 if dtype == "f4" else 2e-14,
        **options,
    )


def compile_for(architecture, program):
    """Returns the log, in which the assembler reports each kernel's registers."""
    _, handle = nvrtc.nvrtcCreateProgram(program.source.encode(), program.file.encode(), 0, [], [])
    options = [*programs.OPTIONS, "-ftz=true", f"-arch={architecture}"]  # CuPy adds the last two
    options.append("--ptxas-options=-v")
    (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), [each.encode() for each in options])
    _, log_size = nvrtc.nvrtcGetProgramLogSize(handle)
    log = bytearray(log_size)  # NVRTC writes into it, and short `bytes` are shared
    nvrtc.nvrtcGetProgramLog(handle, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    _, code_size = nvrtc.nvrtcGetCUBINSize(handle)
    assert code_size > 0
    nvrtc.nvrtcDestroyProgram(handle)
    return log.decode()


LOOPS = {
    "adaptive product": loop(2, "difference", "f4", Kernel("exponential", True), adaptive=True),
    "high order": loop(16, "difference", kernel=Kernel("gaussian", True, 7), adaptive=True),
    "compact high order": loop(2, "subtract_first", kernel=Kernel("biweight", False, 5)),
    "residuals": loop(8, "subtract_first", full_matrix=True, has_residual=True, adaptive=True),
    "large matrix": loop(300, "subtract_first", full_matrix=True),
    "hessian": loop(3, "difference", derivatives=(0, 2)),
    "many moments": loop(6, "difference", derivatives=(6,)),
    "directions": loop(2, "subtract_first", kernel=Kernel("exponential"), derivatives=(0, 1)),
    "product slots": loop(2, "subtract_first", kernel=Kernel("triweight", True), derivatives=(2,)),
    "rooted": loop(
        1, "difference", kernel=Kernel(Projection(PROFILES["biweight"].projected(1), 1))
    ),
}
SWEEP = {}
for name in naive.PROFILES:
    SWEEP[name] = loop(3, "difference", kernel=Kernel(name))
    SWEEP[f"{name} product"] = loop(3, "difference", kernel=Kernel(name, True))
for d in (1, 16, 768):
    for distance in ("difference", "expanded"):
        for dtype in ("f4", "f8"):
            SWEEP[f"{distance} {d} {dtype}"] = loop(d, distance, dtype)

QUICK = {
    *LOOPS,
    "gaussian",
    "uniform",
    "epanechnikov product",
    "difference 1 f4",
    "expanded 16 f4",
    "expanded 768 f8",
}


def direct_sum_cases():
    """Every variant of every loop would take too long, so the loops take them in turn."""
    for number, (name, spec) in enumerate((SWEEP | LOOPS).items()):
        for architecture in ("sm_75", "sm_90"):
            is_quick = name == "gaussian" or (name in QUICK and architecture == "sm_90")
            marks = [] if is_quick else [pytest.mark.slow]
            yield pytest.param(spec, number, architecture, id=f"{name}-{architecture}", marks=marks)


@pytest.mark.parametrize(("spec", "number", "architecture"), list(direct_sum_cases()))
def test_direct_sums(spec, number, architecture):
    is_even = number % 2 == 0
    pruned = pair_programs.pairs(
        spec, pruned=not spec.expanded, excluding=is_even, few_points=False, equal_weights=False
    )
    plain = pair_programs.pairs(
        spec, pruned=False, excluding=not is_even, few_points=number % 3 == 0, equal_weights=True
    )
    compile_for(architecture, pruned)
    compile_for(architecture, plain)


@pytest.mark.parametrize("architecture", [pytest.param("sm_75", marks=pytest.mark.slow), "sm_90"])
@pytest.mark.parametrize(
    ("spec", "stored"),
    [
        (loop(2, "subtract_first", full_matrix=True), "f8"),
        (loop(40, "subtract_first", kernel=Kernel("biweight", True, 3)), "f4"),
        (loop(1, "subtract_first", kernel=Kernel("exponential"), has_residual=True), "f8"),
    ],
    ids=["gaussian", "product", "residuals"],
)
def test_batches(spec, stored, architecture):
    compile_for(architecture, batch_programs.sums(spec, spec.d == 1, np.dtype(stored)))
    compile_for(architecture, batch_programs.moments(np.dtype(stored), spec.has_residual))


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("d", [1, 2, 3])
def test_lattice(d, architecture):
    compile_for(architecture, lattice_programs.lattice(d))


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])  # older GPUs are never given it
@pytest.mark.parametrize("d", [5, 32, 33, 100, MOST_TENSOR_AXES])
def test_tensor_cores(d, architecture):
    compile_for(architecture, pair_programs.tensor(loop(d, "tensor", "f4"), excluding=d % 2 == 0))


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("equal_weights", [False, True])
def test_one_look_for_each_tile(equal_weights, architecture):
    spec = loop(2, "difference", "f4")
    program = pair_programs.pairs(
        spec, pruned=False, excluding=True, few_points=False, equal_weights=equal_weights
    )
    compile_for(architecture, program)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_finishing(dtype, architecture):
    compile_for(architecture, pair_programs.finishing(np.dtype(dtype)))


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize(
    ("dtype", "variant"),
    [
        ("f4", {"squared": True, "compact": False, "orders": (0,), "alike": True}),
        ("f8", {"squared": False, "compact": False, "orders": (0, 1), "alike": False}),
        ("f8", {"squared": True, "compact": True, "orders": (2,), "alike": False}),
    ],
)
def test_screen(dtype, variant, architecture):
    compile_for(architecture, screen_programs.screen(np.dtype(dtype), **variant))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_parameters_are_read_from_the_declaration(dtype):
    spec = loop(2, "difference", dtype)
    program = pair_programs.pairs(
        spec, pruned=False, excluding=False, few_points=False, equal_weights=False
    )
    parameters = program.parameters("sum_pairs")
    assert parameters[0] == programs.Parameter("coordinates", np.dtype(dtype), is_pointer=True)
    assert parameters[-1] == programs.Parameter("out", np.dtype("f8"), is_pointer=True)
    assert programs.Parameter("start", np.dtype("i8"), is_pointer=False) in parameters
    assert programs.Parameter("leave_out", np.dtype("i8"), is_pointer=True) in parameters


def assert_stays_in_registers(log):
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}, log


@pytest.mark.parametrize("architecture", [pytest.param("sm_75", marks=pytest.mark.slow), "sm_90"])
@pytest.mark.parametrize(
    "spec",
    [
        loop(16, "expanded", "f4", derivatives=(0, 1)),
        loop(16, "expanded", "f8", derivatives=(0, 1)),
        loop(8, "difference", "f4", derivatives=(0, 1)),
        loop(4, "difference", far_tiles=True),
        loop(8, "difference", far_tiles=True),
    ],
    ids=lambda spec: f"{spec.distance}-{spec.d}-{spec.dtype}",
)
def test_gradients_and_far_tiles_stay_in_registers(spec, architecture):
    program = pair_programs.pairs(
        spec, pruned=not spec.expanded, excluding=True, few_points=False, equal_weights=False
    )
    assert_stays_in_registers(compile_for(architecture, program))


@pytest.mark.parametrize("architecture", [pytest.param("sm_75", marks=pytest.mark.slow), "sm_90"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("derivatives", [(), (0, 1)])
def test_the_library_s_blocks(derivatives, dtype, architecture):
    spec = loop(768, "library", dtype, derivatives=derivatives)
    program = pair_programs.library(spec, excluding=not derivatives)
    assert_stays_in_registers(compile_for(architecture, program))
