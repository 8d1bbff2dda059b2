"""What selectors are made of: the data in standard units, and their functionals.

With shares s_i of the weight, and phi_G the normal density of covariance G, the functional of order
r is the tensor

    Psi_r(G) = sum_ij s_i s_j D^r phi_G(X_i - X_j),

with i = j included. The derivative of Psi_0(G) with respect to G is Psi_2(G) / 2. In a domain, the
images of X_j count too, as `mirrors` explains.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._bandwidth.limits import Limits
from fastkde._bandwidth.mirrors import KernelPair
from fastkde._bandwidth.optimise import Score
from fastkde._bandwidth.pair_sums import PairSums
from fastkde._bandwidth.separable import SeparableSums
from fastkde._bandwidth.ties import Untied
from fastkde._engine import Passes
from fastkde._margins import selectors as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import Kernel
from fastkde._model.settings import Settings
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, namespace
from fastkde._util.caching import cached_property


@dataclass(frozen=True, kw_only=True)
class StandardisedData:
    """The samples that have weight, centred and divided by their standard deviations."""

    estimate: Estimate  # a Gaussian one, whose bandwidth is their covariance
    n_eff: float
    units: Array  # those standard deviations
    limits: Limits  # on H
    spike_widths: Array  # a search that gets narrower than these has collapsed
    has_diagonal_pilots: bool = False

    @classmethod
    def of(cls, untied: Untied, covariance: BandwidthMatrix) -> Self:
        observations = untied.observations
        given = observations.samples.coordinates
        units = covariance.widths
        samples = _standardised(given, units, observations.settings)
        greatest_widths = np.full(given.d, np.inf)
        domain = observations.domain
        if domain is not None:
            domain = _standardised_domain(domain, given.middle, units, samples.extremes)
            greatest_widths[domain.closed] = margins.WIDEST_SHARE * domain.length[domain.closed]
        estimate = Estimate(
            samples=samples,
            weights=observations.weights,
            counts=observations.counts,
            bandwidth=BandwidthMatrix.of_matrix(covariance.correlation),
            kernel=Kernel("gaussian"),
            rtol=margins.FUNCTIONAL_RTOL,
            atol=0.0,
            settings=observations.settings,
            domain=domain,
        )
        return cls(
            estimate=estimate,
            n_eff=observations.effective_size,
            units=units,
            limits=Limits(untied.least_widths / units, greatest_widths),
            spike_widths=untied.spike_widths / units,
        )

    @property
    def d(self) -> int:
        return self.estimate.samples.d

    @cached_property
    def covariance(self) -> Array:
        return self.estimate.bandwidth.H

    @property
    def is_one_observation(self) -> bool:
        """In effect: the others weigh too little for `mean_over_others` to tell them from 0."""
        return 1 - self.estimate.concentration < margins.LEAST_SHARE_OF_OTHER_PAIRS

    def normal_scale(self) -> Array:
        """The H that would be best if the data were normal."""
        d = self.d
        return (4 / ((d + 2) * self.n_eff)) ** (2 / (d + 4)) * self.covariance

    def normal_scale_pilot(self, order: int) -> Array:
        """The G that would be best for the functional of this order if the data were normal."""
        d = self.d
        return 2 * (2 / ((d + order) * self.n_eff)) ** (2 / (d + order + 2)) * self.covariance

    def estimate_with(self, matrix: Array) -> Estimate:
        return replace(self.estimate, bandwidth=BandwidthMatrix.of_matrix(matrix))

    def functional(self, pilot: Array, order: int) -> Array:
        """Psi_order(pilot), for an even order. The pilot is first brought within its limits."""
        return np.sum([tensor for _, tensor in self._in_each_mirror(pilot, order)], axis=0)

    def squared_curvature(self, pilot: Array) -> Array:
        """Psi_4(pilot), as the integral of the outer square of the folded second derivatives.

        Folding turns the sign of a derivative along a mirrored axis. With those signs the tensor
        gives the squared bias of a correlated kernel at a wall, which is never negative.
        """
        total = np.zeros((self.d,) * 4)
        for signs, tensor in self._in_each_mirror(pilot, order=4):
            total += tensor * np.outer(signs, signs)
        return (total + total.transpose(2, 3, 0, 1)) / 2

    def overlap(self, first: Array, second: Array, with_slope: bool) -> Score:
        """The integral of the product of the estimates with these two matrices.

        With no domain that is Psi_0(first + second). The slope is with respect to the first.
        """
        orders = (0, 2) if with_slope else (0,)
        found = self._pair_sums.over_pairs(KernelPair(first, second), orders)
        value = float(sum(its.tensors[0] for its in found))
        if not with_slope:
            return Score(value)
        return Score(value, np.sum([its.tensors[1] for its in found], axis=0) / 2)

    def mean_over_others(self, matrix: Array, with_slope: bool) -> Score:
        """Of the kernel with this matrix, over the pairs of different observations."""
        all_pairs = self.overlap(matrix, np.zeros_like(matrix), with_slope)
        own_pairs = self._pair_sums.over_own_pairs(matrix)
        others_share = 1 - self.estimate.concentration
        value = (all_pairs.value - own_pairs.value) / others_share
        if all_pairs.slope is None or own_pairs.slope is None:
            return Score(value)
        return Score(value, (all_pairs.slope - own_pairs.slope) / others_share)

    def _in_each_mirror(self, pilot: Array, order: int) -> list[tuple[Array, Array]]:
        half = self.limits.for_pilot(order).clamped(pilot) / 2
        if self.separable_sums is not None:
            return [(np.ones(self.d), self.separable_sums.functional(2 * half, order))]
        found = self._pair_sums.over_pairs(KernelPair(half, half), (order,))
        return [(its.signs, its.tensors[0]) for its in found]

    @cached_property
    def has_many_walls(self) -> bool:
        """Whether bounds or periods are within the kernels' reach on too many axes to mirror."""
        domain = self.estimate.domain
        if domain is None:
            return False
        least, greatest = self.estimate.samples.extremes
        clearances = np.minimum(least - domain.lower, domain.upper - greatest)
        reaches = margins.WIDTHS_TO_A_BOUND_IN_REACH * np.sqrt(self.normal_scale().diagonal())
        return bool(np.count_nonzero(clearances < reaches) > margins.MOST_MIRRORED_AXES)

    @cached_property
    def separable_sums(self) -> SeparableSums | None:
        """For data with many walls, whose kernels must then be diagonal."""
        return SeparableSums(self.estimate) if self.has_many_walls else None

    def uncorrelated(self) -> Self:
        """With a diagonal covariance and diagonal pilots."""
        estimate = self.estimate_with(np.diag(self.covariance.diagonal()))
        return replace(self, estimate=estimate, has_diagonal_pilots=True)

    def unbounded(self) -> Self:
        limits = replace(self.limits, greatest=np.full(self.d, np.inf))
        return replace(self, estimate=replace(self.estimate, domain=None), limits=limits)

    @cached_property
    def _pair_sums(self) -> PairSums:
        return PairSums(self.estimate, self.normal_scale_pilot(order=4), self.separable_sums)


