"""The densities of all of a stack's small groups, in a few compiled calls."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastkde._batch.folding import folded_sums
from fastkde._batch.stack import Stack
from fastkde._engine import BatchEngine, pair_operations
from fastkde._margins import batches as margins
from fastkde._margins.backends import SMALLEST_FACTOR
from fastkde._margins.direct import CLEAR_OF_A_FLOOR
from fastkde._model.coordinates import Coordinates
from fastkde._model.grouped import GroupedJob, GroupedSum
from fastkde._model.logsum import LogSum
from fastkde._model.settings import Settings
from fastkde._statistics.log_axes import LogAxes
from fastkde._util.arrays import Array, to_device, to_host


class Sums(NamedTuple):
    densities: LogSum  # flat, in the engine's memory
    is_served: Array  # for each group; the others' densities mean nothing


@dataclass(frozen=True)
class Together:
    stack: Stack
    engine: BatchEngine
    grouped: GroupedSum  # it wants the groups that are small enough

    @classmethod
    def of(
        cls, stack: Stack, m: int | Array, settings: Settings, points_are_on_gpu: bool
    ) -> Self | None:
        """For so many points in each group. None if no group should be summed in this way."""
        pooled = stack.pooled
        per_pair = pair_operations(pooled.samples.d, diagonal=stack.bandwidths.core is None)
        operations = stack.groups.sizes * (m * float(per_pair))
        engine = BatchEngine.of(
            settings,
            pooled.spec,
            is_on_gpu=points_are_on_gpu or pooled.xp is not np,
            groups=len(stack),
            operations=float(operations.sum()),
        )
        if engine is None or not stack.has_frames:
            return None
        is_small = operations <= engine.loops.sizes.most_operations
        if not is_small.any():
            return None
        grouped = replace(stack.grouped_sum, is_wanted=stack.grouped_sum.is_wanted & is_small)
        return cls(stack, engine, grouped) if grouped.is_wanted.any() else None

    def densities(self, points: Coordinates, are_shared: bool) -> Sums:
        count = len(self.stack)
        m = len(points) if are_shared else len(points) // count
        edges = np.arange(count + 1, dtype=np.int64) * m
        pooled = self.stack.pooled
        job = GroupedJob(points=points, edges=edges, rtol=pooled.rtol, are_shared=are_shared)
        if pooled.log_axes is None:
            return self._sums(job)
        job = replace(job, points=pooled.log_axes.smoothed(points))
        return _per_unit_of_data(self._sums(job), pooled.log_axes, job.points)

    def leave_one_out(self) -> Sums:
        """As `leave_one_out.leave_one_out`. A group with a dominant sample is not served."""
        xp = self.engine.loops.xp
        pooled = self.stack.pooled
        weights = self.stack.weights
        groups = self.stack.groups
        job = GroupedJob(points=pooled.samples, edges=groups.edges, rtol=pooled.rtol)
        sums, is_served = self._sums(replace(job, leaves_out=True))
        if weights.counts is not None:
            part_gone = to_device(1 / weights.counts.clip(1, None), xp)
            with_row, is_also_served = self._sums(job)
            sums = sums.times_exp(xp.log(part_gone)) + with_row.times_exp(xp.log1p(-part_gone))
            is_served = is_served & is_also_served

        shares_left = 1 - weights.of_one_observation / groups.spread(weights.totals)
        least_left = groups.reduced(np.minimum, shares_left)
        is_served = is_served & (least_left * margins.most_magnification(pooled.rtol) >= 1)
        scores = Sums(sums.times_exp(to_device(-np.log(shares_left), xp)), is_served)
        if pooled.log_axes is None:
            return scores
        return _per_unit_of_data(scores, pooled.log_axes, pooled.samples)

    def _sums(self, job: GroupedJob) -> Sums:
        grouped = self.grouped
        is_served = grouped.is_wanted
        if self.stack.pooled.domain is None:
            sums = self.engine.sums(grouped, job)
        else:
            sums, is_served = folded_sums(self.engine, self.stack, grouped, job)
        kernel = grouped.kernel
        if kernel.product and kernel.profile.compact:
            is_served = is_served & ~self._may_be_floored(sums, job)
        self.engine.note(is_served)
        return Sums(sums, is_served)

    def _may_be_floored(self, sums: LogSum, job: GroupedJob) -> Array:
        """The groups with a sum so small that the loops' floor under each term could show."""
        least = SMALLEST_FACTOR * CLEAR_OF_A_FLOOR
        sizes = abs(sums.total)
        results = to_host(sums.xp.flatnonzero((sizes > 0) & (sizes < least)))
        is_marked = np.zeros(len(self.stack), bool)
        is_marked[job.edges.searchsorted(results, side="right") - 1] = True
        return is_marked


def _per_unit_of_data(sums: Sums, log_axes: LogAxes, smoothed: Coordinates) -> Sums:
    """From densities in logs, at points that may be shared."""
    by_point = sums.densities.reshape(-1, len(smoothed))
    log_jacobians = to_device(log_axes.log_jacobians(smoothed), by_point.xp)
    densities = LogSum(by_point.scale - log_jacobians, by_point.total)
    return Sums(densities.reshape(-1), sums.is_served)
