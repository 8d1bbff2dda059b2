"""The CUDA programs for the passes. Needs no GPU or CuPy."""

import functools
from typing import Any

import numpy as np

from fastkde._backends.gpu.programs import Program
from fastkde._margins.jobs import LARGEST_EXPONENT
from fastkde._tuning.backends import THREADS
from fastkde._tuning.model import SAMPLES_FOR_MIDDLE
from fastkde._tuning.passes import SURVEY_ROWS_AHEAD, SURVEY_TILE_AXES

REALS = {np.dtype(np.float32): "float", np.dtype(np.float64): "double"}


def tile_width(d: int) -> int:
    return min(d, SURVEY_TILE_AXES)


@functools.cache
def survey(d: int, dtype: np.dtype[Any], with_sums: bool) -> Program:
    """For a table of this dtype."""
    macros = {
        "REAL": REALS[dtype],
        "D": d,
        "WIDTH": tile_width(d),
        "WITH_SUMS": with_sums,
        "AHEAD": SURVEY_ROWS_AHEAD,
        "THREADS": THREADS,
        "SAMPLES_FOR_MIDDLE": SAMPLES_FOR_MIDDLE,
    }
    return Program("survey.cu", macros)


@functools.cache
def finish(dtype: np.dtype[Any]) -> Program:
    """For results of this dtype."""
    return Program("finish.cu", {"REAL": REALS[dtype], "LARGEST_EXPONENT": float(LARGEST_EXPONENT)})
