"""Sums of the Gaussian and its derivatives over all pairs of samples: what selectors are made of.

With shares s_i of the weight, and phi_G the normal density of covariance G, the functional of order
r is the tensor

    Psi_r(G) = sum_ij s_i s_j D^r phi_G(X_i - X_j),

with i = j included. The derivative of Psi_0(G) with respect to G is Psi_2(G) / 2.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._bandwidth.moments import effective_size
from fastkde._bandwidth.optimise import Score
from fastkde._engine import Engine, Passes
from fastkde._margins import selectors as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_derivatives import partials
from fastkde._model.kernels import Kernel
from fastkde._model.settings import Settings
from fastkde._model.tensors import unwhitened_tensor
from fastkde._statistics.estimate import Estimate
from fastkde._tuning.selectors import NUMBERS_PER_FUNCTIONAL_JOB, SAMPLES_TO_BOUND_GAPS
from fastkde._util.arrays import Array, namespace, on_device, slices, to_host
from fastkde._util.caching import cached_property


@dataclass(frozen=True, kw_only=True)
class StandardisedData:
    """The samples that have weight, centred and divided by their standard deviations."""

    estimate: Estimate  # a Gaussian one, whose bandwidth is their covariance
    n_eff: float
    units: Array  # those standard deviations
    unmerged: "StandardisedData | None" = None  # the data before their duplicates were merged

    @classmethod
    def of(
        cls,
        samples: Coordinates,
        weights: Array | None,
        *,
        n_eff: float,
        covariance: BandwidthMatrix,
        settings: Settings,
    ) -> Self:
        xp = namespace(samples.value)
        if weights is not None:
            with_weight = xp.flatnonzero(weights / weights.max())
            samples = samples[with_weight]
            weights = weights[with_weight]
        units = covariance.widths
        estimate = Estimate(
            samples=_standardised(samples, units, settings),
            weights=weights,
            bandwidth=BandwidthMatrix.of_matrix(covariance.correlation),
            kernel=Kernel("gaussian"),
            rtol=margins.FUNCTIONAL_RTOL,
            atol=0.0,
            settings=settings,
        )
        return cls(estimate=estimate, n_eff=n_eff, units=units)

    @property
    def d(self) -> int:
        return self.estimate.samples.d

    @cached_property
    def covariance(self) -> Array:
        return self.estimate.bandwidth.H

    @property
    def own_share(self) -> float:
        """The weight of the pairs of a sample with itself, sum_i s_i^2."""
        return 1 / self.n_eff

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

    def functional(self, matrix: Array, order: int) -> Array:
        """Psi_order(matrix), for an even order."""
        bandwidth = BandwidthMatrix.of_matrix(matrix)
        sums = self._pair_sums(bandwidth, derivatives=(order,))
        return unwhitened_tensor(sums, bandwidth.whitening, order)

    def pair_mean(self, matrix: Array, with_slope: bool) -> Score:
        """Psi_0(matrix) and, if it is asked for, its derivative with respect to the matrix."""
        bandwidth = BandwidthMatrix.of_matrix(matrix)
        if not with_slope:
            return Score(self._pair_sums(bandwidth, derivatives=())[0])
        sums = self._pair_sums(bandwidth, derivatives=(0, 2))
        second = unwhitened_tensor(sums[1:], bandwidth.whitening, order=2)
        return Score(sums[0], second / 2)

    def _pair_sums(self, bandwidth: BandwidthMatrix, derivatives: tuple[int, ...]) -> Array:
        """One for each partial derivative in whitened coordinates, or just one for the values.

        The samples are known to be finite, so they go straight to the engine. Its sums are
        normalised only once they have been added up.
        """
        estimate = self.estimate
        kernel_sum = replace(estimate.scaled_sum().solver.kernel_sum, bandwidth=bandwidth)
        engine = Engine(kernel_sum, estimate.settings)
        # Isolated samples need no more accuracy than their own terms have.
        log_atol = math.log(estimate.rtol * self.own_share * estimate.total_weight)
        job = PointsJob(estimate.samples, estimate.rtol, log_atol, derivatives=derivatives)

        sums = np.zeros(len(partials(self.d, derivatives or (0,))))
        chunks = list(slices(len(job), max(NUMBERS_PER_FUNCTIONAL_JOB // len(sums), 1)))
        for chunk in chunks:
            # The whole job keeps what is known of its points.
            part = job if len(chunks) == 1 else job[chunk]
            values = engine.solve(part).value(overwrite=True)
            sums += weighted_column_sums(values, estimate.shares[chunk], estimate.settings)
        log_peak = estimate.spec.log_normaliser - bandwidth.log_volume
        return sums * (math.exp(log_peak) / estimate.total_weight)

    def shows_only_ties(self, widths: Array) -> Array:
        """For each column, whether a kernel of its width is narrower than `spike_widths`."""
        if self.unmerged is not None:
            return self.unmerged.shows_only_ties(widths)
        in_doubt = widths < self._spike_width_bounds
        return widths < self.spike_widths if in_doubt.any() else in_doubt

    @cached_property
    def _spike_width_bounds(self) -> Array:
        """Above `spike_widths`, and found without sorting the samples.

        Half of a column's open gaps are at least their median, and they add up to its range. A
        subsample has no more of them than the whole column.
        """
        samples = self.estimate.samples
        ordered = np.sort(samples.subsample(SAMPLES_TO_BOUND_GAPS).value, axis=0)
        gap_counts = np.count_nonzero(np.diff(ordered, axis=0), axis=0)
        least, greatest = samples.extremes
        longest_medians = 2 * (greatest - least) / np.maximum(gap_counts, 1)
        return np.where(gap_counts > 0, margins.SPIKE_SHARE_OF_GAP * longest_medians, np.inf)

    @cached_property
    def spike_widths(self) -> Array:
        """For each column, the width below which a kernel shows only its ties."""
        if self.unmerged is not None:
            return self.unmerged.spike_widths  # the rounding is still there
        return np.array([_spike_width(column) for column in self.estimate.samples.value.T])

    def with_duplicates_merged(self) -> Self | None:
        """Equal samples as one, so that they are left out together. None if no two are equal."""
        host = self.estimate.on_host()
        distinct, owners = np.unique(host.samples.value, axis=0, return_inverse=True)
        if len(distinct) == len(host.samples):
            return None
        weights = np.bincount(owners.ravel(), host.shares)
        xp = self.estimate.xp
        estimate = replace(
            self.estimate, samples=Coordinates(xp.asarray(distinct)), weights=xp.asarray(weights)
        )
        n_eff = effective_size(weights, len(distinct))
        return replace(self, estimate=estimate, n_eff=n_eff, unmerged=self)


def normal_peak(covariance: Array) -> float:
    """The normal density at its centre, phi_covariance(0)."""
    return math.exp(-np.linalg.slogdet(math.tau * covariance).logabsdet / 2)


def normal_moment(order: int) -> int:
    """E Z^order for a standard normal Z and an even order: 1, 1, 3, 15, ..."""
    return math.prod(range(1, order, 2))


def weighted_column_sums(values: Array, weights: Array, settings: Settings) -> Array:
    """On the host. Values of one dimension are one column."""
    columns = values.reshape(len(weights), -1)
    if on_device(columns):
        return to_host(columns.T @ weights)

    def block_sums(block: slice) -> Array:
        # A matrix product would wake BLAS's threads, which then spin on the cores.
        return np.einsum("mc,m->c", columns[block], weights[block])

    return np.sum(Passes.of(settings).in_blocks(block_sums, columns), axis=0)


def _standardised(samples: Coordinates, units: Array, settings: Settings) -> Coordinates:
    xp = namespace(samples.value)
    origin = samples.middle
    divisors = xp.asarray(units)[:, None]
    result = xp.empty(samples.value.shape)

    def fill(block: slice) -> None:
        xp.divide(samples[block].columns_from(origin), divisors, out=result[block].T)

    Passes.of(settings).in_blocks(fill, result)
    return Coordinates(result)


def _spike_width(column: Array) -> float:
    """Tiny if there are no ties, and infinite if the column is constant."""
    xp = namespace(column)
    gaps = xp.diff(xp.sort(column))
    open_gaps = gaps[gaps > 0]
    if not len(open_gaps):
        return math.inf
    has_ties = len(open_gaps) < len(gaps)
    share = margins.SPIKE_SHARE_OF_GAP if has_ties else margins.SPIKE_SHARE_WITHOUT_TIES
    return float(xp.median(open_gaps)) * share
