"""Multi-indices and Taylor polynomials, from which the bias bound follows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastkde._inputs.parsing import as_count, as_positive
from fastkde._inputs.reals import numeric
from fastkde._model.kernel_derivatives import partials
from fastkde._util.arrays import Array


def multi_indices(d: int, degree: int) -> list[tuple[int, ...]]:
    """Every alpha of d non-negative integers with |alpha| = degree.

    >>> multi_indices(2, 2)
    [(2, 0), (1, 1), (0, 2)]
    """
    found = partials(as_count(d, "d"), (as_count(degree, "degree", least=0),))
    return [tuple(axes.count(axis) for axis in range(d)) for axes in found]


class TaylorPolynomial:
    """P(x) = sum over |alpha| <= l of D^alpha f(centre) (x - centre)^alpha / alpha!.

    Args:
        derivatives: `{alpha: D^alpha f(centre)}` for every multi-index up to the degree l.
        centre: (d,).

    >>> e = math.e  # f = x1^2 exp(x2) + x1 x3
    >>> plane = TaylorPolynomial({(0, 0, 0): e + 1, (1, 0, 0): 2 * e + 1, (0, 1, 0): e, (0, 0, 1): 1}, [1, 1, 1])
    >>> float(plane([1.1, 1, 1]).round(4))
    4.3619
    """

    def __init__(self, derivatives: Mapping[tuple[int, ...], float], centre: Any) -> None:
        self.centre = np.atleast_1d(numeric(centre, "centre")).astype(np.float64)
        self.degree = max(map(sum, derivatives), default=0)
        needed = [
            alpha
            for degree in range(self.degree + 1)
            for alpha in multi_indices(len(self.centre), degree)
        ]
        if amiss := sorted(set(needed) ^ set(derivatives)):
            raise ValueError(
                f"derivatives: needs exactly the multi-indices of length {len(self.centre)} up to degree "
                f"{self.degree}, zeros included; {amiss[0]} is missing or out of place."
            )
        self._powers = np.array(needed)
        self._coefficients = np.array(
            [derivatives[alpha] / math.prod(map(math.factorial, alpha)) for alpha in needed]
        )

    def __call__(self, x: Any) -> Array:
        """(..., d) -> (...)."""
        return (self._offsets(x)[..., None, :] ** self._powers).prod(axis=-1) @ self._coefficients

    def remainder_bound(self, x: Any, L: float) -> Array:
        """The most that |f(x) - P(x)| can be if f's derivatives of the top degree are L-Lipschitz."""
        offsets = self._offsets(x)
        # The sum of |h^alpha| / alpha! over |alpha| = l is |h|_1^l / l!.
        spread = np.abs(offsets).sum(axis=-1) ** self.degree / math.factorial(self.degree)
        return as_positive(L, "L", zero=True) * np.linalg.norm(offsets, axis=-1) * spread

    def _offsets(self, x: Any) -> Array:
        points = numeric(x, "x")
        if points.shape[-1:] != self.centre.shape:
            raise ValueError(f"x: expected shape (..., {len(self.centre)}); got {points.shape}.")
        return points - self.centre
