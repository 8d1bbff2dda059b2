"""What can be asked of a `KernelSum`: its values at points or on a grid, and its mass in boxes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from fastkde._margins.jobs import LARGEST_EXPONENT, TIGHTEST_MASS_ERROR
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_derivatives import partials
from fastkde._model.logsum import LogSum
from fastkde._tuning.planning import NODES_PER_BLOCK
from fastkde._util.arrays import Array, Namespace, namespace, resides, slices, to_device, to_host

GridBlock: TypeAlias = tuple[slice, ...]


class Routing(NamedTuple):
    """Which methods may take a job. It changes how the answer is found, never what is asked."""

    pinned: str | None = None  # the method that must be used
    failed: tuple[str, ...] = ()  # the methods that have already left these points uncertified

    def after_failure(self, method: str) -> "Routing":
        return Routing(self.pinned, (*self.failed, method))

    def passed_on_by(self, method: str) -> "Routing":
        """For the pieces that a method cuts its job into. A pin on it has been honoured."""
        return Routing(None, self.failed) if self.pinned == method else self


FREE = Routing()


@dataclass(frozen=True)
class PointsJob:
    """Finite points at which to find the sum S within `rtol * S + exp(log_atol)`.

    With `derivatives`, it asks instead for the sums of the terms' partial derivatives of those
    orders with respect to their argument, one column for each of `kernel_derivatives.partials`.
    `rtol` then refers to the terms' magnitudes.

    With `value_columns`, it asks for S in a first column, and beside it the sum of the terms times
    each column of `KernelSum.values`. The tolerance of every column is that of S, except that an
    error which is a share of each term, and the same in every column, counts for half. Such a job
    has no derivatives, and leaves no sample out.
    """

    points: Coordinates
    rtol: float  # 0 asks for every pair, in float64
    log_atol: float | Array = -math.inf  # for all points or for each
    leave_out: Array | None = None  # for each point, a sample's index; out of range means none
    derivatives: tuple[int, ...] = ()
    routing: Routing = FREE
    value_columns: int = 0  # all that the sum has, or none

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: slice | Array) -> Self:
        return self._mapped(self.points[index], lambda per_point: per_point[index])

    @property
    def xp(self) -> Namespace:
        """The memory in which the answer is wanted."""
        return self.points.xp

    def to_device(self, xp: Namespace) -> Self:
        if resides(self.points.table, xp):
            return self
        return self._mapped(self.points.to_device(xp), lambda per_point: to_device(per_point, xp))

    def with_atol(self, log_atol: float | Array) -> Self:
        return self._with(self.points, log_atol, self.leave_out)

    def for_part(self, log_factor: float, ranks: Array | None = None) -> Self:
        """As a `Part` with this factor and these ranks should see it."""
        job = self.with_atol(self.log_atol - log_factor)
        if self.leave_out is None or ranks is None:
            return job
        in_range = (self.leave_out >= 0) & (self.leave_out < len(ranks))
        renumbered = to_device(ranks, self.xp)[self.leave_out.clip(0, len(ranks) - 1)]
        return replace(job, leave_out=self.xp.where(in_range, renumbered, -1))

    def left_over(self, index: Array, method: str) -> Self:
        """The job for the points that a method could not certify."""
        return replace(self[index], routing=self.routing.after_failure(method))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the answer."""
        if self.derivatives:
            return len(self), len(partials(self.points.d, self.derivatives))
        if self.value_columns:
            return len(self), 1 + self.value_columns
        return (len(self),)

    def zero_sums(self) -> LogSum:
        return LogSum.zeros(self.shape, self.xp)

    def _mapped(self, points: Coordinates, function: Callable[[Array], Array]) -> Self:
        log_atol = self.log_atol if isinstance(self.log_atol, float) else function(self.log_atol)
        leave_out = None if self.leave_out is None else function(self.leave_out)
        return self._with(points, log_atol, leave_out)

    def _with(self, points: Coordinates, log_atol: float | Array, leave_out: Array | None) -> Self:
        """Small jobs would feel the microseconds that `replace` takes."""
        asked = (self.derivatives, self.routing, self.value_columns)
        return type(self)(points, self.rtol, log_atol, leave_out, *asked)


