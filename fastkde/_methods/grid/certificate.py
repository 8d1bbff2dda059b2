"""What bins and scan lines do last."""

import numpy as np

from fastkde._margins.grids import BOUND_SHARE
from fastkde._model.jobs import GridJob
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array


def certify(sums: Array, bounds: Array, kernel: KernelSpec, job: GridJob) -> Array:
    """The flat indices of the sums whose error bounds are too large.

    Sums that only rounding has made negative are first raised to 0, in place.
    """
    if kernel.order == 1:
        np.maximum(sums, 0.0, out=sums)
    is_certified = bounds / BOUND_SHARE <= job.rtol * np.abs(sums) + job.atol
    return np.flatnonzero(~is_certified)
