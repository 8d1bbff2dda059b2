"""Multi-indices and Taylor polynomials, from which the bias bound follows."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from fastkde._inputs.parsing import as_count, as_positive
from fastkde._inputs.reals import numeric
from fastkde._model.kernel_derivatives import partials
from fastkde._util.arrays import Array


def multi_indices(d: int, degree: int) -> list[tuple[int, ...]]:
    """Every multi-index alpha of one degree: d integers from 0 whose sum, |alpha|, is `degree`.

    Args:
        d: The number of dimensions.
        degree: The sum of each multi-index's entries.

    Returns:
        The multi-indices as tuples, in descending lexicographic order.

    Raises:
        TypeError: If `d` or `degree` is not an integer.
        ValueError: If `d` is below 1, or `degree` is negative.

    >>> multi_indices(2, 2)
    [(2, 0), (1, 1), (0, 2)]
    """
    d = as_count(d, "d")
    degree = as_count(degree, "degree", least=0)
    return [tuple(axes.count(axis) for axis in range(d)) for axes in partials(d, (degree,))]


class TaylorPolynomial:
    """The polynomial that has a function's derivatives at one point, up to a degree l.

    P(x) is the sum over |alpha| <= l of D^alpha f(centre) (x - centre)^alpha / alpha!.

    Args:
        derivatives: `{alpha: D^alpha f(centre)}` for every multi-index up to the degree l, zeros
            included. `multi_indices` lists them.
        centre: Shape (d,), or a number in one dimension.

    Attributes:
        centre: Shape (d,).
        degree: l.

    Raises:
        ValueError: If a multi-index is missing, or is not of length d.

    >>> parabola = TaylorPolynomial({(0,): 1, (1,): 0, (2,): -1}, centre=0)  # of the cosine
    >>> parabola([[0.0], [0.5]])
    array([1.   , 0.875])
    """

    def __init__(self, derivatives: Mapping[tuple[int, ...], float], centre: ArrayLike) -> None:
        self.centre = np.atleast_1d(numeric(centre, "centre")).astype(np.float64)
        self.degree = max((sum(alpha) for alpha in derivatives), default=0)
        d = len(self.centre)
        alphas = [alpha for degree in range(self.degree + 1) for alpha in multi_indices(d, degree)]
        amiss = set(alphas) ^ set(derivatives)
        if amiss:
            raise ValueError(
                f"derivatives: needs exactly the multi-indices of length {d} up to degree "
                f"{self.degree}, zeros included; {min(amiss)} is missing or out of place."
            )
        self._exponents = np.array(alphas)
        self._coefficients = np.array([derivatives[alpha] / _factorial(alpha) for alpha in alphas])

    def __call__(self, x: ArrayLike) -> Array:
        """The polynomial's values, P(x).

        Args:
            x: Points, of shape (..., d).

        Returns:
            Shape (...).

        Raises:
            ValueError: If the last axis of `x` is not of length d.

        >>> plane = TaylorPolynomial({(0, 0): 5, (1, 0): 2, (0, 1): -1}, centre=[1, 1])
        >>> plane([[1, 1], [2, 0]])
        array([5., 8.])
        """
        powers = self._offsets(x)[..., None, :] ** self._exponents
        return powers.prod(axis=-1) @ self._coefficients

    def remainder_bound(self, x: ArrayLike, L: float) -> Array:
        """The most that |f(x) - P(x)| can be.

        With v = x - centre, it is L |v| times the sum over |alpha| = l of |v^alpha| / alpha!.

        Args:
            x: Points, of shape (..., d).
            L: The Lipschitz constant of each of f's derivatives of the top degree l.

        Returns:
            Shape (...).

        Raises:
            ValueError: If the last axis of `x` is not of length d, or `L` is negative or not
                finite.

        >>> tangent = TaylorPolynomial({(0,): 0, (1,): 1}, centre=0)  # of the sine
        >>> tangent.remainder_bound([[0.1], [0.5]], L=1)
        array([0.01, 0.25])
        """
        offsets = self._offsets(x)
        # By the multinomial theorem, that sum is |v|_1^l / l!.
        monomials = np.abs(offsets).sum(axis=-1) ** self.degree / math.factorial(self.degree)
        return as_positive(L, "L", zero=True) * np.linalg.norm(offsets, axis=-1) * monomials

    def _offsets(self, x: ArrayLike) -> Array:
        points = numeric(x, "x")
        if points.shape[-1:] != self.centre.shape:
            raise ValueError(f"x: expected shape (..., {len(self.centre)}); got {points.shape}.")
        return points - self.centre


def _factorial(alpha: tuple[int, ...]) -> int:
    return math.prod(math.factorial(exponent) for exponent in alpha)
