"""Three kinds of `Integrals`, each by quadrature along rays from the origin.

A node's mass is the kernel's value there, times the volume that the node stands for.
"""

import math

import numpy as np
from numpy.polynomial.legendre import leggauss

from fastkde._margins import theory as margins
from fastkde._model.kernels import Kernel, KernelSpec
from fastkde._tuning.theory import RAYS_PER_CALL
from fastkde._util.arrays import Array, slices
from fastkde.theory._geometry import log_unit_ball
from fastkde.theory._taylor import multi_indices

MOST_FUNCTION_AXES = max(margins.NODES_PER_HALF_EDGE)  # for a function that is not a product


class RadialIntegrals:
    """For a built-in radial kernel, one ray stands for all, in any dimension."""

    def __init__(self, kernel: KernelSpec, d: int) -> None:
        edges = np.linspace(0, _outer_radius(kernel, d), margins.RADIAL_PANELS + 1)
        radii, weights = _gauss_legendre(edges)
        terms = kernel.profile.at(radii**2 if kernel.profile.squared else radii)
        log_heights = terms.log() + kernel.log_normaliser
        # A shell's area is d r^(d - 1) times the unit ball's volume.
        log_masses = log_heights + np.log(d * weights) + log_unit_ball(d) + (d - 1) * np.log(radii)

        self._d = d
        self._radii = radii
        self._masses = np.sign(terms.total) * np.exp(log_masses)
        self.mass = float(self._masses.sum())
        self.non_negative = bool(terms.total.min() >= 0)
        self.log_kappa_squared = float(np.logaddexp.reduce(log_masses + log_heights))

    def moments_vanish(self, degree: int) -> bool:
        if degree % 2 == 1:
            return True
        terms = self._masses * self._radii**degree
        return bool(abs(terms.sum()) <= margins.VANISHED_SHARE * np.abs(terms).sum())

    def bias_integral(self, degree: int) -> float:
        # A standard normal vector Z has a uniform direction, independent of its length. So the mean
        # of |direction|_1^degree is that of |Z|_1^degree over that of |Z|^degree.
        axis_moments = np.array(
            [_half_normal_moment(k) / math.factorial(k) for k in range(degree + 1)]
        )
        angular = _moment_of_sum(axis_moments, self._d) / _chi_moment(degree, self._d)
        radial = np.abs(self._masses) @ self._radii ** (degree + 1)
        return float(angular * radial)


def _outer_radius(kernel: KernelSpec, d: int) -> float:
    if kernel.profile.compact:
        return 1.0
    if kernel.in_gaussian_family:
        return math.sqrt(d) + margins.GAUSSIAN_TAIL
    return 2.0 * d + margins.EXPONENTIAL_TAIL


def _half_normal_moment(power: int) -> float:
    """E |Z|^power for a standard normal number Z."""
    return 2 ** (power / 2) * math.gamma((power + 1) / 2) / math.sqrt(math.pi)


def _chi_moment(power: int, d: int) -> float:
    """E |Z|^power for a standard normal vector Z."""
    return 2 ** (power / 2) * math.exp(math.lgamma((d + power) / 2) - math.lgamma(d / 2))


class FunctionIntegrals:
    """For any function: rays through a cube's faces, each followed to where the function ends.

    A node lies at its radius times its ray's direction, which is a point on the cube, not a unit
    vector. `radii` and `masses` are (rays, nodes).
    """

    def __init__(self, kernel: Kernel, d: int) -> None:
        if d > MOST_FUNCTION_AXES:
            raise ValueError(
                f"d: a kernel function is integrated in at most {MOST_FUNCTION_AXES} dimensions, "
                "unless product=True."
            )
        directions, areas = _cube_surface(d)
        ends = _ray_ends(kernel, directions)
        first_edges = np.minimum(ends, 1) / margins.FIRST_PANEL_DIVISOR
        edges = np.geomspace(first_edges, ends, margins.PANELS_PER_RAY[d], axis=1)
        radii, lengths = _gauss_legendre(np.insert(edges, 0, 0, axis=1))
        heights = np.empty(radii.shape)
        for rays in slices(len(directions), RAYS_PER_CALL):
            heights[rays] = kernel(radii[rays, :, None] * directions[rays, None])

        self._d = d
        self._directions = directions
        self.radii = radii
        self.masses = heights * lengths * radii ** (d - 1) * areas[:, None]
        self.mass = float(self.masses.sum())
        self.non_negative = bool(heights.min() >= 0)
        self.log_kappa_squared = float(np.log(np.vdot(self.masses, heights)))

    def moments_converge(self, degree: int) -> bool:
        terms = np.abs(self.masses) * self.radii**degree
        in_outskirts = terms[self.radii > margins.OUTSKIRTS_RADIUS].sum()
        return bool(in_outskirts <= margins.DIVERGENT_SHARE * terms.sum())

    def moments_vanish(self, degree: int) -> bool:
        if not self.moments_converge(degree):
            return False
        is_fine = self._d <= margins.MOST_FINELY_INTEGRATED_AXES
        vanished_share = margins.VANISHED_SHARE if is_fine else margins.ROUGHLY_VANISHED_SHARE
        terms = self.masses * self.radii**degree
        ray_moments = terms.sum(axis=1)
        ray_magnitudes = np.abs(terms).sum(axis=1)

        def vanishes(alpha: tuple[int, ...]) -> bool:
            monomials = (self._directions**alpha).prod(axis=1)
            magnitude = ray_magnitudes @ np.abs(monomials)
            return abs(ray_moments @ monomials) <= vanished_share * magnitude

        return all(vanishes(alpha) for alpha in multi_indices(self._d, degree))

    def bias_integral(self, degree: int) -> float:
        if not self.moments_converge(degree + 1):
            return math.inf
        directions = self._directions
        angular = np.linalg.norm(directions, axis=1) * np.abs(directions).sum(axis=1) ** degree
        radial = (np.abs(self.masses) * self.radii ** (degree + 1)).sum(axis=1)
        return float(angular @ radial / math.factorial(degree))


