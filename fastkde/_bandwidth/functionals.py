"""Sums over all pairs of samples of the Gaussian and its derivatives, which every selector is made of."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_derivatives import partials, symmetric_tensor
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.leave_one_out import leave_one_out, weighted_mean
from fastkde._util.arrays import Array, namespace, slices, to_host
from fastkde._util.caching import cached_property

_NUMBERS_PER_CALL = 2**24
_SPIKE = (
    0.4  # a kernel narrower than this share of the gap between tied values resolves the rounding
)
_NO_TIES = 1e-6  # the same share where no values are tied


@dataclass(frozen=True)
class StandardisedData:
    """Standardised samples with positive weights. Their estimate's bandwidth is their covariance."""

    estimate: Estimate
    n: float  # the effective size
    units: Array  # each column's standard deviation in the data

    @property
    def d(self) -> int:
        return self.estimate.samples.d

    @cached_property
    def covariance(self) -> Array:
        return self.estimate.bandwidth.H

    @cached_property
    def concentration(self) -> float:
        """The weight of the pairs of a sample with itself."""
        return float((self.estimate.shares**2).sum())

    def normal_scale(self, order: int = 0) -> Array:
        """What suits normal data: H for order 0, else the pilot for the functional of that order."""
        d, n = self.d, self.n
        factor = (
            2 * (2 / ((d + order) * n)) ** (2 / (d + order + 2))
            if order
            else (4 / ((d + 2) * n)) ** (2 / (d + 4))
        )
        return factor * self.covariance

    def functionals(self, matrix: Array, orders: tuple[int, ...]) -> list[Array]:
        """For each order r, the tensor sum_ij s_i s_j D^r phi_matrix(X_i - X_j), with i = j included."""
        estimate = replace(self.estimate, bandwidth=BandwidthMatrix.of_matrix(matrix))
        # Isolated samples need no more accuracy than their own terms have.
        log_atol = math.log(estimate.rtol * self.concentration * peak(matrix))
        job = PointsJob(
            estimate.samples, estimate.rtol, log_atol, derivatives=() if orders == (0,) else orders
        )
        total = 0.0
        for chunk in slices(len(job), max(_NUMBERS_PER_CALL // len(partials(self.d, orders)), 1)):
            total += _column_means(
                estimate.evaluate(job[chunk]).value(overwrite=True), estimate.shares[chunk]
            )
        return _tensors(total, estimate.bandwidth, orders)

    def likelihood(self, matrix: Array, with_slope: bool) -> tuple[float, Array | None]:
        """The mean leave-one-out log-density, and its derivative with respect to the matrix."""
        estimate = replace(self.estimate, bandwidth=BandwidthMatrix.of_matrix(matrix))
        sums = leave_one_out(estimate, (0, 2) if with_slope else ())
        if not with_slope:
            return weighted_mean(estimate, sums.log()), None
        totals = sums.on_row_scales().total
        (curvature,) = _tensors(
            _column_means(totals[:, 1:], estimate.shares / totals[:, 0]), estimate.bandwidth, (2,)
        )
        return weighted_mean(estimate, sums[:, 0].log()), curvature / 2

    @cached_property
    def spike_widths(self) -> Array:
        """For each column, the width below which a kernel only shows its ties; tiny with none, infinite if constant."""
        xp, widths = self.estimate.xp, []
        for column in self.estimate.samples.value.T:
            gaps = xp.diff(xp.sort(column))
            distinct = gaps[gaps > 0]
            usual_gap = float(xp.median(distinct)) if len(distinct) else math.inf
            widths.append(usual_gap * (_SPIKE if len(distinct) < len(gaps) else _NO_TIES))
        return np.array(widths)

    def without_duplicates(self) -> Self | None:
        """Equal rows as one, with their weights added, so that they are left out together. None if no two are equal."""
        host, xp = self.estimate.on_host(), self.estimate.xp
        rows, which = np.unique(host.samples.value, axis=0, return_inverse=True)
        if len(rows) == len(host.samples):
            return None
        shares = np.bincount(which.ravel(), host.shares)
        estimate = replace(
            self.estimate, samples=Coordinates(xp.asarray(rows)), weights=xp.asarray(shares)
        )
        grouped = replace(self, estimate=estimate, n=float(1 / (shares @ shares)))
        vars(grouped)["spike_widths"] = self.spike_widths  # the rounding is still there
        return grouped


def peak(matrix: Array) -> float:
    """The Gaussian's density at its centre."""
    return math.exp(-np.linalg.slogdet(math.tau * matrix)[1] / 2)


def _column_means(values: Array, shares: Array) -> Array:
    return to_host(namespace(shares).einsum("mc,m->c", values.reshape(len(shares), -1), shares))


def _tensors(
    partial_sums: Array, bandwidth: BandwidthMatrix, orders: tuple[int, ...]
) -> list[Array]:
    """From whitened partial derivatives of even orders to tensors in the samples' coordinates."""
    ends, tensors = np.cumsum([math.comb(bandwidth.d + order - 1, order) for order in orders]), []
    for order, part in zip(orders, np.split(to_host(partial_sums), ends[:-1]), strict=True):
        tensor = symmetric_tensor(part, bandwidth.d, order)
        for _ in range(order):
            tensor = np.tensordot(tensor, bandwidth.whitening, (0, 0))
        tensors.append(tensor)
    return tensors
