"""A kernel's integrals, by quadrature along rays from the origin."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.polynomial.legendre import leggauss

from fastkde._inputs.parsing import as_count
from fastkde._margins.model import MOST_VANISHING_MOMENTS
from fastkde._model.kernels import Kernel, KernelLike, KernelSpec, as_kernel
from fastkde._util.arrays import Array, slices
from fastkde.theory._geometry import log_unit_ball
from fastkde.theory._taylor import multi_indices

MOST_FUNCTION_AXES = 5  # for a function that is not a product
_DIRECTIONS_PER_EDGE = {1: 1, 2: 24, 3: 12, 4: 6, 5: 3}
_FARTHEST = 1e12
_ZERO = 1e-6  # a moment this small beside the integral of its magnitude has vanished


class KernelReport(NamedTuple):
    mass: float
    non_negative: bool
    vanishing_moments: int
    kappa_squared: float  # the integral of K^2


class Integrals(Protocol):
    mass: float
    non_negative: bool
    log_kappa_squared: float

    def vanish(self, degree: int) -> bool:
        """Whether all moments of this degree exist and are zero, given that the lower ones are."""

    def spread(self, degree: int) -> float:
        """The integral of |u| |u|_1^degree |K(u)| / degree!, which is the bias bound's sum over multi-indices."""


def check_kernel(kernel: KernelLike, d: int) -> KernelReport:
    """Integrate a kernel's name, a `Kernel` or a function K(u) numerically in d dimensions.

    >>> report = check_kernel(Kernel("gaussian", product=True), 2)
    >>> round(report.mass, 9), report.non_negative, report.vanishing_moments, round(report.kappa_squared, 5)
    (1.0, True, 1, 0.07958)
    """
    found = integrals(as_kernel(kernel), as_count(d, "d"))
    count = len(list(itertools.takewhile(found.vanish, range(1, MOST_VANISHING_MOMENTS + 1))))
    return KernelReport(found.mass, found.non_negative, count, math.exp(found.log_kappa_squared))


@functools.lru_cache(maxsize=8)
def integrals(kernel: Kernel, d: int) -> Integrals:
    shape = kernel.spec(d)
    with np.errstate(all="ignore"):
        if shape.product:
            return _Product(_Rays(kernel, 1), d)
        return _Radial(shape, d) if isinstance(shape, KernelSpec) else _Rays(kernel, d)


