"""What a backend's lattice loops are given, and what they must do.

A stack is several lattices of one shape, its layers, along a new first axis.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fastkde._backends.splines import STENCIL
from fastkde._util.arrays import Array


class Frame(NamedTuple):
    """Where a lattice lies: x is at `matrix @ (x - origin) + shift`, in cells. On the host.

    Position p touches nodes floor(p) to floor(p) + stencil - 1, and is inside if those all exist.

    With the wide stencil, p is found to twice float64's digits. `shift` must then be whole numbers,
    and each row of coordinates may be followed by its d residuals.
    """

    origin: Array
    matrix: Array
    shift: Array
    prepared: Array | None = None  # its `table` in the loops' memory, to spare each call that
    stencil: int = STENCIL

    def table(self, shape: tuple[int, ...]) -> Array:
        """As the loops read it, for a lattice of this shape."""
        return np.array([self.origin, *self.matrix, self.shift, shape], np.float64)


class Field(NamedTuple):
    """A filtered lattice, or a stack of them."""

    frame: Frame
    values: Array
    # On the error: first for points outside, whose value is 0, and then in each coarse cell, flat.
    bounds: Array


class BoundTerms(NamedTuple):
    """What makes a field's bounds of a number e for each coarse cell. With w the weight, they are

    in cell c:  scale * e[c] + inside + w * (the sum over the axes of `per_weight` at c)
    outside:    (the largest e on a face) + outside + w * per_weight[0]
    """

    scale: float
    inside: float
    outside: float
    weight: Array  # one entry, so that the host need not wait for it
    per_weight: Array  # after its first entry, one for each coarse cell of each axis in turn


class Reading(NamedTuple):
    """What to do with a field's value at each point.

    A point is certified if the field's bound is within `rtol * |value| + atol`. Of a stack, only
    the first layer's value is tested, or raised to `least`.
    """

    values: Array  # where it goes; for a stack, a column for each layer
    adds: bool = False  # to what is there, which is otherwise never read
    rtol: float | None = None  # None if no point is to be tested
    atol: float | Array = 0.0  # an array loses each point's bound, so fields can be added in turn
    least: float = -math.inf  # a lower value is raised to this, after the test


def tap_table(layers: Sequence[Array]) -> Array:
    """For filtering a stack. Each row has a layer's radius, then its centred taps, then zeros."""
    table = np.zeros((len(layers), 1 + max(map(len, layers))))
    for row, taps in zip(table, layers, strict=True):
        row[0] = len(taps) // 2
        row[1 : 1 + len(taps)] = taps
    return table


class LatticeLoops(Protocol):
    """Every array is in the loops' memory, apart from a frame's."""

    def spread(
        self,
        samples: Array,
        weights: Array | None,
        frame: Frame,
        lattice: Array,
        outside: Array | None = None,
        lost: Array | None = None,
    ) -> None:
        """Adds each sample's stencil to the lattice, or else its weight to the entry of `outside`.

        A stack takes a row of weights for each layer, and only the first row counts in `outside`.
        The wide stencil needs `lost`, of the lattice's shape, for what each addition rounds away.
        """

    def filter(
        self,
        lattice: Array,
        taps: Array,
        axis: int,
        coarsen: bool,
        overwrite: bool,
        stencil: int = STENCIL,
    ) -> Array:
        """Correlates one axis with centred taps. A stack takes a `tap_table`.

        To coarsen is to keep one node for every two cells: entry c is then node 2c + stencil / 2.
        """

    def bounds(self, coarse: Array, terms: BoundTerms) -> Array:
        """A field's, from a number for each of its coarse cells. None of those is negative."""

    def gather(self, points: Array, field: Field, reading: Reading) -> Array:
        """Reads the field at each point. Returns the indices of those that fail the test.

        A GPU gives them in no fixed order.
        """
