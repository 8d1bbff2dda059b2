"""Local minimisation over bandwidth matrices, in steps short enough not to jump from one valley to the next."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from fastkde._util.arrays import Array

Form = Literal["full", "diagonal", "scalar"]
# Maps H to a value and, if its second argument is true, the derivative with respect to H (else None).
Criterion = Callable[[Array, bool], tuple[float, Array]]

_LONGEST_STEP, _DIFFERENCE = 0.2, 0.005  # in the logarithm of a width
_MOST_STEPS = 2000


def restricted(matrix: Array, form: Form, units: Array) -> Array:
    """A matrix of the form with about the same size. "scalar" means h^2 I in the data's own units."""
    if form == "scalar":
        shape = np.square(np.exp(np.log(units).mean() - np.log(units)))
        return np.diag(shape * np.exp(np.log(matrix.diagonal()).mean()))
    return matrix if form == "full" else np.diag(matrix.diagonal())


def descend(
    criterion: Criterion,
    start: Array,
    form: Form,
    tolerance: float,
    stray: Callable[[Array], bool] | None = None,
) -> Array | None:
    """BFGS from `start`, which has the form. Gives None if it reaches a matrix that is `stray`."""
    d, root = len(start), np.linalg.cholesky(start)
    single = form == "scalar" or d == 1
    below = np.tril_indices(d if form == "full" else 0, -1)

    def factor(x: Array) -> Array:
        """The matrix is (root factor) (root factor)^T: x holds the logarithms of widths, then shears."""
        shear = np.eye(d)
        shear[below] = x[d:]
        return shear * np.exp(x[:d])

    def matrix(x: Array) -> Array:
        return (whole := root @ factor(x)) @ whole.T

    def look(x: Array) -> tuple[float, Array]:
        if single:  # two values are cheaper than a matrix of derivatives, and work in any dimension
            down, up = (
                criterion(matrix(x + shift), False)[0] for shift in (-_DIFFERENCE, _DIFFERENCE)
            )
            return (down + up) / 2, np.array([(up - down) / (2 * _DIFFERENCE)])
        value, slope = criterion(matrix(x), True)
        by_factor = 2 * root.T @ slope @ root @ factor(x)
        return value, np.concatenate(
            [(by_factor * factor(x)).sum(axis=0), (by_factor * np.exp(x[:d]))[below]]
        )

    x = np.zeros(1 if single else d + len(below[0]))
    (value, slope), inverse, settled = look(x), None, 0
    for _ in range(_MOST_STEPS):
        if not slope.any():
            break
        step = -slope / np.abs(slope).max() if inverse is None else -inverse @ slope
        step *= min(_LONGEST_STEP / np.abs(step).max(), 1)
        while True:
            new_value, new_slope = look(x + step)
            # Near the end, differences of values drown in their rounding, but slopes do not.
            if (
                new_value <= value
                or new_slope @ step <= -0.5 * (slope @ step)
                or np.abs(step).max() < tolerance
            ):
                break
            step *= np.clip(slope @ step / ((slope - new_slope) @ step), 0.1, 0.6)
        x, change, value, slope = x + step, new_slope - slope, new_value, new_slope
        if stray and stray(matrix(x)):
            return None
        settled = settled + 1 if np.abs(step).max() < tolerance else 0
        if settled > (not single):
            break
        inverse = _updated(inverse, step, change)
    return matrix(x)


def _updated(inverse: Array | None, step: Array, change: Array) -> Array | None:
    """BFGS's inverse Hessian, forgotten where the criterion curves downwards."""
    if (curvature := step @ change) <= 0:
        return None
    if inverse is None:
        inverse = np.eye(len(step)) * curvature / (change @ change)
    inverse = inverse * max(
        curvature / (change @ inverse @ change), 1
    )  # criteria flatten fast as H shrinks
    keep = np.eye(len(step)) - np.outer(step, change) / curvature
    return keep @ inverse @ keep.T + np.outer(step, step) / curvature
