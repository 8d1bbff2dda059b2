"""The CUDA program for the screen. Needs no GPU or CuPy."""

import functools
from typing import Any

import numpy as np

from fastkde._backends.gpu.pass_programs import REALS
from fastkde._backends.gpu.programs import WARP, Macros, Program
from fastkde._margins.backends import SMALLEST_DIVISOR
from fastkde._tuning.backends import THREADS
from fastkde._tuning.screen_loops import GPU_LOADS


@functools.cache
def screen(
    dtype: np.dtype[Any],
    *,
    squared: bool,
    compact: bool,
    orders: tuple[int, ...],
    alike: bool,
    has_values: bool = False,
) -> Program:
    """For samples of this dtype, in any dimension."""
    macros: Macros = {
        "REAL": REALS[dtype],
        "THREADS": THREADS,
        "WARP": WARP,
        "SQUARED": squared,
        "COMPACT": compact,
        "VALUE": 0 in orders,
        "GRADIENT": 1 in orders,
        "HESSIAN": 2 in orders,
        "HAS_VALUES": has_values,
        "ALIKE": alike,
        "LOADS": GPU_LOADS,
        "SMALLEST_DIVISOR": SMALLEST_DIVISOR,
    }
    return Program("screen.cu", macros)
