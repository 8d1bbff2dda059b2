"""The tolerances that apply where the caller names none."""

from typing import Any

import numpy as np

from fastkde._margins.direct import LEAST_FLOAT32_RTOL

# The accuracy that the manual promises by default. It is a convention, and is derived from nothing.
DOUBLE_RTOL = 1e-6

# For float32 results that PyTorch may differentiate. Being below `LEAST_FLOAT32_RTOL`, it keeps
# the arithmetic of both passes in float64.
DIFFERENTIABLE_SINGLE_RTOL = 1e-5

# Up to this many pairs, a differentiable sum takes every pair, so that finite differences see a
# smooth function.
MOST_PAIRS_SUMMED_EXACTLY = 10**6

# The drop-ins' default, as their originals are exact by default. Below this the lattice's rounding
# bound fails, and the time grows with n * m.
NEARLY_EXACT_RTOL = 1e-10

# What summing every pair achieves, by accuracy rule 2. `KernelDensity` asks for no more.
TIGHTEST_DROP_IN_RTOL = 1e-12

# scikit-learn takes any rtol, and the engine only those below 1. Any value below 1 would serve.
LOOSEST_DROP_IN_RTOL = 0.5


def default_rtol(dtype: np.dtype[Any], pairs_to_differentiate: int | None = None) -> float:
    """For numbers of this dtype. `pairs_to_differentiate` is n * m, for a differentiable sum."""
    is_single = dtype == np.float32
    if pairs_to_differentiate is None:
        return LEAST_FLOAT32_RTOL if is_single else DOUBLE_RTOL
    if pairs_to_differentiate <= MOST_PAIRS_SUMMED_EXACTLY:
        return 0.0
    return DIFFERENTIABLE_SINGLE_RTOL if is_single else DOUBLE_RTOL
