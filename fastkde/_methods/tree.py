"""Boxes over spatially ordered samples, which bound what each stretch of them can add to a sum."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._margins.direct import BOX_SLACK
from fastkde._margins.model import FARTHEST
from fastkde._methods.direct.operands import length_unit, to_loop_units
from fastkde._methods.direct.precision import coordinate_error
from fastkde._methods.ordering import spatial_order
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import take_columns
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array, namespace, on_device
from fastkde._util.caching import cached_property

# Finite stand-ins, which keep NaN out of the bounds.
_EMPTY_NODE_SCALE = 1e-10
_WEIGHTLESS_LOG_PEAK = -1e30


@dataclass(frozen=True)
class Tree:
    """A complete binary tree, stored as a heap: node i has children 2i and 2i + 1.

    Node 0 is unused, and the last leaves may be empty.
    """

    order: Array  # the sum's index of each sample in the tree
    columns: Array  # (d, n) whitened coordinates, in the tree's order
    leaf: int  # samples in each

    @classmethod
    def build(cls, workspace: Workspace, leaf: int) -> Self:
        columns = workspace.whitened(workspace.kernel_sum.samples)
        order = spatial_order(workspace, columns, leaf)
        return cls(order, take_columns(columns, order), leaf)

    def rank(self, indices: Array) -> Array:
        """Where the sum's samples stand in the tree; -1 for an index out of range."""
        return self._ranks.take(indices.clip(-1, len(self.order)) % len(self._ranks))

    @cached_property
    def _ranks(self) -> Array:
        """With one more entry, for the indices out of range."""
        xp = namespace(self.order)
        ranks = xp.full(len(self.order) + 1, -1)
        ranks[self.order] = xp.arange(len(self.order))
        return ranks

    def minima(self, values: Array, empty: float) -> Array:
        """For each node, along the last axis of values that are in the tree's order."""
        xp = namespace(values)
        return _heap(self._per_leaf(values, np.minimum, xp.min, empty), xp.minimum, empty)

    def maxima(self, values: Array, empty: float) -> Array:
        xp = namespace(values)
        return _heap(self._per_leaf(values, np.maximum, xp.max, empty), xp.maximum, empty)

    def totals(self, values: Array) -> Array:
        xp = namespace(values)
        return _heap(self._per_leaf(values, np.add, xp.sum, 0.0), xp.add, 0.0)

    def nodes(self, kernel_sum: KernelSum[KernelSpec], loop: PairLoopSpec) -> Array:
        """`Pruning.nodes`: each node's box, and the line in v that bounds what it can add."""
        xp = namespace(self.order)
        profile = loop.kernel.profile
        corners = to_loop_units(self._corners(kernel_sum, loop), length_unit(profile), loop.dtype)
        if kernel_sum.local_scales is None:
            widest = xp.ones(len(corners))
        else:
            widest = self.maxima(kernel_sum.local_scales[self.order], _EMPTY_NODE_SCALE)

        if profile.compact:
            power = 1.0 if loop.kernel.product else 2.0
            slopes = -(widest**-power)
            heights = xp.ones_like(widest)
        else:
            log_peak, rate = loop.ceiling
            slopes = -rate / profile.rate / widest ** (2 if profile.squared else 1)
            heights = (self._log_weights(kernel_sum) + log_peak) / math.log(2)
        return xp.column_stack([corners, slopes.astype(loop.dtype), heights.astype(loop.dtype)])

    def _corners(self, kernel_sum: KernelSum[KernelSpec], loop: PairLoopSpec) -> Array:
        """(2d, nodes): the lower corners, then the upper. An empty box is far from every point."""
        xp = namespace(self.order)
        lower = self.minima(self.columns, 2 * FARTHEST)
        upper = self.maxima(self.columns, -2 * FARTHEST)
        if not loop.subtracts_first:
            return xp.concatenate([lower, upper])
        sizes = xp.minimum(xp.maximum(xp.abs(lower), xp.abs(upper)).sum(axis=0), FARTHEST)
        slack = BOX_SLACK * coordinate_error(loop.dtype, kernel_sum.bandwidth) * sizes
        return xp.concatenate([lower - slack, upper + slack])

    def _log_weights(self, kernel_sum: KernelSum[KernelSpec]) -> Array:
        """Of each node, however light."""
        xp = namespace(self.order)
        n = len(self.order)
        if kernel_sum.log_weights is None:
            counts = xp.minimum(n - xp.arange(0, n, self.leaf), self.leaf)
            return xp.log(_heap(counts.astype(np.float64), xp.add, 0.0))
        log_weights = kernel_sum.log_weights[self.order]
        log_peaks = self._per_leaf(log_weights, np.maximum, xp.max, -np.inf)
        log_peaks = xp.maximum(log_peaks, _WEIGHTLESS_LOG_PEAK)
        shares = xp.exp(log_weights - log_peaks.repeat(self.leaf)[:n])
        of_leaves = log_peaks + xp.log(self._per_leaf(shares, np.add, xp.sum, 0.0))
        return _heap(of_leaves, xp.logaddexp, -np.inf)

    def _per_leaf(
        self, values: Array, ufunc: np.ufunc, reduce: Callable[..., Array], empty: float
    ) -> Array:
        """By `ufunc` on the host. CuPy lacks `reduceat`, so there `reduce` does the same."""
        *leading, n = values.shape
        if not on_device(values):
            return ufunc.reduceat(values, np.arange(0, n, self.leaf), axis=-1)
        padded = _padded(values, math.ceil(n / self.leaf) * self.leaf, empty)
        return reduce(padded.reshape(*leading, -1, self.leaf), axis=-1)


def _heap(leaves: Array, combine: Callable[[Array, Array], Array], empty: float) -> Array:
    """Every node's value along the last axis, from those of the leaves."""
    power_of_two = 1 << (leaves.shape[-1] - 1).bit_length()
    levels = [_padded(leaves, power_of_two, empty)]
    while levels[-1].shape[-1] > 1:
        children = levels[-1]
        levels.append(combine(children[..., ::2], children[..., 1::2]))
    unused = levels[-1]
    return namespace(leaves).concatenate([unused, *reversed(levels)], axis=-1)


def _padded(values: Array, length: int, filler: float) -> Array:
    padded = namespace(values).full((*values.shape[:-1], length), filler)
    padded[..., : values.shape[-1]] = values
    return padded
