"""Local minimisation over bandwidth matrices, by BFGS.

A criterion can have several valleys, and cross-validation's deepest is often a spike on each
sample. The answer is the first valley on the way from the start. So the steps are kept short,
which a library's line search would not do.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.linalg import eigvalsh

from fastkde._bandwidth.forms import Form
from fastkde._bandwidth.limits import Limits
from fastkde._engine import repeated
from fastkde._margins import selectors as margins
from fastkde._tuning.selectors import FEWEST_PROBES
from fastkde._util.arrays import Array


class Score(NamedTuple):
    value: float
    slope: Array | None = None  # the derivative with respect to each entry of the matrix


class Criterion(Protocol):
    def __call__(self, matrix: Array, /, *, with_slope: bool) -> Score:
        """Lower is better. The slope may be left out unless it is asked for."""


def minimise(
    criterion: Criterion, start: Array, form: Form, tolerance: float, limits: Limits | None = None
) -> Array:
    """Where `descent` ends."""
    *_, minimum = descent(criterion, start, form, tolerance, limits)
    return minimum


def descent(
    criterion: Criterion, start: Array, form: Form, tolerance: float, limits: Limits | None = None
) -> Iterator[Array]:
    """Each matrix on the way from `start` down to a local minimum.

    The start and the limits have the form. It ends once the steps change the logarithms of the
    widths by less than the tolerance.
    """
    if limits is not None and limits.apply:
        search = _Search(criterion, np.linalg.cholesky(limits.clamped(start)), form, limits)
    else:
        search = _Search(criterion, np.linalg.cholesky(start), form, limits=None)
    # With several parameters, one short step may only have had a poor direction.
    short_steps_to_end = 1 if search.size == 1 else 2
    short_steps = 0
    inverse_hessian: Array | None = None

    with repeated(FEWEST_PROBES):
        here = search.probe(np.zeros(search.size))
    yield search.matrix(here.parameters)
    for _ in range(margins.MOST_STEPS):
        if not here.gradient.any():
            return
        proposed = _proposed_step(here.gradient, inverse_hessian)
        step, there = _line_search(search, here, proposed, tolerance)
        yield search.matrix(there.parameters)

        is_short = search.effect(here.parameters, step) < tolerance
        short_steps = short_steps + 1 if is_short else 0
        if short_steps == short_steps_to_end:
            return
        inverse_hessian = _bfgs_update(inverse_hessian, step, there.gradient - here.gradient)
        here = there
        if search.is_distorted_at(here.parameters):
            search = search.restarted_at(here.parameters)
            here = search.probe(np.zeros(search.size))
            inverse_hessian = None


class _Probe(NamedTuple):
    parameters: Array
    value: float
    gradient: Array  # with respect to the parameters


class _Search:
    """The criterion as a function of parameters that are free of units and of constraints.

    The matrix is (R F) (R F)^T, where R is the start's Cholesky root, and F is a unit lower
    triangle whose columns are multiplied by widths. The parameters are the widths' logarithms, then
    the triangle's shears. A diagonal matrix has no shears, and a scalar one has a single width.
    If there are limits, that matrix is squeezed into them.
    """

    def __init__(
        self, criterion: Criterion, root: Array, form: Form, limits: Limits | None
    ) -> None:
        self._criterion = criterion
        self._limits = limits
        self._form = form
        self._root = root
        self._d = len(root)
        self._shears = np.tril_indices(self._d if form == "full" else 0, -1)
        shear_rows, _ = self._shears
        self.size = 1 if form == "scalar" else self._d + len(shear_rows)

    def matrix(self, parameters: Array) -> Array:
        matrix, _ = self._matrix_and_derivative(self._triangle(parameters))
        return matrix

    def effect(self, parameters: Array, step: Array) -> float:
        """The step's length or, as that counts for little near a limit, what it does to a width."""
        if self._limits is None:
            return _length(step)
        ratios = eigvalsh(self.matrix(parameters + step), self.matrix(parameters))
        return _length(np.log(ratios)) / 2

    def is_distorted_at(self, parameters: Array) -> bool:
        """Whether a step in the shears has come to mean far more or less than one in the widths."""
        if self.size <= self._d:
            return False
        log_widths = parameters[: self._d]
        if self._limits is not None:
            roots = np.linalg.cholesky([self.matrix(parameters), self.matrix(0 * parameters)])
            now, at_first = np.log(roots.diagonal(axis1=1, axis2=2))
            log_widths = now - at_first
        return bool(np.ptp(log_widths) > math.log(margins.MOST_DISTORTION))

    def restarted_at(self, parameters: Array) -> Self:
        root = self._root @ self._triangle(parameters)
        return type(self)(self._criterion, root, self._form, self._limits)

    def probe(self, parameters: Array) -> _Probe:
        if self.size == 1:
            return self._by_differences(parameters)
        triangle = self._triangle(parameters)
        matrix, derivative = self._matrix_and_derivative(triangle)
        value, slope = self._criterion(matrix, with_slope=True)
        assert slope is not None
        by_triangle = 2 * derivative.T @ slope @ derivative @ triangle
        by_log_widths = (by_triangle * triangle).sum(axis=0)
        by_shears = (by_triangle * np.exp(parameters[: self._d]))[self._shears]
        return _Probe(parameters, value, np.concatenate([by_log_widths, by_shears]))

    def _by_differences(self, parameters: Array) -> _Probe:
        """Two values are cheaper than a matrix of derivatives, and work in any dimension."""
        shift = margins.DIFFERENCE_STEP
        narrower = self._criterion(self.matrix(parameters - shift), with_slope=False).value
        wider = self._criterion(self.matrix(parameters + shift), with_slope=False).value
        gradient = np.array([(wider - narrower) / (2 * shift)])
        return _Probe(parameters, (narrower + wider) / 2, gradient)

    def _matrix_and_derivative(self, triangle: Array) -> tuple[Array, Array]:
        """H, and the M for which dH = M d(F F^T) M^T."""
        root = self._root @ triangle
        if self._limits is None:
            return root @ root.T, self._root
        matrix, derivative = self._limits.squeezed(root @ root.T)
        return matrix, derivative @ self._root

    def _triangle(self, parameters: Array) -> Array:
        unit_triangle = np.eye(self._d)
        unit_triangle[self._shears] = parameters[self._d :]
        return unit_triangle * np.exp(parameters[: self._d])


