"""Turns batch axes that broadcast into one row of problems, and back."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from fastkde._statistics.autodiff.passes import Arguments
from fastkde._tuning.autodiff import CHUNK_NUMBERS
from fastkde._util.arrays import Array, namespace, slices


class Stack:
    """A problem for each set of parameters. Axes along which only the points vary join its points.

    So shared data are summed once, by the fast methods, and have one gradient.
    """

    def __init__(self, records: Iterable[Arguments], at_points: Iterable[Array]) -> None:
        """`records` starts with the arguments. `at_points` has any other arrays over the points."""
        given, *others = records
        of_points = {array.shape[:-2] for array in at_points}
        of_parameters: set[tuple[int, ...]] = set()
        for points, *parameters in (given, *others):
            if points is not None:
                of_points.add(points.shape[:-2])
            of_parameters.update(each.shape[:-2] for each in parameters if each is not None)

        self.shape = _broadcast(of_points | of_parameters)
        self._problems = _broadcast(of_parameters | {(1,) * len(self.shape)})
        self._given_m = given.points.shape[-2]
        is_shared = [size == 1 for size in self._problems]
        self._order = sorted(range(len(self.shape)), key=is_shared.__getitem__)
        pairs = zip(self.shape, self._problems, strict=True)
        self.m = self._given_m * math.prod(size for size, own in pairs if own == 1)
        self.count = math.prod(self._problems)
        self._numbers = given.bandwidth.shape[-2] * given.bandwidth.shape[-1]
        self._numbers += (self.m + given.data.shape[-2]) * given.data.shape[-1]

    def chunks(self) -> Iterator[slice]:
        """Of the problems, so that the copies of what they share take bounded memory."""
        return slices(self.count if self.m else 0, math.ceil(CHUNK_NUMBERS / self._numbers))

    def place(self, problem: int) -> tuple[int, ...]:
        """Its index along the batch axes; empty if it is the only one."""
        if self.count == 1:
            return ()
        return tuple(int(index) for index in np.unravel_index(problem, self._problems))

    def stacked(self, at_points: Array) -> Array:
        """As (problems, points, columns)."""
        if not self.shape:
            return at_points[None]
        last_axes = at_points.shape[-2:]
        full = namespace(at_points).broadcast_to(at_points, self.shape + last_axes)
        return full.transpose(*self._order, -2, -1).reshape(self.count, self.m, last_axes[1])

    def unstacked(self, stacked: Array) -> Array:
        """The reverse, with every batch axis."""
        if not self.shape:
            return stacked[0]
        sizes = [self.shape[axis] for axis in self._order]
        full = stacked.reshape(*sizes, self._given_m, stacked.shape[2])
        return full.transpose(*np.argsort(self._order).tolist(), -2, -1)

    def with_points_stacked(self, record: Arguments) -> Arguments:
        if record.points is None:
            return record
        return record._replace(points=self.stacked(record.points))

    def taken(self, record: Arguments, chunk: slice) -> Arguments:
        """Some problems' part of a record whose points are stacked."""
        points, *parameters = record
        return Arguments(
            None if points is None else points[chunk],
            *(None if each is None else self._taken(each, chunk) for each in parameters),
        )

    def _taken(self, parameter: Array, chunk: slice) -> Array:
        own = parameter.reshape(-1, *parameter.shape[-2:])
        if len(own) == self.count:
            return own[chunk]
        return own[self._rows(parameter, chunk)]

    def add(self, total: Array, chunk: slice, part: Array) -> None:
        """Adds some problems' gradients to a parameter's, which is C-contiguous."""
        own = total.reshape(-1, *total.shape[-2:])
        if len(own) == self.count:
            own[chunk] = part
        elif len(own) == 1:
            own += part.sum(axis=0)
        else:
            namespace(own).add.at(own, self._rows(total, chunk), part)

    def _rows(self, parameter: Array, chunk: slice) -> Array:
        """Which of the parameter's own values each problem has."""
        batch = parameter.shape[:-2]
        rows = np.broadcast_to(np.arange(math.prod(batch)).reshape(batch), self._problems)
        return namespace(parameter).asarray(rows.flat[chunk])


def _broadcast(shapes: set[tuple[int, ...]]) -> tuple[int, ...]:
    return next(iter(shapes)) if len(shapes) == 1 else np.broadcast_shapes(*shapes)