def normal_moment(order: int) -> int:
    """E Z^order for a standard normal Z and an even order: 1, 1, 3, 15, ..."""
    return math.prod(range(1, order, 2))


def _standardised(samples: Coordinates, units: Array, settings: Settings) -> Coordinates:
    xp = namespace(samples.value)
    origin = samples.middle
    divisors = xp.asarray(units)[:, None]
    result = xp.empty(samples.value.shape)

    def fill(block: slice) -> None:
        xp.divide(samples[block].columns_from(origin), divisors, out=result[block].T)

    passes = Passes.of(settings)
    passes.in_blocks(fill, result)
    return passes.read(result, copy=False)


def _standardised_domain(domain: Domain, origin: Array, units: Array, extremes: Array) -> Domain:
    """It holds the standardised samples, however they were unrolled or rounded."""
    least, greatest = extremes
    centred = domain.relative_to(origin)
    periods = domain.length / units
    lower = np.where(domain.periodic, (least + greatest - periods) / 2, centred.lower / units)
    upper = np.where(domain.periodic, lower + periods, centred.upper / units)
    return Domain(
        lower=np.minimum(lower, least),
        upper=np.maximum(upper, greatest),
        periodic=domain.periodic,
        residuals=np.zeros_like(domain.residuals),
    )
