"""The careful climb: BFGS with a weak Wolfe line search.

It copes with faint slopes, narrow ridges and kinks.
"""

from typing import NamedTuple

import numpy as np

from fastkde._margins import modes as margins
from fastkde._statistics.peaks.sites import Sites, rounding_error
from fastkde._statistics.terrain import Terrain
from fastkde._tuning.modes import NUMBERS_PER_ASCENT, STEP_GROWTH
from fastkde._util.arrays import Array, slices


class Ascent(NamedTuple):
    offsets: Array
    heights: Array
    settled: Array  # False where the rounds ran out


def ascend(
    terrain: Terrain,
    sites: Sites,
    rounds: int,
    first_step: float = margins.USUAL_FIRST_STEP,
    normals: Array | None = None,
) -> Ascent:
    """Climbs from each site; given unit `normals`, only at right angles to them."""
    count = len(sites)
    ascent = Ascent(
        offsets=np.empty((count, terrain.d)),
        heights=np.empty(count),
        settled=np.empty(count, bool),
    )
    for block in slices(count, max(NUMBERS_PER_ASCENT // terrain.d**2, 1)):
        index = np.arange(block.start, block.stop)
        block_normals = None if normals is None else normals[index]
        climb = _Climb(terrain, sites[index], first_step, block_normals)
        for _ in range(rounds):
            if climb.settled.all():
                break
            climb.step()
        ascent.offsets[block] = climb.offsets * sites.scales[block, None]
        ascent.heights[block] = climb.heights
        ascent.settled[block] = climb.settled
    return ascent


class _Climb:
    """Each site searches along a line of its own, and every round takes one sum for them all."""

    def __init__(
        self, terrain: Terrain, sites: Sites, first_step: float, normals: Array | None
    ) -> None:
        self._terrain = terrain
        self._sites = sites
        self._normals = normals
        self._first_step = first_step
        self._last_step = margins.LAST_STEP_KINKED
        if terrain.is_smooth:
            self._last_step = margins.LAST_STEP_SMOOTH
        count = len(sites)
        everyone = np.arange(count)

        self.offsets = np.zeros((count, terrain.d))
        self.heights, self._slopes = self._survey(everyone, self.offsets)
        self.settled = self._is_level(everyone)
        # Of minus the height; 0 until a line has ended.
        self._inverse_hessians = np.zeros((count, terrain.d, terrain.d))

        self._line_starts = self.offsets.copy()
        self._line_slopes = self._slopes.copy()
        self._directions = self._slopes / np.linalg.norm(self._slopes, axis=1, keepdims=True)
        self._lengths = np.full(count, first_step)
        self._room = np.full(count, np.inf)  # along the line, to a point that was too low

    def step(self) -> None:
        active = np.flatnonzero(~self.settled)
        directions = self._directions[active]
        # Far along a faint slope, the limit on a step grows with the way travelled.
        travelled = np.linalg.norm(self.offsets[active], axis=1)
        lengths = np.minimum(self._lengths[active], margins.LONGEST_STEP * np.maximum(travelled, 1))
        trials = self.offsets[active] + lengths[:, None] * directions
        heights, slopes = self._survey(active, trials)

        first_rate = np.vecdot(self._line_slopes[active], directions)
        rate = np.vecdot(slopes, directions)
        rise = heights - self.heights[active]
        # A change of height that is lost in rounding is judged by the slopes.
        is_unclear = np.abs(rise) <= 2 * rounding_error(self.heights[active])
        better_by_slope = rate > -margins.STILL_STEEP * first_rate
        better_by_height = rise > margins.ENOUGH_RISE * lengths * first_rate
        better = np.where(is_unclear, better_by_slope, better_by_height)

        moved = active[better]
        self.offsets[moved] = trials[better]
        self.heights[moved] = heights[better]
        self._slopes[moved] = slopes[better]

        room = np.where(better, self._room[active] - lengths, lengths)
        self._room[active] = room
        self._lengths[active] = np.minimum(room / 2, STEP_GROWTH * lengths)
        has_flattened = rate < margins.STILL_STEEP * first_rate
        self._turn(active[better & has_flattened])
        can_step = self._lengths[active] > self._last_step
        self.settled[active] = self._is_level(active) | ~can_step

    def _turn(self, index: Array) -> None:
        """Learns the curvature from the line that has ended, and starts the next."""
        moves = self.offsets[index] - self._line_starts[index]
        changes = self._line_slopes[index] - self._slopes[index]
        inverses = _bfgs_update(self._inverse_hessians[index], moves, changes)
        steps = np.einsum("kij,kj->ki", inverses, self._slopes[index])
        lengths = np.linalg.norm(steps, axis=1)
        travelled = np.linalg.norm(self.offsets[index], axis=1)
        longest = STEP_GROWTH * np.maximum(travelled, self._first_step)

        self._inverse_hessians[index] = inverses
        self._line_starts[index] = self.offsets[index]
        self._line_slopes[index] = self._slopes[index]
        self._directions[index] = steps / lengths[:, None]
        self._lengths[index] = np.minimum(lengths, longest)
        self._room[index] = np.inf

    def _is_level(self, index: Array) -> Array:
        return np.linalg.norm(self._slopes[index], axis=1) <= rounding_error(self.heights[index])

    def _survey(self, index: Array, offsets: Array) -> tuple[Array, Array]:
        """As `Terrain.survey`, but in each site's own unit of length."""
        scales = self._sites.scales[index, None]
        heights, slopes = self._terrain.survey(self._sites.points[index], offsets * scales)
        if self._normals is not None:
            normals = self._normals[index]
            slopes -= normals * np.vecdot(normals, slopes)[:, None]
        return heights, slopes * scales


def _bfgs_update(inverses: Array, moves: Array, changes: Array) -> Array:
    """The next inverse Hessians, from moves and the fall of the slopes over them."""
    bending = np.vecdot(moves, changes)
    is_fresh = ~inverses.any(axis=(1, 2))
    first_guesses = bending[is_fresh] / np.vecdot(changes[is_fresh], changes[is_fresh])
    # A kink shows a huge curvature, which says nothing of the other directions.
    inverses[is_fresh] = np.multiply.outer(np.maximum(first_guesses, 1), np.eye(moves.shape[1]))

    expected_moves = np.einsum("kij,kj->ki", inverses, changes)
    stretches = (1 + np.vecdot(changes, expected_moves) / bending) / 2
    corrections = (stretches[:, None] * moves - expected_moves) / bending[:, None]
    half_updates = corrections[:, :, None] * moves[:, None, :]
    return inverses + half_updates + half_updates.mT
