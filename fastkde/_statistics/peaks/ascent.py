"""The careful climb: BFGS with a weak Wolfe line search, which copes with faint slopes, narrow ridges and kinks."""

from typing import NamedTuple

import numpy as np

from fastkde._statistics.peaks.sites import Sites, rounding_error
from fastkde._statistics.terrain import Terrain
from fastkde._util.arrays import Array, slices

_ENOUGH_RISE = 1e-4  # of what the slope promises, for a step to count
_STILL_STEEP = 0.9  # of the slope at a line's start, for the line to go on
_GROWTH = 4  # of the step along a line whose end is not in sight
_LONGEST_STEP = 0.5  # or this share of the way covered, if that is longer
_FIRST_STEP = 1e-3
_LAST_STEP_SMOOTH = 1e-9
_LAST_STEP_KINKED = 1e-13  # at a cusp, the height is only as right as the place
_NUMBERS_PER_BLOCK = 2**22


class Ascent(NamedTuple):
    offsets: Array
    heights: Array
    settled: Array  # False where the rounds ran out


def ascend(
    terrain: Terrain,
    sites: Sites,
    rounds: int,
    first_step: float = _FIRST_STEP,
    normals: Array | None = None,
) -> Ascent:
    """Climbs from each site; given unit `normals`, only at right angles to them."""
    count, d = sites.points.value.shape
    found = Ascent(np.empty((count, d)), np.empty(count), np.empty(count, bool))
    for block in slices(count, max(_NUMBERS_PER_BLOCK // d**2, 1)):
        index = np.arange(block.start, block.stop)
        climb = _Climb(
            terrain, sites[index], first_step, None if normals is None else normals[index]
        )
        for _ in range(rounds):
            if climb.settled.all():
                break
            climb.step()
        found.offsets[block] = climb.offsets * sites.widths[block, None]
        found.heights[block] = climb.heights
        found.settled[block] = climb.settled
    return found


class _Climb:
    """Each site searches along a line of its own, and every round takes one sum for them all."""

    def __init__(
        self, terrain: Terrain, sites: Sites, first_step: float, normals: Array | None
    ) -> None:
        self._terrain = terrain
        self._sites = sites
        self._normals = normals
        self._first_step = first_step
        self._last_step = _LAST_STEP_SMOOTH if terrain.smooth else _LAST_STEP_KINKED
        count, d = sites.points.value.shape
        everyone = np.arange(count)

        self.offsets = np.zeros((count, d))
        self.heights, self._slopes = self._survey(everyone, self.offsets)
        self.settled = self._level(everyone)
        self._inverse_hessians = np.zeros(
            (count, d, d)
        )  # of minus the log-density; 0 until a line has ended

        self._line_starts = self.offsets.copy()
        self._line_slopes = self._slopes.copy()
        self._directions = self._slopes / np.linalg.norm(self._slopes, axis=1, keepdims=True)
        self._lengths = np.full(count, self._first_step)
        self._room = np.full(
            count, np.inf
        )  # the distance along the line to a point that was too low

    def step(self) -> None:
        active = np.flatnonzero(~self.settled)
        directions = self._directions[active]
        covered = np.linalg.norm(self.offsets[active], axis=1)
        lengths = np.minimum(self._lengths[active], _LONGEST_STEP * np.maximum(covered, 1))
        trials = self.offsets[active] + lengths[:, None] * directions
        heights, slopes = self._survey(active, trials)

        first_rate = np.vecdot(self._line_slopes[active], directions)
        rate = np.vecdot(slopes, directions)
        rise = heights - self.heights[active]
        # A change of height that is lost in rounding is judged by the slopes.
        unclear = np.abs(rise) <= 2 * rounding_error(self.heights[active])
        better = np.where(
            unclear, rate > -_STILL_STEEP * first_rate, rise > _ENOUGH_RISE * lengths * first_rate
        )

        taken = active[better]
        self.offsets[taken] = trials[better]
        self.heights[taken] = heights[better]
        self._slopes[taken] = slopes[better]

        room = np.where(better, self._room[active] - lengths, lengths)
        self._room[active] = room
        self._lengths[active] = np.minimum(room / 2, _GROWTH * lengths)
        self._turn(active[better & (rate < _STILL_STEEP * first_rate)])
        self.settled[active] = self._level(active) | ~(self._lengths[active] > self._last_step)

    def _turn(self, index: Array) -> None:
        """Learns the curvature from the line that has ended, and starts the next."""
        moves = self.offsets[index] - self._line_starts[index]
        changes = self._line_slopes[index] - self._slopes[index]
        inverses = _updated(self._inverse_hessians[index], moves, changes)
        steps = np.einsum("kij,kj->ki", inverses, self._slopes[index])

        self._inverse_hessians[index] = inverses
        self._line_starts[index] = self.offsets[index]
        self._line_slopes[index] = self._slopes[index]
        lengths = np.linalg.norm(steps, axis=1)
        covered = np.linalg.norm(self.offsets[index], axis=1)
        self._directions[index] = steps / lengths[:, None]
        self._lengths[index] = np.minimum(lengths, _GROWTH * np.maximum(covered, self._first_step))
        self._room[index] = np.inf

    def _level(self, index: Array) -> Array:
        return np.linalg.norm(self._slopes[index], axis=1) <= rounding_error(self.heights[index])

    def _survey(self, index: Array, offsets: Array) -> tuple[Array, Array]:
        widths = self._sites.widths[index, None]
        heights, slopes = self._terrain.survey(self._sites.points[index], offsets * widths)
        if self._normals is not None:
            slopes -= self._normals[index] * np.vecdot(self._normals[index], slopes)[:, None]
        return heights, slopes * widths


def _updated(inverses: Array, moves: Array, changes: Array) -> Array:
    """The BFGS update of inverse Hessians, from moves and the fall of the slopes over them."""
    bending = np.vecdot(moves, changes)
    fresh = ~inverses.any(axis=(1, 2))
    scales = bending[fresh] / np.vecdot(changes[fresh], changes[fresh])
    # A kink shows a huge curvature, which says nothing of the other directions.
    inverses[fresh] = np.multiply.outer(np.maximum(scales, 1), np.eye(moves.shape[1]))

    expected_moves = np.einsum("kij,kj->ki", inverses, changes)
    stretch = (1 + np.vecdot(changes, expected_moves) / bending) / 2
    corrections = (stretch[:, None] * moves - expected_moves) / bending[:, None]
    half = corrections[:, :, None] * moves[:, None, :]
    return inverses + half + half.mT
