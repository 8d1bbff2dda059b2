"""Makes neighbours in memory neighbours in space: a balanced k-d tree with no pointers."""

import math

import numpy as np

from fastkde._backends.tree_loops import index_mask, sorting_keys
from fastkde._methods.workspace import Workspace
from fastkde._tuning import tree as tuning
from fastkde._util.arrays import Array, namespace

_MANTISSA_BITS = np.finfo(np.float64).nmant


def rough_argsort(values: Array) -> Array:
    """Sorts each row to within `sorting_slack`, three times as fast as `argsort`.

    It overwrites `values`.
    """
    length = values.shape[-1]
    mask = index_mask(length)
    keys = sorting_keys(values, namespace(values).arange(length), mask)
    keys.sort(axis=-1)
    keys &= mask
    return keys


def sorting_slack(length: int) -> float:
    """By how much, relative to their size, two values may be out of order."""
    return 2 * 2.0 ** (length.bit_length() - _MANTISSA_BITS)


def segment_sizes(n: int, d: int, leaf: int) -> list[int]:
    """For each round of ordering, the size of the segments that it sorts. The first holds all n.

    A round sorts each segment along one axis, which makes several levels of the tree.
    """
    levels = max(math.ceil(math.log2(n / leaf)), 0)
    cuts_twice = d > 1 and levels > tuning.MOST_LEVELS_FOR_ONE_CUT
    rounds = min(levels, 2 * d if cuts_twice else d)
    return [leaf << (levels * remaining // rounds) for remaining in range(rounds, 0, -1)]


def spatial_order(workspace: Workspace, columns: Array, leaf: int) -> Array:
    """A permutation of (d, n) coordinates that makes each aligned run of `leaf * 2^k` compact."""
    d, n = columns.shape
    sizes = segment_sizes(n, d, leaf)
    return workspace.backend.sort_segments(columns, sizes) if sizes else workspace.xp.arange(n)
