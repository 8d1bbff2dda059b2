"""Boxes over spatially ordered samples, which bound what each stretch of them can add to a sum."""

import math
from dataclasses import dataclass

import numpy as np

from fastkde._backends.protocol import PairLoopSpec
from fastkde._margins.model import FARTHEST
from fastkde._methods.direct.operands import length_unit, narrowed
from fastkde._methods.direct.precision import coordinate_error
from fastkde._methods.ordering import spatial_order
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import take_columns
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array, namespace, on_device
from fastkde._util.caching import cached_property


@dataclass(frozen=True)
class Tree:
    order: Array  # the mixture's index of each sample in the tree
    columns: Array  # whitened, in the tree's order
    leaf: int

    @classmethod
    def build(cls, workspace: Workspace, leaf: int) -> "Tree":
        columns = workspace.whitened(workspace.kernel_sum.samples)
        order = spatial_order(workspace, columns, leaf)
        return cls(order, take_columns(columns, order), leaf)

    @cached_property
    def _ranks(self) -> Array:
        xp = namespace(self.order)
        ranks = xp.full(len(self.order) + 1, -1)
        ranks[self.order] = xp.arange(len(self.order))
        return ranks

    def rank(self, indices: Array) -> Array:
        """Where the mixture's samples stand in the tree; -1 for an index out of range."""
        return self._ranks.take(indices.clip(-1, len(self.order)) % len(self._ranks))

    def nodes(self, kernel_sum: KernelSum[KernelSpec], loop: PairLoopSpec) -> Array:
        """`Pruning.nodes`, for the mixture in its own order."""
        xp, n, profile = namespace(self.order), len(self.order), loop.kernel.profile
        low = self.reduced(self.columns, "minimum", 2 * FARTHEST)
        high = self.reduced(self.columns, "maximum", -2 * FARTHEST)
        if loop.subtracts_first:  # its distances are exact, so its boxes must allow for the rounding of whitened coordinates
            size = xp.minimum(xp.maximum(xp.abs(low), xp.abs(high)).sum(axis=0), FARTHEST)
            slack = 2 * coordinate_error(loop.dtype, kernel_sum.bandwidth) * size
            low, high = low - slack, high + slack
        widest = xp.ones(low.shape[1])
        if kernel_sum.local_scales is not None:
            widest = self.reduced(kernel_sum.local_scales[self.order], "maximum", 1e-10)
        if profile.compact:
            slope, height = (
                -(widest ** (-1.0 if loop.kernel.product else -2.0)),
                xp.ones_like(widest),
            )
        else:
            log_peak, rate = loop.ceiling
            slope = -rate / profile.rate / widest ** (2 if profile.squared else 1)
            if kernel_sum.log_weights is None:
                counts = xp.clip(n - self.leaf * xp.arange(math.ceil(n / self.leaf)), 0, self.leaf)
                log_weight = xp.log(self._heap(counts.astype(np.float64), "add", 0.0))
            else:
                log_weight = self._heap(
                    self._leaf_log_weights(kernel_sum.log_weights[self.order]), "logaddexp", -np.inf
                )
            height = (log_weight + log_peak) / math.log(2)
        corners = narrowed(xp.concatenate([low, high]), length_unit(profile), loop.dtype)
        return xp.column_stack([corners, slope.astype(loop.dtype), height.astype(loop.dtype)])

    def _leaf_log_weights(self, log_weights: Array) -> Array:
        xp = namespace(log_weights)
        peaks = xp.maximum(self._per_leaf(log_weights, "maximum", -np.inf), -1e30)
        shares = xp.exp(log_weights - peaks.repeat(self.leaf)[: len(log_weights)])
        return peaks + xp.log(self._per_leaf(shares, "add", 0.0))

    def reduced(self, values: Array, operation: str, empty: float) -> Array:
        """Each node's minimum, maximum or sum along the last axis, which is in the tree's order."""
        return self._heap(self._per_leaf(values, operation, empty), operation, empty)

    def _per_leaf(self, values: Array, operation: str, empty: float) -> Array:
        n = values.shape[-1]
        if not on_device(values):
            return getattr(np, operation).reduceat(values, np.arange(0, n, self.leaf), axis=-1)
        leaves = _padded(values, math.ceil(n / self.leaf) * self.leaf, empty).reshape(
            *values.shape[:-1], -1, self.leaf
        )
        return getattr(leaves, {"minimum": "min", "maximum": "max", "add": "sum"}[operation])(
            axis=-1
        )

    def _heap(self, leaves: Array, operation: str, empty: float) -> Array:
        """Every node's value along the last axis, from the leaves'. Entry 0 is unused."""
        xp = namespace(leaves)
        levels = [_padded(leaves, 1 << (leaves.shape[-1] - 1).bit_length(), empty)]
        while levels[-1].shape[-1] > 1:
            levels.append(getattr(xp, operation)(levels[-1][..., ::2], levels[-1][..., 1::2]))
        return xp.concatenate([levels[-1], *reversed(levels)], axis=-1)


def _padded(values: Array, length: int, filler: float) -> Array:
    padded = namespace(values).full((*values.shape[:-1], length), filler)
    padded[..., : values.shape[-1]] = values
    return padded
