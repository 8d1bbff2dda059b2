"""For many points: folds the sum once, on a grid, and reads the points from that."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastkde._engine import PADDING, Engine, Nodes, Resampler, resampled
from fastkde._margins import walls as margins
from fastkde._margins.jobs import LARGEST_EXPONENT, harmless_slip
from fastkde._margins.statistics import IMAGE_ROUNDING
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._statistics.boundary.domain import Domain
from fastkde._tuning import statistics as tuning
from fastkde._util.arrays import Array, to_device


class _Axis(NamedTuple):
    """Nodes at `anchor + k * step`. A bound is one of them, so those beyond it fold onto others."""

    anchor: float
    step: float
    first: int  # the k at which the first cell begins
    last: int

    @classmethod
    def over(cls, domain: Domain, axis: int, least: float, greatest: float, step: float) -> Self:
        ends = (domain.lower[axis], domain.upper[axis], least)
        anchor = float(next(end for end in ends if math.isfinite(end)))
        if domain.closed[axis]:
            step = float(domain.length[axis] / math.ceil(domain.length[axis] / step))
        first = math.floor((least - anchor) / step)
        return cls(anchor, step, first, math.ceil((greatest - anchor) / step))

    def nodes(self, domain: Domain, axis: int) -> tuple[Array, Array]:
        """The distinct places in the domain, and which of them each padded node folds onto."""
        k = np.arange(self.first - PADDING, self.last + PADDING + 1)
        cells = round(domain.length[axis] / self.step)
        if domain.periodic[axis]:
            k %= cells
        elif domain.closed[axis]:
            k = cells - np.abs(k % (2 * cells) - cells)
        elif domain.hard[axis]:
            k = np.abs(k) if self.anchor == domain.lower[axis] else -np.abs(k)
        distinct, index = np.unique(k, return_inverse=True)
        least, greatest = domain.inner_ends
        return (self.anchor + distinct * self.step).clip(least[axis], greatest[axis]), index


def _boxes_over(points: Coordinates, paddings: Array) -> Iterator[Array]:
    """Ever smaller ones, as stragglers and thin tails are cheaper to sum than to cover."""
    extremes = points.extremes
    yield extremes
    some = points.subsample(tuning.POINTS_TO_COVER)
    yield some.extremes
    for share in tuning.UNCOVERED_SHARES:
        tail = share / points.d
        box = np.quantile(some.value, [tail, 1 - tail], axis=0)
        saves_little = np.abs(box - extremes) < paddings  # as on a side where the points are dense
        yield np.where(saves_little, extremes, box)


@dataclass(frozen=True, kw_only=True)
class Table:
    """A grid from which a job's points can be read."""

    domain: Domain
    axes: list[_Axis]
    resampler: Resampler
    rtol: float  # at the nodes

    @classmethod
    def for_job(cls, engine: Engine, domain: Domain, job: PointsJob) -> Self | None:
        """None unless its nodes are far fewer than the points."""
        kernel_sum = engine.kernel_sum
        d = job.points.d
        is_plain = len(job.shape) == 1 and job.leave_out is None and job.points.residual is None
        is_worthwhile = len(job) >= tuning.FEWEST_TABLED_POINTS and d <= tuning.MOST_TABLED_AXES
        is_loose = job.rtol >= margins.TIGHTEST_TABLED_RTOL and isinstance(job.log_atol, float)
        is_gaussian = kernel_sum.kernel.is_gaussian and kernel_sum.folds is None
        if not (is_plain and is_worthwhile and is_loose and is_gaussian):
            return None
        resampler = Resampler.within(margins.RESAMPLING_SHARE * job.rtol / d)
        rtol = margins.NODE_SHARE * job.rtol / resampler.gain(d)
        widths = kernel_sum.bandwidth.finest_widths(kernel_sum.least_scale)
        steps = widths / resampler.cells_per_width

        for box in _boxes_over(job.points, PADDING * steps):
            magnitudes = np.maximum(np.abs(box).max(axis=0), domain.magnitudes) + PADDING * steps
            slip = IMAGE_ROUNDING * (magnitudes / widths).max()
            least, greatest = (box + np.outer([-PADDING, PADDING], steps)).clip(*domain.inner_ends)
            nodes = ((greatest - least) / steps + 2).prod()
            if slip <= harmless_slip(rtol) and nodes * tuning.POINTS_PER_NODE <= len(job):
                ranges = zip(*box.tolist(), steps.tolist(), strict=True)
                axes = [_Axis.over(domain, axis, *each) for axis, each in enumerate(ranges)]
                return cls(domain=domain, axes=axes, resampler=resampler, rtol=rtol)
        return None

    def solve(self, engine: Engine, job: PointsJob, fold: Callable[[PointsJob], LogSum]) -> LogSum:
        """`fold` gives the sums at the nodes, and at the points that they cannot certify."""
        workspace = engine.workspace_for(job)
        if workspace is None:
            return fold(job)
        xp = workspace.xp
        d = len(self.axes)
        places, indices = zip(
            *(each.nodes(self.domain, k) for k, each in enumerate(self.axes)), strict=True
        )
        grid = xp.stack(xp.meshgrid(*map(xp.asarray, places), indexing="ij"), axis=-1)

        # Empty corners of the grid need not be known as well as the points' own surroundings.
        log_peak = engine.kernel_sum.log_average_peak()
        log_atol = math.log(margins.NODE_ATOL_SHARE / self.resampler.gain(d))
        log_atol += min(max(float(job.log_atol), log_peak + math.log(job.rtol)), LARGEST_EXPONENT)
        at_nodes = replace(job, points=Coordinates(grid.reshape(-1, d)), rtol=self.rtol)
        # With a tolerance for each point, as the images have, all the jobs share their plans.
        at_nodes = at_nodes.with_atol(xp.full(len(at_nodes), log_atol))
        values = fold(at_nodes).value().reshape(grid.shape[:-1])
        for axis, index in enumerate(indices):
            values = values.take(xp.asarray(index), axis=axis)

        start = np.array([each.anchor + each.first * each.step for each in self.axes])
        steps = np.array([each.step for each in self.axes])
        nodes = Nodes(values, start, steps, self.rtol, math.exp(log_atol))
        sums, uncertified = resampled(workspace, self.resampler, nodes, job)
        sums = sums.to_device(job.xp)
        if not len(uncertified):
            return sums
        uncertified = to_device(uncertified, job.xp)
        return sums.amended(uncertified, fold(replace(job[uncertified], rtol=self.rtol)))
