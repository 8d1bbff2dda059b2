"""Sums of a Gaussian and its derivatives over all pairs of samples, and over their images."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastkde._bandwidth.lattice_spectrum import LatticeSpectra
from fastkde._bandwidth.mirrors import Images, KernelPair, MirroredSums
from fastkde._bandwidth.optimise import Score
from fastkde._bandwidth.separable import SeparableSums
from fastkde._engine import Engine, Passes, repeated
from fastkde._margins import selectors as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_derivatives import partials
from fastkde._model.settings import Settings
from fastkde._model.tensors import unwhitened_tensor
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.thinning import thinned
from fastkde._tuning import selectors as tuning
from fastkde._util.arrays import Array, on_device, slices, to_host
from fastkde._util.caching import cached_property


class _Rows(NamedTuple):
    points: Coordinates
    shares: Array


class _Partners(NamedTuple):
    """The samples that stand second in the pairs."""

    rows: _Rows
    own_shares: Array  # of each one's pair with itself


class PairSums:
    """From a spectrum where the data fit on a lattice, and else from the engine.

    With `separable` sums they come from those, and every kernel must be diagonal.
    """

    def __init__(
        self, estimate: Estimate, typical_kernel: Array, separable: SeparableSums | None
    ) -> None:
        self._separable = separable
        self._estimate = estimate
        self._typical_kernel = typical_kernel
        has_few_axes = estimate.samples.d <= tuning.MOST_SPECTRUM_AXES
        self._spectra = LatticeSpectra(estimate) if has_few_axes else None

    def over_pairs(self, kernels: KernelPair, orders: tuple[int, ...]) -> list[MirroredSums]:
        """The pairs of a sample with itself are included. The orders are even."""
        if self._separable is not None:
            tensors = self._separable.over_pairs(kernels.first + kernels.second, orders)
            return [MirroredSums(np.ones(len(kernels.first)), tensors)]
        found = None if self._spectra is None else self._spectra.sums(kernels, orders)
        if found is not None:
            return found
        rows = self._partners.rows
        if self._estimate.domain is None:
            return [self._by_engine(rows, np.ones(rows.points.d), kernels, orders)]
        images = self._images(rows.points, kernels.first + kernels.second, max(orders))
        found = []
        for signs, alike in images.by_mirror():
            mirrored = _Rows(Coordinates(alike.positions), rows.shares.take(alike.owners))
            found.append(self._by_engine(mirrored, signs, kernels, orders))
        return found

    def over_own_pairs(self, matrix: Array) -> Score:
        """What the pairs of an observation with itself add to the sum of phi_matrix."""
        if self._separable is not None:
            return self._separable.over_own_pairs(matrix)
        rows = self._own_pairs
        offsets = np.zeros((1, len(matrix)))
        shares = rows.shares.sum(keepdims=True)
        if self._estimate.domain is not None:
            images = self._images(rows.points, matrix, order=2)
            offsets = images.positions - rows.points.value[images.owners]
            shares = rows.shares[images.owners]
        precision = np.linalg.inv(matrix)
        directions = offsets @ precision
        terms = shares * normal_peak(matrix) * np.exp(-(directions * offsets).sum(axis=1) / 2)
        value = float(terms.sum())
        return Score(value, ((directions.T * terms) @ directions - value * precision) / 2)

    @cached_property
    def _own_pairs(self) -> _Rows:
        """A few rows on the host, whose images stand for those of all."""
        partners = self._partners
        total = float(partners.own_shares.sum())
        if self._estimate.domain is None:
            return _Rows(partners.rows.points.subsample(1), np.array([total]))
        chosen, shares = thinned(partners.own_shares, margins.ROWS_FOR_OWN_IMAGES)
        return _Rows(partners.rows.points[chosen].to_device(np), total * to_host(shares))

    @cached_property
    def _partners(self) -> _Partners:
        """All the samples, unless they have too many images."""
        estimate = self._estimate
        samples = estimate.samples
        rows = _Rows(samples, estimate.shares)
        observation_shares = estimate.observation_shares
        if estimate.domain is not None and self._spectra is None:
            probes = samples.subsample(margins.FEWEST_PARTNERS)
            images = self._images(probes, self._typical_kernel, order=0)
            allowed = max(margins.IMAGES_PER_SAMPLE * len(samples), margins.IMAGES_ALWAYS_ALLOWED)
            count = max(allowed * len(probes) // len(images.owners), margins.FEWEST_PARTNERS)
            chosen, shares = thinned(estimate.shares, count)
            rows = _Rows(samples[chosen], shares)
            observation_shares = observation_shares[chosen]
        return _Partners(rows, rows.shares * observation_shares)

    def _images(self, points: Coordinates, covariance: Array, order: int) -> Images:
        estimate = self._estimate
        assert estimate.domain is not None
        squared_reach = margins.SQUARED_IMAGE_REACH + margins.SQUARED_IMAGE_REACH_PER_ORDER * order
        if self._spectra is None:
            squared_reach *= margins.SQUARED_IMAGE_REACH_SHARE_IN_MANY_AXES
        box = estimate.samples.extremes
        return Images.near(points.value, estimate.domain, box, squared_reach * covariance)

    def _by_engine(
        self, rows: _Rows, signs: Array, kernels: KernelPair, orders: tuple[int, ...]
    ) -> MirroredSums:
        bandwidth = BandwidthMatrix.of_matrix(kernels.convolved(signs))
        sums = self._partial_derivatives(rows, bandwidth, orders)
        tensors = []
        for order in orders:
            its_own, sums = np.split(sums, [len(partials(bandwidth.d, (order,)))])
            tensors.append(unwhitened_tensor(its_own, bandwidth.whitening, order))
        return MirroredSums(signs, tensors)

    def _partial_derivatives(
        self, rows: _Rows, bandwidth: BandwidthMatrix, orders: tuple[int, ...]
    ) -> Array:
        """In whitened coordinates.

        The rows are known to be finite, so they go straight to the engine. Its sums are normalised
        only once they have been added up.
        """
        estimate = self._estimate
        kernel_sum = replace(estimate.scaled_sum().solver.kernel_sum, bandwidth=bandwidth)
        engine = Engine(kernel_sum, estimate.settings)
        # Isolated samples need no more accuracy than their own terms have.
        log_atol = math.log(estimate.rtol * estimate.concentration * estimate.total_weight)
        derivatives = orders if any(orders) else ()
        job = PointsJob(rows.points, estimate.rtol, log_atol, derivatives=derivatives)

        sums = np.zeros(len(partials(bandwidth.d, orders)))
        chunks = list(slices(len(job), max(tuning.NUMBERS_PER_FUNCTIONAL_JOB // len(sums), 1)))
        for done, chunk in enumerate(chunks):
            # The whole job keeps what is known of its points.
            part = job if len(chunks) == 1 else job[chunk]
            with repeated(len(chunks) - done):
                values = engine.solve(part).value(overwrite=True)
            sums += weighted_column_sums(values, rows.shares[chunk], estimate.settings)
        log_peak = estimate.spec.log_normaliser - bandwidth.log_volume
        return sums * (math.exp(log_peak) / estimate.total_weight)


def normal_peak(covariance: Array) -> float:
    """The normal density at its centre, phi_covariance(0)."""
    return math.exp(-np.linalg.slogdet(math.tau * covariance).logabsdet / 2)


def weighted_column_sums(values: Array, weights: Array, settings: Settings) -> Array:
    """On the host. Values of one dimension are one column."""
    columns = values.reshape(len(weights), -1)
    if on_device(columns):
        return to_host(columns.T @ weights)

    def block_sums(block: slice) -> Array:
        # A matrix product would wake BLAS's threads, which then spin on the cores.
        return np.einsum("mc,m->c", columns[block], weights[block])

    return np.sum(Passes.of(settings).in_blocks(block_sums, columns), axis=0)
