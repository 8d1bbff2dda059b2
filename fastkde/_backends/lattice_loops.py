"""What a backend's lattice loops are given, and what they must do."""

from typing import NamedTuple, Protocol

from fastkde._util.arrays import Array


class Frame(NamedTuple):
    """Where a lattice lies: x is at `matrix @ (x - origin) + shift`, in cells. On the host.

    Position p touches nodes floor(p) to floor(p) + STENCIL - 1, and is inside if those all exist.
    """

    origin: Array
    matrix: Array
    shift: Array


class Field(NamedTuple):
    """A filtered lattice."""

    frame: Frame
    values: Array
    # On the error: first for points outside, whose value is 0, and then in each coarse cell, flat.
    bounds: Array


class LatticeLoops(Protocol):
    def spread(self, samples: Array, weights: Array | None, frame: Frame, lattice: Array) -> float:
        """Adds each sample's stencil to the lattice. Returns the weight of those outside it."""

    def filter(
        self, lattice: Array, taps: Array, axis: int, coarsen: bool, overwrite: bool
    ) -> Array:
        """Correlates one axis with centred taps.

        To coarsen is to keep one node for every two cells: entry c is then node 2c + STENCIL / 2.
        """

    def gather(
        self, points: Array, field: Field, rtol: float, atol: Array, values: Array, certified: Array
    ) -> None:
        """Adds the field's value at each point to `values`.

        A point is certified if the field's bound is within rtol |value| + atol. `atol` has one
        entry, or one for each point. Each of those loses the bound, so that fields can be added
        in turn.
        """
