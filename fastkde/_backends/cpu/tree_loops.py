"""Trees on the CPU. Only the whitening of long rows and the expansions load Numba."""

import math
from typing import NamedTuple

from fastkde._backends.cpu.device import Cpu
from fastkde._backends.cpu.nodes import nodes
from fastkde._backends.cpu.ordering import sort_segments
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._backends.tree_loops import Leaves, NodeRule, Whitener
from fastkde._model.logsum import LogSum
from fastkde._tuning.tree import MOST_AXES_FOR_ARRAY_CODE
from fastkde._util.arrays import Array


class LeafTree(NamedTuple):
    """Samples in a tree's order, padded with weightless ones to whole leaves."""

    columns: Array  # (d, n) whitened coordinates
    weights: Array  # plain for moments, and logarithms to base 2 for series
    nodes: Array  # a row has a box's lower corner, then its upper one, and ends with its weight
    slip: float  # the error in an offset between neighbours, over their distance from the centre


class CompactPolynomial(NamedTuple):
    """The product of max(1 - r^2, 0)^power over some factors, which share the d axes equally."""

    d: int
    power: int
    factors: int  # 1 for a radial kernel, and d for a product

    @property
    def axes(self) -> int:
        """Of one factor."""
        return self.d // self.factors

    @property
    def moments(self) -> int:
        """How many a node has."""
        return int(math.comb(self.power + self.axes + 1, self.power) ** self.factors)


class Moments(NamedTuple):
    """Of a tree's nodes."""

    sums: Array  # a row for each, which is filled only if it is small enough to lie in the support
    corners: Array  # (2d, nodes): their boxes, transposed


class Cells(NamedTuple):
    """Some of the cells into which a job's points are sorted."""

    columns: Array  # (d, m) whitened coordinates of all the points
    order: Array  # all their indices, cell by cell
    starts: Array  # of these cells in that order, and the end of the last


class CpuTreeLoops(Cpu):
    def whitener(self, origin: Array, matrix: Array) -> Whitener | None:
        if len(origin) <= MOST_AXES_FOR_ARRAY_CODE:
            return None
        from fastkde._backends.cpu.whitening import whitener

        return whitener(self, origin, matrix)

    def sort_segments(self, columns: Array, sizes: list[int]) -> Array:
        return sort_segments(self, columns, sizes)

    def nodes(self, leaves: Leaves, rule: NodeRule) -> Array:
        return nodes(self, leaves, rule)

    def node_moments(self, polynomial: CompactPolynomial, tree: LeafTree) -> Moments:
        from fastkde._backends.cpu.moment_tree import node_moments

        return node_moments(self, polynomial, tree)

    def sum_moments(
        self,
        polynomial: CompactPolynomial,
        tree: LeafTree,
        moments: Moments,
        columns: Array,
        chosen: Array,
    ) -> tuple[Array, Array]:
        """The sums at some of (d, m) whitened points, and a bound on each one's error.

        A bound is 0 only where no sample is within reach.
        """
        from fastkde._backends.cpu.moment_tree import sum_moments

        return sum_moments(polynomial, tree, moments, columns, chosen)

    def sum_series(
        self, loop: PairLoopSpec, tree: LeafTree, cells: Cells, rtol: float, out: LogSum
    ) -> Array:
        """Fills `out` at the cells' points, and lists those that may be off by more than `rtol`.

        The error of the loop's exponential comes on top.
        """
        from fastkde._backends.cpu.local_series import sum_series

        return sum_series(loop, tree, cells, rtol, out)
