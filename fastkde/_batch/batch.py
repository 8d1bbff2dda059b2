"""What a batch says of each group's data, in the data's own units."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastkde._batch.extents import shared_axes
from fastkde._batch.turns import in_turn
from fastkde._inputs.groups import Groups
from fastkde._inputs.labels import Names
from fastkde._model.coordinates import Coordinates
from fastkde._model.settings import Settings
from fastkde._statistics import capabilities, grids
from fastkde._statistics.distribution import distribution_of
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Namespace, to_device


@dataclass(frozen=True)
class Batch:
    """`KDEBatch` documents the methods."""

    groups: Groups
    members: list[Estimate]  # they show no progress, as the batch does
    settings: Settings

    @property
    def xp(self) -> Namespace:
        return self.members[0].xp

    @property
    def H(self) -> Array:
        return np.array([member.bandwidth.H for member in self.members])

    def on_host(self) -> Self:
        return replace(self, members=[member.on_host() for member in self.members])

    def densities(
        self, points: Coordinates, dtype: np.dtype[Any], *, are_shared: bool, logarithm: bool
    ) -> Array:
        """(B, m), at m points that all groups share, or at m of each group's own."""
        if logarithm:
            capabilities.require(self.members[0], "logpdf")
        count = len(self.groups)
        m = len(points) if are_shared else len(points) // count
        values: Array = points.xp.empty((count, m), dtype)

        def alone(group: int) -> Array:
            distribution = distribution_of(self.members[group])
            density = distribution.logpdf if logarithm else distribution.pdf
            return density(points if are_shared else points[group * m : (group + 1) * m], dtype)

        for group, found in self._alone(alone, range(count)):
            values[group] = to_device(found, points.xp)
        return values

    def logpdf_loo(self) -> Array:
        """For the rows in their order before they were sorted."""
        capabilities.require(self.members[0], "logpdf_loo")
        xp = self.xp
        groups = self.groups
        scores: Array = xp.empty(int(groups.edges[-1]))

        def alone(group: int) -> Array:
            return distribution_of(self.members[group]).logpdf_loo()

        for group, found in self._alone(alone, range(len(groups))):
            scores[groups.rows(group)] = to_device(found, xp)
        if groups.order is None:
            return scores
        unsorted: Array = xp.empty_like(scores)
        unsorted[to_device(groups.order, xp)] = scores
        return unsorted

    def grid(self, size: Any, extent: Any, names: Names) -> tuple[list[Array], Array]:
        axes = shared_axes(self.members, size, extent, names)
        shape = (len(self.groups), *map(len, axes))
        if self.members[0].log_axes is not None:  # the nodes are not evenly spaced in the logs
            values = self.densities(
                _nodes(axes, self.xp), np.dtype(np.float64), are_shared=True, logarithm=False
            )
            return axes, values.reshape(shape)
        values = self.xp.empty(shape)

        def alone(group: int) -> Array:
            return grids.grid_density(self.members[group], axes)

        for group, found in self._alone(alone, range(len(self.groups))):
            values[group] = to_device(found, self.xp)
        return axes, values

    def _alone(
        self, work: Callable[[int], Array], chosen: Sequence[int]
    ) -> Iterator[tuple[int, Array]]:
        """A sum that is long enough to gain from threads has its own."""
        results = in_turn(work, chosen, self.groups, self.settings, across_threads=False)
        return zip(chosen, results, strict=True)


def _nodes(axes: list[Array], xp: Namespace) -> Coordinates:
    table = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    return Coordinates(to_device(table.reshape(math.prod(map(len, axes)), len(axes)), xp))
