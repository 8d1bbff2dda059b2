"""What the passes before and after a sum must do.

They run where their array lies, whichever device takes the sum, so they are no part of a `Backend`.
"""

from typing import Protocol

from fastkde._model.coordinates import Coordinates
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array


class PassLoops(Protocol):
    def survey(self, table: Array, copy: bool, with_sums: bool, diagonal: bool) -> Coordinates:
        """An (n, d) table of any dtype and strides, with its `Survey`. It must not be empty.

        Without `copy`, the result shares the table's memory if it can. The sums may be left out.
        With `diagonal`, their products are only the squares.
        """

    def finish(self, sums: LogSum, logarithm: bool, out: Array, index: Array | None) -> None:
        """Writes flat sums' values or logarithms to `out[index]`, or to all of `out`.

        That is float32 or float64, and may be the sums' own totals.
        """
