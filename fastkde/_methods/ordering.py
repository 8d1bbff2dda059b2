"""Makes neighbours in memory neighbours in space: a balanced k-d tree with no pointers."""

import math

import numpy as np

from fastkde._margins.model import FARTHEST
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import take_columns
from fastkde._tuning import direct as tuning
from fastkde._util.arrays import Array, namespace, slices

_SIGN_BIT = 63
_MAGNITUDE_BITS = 2**_SIGN_BIT - 1
_MANTISSA_BITS = np.finfo(np.float64).nmant
_PADDING = 4 * FARTHEST  # sorts after every whitened coordinate


def rough_argsort(values: Array) -> Array:
    """Sorts each row to within `sorting_slack`, three times as fast as `argsort`.

    The indices replace the lowest bits of the values, and ride along in a plain sort.
    So this overwrites `values`.
    """
    length = values.shape[-1]
    index_bits = (1 << length.bit_length()) - 1
    keys = values.view(np.int64)
    # Integers in the order of the floats are safe from hosts that flush subnormals.
    keys ^= (keys >> _SIGN_BIT) & _MAGNITUDE_BITS
    keys &= ~index_bits
    keys |= namespace(values).arange(length)
    keys.sort(axis=-1)
    keys &= index_bits
    return keys


def sorting_slack(length: int) -> float:
    """By how much, relative to their size, two values may be out of order."""
    return 2 * 2.0 ** (length.bit_length() - _MANTISSA_BITS)


def segment_sizes(n: int, d: int, leaf: int) -> list[int]:
    """For each round of ordering, the size of the segments that it leaves.

    A round sorts each segment of the last along one axis, which makes several levels of the tree.
    """
    levels = max(math.ceil(math.log2(n / leaf)), 0)
    cuts_twice = d > 1 and levels > tuning.MOST_LEVELS_FOR_ONE_CUT
    rounds = min(levels, 2 * d if cuts_twice else d)
    return [leaf << (levels * later // rounds) for later in reversed(range(rounds))]


def spatial_order(workspace: Workspace, columns: Array, leaf: int) -> Array:
    """A permutation of (d, n) coordinates that makes each aligned run of `leaf * 2^k` compact."""
    d, n = columns.shape
    sizes = segment_sizes(n, d, leaf)
    if not sizes:
        return workspace.xp.arange(n)
    order = _sorted_segments(columns, count=n, size=n)
    if len(sizes) == 1:
        return order

    # The later rounds stay within the first round's segments, so those can go to different cores.
    def refine(block: slice) -> None:
        members = order[block]
        order[block] = members.take(_later_rounds(take_columns(columns, members), sizes))

    segment_bytes = columns.itemsize * d * sizes[0]
    segments_per_block = max(workspace.backend.block_bytes // segment_bytes, 1)
    workspace.each(refine, list(slices(n, segments_per_block * sizes[0])))
    return order


def _later_rounds(columns: Array, sizes: list[int]) -> Array:
    """The permutation that finishes some consecutive segments of the first round."""
    xp = namespace(columns)
    d, count = columns.shape
    padded = xp.full((d, math.ceil(count / sizes[0]) * sizes[0]), _PADDING)
    padded[:, :count] = columns
    order = xp.arange(padded.shape[1])
    for size in sizes[:-1]:
        step = _sorted_segments(padded, count, size)
        order = order.take(step)
        padded = padded.take(step, axis=1)
    return order[:count]


def _sorted_segments(columns: Array, count: int, size: int) -> Array:
    """The permutation that sorts each segment along its widest axis. Padding follows `count`."""
    xp = namespace(columns)
    starts = xp.arange(0, columns.shape[1], size)[:, None]
    segments = xp.arange(len(starts))
    lengths = xp.clip(count - starts, 1, size)
    probed = starts + lengths * xp.arange(tuning.AXIS_PROBES) // tuning.AXIS_PROBES
    probes = columns[:, xp.minimum(probed, count - 1)]  # (d, segments, probes)
    widest_axes = (probes - probes[:, :, :1]).var(axis=2).argmax(axis=0)
    values = columns.reshape(len(columns), -1, size)[widest_axes, segments]
    # Centring keeps the bits that tell a far cluster's members apart.
    centres = probes[widest_axes, segments, tuning.AXIS_PROBES // 2]
    values -= centres[:, None]
    order = rough_argsort(values)
    order += starts
    return order.ravel()
