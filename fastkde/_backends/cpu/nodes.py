"""`TreeLoops.nodes` in array code, and the reductions over a tree that it is made of."""

import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.cpu.device import Cpu
from fastkde._backends.tree_loops import (
    EMPTY_NODE_SCALE,
    WEIGHTLESS_LOG_PEAK,
    Leaves,
    NodeRule,
    row_blocks,
)
from fastkde._util.arrays import Array


class _Summaries(NamedTuple):
    """Of some nodes' samples. The nodes lie along the last axis."""

    lower: Array
    upper: Array
    widest: Array  # of the local scales
    log_weights: Array


def per_leaf(values: Array, size: int, combine: np.ufunc) -> Array:
    """Along the last axis."""
    return combine.reduceat(values, np.arange(0, values.shape[-1], size), axis=-1)


def heap(of_leaves: Array, combine: np.ufunc, empty: float) -> Array:
    """Every node's value along the last axis, from those of the leaves."""
    *leading, count = of_leaves.shape
    first = 1 << (count - 1).bit_length()  # of a level
    values = np.empty((*leading, 2 * first))
    values[..., first : first + count] = of_leaves
    values[..., first + count :] = empty
    while first > 1:
        children = values[..., first : 2 * first]
        combine(children[..., ::2], children[..., 1::2], out=values[..., first // 2 : first])
        first //= 2
    values[..., 0] = values[..., 1]  # unused
    return values


def nodes(cpu: Cpu, leaves: Leaves, rule: NodeRule) -> Array:
    d, n = leaves.columns.shape
    count = math.ceil(n / leaves.size)
    of_leaves = _Summaries(
        lower=np.empty((d, count)),
        upper=np.empty((d, count)),
        widest=np.ones(count),
        log_weights=np.empty(count),
    )

    def summarise(block: slice) -> None:
        rows = slice(block.start * leaves.size, block.stop * leaves.size)
        members = leaves.order[rows]
        of_leaves.lower[:, block] = per_leaf(leaves.columns[:, rows], leaves.size, np.minimum)
        of_leaves.upper[:, block] = per_leaf(leaves.columns[:, rows], leaves.size, np.maximum)
        of_leaves.log_weights[block] = _log_weights(leaves, members)
        if leaves.local_scales is not None:
            scales = leaves.local_scales.take(members)
            of_leaves.widest[block] = per_leaf(scales, leaves.size, np.maximum)

    list(cpu.map(summarise, row_blocks(count, d * leaves.size, cpu.block_bytes, fewest=1)))
    summaries = _Summaries(
        lower=heap(of_leaves.lower, np.minimum, 2 * leaves.farthest),
        upper=heap(of_leaves.upper, np.maximum, -2 * leaves.farthest),
        widest=heap(of_leaves.widest, np.maximum, EMPTY_NODE_SCALE),
        log_weights=heap(of_leaves.log_weights, np.logaddexp, -np.inf),
    )
    table = np.empty((len(summaries.widest), 2 * d + 2), rule.dtype)

    def describe(block: slice) -> None:
        of_block = _Summaries._make(field[..., block] for field in summaries)
        _describe(of_block, rule, leaves.farthest, out=table[block].T)

    list(cpu.map(describe, row_blocks(len(table), table.shape[1], cpu.block_bytes)))
    return table


def _log_weights(leaves: Leaves, members: Array) -> Array:
    """Of each leaf that these samples make, however light."""
    size = leaves.size
    if leaves.log_weights is None:
        return np.log(np.minimum(np.arange(len(members), 0, -size), size))
    log_weights = leaves.log_weights.take(members)
    log_peaks = np.maximum(per_leaf(log_weights, size, np.maximum), WEIGHTLESS_LOG_PEAK)
    shares = np.exp(log_weights - log_peaks.repeat(size)[: len(members)])
    return log_peaks + np.log(per_leaf(shares, size, np.add))


def _describe(summaries: _Summaries, rule: NodeRule, farthest: float, out: Array) -> None:
    """Fills (2d + 2, nodes) `out`."""
    lower = summaries.lower
    upper = summaries.upper
    if rule.slack:
        sizes = np.maximum(np.abs(lower), np.abs(upper)).sum(axis=0)
        slack = rule.slack * np.minimum(sizes, farthest)
        lower = lower - slack
        upper = upper + slack
    out[:-2] = (np.concatenate([lower, upper]) * rule.unit).clip(-rule.limit, rule.limit)
    out[-2] = -rule.rate / summaries.widest**rule.power
    out[-1] = 1 if rule.log_peak is None else (summaries.log_weights + rule.log_peak) / math.log(2)
