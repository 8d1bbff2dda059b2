"""Makes neighbours in memory neighbours in space: a balanced k-d tree with no pointers."""

import math

from fastkde._backends.tree_loops import index_mask, sorting_keys
from fastkde._methods.workspace import Workspace
from fastkde._tuning import tree as tuning
from fastkde._util.arrays import Array, namespace


def rough_argsort(values: Array) -> Array:
    """Sorts each row, three times as fast as `argsort`. It overwrites `values`.

    Their lowest bits make way for an index, so values that differ only there may be out of order.
    """
    length = values.shape[-1]
    mask = index_mask(length)
    keys = sorting_keys(values, namespace(values).arange(length), mask)
    keys.sort(axis=-1)
    keys &= mask
    return keys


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
