"""The CUDA programs for many small groups. Needs no GPU or CuPy."""

import functools
from typing import Any

import numpy as np

from fastkde._backends import batch_loops
from fastkde._backends.gpu import pair_programs
from fastkde._backends.gpu.pass_programs import REALS
from fastkde._backends.gpu.programs import Program
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._tuning.backends import THREADS


@functools.cache
def sums(loop: PairLoopSpec, excluding: bool, stored: np.dtype[Any]) -> Program:
    """`stored` is the samples' dtype."""
    pairs = pair_programs.pairs(
        loop,
        pruned=False,
        excluding=excluding,
        few_points=False,
        equal_weights=False,
        stored=stored,
    )
    return Program("batch.cu", pairs.macros | {"POINTS": 1})


@functools.cache
def moments(stored: np.dtype[Any], has_residual: bool) -> Program:
    macros = {
        "STORED": REALS[stored],
        "HAS_RESIDUAL": has_residual,
        "THREADS": THREADS,
        "ORIGIN_ROW": batch_loops.ORIGIN_ROW,
        "OFFSETS_ROW": batch_loops.OFFSETS_ROW,
        "FIRST_PRODUCTS_ROW": batch_loops.FIRST_PRODUCTS_ROW,
    }
    return Program("batch_moments.cu", macros)
