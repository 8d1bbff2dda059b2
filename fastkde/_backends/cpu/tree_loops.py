"""Whitening, ordering and boxing on the CPU. Only the whitening of long rows loads Numba."""

from fastkde._backends.cpu.device import Cpu
from fastkde._backends.cpu.nodes import nodes
from fastkde._backends.cpu.ordering import sort_segments
from fastkde._backends.tree_loops import Leaves, NodeRule, Whitener
from fastkde._tuning.tree import MOST_AXES_FOR_ARRAY_CODE
from fastkde._util.arrays import Array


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
