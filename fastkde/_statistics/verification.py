"""Measures the numerical error of the density against the reference."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from fastkde._engine import pinned
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import FunctionKernel, Kernel
from fastkde._model.settings import Settings
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, namespace, spread_indices

# How many points are checked: as many as these pairs allow, between the two limits.
_PAIRS = 2 * 10**7
_FEWEST_POINTS = 8
_MOST_POINTS = 256
_SHARE_OF_LOWEST = 0.25  # of them are those of lowest density, where errors are likeliest

DensityOf: TypeAlias = Callable[[Estimate, Coordinates], Array]


def largest_error(estimate: Estimate, points: Coordinates, density_of: DensityOf) -> float:
    """At some of the points, beyond `atol`, and relative to the sum of the terms' magnitudes."""
    xp = points.xp
    density = density_of(estimate, points)
    checked = _points_to_check(density, len(estimate.samples))
    if not len(checked):
        return 0.0
    found = density[checked]
    exact, magnitudes = _reference_values(estimate, points[checked], density_of)
    # Two infinities agree, though their difference is NaN.
    errors = xp.where(found == exact, 0.0, xp.abs(found - exact) - estimate.atol)
    relative_errors = errors / xp.maximum(magnitudes, np.finfo(np.float64).tiny)
    return max(float(relative_errors.max()), 0.0)


def _points_to_check(density: Array, n: int) -> Array:
    xp = namespace(density)
    usable = xp.flatnonzero(~xp.isnan(density))
    count = min(max(_PAIRS // n, _FEWEST_POINTS), _MOST_POINTS)
    zeros_last = xp.where(density[usable] == 0, np.inf, xp.abs(density[usable]))
    lowest = usable[zeros_last.argsort()[: int(_SHARE_OF_LOWEST * count)]]
    spread = usable[xp.asarray(spread_indices(len(usable), count - len(lowest)))]
    return xp.concatenate([spread, lowest])


def _reference_values(
    estimate: Estimate, points: Coordinates, density_of: DensityOf
) -> tuple[Array, Array]:
    """The density, and the sum of its terms' magnitudes."""
    reference = replace(estimate, settings=Settings("numpy"), rtol=0.0, atol=0.0)
    terms_can_cancel = isinstance(estimate.spec, FunctionKernel) or estimate.spec.order > 1
    with pinned(None):
        exact = density_of(reference, points)
        if not terms_can_cancel:
            return exact, exact
        magnitude = Kernel(lambda u: abs(estimate.kernel(u)))
        return exact, density_of(replace(reference, kernel=magnitude), points)
