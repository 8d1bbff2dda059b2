"""What a batch says of each group's data. Small groups are summed together, and the rest alone."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastkde._batch.extents import shared_axes
from fastkde._batch.stack import Stack
from fastkde._batch.together import Sums, Together
from fastkde._batch.turns import in_turn
from fastkde._engine import Passes
from fastkde._inputs.groups import Groups
from fastkde._inputs.labels import Names
from fastkde._model.coordinates import Coordinates
from fastkde._model.settings import Settings
from fastkde._statistics import capabilities, grids
from fastkde._statistics.distribution import distribution_of
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Namespace, to_device
from fastkde._util.caching import cached_property

_FLOAT64 = np.dtype(np.float64)


@dataclass(frozen=True)
class Batch:
    """`KDEBatch` documents the methods."""

    groups: Groups
    members: Stack | list[Estimate]  # they show no progress, as the batch does
    settings: Settings

    def member(self, group: int) -> Estimate:
        """A new one, as the lattices and trees of all the groups would far outweigh their rows."""
        member = self.members[group]
        return member if isinstance(self.members, Stack) else replace(member)

    @cached_property
    def first(self) -> Estimate:
        """For what all the groups have in common."""
        return self.members[0]

    @property
    def xp(self) -> Namespace:
        return self.first.xp

    @property
    def H(self) -> Array:
        if isinstance(self.members, Stack):
            return self.members.H
        return np.array([member.bandwidth.H for member in self.members])

    def on_host(self) -> Self:
        if isinstance(self.members, Stack):
            return replace(self, members=self.members.on_host())
        return replace(self, members=[member.on_host() for member in self.members])

    def densities(
        self, points: Coordinates, dtype: np.dtype[Any], *, are_shared: bool, logarithm: bool
    ) -> Array:
        """(B, m), at m points that all groups share, or at m of each group's own."""
        if logarithm:
            capabilities.require(self.first, "logpdf")
        xp = points.xp
        count = len(self.groups)
        m = len(points) if are_shared else len(points) // count
        together = self._together(m, xp) if m else None
        sums = None if together is None else together.densities(points, are_shared)
        values = self._finished(sums, count * m, xp, dtype, logarithm).reshape(count, m)

        def alone(group: int) -> Array:
            distribution = distribution_of(self.member(group))
            density = distribution.logpdf if logarithm else distribution.pdf
            return density(points if are_shared else points[group * m : (group + 1) * m], dtype)

        for group, found in self._for_the_rest(alone, sums):
            values[group] = to_device(found, xp)
        return values

    def logpdf_loo(self) -> Array:
        """For the rows in their order before they were sorted."""
        capabilities.require(self.first, "logpdf_loo")
        xp = self.xp
        groups = self.groups
        together = self._together(groups.sizes, xp)
        sums = None if together is None else together.leave_one_out()
        scores = self._finished(sums, int(groups.edges[-1]), xp, _FLOAT64, logarithm=True)

        def alone(group: int) -> Array:
            return distribution_of(self.member(group)).logpdf_loo()

        for group, found in self._for_the_rest(alone, sums):
            scores[groups.rows(group)] = to_device(found, xp)
        if groups.order is None:
            return scores
        unsorted: Array = xp.empty_like(scores)
        unsorted[to_device(groups.order, xp)] = scores
        return unsorted

    def grid(self, size: Any, extent: Any, names: Names) -> tuple[list[Array], Array]:
        xp = self.xp
        axes = shared_axes(self.members, size, extent, names)
        shape = (len(self.groups), *map(len, axes))
        if self.first.log_axes is not None:  # the nodes need not be evenly spaced in the logs
            values = self.densities(_nodes(axes, xp), _FLOAT64, are_shared=True, logarithm=False)
            return axes, values.reshape(shape)
        together = self._together(math.prod(map(len, axes)), xp)
        sums = None if together is None else together.densities(_nodes(axes, xp), are_shared=True)
        values = self._finished(sums, math.prod(shape), xp, _FLOAT64, logarithm=False)
        values = values.reshape(shape)

        def alone(group: int) -> Array:
            return grids.grid_density(self.member(group), axes)

        for group, found in self._for_the_rest(alone, sums):
            values[group] = to_device(found, xp)
        return axes, values

    def _together(self, m: int | Array, xp: Namespace) -> Together | None:
        if not isinstance(self.members, Stack):
            return None
        return Together.of(self.members, m, self.settings, points_are_on_gpu=xp is not np)

    def _finished(
        self, sums: Sums | None, size: int, xp: Namespace, dtype: np.dtype[Any], logarithm: bool
    ) -> Array:
        """A flat array with room for every group's results, and those that were found together."""
        if sums is None:
            empty: Array = xp.empty(size, dtype)
            return empty
        passes = Passes.of(self.settings)
        values = passes.finished(sums.densities, dtype, logarithm=logarithm, overwrite=True)
        return to_device(values, xp)

    def _for_the_rest(
        self, work: Callable[[int], Array], sums: Sums | None
    ) -> Iterator[tuple[int, Array]]:
        """Each result that is still lacking. A sum that can gain from threads has its own."""
        rest = range(len(self.groups)) if sums is None else np.flatnonzero(~sums.is_served).tolist()
        results = in_turn(work, rest, self.groups, self.settings, across_threads=False)
        return zip(rest, results, strict=True)


def _nodes(axes: list[Array], xp: Namespace) -> Coordinates:
    table = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    return Coordinates(to_device(table.reshape(-1, len(axes)), xp))