def _length(vector: Array) -> float:
    return np.abs(vector).max()


def _proposed_step(gradient: Array, inverse_hessian: Array | None) -> Array:
    """Newton's step or, where the curvature is unknown, the steepest; and never a long one."""
    step = -gradient / _length(gradient) if inverse_hessian is None else -inverse_hessian @ gradient
    return step * min(margins.LONGEST_STEP / _length(step), 1)


def _line_search(
    search: _Search, here: _Probe, step: Array, tolerance: float
) -> tuple[Array, _Probe]:
    """The step, shortened until it does not overshoot, and where it leads."""
    while True:
        there = search.probe(here.parameters + step)
        first_rate = here.gradient @ step
        # Near the end, differences of values drown in their rounding, but slopes do not.
        barely_rising = there.gradient @ step <= -0.5 * first_rate
        if there.value <= here.value or barely_rising or _length(step) < tolerance:
            return step, there
        share_to_level = first_rate / ((here.gradient - there.gradient) @ step)
        step = step * np.clip(share_to_level, margins.SHORTEST_CUT, margins.LONGEST_CUT)


def _bfgs_update(inverse_hessian: Array | None, step: Array, change: Array) -> Array | None:
    """Given the gradient's change over a step. It starts afresh where the criterion curves down."""
    curvature = step @ change
    if curvature <= 0:
        return None
    identity = np.eye(len(step))
    if inverse_hessian is None:
        inverse_hessian = identity * curvature / (change @ change)
    # Criteria flatten fast as H shrinks, faster than the update alone would learn.
    flattening = curvature / (change @ inverse_hessian @ change)
    inverse_hessian = inverse_hessian * max(flattening, 1)
    projection = identity - np.outer(step, change) / curvature
    return projection @ inverse_hessian @ projection.T + np.outer(step, step) / curvature
