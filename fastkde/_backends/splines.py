"""The B-splines that tie samples and points to a lattice, and the lattice's coarse cells."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from fastkde._util.arrays import Array

STENCIL = 8  # the B-splines' order: lattice nodes per axis that one sample or point touches

# For tight tolerances, as the error goes as the cell size to the power of the order. Rounding would
# then be most of the error, so its loops also keep what positions and additions lose.
WIDE_STENCIL = 16


class Outputs(NamedTuple):
    """The nodes of one axis at which a filter is evaluated: `first`, `first + step`, and so on."""

    first: int
    step: int
    length: int


def coarse_length(length: int, stencil: int = STENCIL) -> int:
    """How many pairs of cells lie inside an axis of `length` nodes."""
    return (length - stencil + 2) // 2


def filter_outputs(length: int, coarsen: bool, stencil: int = STENCIL) -> Outputs:
    """For an axis of `length` nodes. See `Backend.filter`."""
    if coarsen:
        return Outputs(first=stencil // 2, step=2, length=coarse_length(length, stencil))
    return Outputs(first=0, step=1, length=length)


@functools.cache
def spline_polynomials(stencil: int = STENCIL) -> Array:
    """Entry [k, j] multiplies t^k in the weight of a stencil's node j, at a fraction t of a cell.

    That weight is B(t + p - j), for the B-spline of degree p = stencil - 1:

        B(x) = sum over i <= x of (-1)^i C(p + 1, i) (x - i)^p / p!
    """
    degree = stencil - 1
    pieces = np.zeros((stencil, stencil))
    for j, k in itertools.product(range(stencil), repeat=2):
        over_knots = sum(
            (-1) ** i * math.comb(stencil, i) * (degree - j - i) ** (degree - k)
            for i in range(stencil - j)
        )
        pieces[k, j] = math.comb(degree, k) * over_knots / math.factorial(degree)
    return pieces
