"""Gaussians that are cut off at walls, and so can meet them at a slope.

A mirrored kernel is level at its wall, and a correlated one is mirrored off its ridge. A cut kernel
has neither fault, but an estimate can only mirror. So the fitted kernels are rebuilt of slats:
kernels that are so thin across the walls that mirroring them changes little.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastkde._debiasing.mixture import Claims, Mixture
from fastkde._margins import debiasing as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._statistics.boundary.domain import Domain
from fastkde._util.arrays import Array

_FAR = 40.0  # standard deviations, where a Gaussian has underflowed


@dataclass(frozen=True)
class Cuts:
    """The walls of some axes. The kernels have no correlation between any two of these."""

    domain: Domain
    axes: list[int]

    @property
    def other_bounds(self) -> Domain:
        """Those at which the kernels are still folded."""
        is_cut = np.isin(np.arange(len(self.domain.lower)), self.axes)
        lower = np.where(is_cut, -np.inf, self.domain.lower)
        upper = np.where(is_cut, np.inf, self.domain.upper)
        return replace(self.domain, lower=lower, upper=upper)

    def allowed(self, mixture: Mixture) -> Mixture:
        """With a shape that can be cut, and no kernel too wide or too far beyond a wall."""
        shape = mixture.shape
        if len(self.axes) > 1:
            shape = shape.decoupled(np.isin(np.arange(shape.d), self.axes))
        lengths = np.where(self.domain.closed, self.domain.length, np.inf)
        widest = margins.WIDEST_CUT_KERNEL * (lengths / shape.widths)[self.axes].min()
        mixture = replace(mixture, shape=shape, scales=mixture.scales.clip(0, widest))

        lower, upper = self._ends(mixture)
        farthest = margins.FARTHEST_CUT_CENTRE
        inwards = (lower - farthest).clip(0) - (-upper - farthest).clip(0)
        shifts = mixture.scales[:, None] * (inwards @ self._normals(shape))
        return replace(mixture, centres=mixture.centres + mixture.unwhitened(shifts))

    def inner_shares(self, mixture: Mixture) -> Array:
        """How much of each kernel is within the walls."""
        return _masses_between(*self._ends(mixture)).prod(axis=1)

    def uncut(self, claims: Claims, mixture: Mixture) -> Claims:
        """Less what cutting does to a kernel's moments, so that one that fits stays as it is.

        Between a and b, a standard normal law has the mean m = (phi(a) - phi(b)) / P, and the
        variance 1 + (a phi(a) - b phi(b)) / P - m^2.
        """
        lower, upper = np.clip(self._ends(mixture), -_FAR, _FAR)
        masses = _masses_between(lower, upper)
        at_lower = _normal_density(lower) / masses
        at_upper = _normal_density(upper) / masses
        means = at_lower - at_upper
        lost_variances = np.square(means) - (lower * at_lower - upper * at_upper)

        normals = self._normals(mixture.shape)
        lost_per_axis = lost_variances.sum(axis=1) / mixture.shape.d
        scatter = claims.scatter
        if scatter is not None:
            scatter = scatter + (normals.T * (claims.shares @ lost_variances)) @ normals
        return Claims(
            shares=claims.shares,
            shifts=claims.shifts - mixture.scales[:, None] * (means @ normals),
            variances=claims.variances + np.square(mixture.scales) * lost_per_axis,
            scatter=scatter,
        )

    def most_slats(self, kernels: int) -> float:
        return float(kernels * (2 * margins.SLAT_RADIUS / self._step) ** len(self.axes))

    def in_slats(self, mixture: Mixture) -> Mixture:
        """Nearly the same density, from kernels that are mirrored."""
        normals = self._normals(mixture.shape)
        strides = self._spread * mixture.unwhitened(normals)
        lower, upper = np.divide(self._ends(mixture), self._spread)
        owners = np.arange(len(mixture.shares))
        centres = mixture.centres
        shares = mixture.shares
        for stride, starts, ends in zip(strides, lower.T, upper.T, strict=True):
            parents, places, fractions = _slats_between(starts[owners], ends[owners], self._step)
            owners = owners[parents]
            centres = centres[parents] + np.outer(mixture.scales[owners] * places, stride)
            shares = shares[parents] * fractions
        shape = self._slat_shape(mixture.shape)
        return Mixture(centres=centres, shares=shares, scales=mixture.scales[owners], shape=shape)

    @property
    def _slat_width(self) -> float:
        """Across a wall, as a share of the whole kernel's."""
        return margins.SLAT_WIDTHS[len(self.axes)]

    @property
    def _spread(self) -> float:
        """The standard deviation of the slats' centres, likewise."""
        return math.sqrt(1 - self._slat_width**2)

    @property
    def _step(self) -> float:
        """From one slat to the next, in that spread."""
        return margins.SLAT_SPACING * self._slat_width / self._spread

    def _slat_shape(self, shape: BandwidthMatrix) -> BandwidthMatrix:
        correlation = shape.correlation
        with_walls = correlation[self.axes]
        remainder = correlation - self._spread**2 * with_walls.T @ with_walls
        return BandwidthMatrix.of_matrix(remainder, shape.widths)

    def _ends(self, mixture: Mixture) -> tuple[Array, Array]:
        """(kernels, axes): where the walls are, in standard deviations from each centre."""
        widths = mixture.widths
        lower = (self.domain.lower - mixture.centres) / widths
        upper = (self.domain.upper - mixture.centres) / widths
        return lower[:, self.axes], upper[:, self.axes]

    def _normals(self, shape: BandwidthMatrix) -> Array:
        """(axes, d): the walls' unit normals, in whitened coordinates."""
        return shape.root[self.axes] / shape.widths[self.axes, None]


def _slats_between(lower: Array, upper: Array, step: float) -> tuple[Array, Array, Array]:
    """The midpoint rule for each of some cut standard normal laws.

    For each node, it gives the law's index, the node's place and its share of that law.
    """
    radii = np.hypot(np.clip(0.0, lower, upper), margins.SLAT_RADIUS)
    starts = np.maximum(lower, -radii)
    lengths = np.minimum(upper, radii) - starts
    counts = np.ceil(lengths / step).clip(margins.FEWEST_SLATS).astype(np.intp)
    laws = np.arange(len(counts)).repeat(counts)
    ordinals = np.arange(len(laws)) - (counts.cumsum() - counts)[laws]
    places = starts[laws] + (ordinals + 1 / 2) * (lengths / counts)[laws]
    heights = _normal_density(places)
    return laws, places, heights / np.bincount(laws, heights)[laws]


def _normal_density(z: Array) -> Array:
    return np.exp(-z * z / 2) / math.sqrt(math.tau)


def _masses_between(lower: Array, upper: Array) -> Array:
    from scipy.special import ndtr

    masses: Array = ndtr(upper) - ndtr(lower)
    return masses
