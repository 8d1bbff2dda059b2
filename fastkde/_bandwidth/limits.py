"""How narrow and how wide a kernel may be along each axis.

One that is narrower than the data's rounding shows a spike at each value. And between two walls,
or on a period, flat data would have it widen without end.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._bandwidth.forms import Form
from fastkde._margins import selectors as margins
from fastkde._util.arrays import Array


def gaussian_cutoff(order: int) -> float:
    """Where the Gaussian's derivatives of this order become negligible.

    That is so many widths from the centre, and so many reciprocal widths in frequency.
    """
    return math.sqrt(margins.SQUARED_CUTOFF + margins.SQUARED_CUTOFF_PER_ORDER * order)


@dataclass(frozen=True)
class Limits:
    least: Array  # (d,) widths, with the other coordinates held fixed; 0 for none
    greatest: Array  # infinite for none

    @property
    def apply(self) -> bool:
        return bool(self.least.any() or np.isfinite(self.greatest).any())

    def of_form(self, form: Form, units: Array) -> Self:
        """A scalar H has one width in the data's own units, to hide nearly all the rounding."""
        if form != "scalar":
            return self
        least = np.quantile(self.least * units, margins.SHARE_OF_COLUMNS_HIDDEN, method="higher")
        return type(self)(least / units, (self.greatest * units).max() / units)

    def for_pilot(self, order: int) -> Self:
        """Derivatives magnify the ripple of rounding, so its frequency must be past the cutoff."""
        gaps = self.least / margins.HIDING_SHARE_OF_GAP
        return replace(self, least=gaps * gaussian_cutoff(order) / math.tau)

    def clamped(self, matrix: Array) -> Array:
        """A nearby matrix within the limits. Where they conflict, the least widths win."""
        shrinkage = np.minimum(self.greatest / np.sqrt(matrix.diagonal()), 1)
        matrix = matrix * shrinkage * shrinkage[:, None]
        if not self.least.any():
            return matrix
        if np.count_nonzero(matrix) == len(matrix):
            return np.maximum(matrix, np.diag(np.square(self.least)))
        # In coordinates where the matrix is I, the floor is diagonal along these directions.
        root = np.linalg.cholesky(matrix)
        directions, floors, _ = np.linalg.svd(np.linalg.solve(root, np.diag(self.least)))
        wider_root = root @ directions * np.maximum(floors, 1)
        return wider_root @ wider_root.T

    def squeezed(self, free: Array) -> tuple[Array, Array]:
        """A smooth map of all positive definite A into the limits, so that a search needs none.

        With the squared limits on the diagonals of L and U, it gives H = L + (A^-1 + U^-1)^-1, and
        the M for which dH = M dA M^T.
        """
        derivative = np.linalg.inv(np.eye(len(free)) + free / np.square(self.greatest))
        below_ceiling = derivative @ free
        return np.diag(np.square(self.least)) + (below_ceiling + below_ceiling.T) / 2, derivative
