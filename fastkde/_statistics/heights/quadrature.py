"""Levels from a grid that resolves the kernel. Its interleaved subgrids check each other."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastkde._margins import levels as margins
from fastkde._model.kernels import KernelSpec
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.grids import grid_density
from fastkde._statistics.terrain import Terrain, Tilt
from fastkde._tuning.levels import LEAST_REFINEMENT, REFINEMENT
from fastkde._util.arrays import Array, to_host


def levels_on_grid(terrain: Terrain, probs: Array) -> Array:
    """Heights, and NaN for each that no grid can vouch for."""
    estimate = terrain.estimate
    d = terrain.d
    heights = np.full(len(probs), np.nan)
    is_enclosed = estimate.domain is not None and estimate.domain.closed.all()
    served = (probs > 0) & (is_enclosed | (1 - probs >= margins.THINNEST_TAIL))
    if d not in margins.LONGEST_STEPS or not served.any():
        return heights

    tail = 1 - probs[served].max()
    if terrain.tilt is not None:
        tail = min(tail, probs[served].min())  # the highest ground may then be in a tail too
    tail = max(tail, margins.THINNEST_TAIL)
    estimate = replace(estimate, rtol=min(estimate.rtol, margins.RTOL_PER_TAIL * tail))
    box = estimate.extent(_padding(terrain.kernel, tail))
    longest_steps = margins.LONGEST_STEPS[d] * terrain.deviation * estimate.finest_widths
    fewest_counts = np.ptp(box, axis=1) / longest_steps
    if not 0 < fewest_counts.prod() <= margins.MOST_NODES:
        return heights

    for nodes, suited in _attempts(estimate, fewest_counts.prod(), probs):
        wanted = served & suited & np.isnan(heights)
        if wanted.any():
            axes = _axes(box, fewest_counts, nodes)
            heights[wanted] = _agreed_levels(estimate, terrain.tilt, axes, probs[wanted])
    return heights


def _attempts(estimate: Estimate, fewest: float, probs: Array) -> Iterator[tuple[float, Array]]:
    """Ever more nodes, each number with the probabilities that it suits."""
    usual = max(fewest, margins.USUAL_NODES * estimate.samples.d)
    coarse = max(fewest * margins.COARSE_OVER_FEWEST, margins.FEWEST_COARSE_NODES)
    # Within bounds a node costs a sum for each of its images, and the box is seldom mostly empty.
    if estimate.domain is not None and LEAST_REFINEMENT * coarse <= usual:
        yield coarse, np.minimum(probs, 1 - probs) >= margins.LEAST_COARSE_SHARE
    yield usual, np.ones(len(probs), bool)
    if LEAST_REFINEMENT * usual <= margins.MOST_NODES:
        # Draws find a high level quickly, but not a thin tail.
        yield min(REFINEMENT * usual, margins.MOST_NODES), probs > 0.5


def _padding(kernel: KernelSpec, tail: float) -> float:
    """How far past the samples, in bandwidths, a grid must go to hold nearly all of the tail."""
    if kernel.profile.compact:
        return kernel.radius
    log_tails = np.log([margins.NEGLIGIBLE_TAIL, margins.USUAL_TAIL])
    paddings = [kernel.negligible_radius, margins.USUAL_PADDING * kernel.radius]
    return float(np.interp(math.log(tail), log_tails, paddings))


def _axes(box: Array, proportions: Array, nodes: float) -> list[Array]:
    """The middles of about so many cells that fill the box."""
    d = len(box)
    counts = proportions * (nodes / proportions.prod()) ** (1 / d)
    # Equal steps would give whole shells of nodes the same height.
    counts += 3 * np.arange(d) ** 2
    # With an even count, symmetric data would make subgrids agree by mirroring.
    odd_counts = 2 * np.ceil(counts / 2) + 1
    return [
        lower + (upper - lower) * (np.arange(count) + 0.5) / count
        for (lower, upper), count in zip(box, odd_counts, strict=True)
    ]


def _agreed_levels(estimate: Estimate, tilt: Tilt | None, axes: list[Array], probs: Array) -> Array:
    """The subgrids' mean heights, or NaN where their standard error is too large."""
    # The cells' masses stay in range whatever the data's units.
    log_volume = sum(math.log(axis[1] - axis[0]) for axis in axes)
    masses = to_host(grid_density(estimate, axes, log_volume))
    stretches = None
    if tilt is not None:
        # In the data's units a cell is so many times as large as one at the origin.
        log_volume += tilt.at_origin
        stretches = np.exp(tilt.at(np.ix_(*axes)) - tilt.at_origin)
        stretches = np.broadcast_to(stretches, masses.shape)
        masses /= stretches

    stride = margins.SUBGRID_STRIDES[len(axes)]
    phases = [slice(first, None, stride) for first in range(stride)]
    subgrids = list(itertools.product(phases, repeat=len(axes)))
    log_masses = np.empty((len(subgrids), len(probs)))
    for row, subgrid in enumerate(subgrids):
        # With no bounds there is no mass at the box's faces, so equal volumes will do.
        volumes = None if estimate.domain is None else _volumes(masses.shape, subgrid)
        if stretches is not None:
            volumes = stretches[subgrid] if volumes is None else volumes * stretches[subgrid]
        log_masses[row] = _log_masses_at_levels(masses[subgrid], volumes, probs)

    agreed = log_masses.std(axis=0, ddof=1) <= margins.AGREEMENT * math.sqrt(len(subgrids))
    return np.where(agreed, log_masses.mean(axis=0) - log_volume, np.nan)


def _volumes(shape: tuple[int, ...], subgrid: tuple[slice, ...]) -> Array:
    """For each node of a subgrid, how much of the box is nearest to it, in the whole grid's cells.

    A subgrid is off centre. With equal volumes it would overhang one bound and fall short of the
    other, so subgrids would differ by a slab of the mass there, however accurate their mean.
    """
    lengths = []
    for count, phase in zip(shape, subgrid, strict=True):
        middles = np.arange(count)[phase] + 0.5
        borders = (middles[:-1] + middles[1:]) / 2
        lengths.append(np.diff(borders, prepend=0, append=count))
    return functools.reduce(np.multiply.outer, lengths)


def _log_masses_at_levels(masses: Array, volumes: Array | None, probs: Array) -> Array:
    """The mass of the cell at each level; NaN where the cells cannot tell.

    Each cell counts `volumes` times, or once.
    """
    # Masses are added from the light end, so that a thin tail keeps its digits.
    if volumes is None:
        masses = np.sort(masses, axis=None)
        below = np.cumsum(masses)
    else:
        order = np.argsort(masses, axis=None)
        masses = masses.take(order)
        below = np.cumsum(masses * volumes.take(order))
    tails = 1 - probs
    cells = below.searchsorted(np.maximum(tails, margins.THINNEST_TAIL) * below[-1])
    cells = cells.clip(max=len(masses) - 1)

    # Within bounds the density may have a floor, which is the level of every thinner tail.
    is_on_the_floor = masses[0] >= (1 - margins.AGREEMENT) * masses[cells]
    tail_is_resolved = (tails >= margins.THINNEST_TAIL) | is_on_the_floor
    top_is_resolved = len(masses) - cells > margins.FEWEST_NODES_ABOVE
    return np.where(tail_is_resolved & top_is_resolved, np.log(masses[cells]), np.nan)
