"""NVRTC compiles the programs that sum values. This needs no GPU."""

import numpy as np
import pytest
from test_cuda_sources import assert_stays_in_registers, compile_for, loop

from fastkde import Kernel
from fastkde._backends.gpu import pair_programs, screen_programs
from fastkde._tuning.backends import MOST_HELD_VALUES

pytestmark = pytest.mark.parametrize(
    "architecture", [pytest.param("sm_75", marks=pytest.mark.slow), "sm_90"]
)


@pytest.mark.parametrize(
    ("d", "distance", "dtype", "kernel"),
    [
        (8, "difference", "f8", "gaussian"),
        pytest.param(16, "expanded", "f4", "gaussian", marks=pytest.mark.slow),
        pytest.param(16, "expanded", "f8", "gaussian", marks=pytest.mark.slow),
        pytest.param(2, "subtract_first", "f8", "biweight", marks=pytest.mark.slow),
    ],
)
def test_a_thread_s_sums_stay_in_registers(d, distance, dtype, kernel, architecture):
    spec = loop(d, distance, dtype, Kernel(kernel), value_columns=MOST_HELD_VALUES)
    program = pair_programs.pairs(
        spec, pruned=not spec.expanded, excluding=False, few_points=False, equal_weights=False
    )
    assert_stays_in_registers(compile_for(architecture, program))


def test_the_library_s_blocks(architecture):
    spec = loop(768, "library", "f4", value_columns=100)
    compile_for(architecture, pair_programs.library(spec, excluding=False))


def test_the_screen(architecture):
    variant = {"squared": True, "compact": False, "orders": (0,), "alike": True, "has_values": True}
    compile_for(architecture, screen_programs.screen(np.dtype("f4"), **variant))
