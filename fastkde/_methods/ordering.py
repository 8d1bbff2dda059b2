"""Orders rows so that neighbours in memory are neighbours in space: a balanced k-d tree with no pointers."""

import math

import numpy as np

from fastkde._margins.model import FARTHEST
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import take_columns
from fastkde._util.arrays import Array, namespace, slices

_PROBES = 32


def rough_argsort(values: Array) -> Array:
    """Sorts each row to within `sorting_slack`, three times as fast as `argsort`. Overwrites `values`.

    The indices replace the lowest bits of the values, and ride along in a plain sort.
    """
    length = values.shape[-1]
    mask, bits = (1 << length.bit_length()) - 1, values.view(np.int64)
    bits ^= (bits >> 63) & (
        2**63 - 1
    )  # integers in the order of the floats, safe from hosts that flush subnormals
    bits &= ~mask
    bits |= namespace(values).arange(length)
    bits.sort(axis=-1)
    bits &= mask
    return bits


def sorting_slack(length: int) -> float:
    """By how much, relative to their size, values may be out of order."""
    return 2.0 ** (length.bit_length() - 51)


def segment_sizes(n: int, d: int, leaf: int) -> list[int]:
    """Each round cuts the segments that the last one left into segments of its size, along one axis."""
    levels = max(math.ceil(math.log2(n / leaf)), 0)
    rounds = min(levels, 1 if d == 1 else 2 * d if levels > 8 else d)
    return [leaf << (levels * later // rounds) for later in reversed(range(rounds))]


def spatial_order(workspace: Workspace, columns: Array, leaf: int) -> Array:
    """A permutation after which every aligned run of `leaf * 2^k` rows is compact."""
    xp, (d, n) = workspace.xp, columns.shape
    sizes = segment_sizes(n, d, leaf)
    if not sizes:
        return xp.arange(n)
    order = _sorted_segments(columns, n, n)

    def refine(block: slice) -> None:
        count = block.stop - block.start
        padded = xp.full(
            (d, math.ceil(count / sizes[0]) * sizes[0]), 4 * FARTHEST
        )  # padding sorts last
        padded[:, :count] = take_columns(columns, order[block])
        within = xp.arange(padded.shape[1])
        for size in sizes[:-1]:
            step = _sorted_segments(padded, count, size)
            within, padded = within.take(step), padded.take(step, axis=1)
        order[block] = order[block].take(within[:count])

    if len(sizes) > 1:
        per_block = max(workspace.backend.block_bytes // (8 * d * sizes[0]), 1)
        workspace.each(refine, list(slices(n, per_block * sizes[0])))
    return order


def _sorted_segments(columns: Array, count: int, size: int) -> Array:
    """The permutation that sorts each segment along its widest axis. Only the first `count` rows are real."""
    xp = namespace(columns)
    starts = xp.arange(0, columns.shape[1], size)[:, None]
    lengths = xp.clip(count - starts, 1, size)
    probes = columns[:, xp.minimum(starts + lengths * xp.arange(_PROBES) // _PROBES, count - 1)]
    segment, axis = xp.arange(len(starts)), (probes - probes[:, :, :1]).var(axis=2).argmax(axis=0)
    values = columns.reshape(len(columns), -1, size)[axis, segment]
    values -= probes[axis, segment, _PROBES // 2][
        :, None
    ]  # keeps the bits that tell a far cluster's rows apart
    order = rough_argsort(values)
    order += starts
    return order.ravel()