@dataclass(frozen=True)
class GridJob:
    """The sum at every node of a regular grid, flat, within `rtol * S + exp(log_atol)`."""

    axes: list[Array]  # each axis's evenly spaced nodes, on the host
    rtol: float
    log_atol: float
    xp: Namespace  # the memory in which the answer is wanted
    log_unit: float = 0.0  # sums beyond float64's range in this unit may underflow or overflow
    routing: Routing = FREE

    def __len__(self) -> int:
        return math.prod(self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @property
    def atol(self) -> float:
        return math.exp(min(self.log_atol, LARGEST_EXPONENT))

    def to_device(self, xp: Namespace) -> Self:
        return self if xp is self.xp else replace(self, xp=xp)

    def for_part(self, log_factor: float, ranks: Array | None = None) -> Self:
        """As a `Part` with this factor should see it."""
        log_atol = self.log_atol - log_factor
        return replace(self, log_atol=log_atol, log_unit=self.log_unit - log_factor)

    def left_over(self, index: Array, method: str) -> PointsJob:
        """The job for the nodes that a method could not certify."""
        places = np.unravel_index(to_host(index), self.shape)
        nodes = np.column_stack([axis[at] for axis, at in zip(self.axes, places, strict=True)])
        routing = self.routing.after_failure(method)
        return PointsJob(
            Coordinates(self.xp.asarray(nodes)), self.rtol, self.log_atol, routing=routing
        )

    def zero_sums(self) -> LogSum:
        return LogSum.zeros(len(self), self.xp)

    def blocks(self) -> list[GridBlock]:
        """Boxes of nearly equal size that tile the grid, so that it is never listed whole."""
        return _tiling(self.shape)

    def nodes_in(self, block: GridBlock) -> PointsJob:
        d = len(self.axes)
        nodes = self.xp.empty((*(span.stop - span.start for span in block), d))
        for k, (axis, span) in enumerate(zip(self.axes, block, strict=True)):
            later_axes = (1,) * (d - 1 - k)
            nodes[..., k] = self.xp.asarray(axis[span]).reshape(-1, *later_axes)
        points = Coordinates(nodes.reshape(-1, d))
        return PointsJob(points, self.rtol, self.log_atol, routing=self.routing)

    def assembled(self, block_sums: Iterable[LogSum]) -> LogSum:
        """The answer, from the sums at the nodes in each of `blocks` in turn."""
        values = self.xp.empty(self.shape)
        for block, sums in zip(self.blocks(), block_sums, strict=True):
            in_units = sums.value(-self.log_unit, overwrite=True)
            values[block] = in_units.reshape(values[block].shape)
        return LogSum.plain(values.ravel(), self.log_unit)


@dataclass(frozen=True)
class BoxesJob:
    """The mass in boxes, within `tolerance` times the sum's whole mass.

    A fixed kernel with a weight of 1 has a mass of 1.
    """

    lower: Array | None  # None if every box is open below, on every axis
    upper: Array  # (d, m) corners, which may be infinite
    rtol: float  # 0 asks for a term for each sample near a face
    images_per_axis: float  # so many boxes along one axis may be added into one answer
    expected_boxes: int = 0  # over this job and those like it, which share what is prepared
    residuals: Array | None = None  # (2, d, m): what the exact lower and upper corners have more
    routing: Routing = FREE

    def __len__(self) -> int:
        return int(self.upper.shape[1])

    @property
    def xp(self) -> Namespace:
        """The memory in which the answer is wanted."""
        return namespace(self.upper)

    @property
    def tolerance(self) -> float:
        return max(self.rtol, TIGHTEST_MASS_ERROR)

    @property
    def boxes_in_all(self) -> int:
        """Plans are priced for all of these, so that a run of jobs keeps to one method."""
        return self.expected_boxes or len(self)

    def to_device(self, xp: Namespace) -> Self:
        if resides(self.upper, xp):
            return self
        return replace(
            self,
            lower=to_device(self.lower, xp),
            upper=to_device(self.upper, xp),
            residuals=to_device(self.residuals, xp),
        )

    def for_part(self, log_factor: float, ranks: Array | None = None) -> Self:
        """The tolerance is relative to each part's own mass, so it needs no change."""
        return self

    def left_over(self, index: Array, method: str) -> Self:
        """The job for the boxes that a method could not certify."""
        return replace(
            self,
            lower=None if self.lower is None else self.lower[:, index],
            upper=self.upper[:, index],
            residuals=None if self.residuals is None else self.residuals[..., index],
            routing=self.routing.after_failure(method),
        )

    def zero_sums(self) -> LogSum:
        return LogSum.zeros(len(self), self.xp)


Job: TypeAlias = PointsJob | GridJob | BoxesJob


def _tiling(shape: tuple[int, ...]) -> list[GridBlock]:
    if not shape:
        return [()]
    length = shape[0]
    pieces = min(math.ceil(math.prod(shape) / NODES_PER_BLOCK), length)
    spans = slices(length, math.ceil(length / pieces))
    later = _tiling(shape[1:])
    return [(span, *others) for span in spans for others in later]