def _cube_surface(d: int) -> tuple[Array, Array]:
    """Nodes on the surface of [-1, 1]^d, and their areas.

    The faces are cut along the axes, so that the edges of balls, cubes and absolute values all fall
    between nodes.
    """
    nodes, weights = leggauss(margins.NODES_PER_HALF_EDGE[d])
    edge_nodes = np.concatenate([nodes - 1, nodes + 1]) / 2
    edge_weights = np.tile(weights, 2) / 2

    face_shape = (len(edge_nodes),) * (d - 1)
    places = np.indices(face_shape).reshape(d - 1, math.prod(face_shape)).T
    face_nodes = edge_nodes[places]
    face_areas = edge_weights[places].prod(axis=1)
    faces = [np.insert(face_nodes, axis, side, axis=1) for axis in range(d) for side in (-1, 1)]
    return np.vstack(faces), np.tile(face_areas, len(faces))


def _ray_ends(kernel: Kernel, directions: Array) -> Array:
    """How far along each ray the function is last non-zero."""
    inner = np.full(len(directions), margins.NEAREST_RADIUS)
    probes = np.geomspace(margins.NEAREST_RADIUS, margins.FARTHEST_RADIUS, margins.PROBED_RADII)
    for radius in probes:
        inner[kernel(directions * radius) != 0] = radius
    outer = 2 * inner
    for _ in range(margins.END_BISECTIONS):
        middle = (inner + outer) / 2
        is_inside = kernel(directions * middle[:, None]) != 0
        inner = np.where(is_inside, middle, inner)
        outer = np.where(is_inside, outer, middle)
    return outer


class ProductIntegrals:
    """For a product kernel in any dimension, from the integrals along one axis."""

    def __init__(self, axis: FunctionIntegrals, d: int) -> None:
        self._axis = axis
        self._d = d
        self.mass = axis.mass**d
        self.non_negative = axis.non_negative
        self.log_kappa_squared = d * axis.log_kappa_squared

    def moments_vanish(self, degree: int) -> bool:
        return self._axis.moments_vanish(degree)

    def bias_integral(self, degree: int) -> float:
        """The length |u| does not separate into axes, but exp(-t |u|^2) does, and

        |u| = the integral over log t of (1 - exp(-t |u|^2)) / (2 sqrt(pi t)).
        """
        if not self._axis.moments_converge(degree + 1):
            return math.inf
        radii = self._axis.radii.ravel()
        masses = np.abs(self._axis.masses).ravel()
        moment_terms = np.array([masses * radii**k / math.factorial(k) for k in range(degree + 1)])

        step = margins.LOG_T_STEP
        rates = np.exp(np.arange(margins.LEAST_LOG_T, margins.GREATEST_LOG_T, step))
        axis_moments = [moment_terms @ np.exp(-t * radii**2) for t in np.append(0, rates)]
        moments = _moment_of_sum(np.column_stack(axis_moments), self._d)
        undamped = moments[0]
        damped = moments[1:]

        terms = (undamped - damped) / np.sqrt(rates)
        # At lower rates the terms go as sqrt(t), and so form a geometric series.
        lower_terms = terms[0] / math.expm1(step / 2)
        return float((terms.sum() + lower_terms) * step / (2 * math.sqrt(math.pi)))


def _gauss_legendre(edges: Array) -> tuple[Array, Array]:
    """Nodes and weights on the panels between successive edges, along the last axis."""
    unit_nodes, unit_weights = leggauss(margins.NODES_PER_PANEL)
    half_widths = np.diff(edges)[..., None] / 2
    nodes = edges[..., :-1, None] + half_widths * (unit_nodes + 1)
    weights = half_widths * unit_weights
    shape = (*edges.shape[:-1], -1)
    return nodes.reshape(shape), weights.reshape(shape)


def _moment_of_sum(moments: Array, count: int) -> Array:
    """E (a_1 + ... + a_count)^l / l! for independent copies of a.

    `moments` holds E a^k / k! for k = 0 to l, along its first axis. These are the coefficients of
    the moment generating function, so those of a sum are their convolution.
    """
    of_sum = moments
    for _ in range(count - 1):
        convolution = [(of_sum[: k + 1] * moments[k::-1]).sum(axis=0) for k in range(len(moments))]
        of_sum = np.array(convolution)
    return of_sum[-1]
