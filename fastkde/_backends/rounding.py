"""The test of a fast loop's rounding. `_methods/direct/precision.py` gives it its coefficients."""

import math
from typing import NamedTuple

import numpy as np

from fastkde._util.arrays import Array, namespace

_FAR_ROUNDINGS = 4


class RoundingBound(NamedTuple):
    """A point passes if its distance rho from the centre and its depth D are trusted, and

        slip rho sqrt(squared_slope + squared_slope_per_depth D) + dot_error rho^2
            <= share rtol + allowed_per_depth D.

    `check_rounding` in kernels_cuda/finishing.cu applies the same test on a GPU.
    """

    unit: float  # the length of a bandwidth in the points' coordinates
    slip: float
    squared_slope: float
    squared_slope_per_depth: float
    dot_error: float
    share: float
    rtol: float
    allowed_per_depth: float
    farthest_trusted: float  # both rho and D are under this

    # Before the sums are known, D is guessed to be least_likely_depth + likely_depth_rate rho^2.
    least_likely_depth: float
    likely_depth_rate: float

    # Afterwards it is |log_total_weight - log(the sum, or atol if that is more)|.
    log_total_weight: float
    negligible_below_atol: float  # a sum so many e-folds below atol has an rtol of 1

    def holds(self, norms: Array, logs: Array | None, log_atol: float | Array) -> Array:
        """For points on the host, from their squared norms and the logarithms of their sums."""
        rho = np.sqrt(norms) / self.unit
        rtol: float | Array = self.rtol
        if logs is None:
            depth = self.least_likely_depth + self.likely_depth_rate * rho * rho
        else:
            depth = np.abs(self.log_total_weight - np.maximum(logs, log_atol))
            rtol = np.where(logs < log_atol - self.negligible_below_atol, 1.0, rtol)
        slope = np.sqrt(self.squared_slope + self.squared_slope_per_depth * depth)
        error = (self.slip * slope + self.dot_error * rho) * rho
        allowed = self.share * rtol + self.allowed_per_depth * depth
        return (error <= allowed) & (np.maximum(rho, depth) < self.farthest_trusted)


def far_error_rate(d: int) -> float:
    """A far term's relative error, for each unit in the size of its exponent's parts.

    In half-ulps of float32, the factors of a product cost two, the shift two, and each axis one.
    """
    return (_FAR_ROUNDINGS + d) * float(np.finfo(np.float32).eps) / 2 * math.log(2)


def squared_norms(coordinates: Array) -> Array:
    """Of (n, d) coordinates as they were rounded, in float64."""
    return namespace(coordinates).einsum("ij,ij->i", coordinates, coordinates, dtype=np.float64)
