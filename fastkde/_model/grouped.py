"""A kernel sum for each of many groups, and the points at which they are asked for."""

import itertools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array


@dataclass(frozen=True, kw_only=True)
class GroupedSum:
    """For group g, exp(log_factor_g) sum_i w_i K(W_g (X_i - x)) over its own rows.

    All but the samples are on the host.
    """

    samples: Coordinates
    kernel: KernelSpec
    weights: Array | None  # at most 1; None if they are equal
    edges: Array  # group g has the rows from edges[g] up to edges[g + 1]
    is_wanted: Array  # the other groups' sums are left at 0
    whitening: Array  # (B, d, d), or (B, d, 1) if diagonal. One matrix may serve all the groups.
    log_factors: Array

    def __getitem__(self, groups: slice) -> Self:
        edges = self.edges[groups.start : groups.stop + 1]
        rows = slice(int(edges[0]), int(edges[-1]))
        return replace(
            self,
            samples=self.samples[rows],
            weights=None if self.weights is None else self.weights[rows],
            edges=edges - rows.start,
            is_wanted=self.is_wanted[groups],
            whitening=self.whitening if len(self.whitening) == 1 else self.whitening[groups],
            log_factors=self.log_factors[groups],
        )


@dataclass(frozen=True, kw_only=True)
class GroupedJob:
    """Group g's results run from edges[g] up to edges[g + 1]."""

    points: Coordinates  # one for each result, unless they are shared
    edges: Array  # on the host
    rtol: float
    are_shared: bool = False  # whether each group is asked for all the points
    leaves_out: bool = False  # whether the points are the samples, each of which leaves itself out

    def __len__(self) -> int:
        return int(self.edges[-1])

    def __getitem__(self, groups: slice) -> Self:
        edges = self.edges[groups.start : groups.stop + 1]
        points = self.points if self.are_shared else self.points[int(edges[0]) : int(edges[-1])]
        return replace(self, points=points, edges=edges - edges[0])


def stretches(costs: Array, each: float) -> list[slice]:
    """Runs of consecutive groups that cost about so much in all."""
    totals = np.cumsum(costs)
    stops = np.flatnonzero(np.diff(totals // each)) + 1
    edges = [0, *stops.tolist(), len(costs)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]
