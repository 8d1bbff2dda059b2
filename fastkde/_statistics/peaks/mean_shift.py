"""The quick, rough climb from a sample in every occupied cell.

It can stop on a gentle slope or a saddle.
"""

import numpy as np

from fastkde._margins import modes as margins
from fastkde._model.coordinates import Coordinates
from fastkde._statistics.peaks.sites import Sites, distinct, first_of_each
from fastkde._statistics.terrain import Terrain
from fastkde._tuning.modes import FEWEST_PATHS_TO_MERGE, STEP_GROWTH
from fastkde._util.arrays import Array


def mean_shift(terrain: Terrain) -> Sites:
    """Where the climbs end, highest first, and each place once."""
    kernels = _one_in_each_cell(terrain)
    starts = terrain.centres[kernels]
    paths = _Paths(terrain, starts, terrain.local_scales[kernels])
    for _ in range(margins.MOST_MEAN_SHIFT_ROUNDS):
        paths.drop_settled()
        if not len(paths.active):
            break
        paths.step()
    arrived = np.flatnonzero(~paths.gave_way & (paths.heights > -np.inf))
    sites = Sites.at(terrain, starts[arrived], paths.offsets[arrived], paths.heights[arrived])
    return sites[distinct(terrain, sites)]


def _has_ripples(terrain: Terrain) -> bool:
    """A kink at the kernel's edge makes small modes between the cells."""
    return terrain.kernel.profile.compact and not terrain.is_smooth


def _one_in_each_cell(terrain: Terrain) -> Array:
    centres = terrain.centres
    columns = terrain.whitened(centres.columns_from(centres.middle))
    return _first_in_each_cell(columns, terrain.local_scales)


def _first_in_each_cell(columns: Array, local_scales: Array) -> Array:
    """Indices. Each octave of the local scales has cells of its own size."""
    sides = margins.CELL_SIDE * np.exp2(np.floor(np.log2(local_scales)))
    # A random projection tells the cells apart, and is far quicker to sort than their indices are.
    projection = np.random.default_rng(0).random(len(columns))
    cells = np.floor(columns / sides)
    labels = np.einsum("k,kn->n", projection, cells) + sides  # the sides tell the octaves apart
    return first_of_each(labels)


class _Paths:
    """Points that climb together, with one sum for each round.

    A step is the slope times a stretch, which for plain mean shift is the kernel's variance. That
    crawls where the density is much wider than the kernel, so each point fits its stretch to the
    curvature that it saw along its last step.
    """

    def __init__(self, terrain: Terrain, starts: Coordinates, local_scales: Array) -> None:
        self._terrain = terrain
        self._starts = starts
        self._scales = local_scales
        self._stretches = local_scales**2

        # A start that sits exactly on a saddle, as symmetric data can make it, would never leave.
        noise = np.random.default_rng(0).standard_normal(starts.value.shape)
        self.offsets = margins.NUDGE * local_scales[:, None] * noise
        self.heights, self._slopes = terrain.survey(starts, self.offsets)
        self.active = np.arange(len(starts))
        self.gave_way = np.zeros(len(starts), bool)

    def drop_settled(self) -> None:
        """Also shortens the next steps of the others, where they would be too long."""
        active = self.active
        scales = self._scales[active]
        steepness = np.linalg.norm(self._slopes[active], axis=1)
        stretches = np.fmin(self._stretches[active], margins.LONGEST_STEP * scales / steepness)
        self._stretches[active] = stretches
        is_moving = stretches * steepness > margins.SETTLED_STEP * scales
        # A fainter slope could be an error of the sum.
        is_sloping = steepness * scales > self._terrain.estimate.rtol
        self.active = active[is_moving & is_sloping]

    def step(self) -> None:
        active = self.active
        stretches = self._stretches[active]
        steps = stretches[:, None] * self._slopes[active]
        heights, slopes = self._terrain.survey(self._starts[active], self.offsets[active] + steps)

        # Where the slope still rises, a fall within the sum's error is no fall.
        forgiven = np.where(np.vecdot(steps, slopes) > 0, self._terrain.estimate.rtol, 0.0)
        better = heights > self.heights[active] - forgiven
        bending = np.vecdot(steps, self._slopes[active] - slopes)
        fitted = np.where(bending > 0, np.vecdot(steps, steps) / bending, STEP_GROWTH * stretches)
        self._stretches[active] = np.where(better, fitted, np.minimum(fitted, stretches / 2))

        moved = active[better]
        self.offsets[moved] += steps[better]
        self.heights[moved] = heights[better]
        self._slopes[moved] = slopes[better]

        lengths = np.linalg.norm(steps[better], axis=1)
        self._merge(striding=moved[lengths > margins.FULL_STRIDE * self._scales[moved]])

    def _merge(self, striding: Array) -> None:
        """A point in full stride that comes upon a higher one would only follow it."""
        terrain = self._terrain
        if _has_ripples(terrain) or len(striding) <= FEWEST_PATHS_TO_MERGE:
            return
        order = np.argsort(-self.heights)
        points = terrain.located(self._starts, self.offsets)[order]
        columns = terrain.whitened(points.columns_from(points.value[0]))
        highest_in_cells = order[_first_in_each_cell(columns, self._scales[order])]
        self.gave_way[np.setdiff1d(striding, highest_in_cells)] = True
        self.active = self.active[~self.gave_way[self.active]]
