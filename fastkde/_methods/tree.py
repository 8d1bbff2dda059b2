"""Boxes over spatially ordered samples, which bound what each stretch of them can add to a sum."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._backends.protocol import Backend
from fastkde._backends.tree_loops import Leaves, NodeRule, row_blocks
from fastkde._margins.direct import BOX_SLACK, FARTHEST_FLOAT32
from fastkde._margins.model import FARTHEST
from fastkde._methods.direct.operands import length_unit
from fastkde._methods.direct.precision import coordinate_error
from fastkde._methods.ordering import spatial_order
from fastkde._methods.workspace import Workspace
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array
from fastkde._util.caching import cached_property


@dataclass(frozen=True)
class Tree:
    """A complete binary tree, stored as a heap: node i has children 2i and 2i + 1.

    Node 0 is unused, and the last leaves may be empty.
    """

    order: Array  # the sum's index of each sample in the tree
    columns: Array  # (d, n) whitened coordinates, in the tree's order
    leaf: int  # samples in each
    backend: Backend

    @classmethod
    def build(cls, workspace: Workspace, leaf: int) -> Self:
        columns = workspace.whitened(workspace.kernel_sum.samples)
        order = spatial_order(workspace, columns, leaf)
        ordered = workspace.take_columns(columns, order)
        return cls(order=order, columns=ordered, leaf=leaf, backend=workspace.backend)

    def rank(self, indices: Array) -> Array:
        """Where the sum's samples stand in the tree; -1 for an index out of range."""
        ranks = self._ranks
        found = self.backend.xp.empty(len(indices), np.int64)

        def look_up(block: slice) -> None:
            found[block] = ranks.take(indices[block].clip(-1, len(self.order)))

        self._in_blocks(look_up, len(indices))
        return found

    @cached_property
    def _ranks(self) -> Array:
        """With one more entry, for the indices out of range."""
        xp = self.backend.xp
        ranks = xp.empty(len(self.order) + 1, np.int64)
        ranks[-1] = -1

        def invert(block: slice) -> None:
            ranks[self.order[block]] = xp.arange(block.start, block.stop)

        self._in_blocks(invert, len(self.order))
        return ranks

    def _in_blocks(self, function: Callable[[slice], None], count: int) -> None:
        list(self.backend.map(function, row_blocks(count, 1, self.backend.block_bytes)))

    def nodes(self, kernel_sum: KernelSum[KernelSpec], loop: PairLoopSpec) -> Array:
        """`Pruning.nodes`: each node's box, and the line in v that bounds what it can add."""
        leaves = Leaves(
            size=self.leaf,
            order=self.order,
            columns=self.columns,
            farthest=FARTHEST,
            log_weights=None if loop.kernel.profile.compact else kernel_sum.log_weights,
            local_scales=kernel_sum.local_scales,
        )
        return self.backend.nodes(leaves, _node_rule(kernel_sum, loop))


def _node_rule(kernel_sum: KernelSum[KernelSpec], loop: PairLoopSpec) -> NodeRule:
    profile = loop.kernel.profile
    if profile.compact:
        log_peak = None
        rate = 1.0
        power = 1 if loop.kernel.product else 2
    else:
        log_peak, ceiling_rate = loop.ceiling
        rate = ceiling_rate / profile.rate
        power = 2 if profile.squared else 1

    slack = 0.0
    if loop.subtracts_first:
        slack = BOX_SLACK * coordinate_error(loop.dtype, kernel_sum.bandwidth)
    return NodeRule(
        dtype=loop.dtype,
        slack=slack,
        unit=length_unit(profile),
        limit=FARTHEST_FLOAT32 if loop.dtype == np.float32 else math.inf,
        rate=rate,
        power=power,
        log_peak=log_peak,
    )
