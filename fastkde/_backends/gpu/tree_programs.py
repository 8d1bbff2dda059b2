"""The CUDA program for whitening, ordering and boxing. Needs no GPU or CuPy."""

import functools
from typing import Any

import numpy as np

from fastkde._backends.gpu.programs import Macros, Program
from fastkde._backends.tree_loops import EMPTY_NODE_SCALE, WEIGHTLESS_LOG_PEAK
from fastkde._tuning import tree as tuning


@functools.cache
def tree(dtype: np.dtype[Any]) -> Program:
    """It writes coordinates and nodes of this dtype, in any dimension."""
    macros: Macros = {
        "REAL": "float" if dtype == np.float32 else "double",
        "KEYS_PER_BLOCK": tuning.KEYS_PER_BLOCK,
        "SHARED_KEYS": tuning.SHARED_KEYS,
        "EMPTY_NODE_SCALE": EMPTY_NODE_SCALE,
        "WEIGHTLESS_LOG_PEAK": WEIGHTLESS_LOG_PEAK,
    }
    return Program("tree.cu", macros)
