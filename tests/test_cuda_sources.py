"""NVRTC compiles every kind of program for old and new GPUs. This needs no GPU."""

import naive
import numpy as np
import pytest

from fastkde import Kernel
from fastkde._backends.gpu import programs
from fastkde._backends.protocol import PairLoopSpec
from fastkde._model.kernels import Projection
from fastkde._model.profiles import PROFILES

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC is packaged for Linux only")
GAUSSIAN = Kernel("gaussian")


def loop(d, distance, dtype="f8", kernel=GAUSSIAN, **switches):
    return PairLoopSpec(
        kernel.shape(d), d, distance, np.dtype(dtype), 1e-5 if dtype == "f4" else 2e-14, **switches
    )


def compile_for(architecture, program):
    _, handle = nvrtc.nvrtcCreateProgram(program.source.encode(), program.file.encode(), 0, [], [])
    options = [
        option.encode() for option in (*programs.OPTIONS, "-ftz=true", f"-arch={architecture}")
    ]
    (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), options)
    log = bytearray(
        nvrtc.nvrtcGetProgramLogSize(handle)[1]
    )  # NVRTC writes into it, and short `bytes` are shared
    nvrtc.nvrtcGetProgramLog(handle, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert nvrtc.nvrtcGetCUBINSize(handle)[1] > 0
    nvrtc.nvrtcDestroyProgram(handle)


LOOPS = [
    *(
        loop(3, "difference", kernel=Kernel(name, product))
        for name in naive.PROFILES
        for product in (False, True)
    ),
    *(
        loop(d, distance, dtype)
        for d in (1, 16, 768)
        for distance in ("difference", "expanded")
        for dtype in ("f4", "f8")
    ),
    loop(2, "difference", "f4", Kernel("exponential", True), adaptive=True),
    loop(16, "difference", kernel=Kernel("gaussian", True, 7), adaptive=True),
    loop(2, "subtract_first", kernel=Kernel("biweight", False, 5)),
    loop(8, "subtract_first", mixing=True, split=True, adaptive=True),
    loop(300, "subtract_first", mixing=True),
    loop(3, "difference", orders=(0, 2)),
    loop(6, "difference", orders=(6,)),
    loop(2, "subtract_first", kernel=Kernel("exponential"), orders=(0, 1)),
    loop(2, "subtract_first", kernel=Kernel("triweight", True), orders=(2,)),
    loop(1, "difference", kernel=Kernel(Projection(PROFILES["biweight"].projected(1), 1))),
]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("number", range(len(LOOPS)))
def test_direct_sums(number, architecture):
    compile_for(
        architecture,
        programs.pairs(LOOPS[number], not LOOPS[number].expanded, number % 2 == 0, False),
    )
    compile_for(
        architecture, programs.pairs(LOOPS[number], False, number % 2 == 1, number % 3 == 0)
    )


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("d", [1, 2, 3])
def test_lattice(d, architecture):
    compile_for(architecture, programs.lattice(d))


@pytest.mark.parametrize(
    "architecture", ["sm_80", "sm_90"]
)  # older GPUs are never given this program
@pytest.mark.parametrize("d", [5, 32, 33, 100, programs.MOST_TENSOR_AXES])
def test_tensor_cores(d, architecture):
    compile_for(architecture, programs.tensor(loop(d, "tensor", "f4"), d % 2 == 0))
