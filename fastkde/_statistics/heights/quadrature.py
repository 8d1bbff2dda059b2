"""Levels from a grid, where one can resolve the kernel. Its interleaved subgrids check each other."""

import itertools
import math
from dataclasses import replace

import numpy as np

from fastkde._model.kernels import KernelSpec
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.grids import grid_density
from fastkde._util.arrays import Array, to_host

# For d = 1, 2, 3:
_LONGEST_STEPS = (0.02, 0.15, 0.5)  # in the kernel's standard deviations
_STRIDES = (8, 2, 2)  # of the subgrids

_USUAL_NODES = 2**18  # times d
_MOST_NODES = 2**23
_REFINEMENT = 10  # times as many nodes, for a second try
_FEWEST_NODES_ABOVE = 32  # a level, in each subgrid
_AGREEMENT = 0.0025  # the greatest standard error of the subgrids' mean log-level

# A tail is the mass below a level.
_THINNEST_TAIL = 1e-9
_USUAL_TAIL = 1e-3  # the thinnest that a margin of `_USUAL_MARGIN` times the kernel's radius serves
_USUAL_MARGIN = 1.5
_NEGLIGIBLE_TAIL = 1e-13  # and that the kernel's negligible radius serves
_RTOL_PER_TAIL = 3e-3  # a grid's error is relative to one kernel's peak, and a level is about the tail times that


def levels_on_grid(estimate: Estimate, shape: KernelSpec, probs: Array) -> Array:
    """Log-densities, and NaN for each that no grid can vouch for."""
    d = estimate.samples.d
    heights = np.full(len(probs), np.nan)
    enclosed = estimate.domain is not None and estimate.domain.closed.all()
    served = (probs > 0) & (enclosed | (1 - probs >= _THINNEST_TAIL))
    if d > len(_LONGEST_STEPS) or not served.any():
        return heights
    tail = max(1 - probs[served].max(), _THINNEST_TAIL)
    estimate = replace(estimate, rtol=min(estimate.rtol, _RTOL_PER_TAIL * tail))
    box = estimate.extent(_margin(shape, tail))
    fewest_counts = np.ptp(box, axis=1) / (
        _LONGEST_STEPS[d - 1] * math.sqrt(shape.variance) * estimate.finest_widths
    )
    if not 0 < fewest_counts.prod() <= _MOST_NODES:
        return heights

    nodes = max(fewest_counts.prod(), _USUAL_NODES * d)
    heights[served] = _agreed_levels(estimate, _axes(box, fewest_counts, nodes), probs[served])
    # Draws find a high level quickly, but not a thin tail.
    again = served & np.isnan(heights) & (probs > 0.5)
    if again.any() and 2 * nodes <= _MOST_NODES:
        axes = _axes(box, fewest_counts, min(_REFINEMENT * nodes, _MOST_NODES))
        heights[again] = _agreed_levels(estimate, axes, probs[again])
    return heights


def _margin(shape: KernelSpec, tail: float) -> float:
    """How far past the samples, in bandwidths, a grid must reach to hold all but a sliver of the tail."""
    if shape.profile.compact:
        return shape.radius
    margins = [shape.negligible_radius, _USUAL_MARGIN * shape.radius]
    return float(np.interp(math.log(tail), np.log([_NEGLIGIBLE_TAIL, _USUAL_TAIL]), margins))


def _axes(box: Array, proportions: Array, nodes: float) -> list[Array]:
    """The middles of about so many cells that fill the box."""
    d = len(box)
    counts = proportions * (nodes / proportions.prod()) ** (1 / d)
    counts += 3 * np.arange(d) ** 2  # equal steps would give whole shells of nodes the same height
    counts = (
        2 * np.ceil(counts / 2) + 1
    )  # with an even count, symmetric data would make subgrids agree by mirroring
    return [
        low + (high - low) * (np.arange(count) + 0.5) / count
        for (low, high), count in zip(box, counts, strict=True)
    ]


def _agreed_levels(estimate: Estimate, axes: list[Array], probs: Array) -> Array:
    # Masses stay in range whatever the data's units.
    log_volume = sum(math.log(axis[1] - axis[0]) for axis in axes)
    masses = to_host(grid_density(estimate, axes, log_volume))
    stride = _STRIDES[len(axes) - 1]
    subgrids = itertools.product(
        [slice(first, None, stride) for first in range(stride)], repeat=len(axes)
    )
    found = np.array([_log_masses_at_levels(masses[subgrid], probs) for subgrid in subgrids])
    agreed = found.std(axis=0, ddof=1) <= _AGREEMENT * math.sqrt(len(found))
    return np.where(agreed, found.mean(axis=0) - log_volume, np.nan)


def _log_masses_at_levels(masses: Array, probs: Array) -> Array:
    """The mass of the cell at each level; NaN where the cells cannot tell."""
    masses = np.sort(masses, axis=None)
    below = np.cumsum(masses)  # from the light end, so that a thin tail keeps its digits
    tails = 1 - probs
    cells = below.searchsorted(np.maximum(tails, _THINNEST_TAIL) * below[-1]).clip(
        max=len(masses) - 1
    )
    # Within bounds the density may have a floor, which is the level of every thinner tail.
    on_the_floor = masses[0] >= (1 - _AGREEMENT) * masses[cells]
    resolved = ((tails >= _THINNEST_TAIL) | on_the_floor) & (
        len(masses) - cells > _FEWEST_NODES_ABOVE
    )
    return np.where(resolved, np.log(masses[cells]), np.nan)
