"""A matrix's Cholesky root and its inverse, found without waking BLAS's threads.

A large matrix takes LAPACK's blocked algorithms in products that are too small for threads.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from fastkde._model.products import quiet_product
from fastkde._tuning.model import MOST_QUIET_AXES, THREADED_AXES, TILE_AXES
from fastkde._util.arrays import Array, slices


class Cholesky(NamedTuple):
    root: Array  # lower triangular
    inverse: Array  # of the root; NaN unless the matrix is positive definite

    @classmethod
    def of(cls, matrix: Array) -> Self:
        root = _root_by_panels(matrix) if _takes_panels(matrix) else _root(matrix)
        return cls(matrix, np.full_like(matrix, np.nan)) if root is None else cls.from_root(root)

    @classmethod
    def from_root(cls, root: Array) -> Self:
        return cls(root, _inverse_by_panels(root) if _takes_panels(root) else _inverse(root))


def _takes_panels(matrix: Array) -> bool:
    return THREADED_AXES <= len(matrix) <= MOST_QUIET_AXES


def _root(matrix: Array) -> Array | None:
    root, failed = lapack.dpotrf(matrix, lower=True)
    return None if failed else root


def _inverse(root: Array) -> Array:
    inverse, _status = lapack.dtrtri(root, lower=True)
    return inverse


def _root_by_panels(matrix: Array) -> Array | None:
    """Solves L L^T = matrix for one panel of columns at a time, from the left."""
    root = _padded(matrix)
    for panel in slices(len(root), TILE_AXES):
        found = root[panel.start :, : panel.start]
        rest = root[panel.start :, panel] - quiet_product(found, found[:TILE_AXES].T)
        corner = _root(rest[:TILE_AXES])
        if corner is None:
            return None
        root[: panel.start, panel] = 0
        root[panel, panel] = corner
        root[panel.stop :, panel] = _divided(rest[TILE_AXES:], corner.T, _inverse(corner).T)
    return root[: len(matrix), : len(matrix)]


def _inverse_by_panels(root: Array) -> Array:
    """Solves W L = I for one panel of columns at a time, from the right."""
    padded = _padded(root)
    inverse = np.zeros_like(padded)
    for panel in reversed(list(slices(len(padded), TILE_AXES))):
        later = slice(panel.stop, None)
        corner = padded[panel, panel]
        inverse[panel, panel] = _inverse(corner)
        rest = -quiet_product(inverse[later, later], padded[later, panel])
        inverse[later, panel] = _divided(rest, corner, inverse[panel, panel])
    return inverse[: len(root), : len(root)]


def _padded(matrix: Array) -> Array:
    """A copy, which the identity fills out to whole panels."""
    d = len(matrix)
    padded = np.eye(math.ceil(d / TILE_AXES) * TILE_AXES)
    padded[:d, :d] = matrix
    return padded


def _divided(rows: Array, divisor: Array, inverse: Array) -> Array:
    """The X with X @ divisor = rows. One correction makes it as accurate as substitution would."""
    solution = quiet_product(rows, inverse)
    shortfall = rows - quiet_product(solution, divisor)
    return solution + quiet_product(shortfall, inverse)