def _panels(edges: Array) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights between successive edges, along the last axis."""
    nodes, weights = leggauss(8)
    halves = np.diff(edges)[..., None] / 2
    flat = (*edges.shape[:-1], -1)
    return (edges[..., :-1, None] + halves * (nodes + 1)).reshape(flat), (halves * weights).reshape(
        flat
    )


def _power_moment(moments: Array, d: int) -> Array:
    """From E a^k / k! for k = 0..l along the first axis, E (a_1 + ... + a_d)^l / l! for independent copies."""
    total = moments
    for _ in range(d - 1):
        total = np.array(
            [(total[: k + 1] * moments[k::-1]).sum(axis=0) for k in range(len(moments))]
        )
    return total[-1]


class _Radial:
    def __init__(self, shape: KernelSpec, d: int) -> None:
        end = (
            1.0
            if shape.profile.compact
            else math.sqrt(d) + 20
            if shape.in_gaussian_family
            else 2.0 * d + 200
        )
        self._d, (self._radii, weights) = d, _panels(np.linspace(0, end, 4001))
        terms = shape.profile.at(self._radii**2 if shape.profile.squared else self._radii)
        log_heights = terms.log() + shape.log_normaliser
        log_masses = (
            log_heights + np.log(d * weights) + log_unit_ball(d) + (d - 1) * np.log(self._radii)
        )
        self._masses = np.sign(terms.total) * np.exp(log_masses)
        self.mass, self.non_negative = float(self._masses.sum()), bool(terms.total.min() >= 0)
        self.log_kappa_squared = float(np.logaddexp.reduce(log_masses + log_heights))

    def vanish(self, degree: int) -> bool:
        terms = self._masses * self._radii**degree
        return degree % 2 == 1 or bool(abs(terms.sum()) <= _ZERO * np.abs(terms).sum())

    def spread(self, degree: int) -> float:
        # A normal vector's direction is uniform and independent of its length, which gives the angular part.
        half_normal = [
            2 ** (k / 2) * math.gamma((k + 1) / 2) / math.sqrt(math.pi) / math.factorial(k)
            for k in range(degree + 1)
        ]
        length = 2 ** (degree / 2) * math.exp(
            math.lgamma((self._d + degree) / 2) - math.lgamma(self._d / 2)
        )
        return float(
            _power_moment(np.array(half_normal), self._d)
            / length
            * (np.abs(self._masses) @ self._radii ** (degree + 1))
        )


class _Rays:
    """For any function: rays through a cube's faces, each followed to where the function ends.

    The faces are cut along the axes, so the edges of balls, cubes and absolute values all fall between nodes.
    """

    def __init__(self, kernel: Callable[[Array], Array], d: int) -> None:
        if d > MOST_FUNCTION_AXES:
            raise ValueError(
                f"d: a kernel function is integrated in at most {MOST_FUNCTION_AXES} dimensions, unless product=True."
            )
        nodes, weights = leggauss(_DIRECTIONS_PER_EDGE[d] + 1)
        side, side_weights = np.concatenate([nodes - 1, nodes + 1]) / 2, np.tile(weights, 2) / 2
        picks = np.indices((len(side),) * (d - 1)).reshape(d - 1, len(side) ** (d - 1)).T
        self.directions = np.vstack(
            [np.insert(side[picks], axis, sign, axis=1) for axis in range(d) for sign in (-1, 1)]
        )
        ends = self._ends(kernel)
        edges = np.geomspace(
            np.minimum(ends, 1) / 50, ends, 4000 if d == 1 else 400 if d == 2 else 24, axis=1
        )
        self.radii, along = _panels(np.insert(edges, 0, 0, axis=1))
        heights = np.vstack(
            [
                kernel(self.radii[rays, :, None] * self.directions[rays, None])
                for rays in slices(len(ends), 512)
            ]
        )
        self.masses = (
            heights
            * along
            * self.radii ** (d - 1)
            * np.tile(side_weights[picks].prod(axis=1), 2 * d)[:, None]
        )
        self.mass, self.non_negative = float(self.masses.sum()), bool(heights.min() >= 0)
        self.log_kappa_squared = float(np.log(np.vdot(self.masses, heights)))
        self._zero = _ZERO if d <= 3 else 1e-3  # the rays are too few for more

    def _ends(self, kernel: Callable[[Array], Array]) -> Array:
        """How far along each ray the function is last non-zero."""
        low = np.full(len(self.directions), 1e-9)
        for radius in np.geomspace(1e-9, _FARTHEST, 71):
            low[kernel(self.directions * radius) != 0] = radius
        high = 2 * low
        for _ in range(45):
            inside = kernel(self.directions * (middle := (low + high) / 2)[:, None]) != 0
            low, high = np.where(inside, middle, low), np.where(inside, high, middle)
        return high

    def converges(self, degree: int) -> bool:
        terms = np.abs(self.masses) * self.radii**degree
        return bool(terms[self.radii > _FARTHEST / 100].sum() <= 1e-4 * terms.sum())

    def vanish(self, degree: int) -> bool:
        terms = self.masses * self.radii**degree
        signed, sizes = terms.sum(axis=1), np.abs(terms).sum(axis=1)
        powers = (
            (self.directions**alpha).prod(axis=1)
            for alpha in multi_indices(self.directions.shape[1], degree)
        )
        return self.converges(degree) and all(
            abs(signed @ power) <= self._zero * (sizes @ np.abs(power)) for power in powers
        )

    def spread(self, degree: int) -> float:
        angular = (
            np.linalg.norm(self.directions, axis=1) * np.abs(self.directions).sum(axis=1) ** degree
        )
        total = (
            angular
            @ (np.abs(self.masses) * self.radii ** (degree + 1)).sum(axis=1)
            / math.factorial(degree)
        )
        return float(total) if self.converges(degree + 1) else math.inf


class _Product:
    def __init__(self, axis: _Rays, d: int) -> None:
        self._axis, self._d = axis, d
        self.mass, self.non_negative, self.log_kappa_squared = (
            axis.mass**d,
            axis.non_negative,
            d * axis.log_kappa_squared,
        )

    def vanish(self, degree: int) -> bool:
        return self._axis.vanish(degree)

    def spread(self, degree: int) -> float:
        if not self._axis.converges(degree + 1):
            return math.inf
        # |u| is the integral over t of (1 - exp(-t |u|^2)) / (2 sqrt(pi) t^(3/2)), and the exponential separates.
        radii, masses = self._axis.radii.ravel(), np.abs(self._axis.masses).ravel()
        weighted = np.array([masses * radii**k / math.factorial(k) for k in range(degree + 1)])
        t = np.append(0, np.exp(np.arange(-24, 44, 0.5)))
        damped = _power_moment(
            np.column_stack([weighted @ np.exp(-each * radii**2) for each in t]), self._d
        )
        terms = (damped[0] - damped[1:]) / np.sqrt(t[1:])
        below = terms[0] / math.expm1(0.25)  # the terms that are left out fall geometrically
        return float((terms.sum() + below) / (4 * math.sqrt(math.pi)))
