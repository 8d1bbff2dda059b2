"""What a backend's loops for whitening, ordering and boxing are given, and what they must do."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastkde._model.coordinates import Coordinates
from fastkde._tuning.tree import FEWEST_BLOCK_ROWS
from fastkde._util.arrays import Array, slices

# Finite stand-ins, which keep NaN out of the bounds.
EMPTY_NODE_SCALE = 1e-10
WEIGHTLESS_LOG_PEAK = -1e30

_SIGN_BIT = 63
_MAGNITUDE_BITS = 2**_SIGN_BIT - 1
_FLOAT64_BYTES = np.dtype(np.float64).itemsize

# Given (coordinates, unit, limit, out), it fills (axes, n) `out` with the leading whitened
# coordinates times `unit`. They are cut off at the limit, and NaN becomes -limit.
Whitener = Callable[[Coordinates, float, float, Array], None]


class Leaves(NamedTuple):
    """A sum's samples, of which each run of `size` in the tree's order is a leaf."""

    size: int
    order: Array  # the sum's index of each sample in the tree
    columns: Array  # (d, n) whitened coordinates, in the tree's order
    farthest: float  # none of them is larger, and an empty box lies twice as far out
    log_weights: Array | None  # in the sum's order
    local_scales: Array | None  # in the sum's order


class NodeRule(NamedTuple):
    """How a node's samples give its row of `Pruning.nodes`.

    The box around them grows by `slack` times the sum of its axes' greatest magnitudes. Its corners
    are then multiplied by `unit`, and cut off at `limit`.
    With a the greatest local scale and W the total weight, the slope is -rate / a^power, and the
    height is (log W + log_peak) / log 2.
    """

    dtype: np.dtype[Any]
    slack: float
    unit: float
    limit: float
    rate: float
    power: int  # 1 or 2
    log_peak: float | None  # None makes every height 1


class TreeLoops(Protocol):
    def whitener(self, origin: Array, matrix: Array) -> Whitener | None:
        """For `matrix @ (x - origin)`, or None where array code is as fast.

        Both are on the host, and a `matrix` of one dimension is a diagonal. Threads may share it.
        """

    def sort_segments(self, columns: Array, sizes: list[int]) -> Array:
        """The permutation of (d, n) coordinates after a round for each size in turn.

        A round cuts the rows into segments of its size, of which the last may be short, and sorts
        each along its widest axis. Each size is a multiple of the next. Both the choice of axis and
        the sorting may be rough.
        """

    def nodes(self, leaves: Leaves, rule: NodeRule) -> Array:
        """`Pruning.nodes`, with empty leaves up to a power of two."""


def row_blocks(
    count: int, numbers_per_row: int, block_bytes: int, fewest: int = FEWEST_BLOCK_ROWS
) -> list[slice]:
    """Pieces of `count` rows, of the size that array code runs fastest on."""
    size = block_bytes // (_FLOAT64_BYTES * numbers_per_row)
    return list(slices(count, max(size, fewest)))


class Strided(NamedTuple):
    """(d, n) columns as they lie in memory, which is either by axes or by rows."""

    memory: Array
    axis_stride: int  # in entries
    row_stride: int


def strided(columns: Array) -> Strided:
    d, n = columns.shape
    if columns.flags.c_contiguous:
        return Strided(columns, axis_stride=n, row_stride=1)
    return Strided(columns.T, axis_stride=1, row_stride=d)


def index_mask(count: int) -> int:
    """The bits of a key that hold one of `count` indices."""
    return (1 << count.bit_length()) - 1


def sorting_keys(values: Array, indices: Array, mask: int) -> Array:
    """Turns `values` into integers in the same order, with `indices` for their lowest bits.

    The indices then ride along in a plain sort, which is three times as fast as `argsort`.
    """
    keys = values.view(np.int64)
    # Integers in the order of the floats are safe from hosts that flush subnormals.
    keys ^= (keys >> _SIGN_BIT) & _MAGNITUDE_BITS
    keys &= ~mask
    keys |= indices
    return keys
