"""What a domain's walls ask of the shape of H.

Mirrored at the walls of one axis, or wrapped on a period, a kernel of any shape leaves a flat
density flat. Where the walls of two axes meet, a kernel with correlation rho multiplies it by
1 + (2 / pi) arcsin(rho). So H keeps its correlations, except at a corner that the data reach.
"""

from typing import TypeVar

import numpy as np

from fastkde._bandwidth.covariance import checked_covariance
from fastkde._bandwidth.forms import Form
from fastkde._bandwidth.observations import Observations
from fastkde._margins.selectors import BIAS_ORDER
from fastkde._margins.statistics import CORNER_IMPORTANCE, CORNER_SAMPLES, SPILL_REACH
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.bandwidth_stack import BandwidthStack
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import KernelSpec
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.thinning import thinned
from fastkde._util.arrays import Array, to_host

Bandwidths = TypeVar("Bandwidths", BandwidthMatrix, BandwidthStack)


def default_form(observations: Observations) -> Form:
    """Full, unless the columns are walled and collinear, as the shares of a whole are."""
    domain = observations.domain
    samples = observations.samples
    if domain is None or samples.coordinates.d == 1 or np.count_nonzero(~domain.hard) > 1:
        return "full"
    try:
        checked_covariance(observations.moments(), samples, diagonal=False)
    except ValueError:
        return "diagonal"
    return "full"


def suited_to_walls(bandwidth: BandwidthMatrix, observations: Observations) -> BandwidthMatrix:
    """The same H, or one of the same volume without the correlations that skew a corner."""
    domain = observations.domain
    if domain is None or bandwidth.diagonal:
        return bandwidth
    spec = observations.kernel.spec(bandwidth.d)
    assert isinstance(spec, KernelSpec)
    reaches = reaches_of(spec, bandwidth.widths)
    observations = observations.with_weight()
    coordinates = observations.samples.coordinates
    if not spills(coordinates.exact_extremes, domain, reaches).any():
        return bandwidth
    if must_lie_along_axes(spec):
        return decoupled(bandwidth, domain.hard)
    if np.count_nonzero(domain.hard) == 1:
        return bandwidth

    rows, shares = _representatives(coordinates, observations.weights)
    spilt = spills(rows, domain, reaches)
    corner_masses = (spilt * shares) @ spilt.T
    np.fill_diagonal(corner_masses, 0.0)
    return without_skew(bandwidth, corner_masses, observations.effective_size)


def must_lie_along_axes(spec: KernelSpec) -> bool:
    """Whether it has a mass in boxes, marginals and conditionals only then."""
    return spec.product and not spec.is_gaussian


def reaches_of(spec: KernelSpec, widths: Array) -> Array:
    """How near to a wall a sample must be for its kernel to spill over it."""
    reaches: Array = SPILL_REACH * spec.variance**0.5 * widths
    return reaches


def without_skew(bandwidth: Bandwidths, corner_masses: Array, n: float | Array) -> Bandwidths:
    """For one H and (d, d) masses beyond each pair of axes' walls, or a stack and (d, d, B)."""
    while True:
        is_skewing = _skewing_axes(bandwidth, corner_masses, n)
        if not is_skewing.any():
            return bandwidth
        bandwidth = decoupled(bandwidth, is_skewing)


def _representatives(samples: Coordinates, weights: Array | None) -> tuple[Coordinates, Array]:
    """A few rows on the host, and their shares."""
    if weights is None:
        rows = samples.subsample(CORNER_SAMPLES)
        return rows, np.full(len(rows), 1 / len(rows))
    chosen, shares = thinned(weights / weights.max(), CORNER_SAMPLES)
    return samples[chosen].to_device(np), to_host(shares)


def spills(rows: Coordinates, domain: Domain, reaches: Array) -> Array:
    """(d, m): about how much of each row's kernel lies beyond the walls of each axis."""
    walled_axes = np.flatnonzero(domain.hard).tolist()
    return nearness(rows, domain, walled_axes, reaches) / 2  # half of a kernel that is on a wall


def nearness(rows: Coordinates, domain: Domain, axes: list[int], reaches: Array) -> Array:
    """(d, m): 1 for a row at a bound of one of these axes, falling to 0 at a reach from it.

    `reaches` are (d,), or (d, m) if each row has its own.
    """
    nearnesses = np.zeros((rows.d, len(rows)))
    for axis in axes:
        for clearances in domain.clearances(rows, axis):
            nearnesses[axis] += (1 - clearances / reaches[axis]).clip(0)
    return nearnesses


def _skewing_axes(
    bandwidth: BandwidthMatrix | BandwidthStack, corner_masses: Array, n: float | Array
) -> Array:
    """Those whose correlations misplace more mass in corners than they save elsewhere.

    The mass that is misplaced goes as |rho| times that beyond both walls. An estimate's error goes
    as n^(-2 / (d + 4)), and a kernel that ignores an axis's multiple correlation R multiplies it by
    up to (1 - R^2)^(-1/2). So a thin ridge keeps its kernel even if it runs into a corner, where
    the two mirrors return it to the ridge.
    """
    skews = (np.abs(bandwidth.correlation) * corner_masses).sum(axis=1)
    growths = bandwidth.widths / bandwidth.finest_widths() - 1
    losses = growths.clip(0) * n ** (-2 / (bandwidth.d + BIAS_ORDER))
    return CORNER_IMPORTANCE * skews > losses


def decoupled(bandwidth: Bandwidths, axes: Array) -> Bandwidths:
    """The marked axes narrow by as much as the loss of their correlations swells the kernel."""
    swollen = bandwidth.decoupled(axes)
    narrowing = np.exp((bandwidth.log_volume - swollen.log_volume) / axes.sum(axis=0).clip(1))
    return type(swollen)(swollen.scales * np.where(axes, narrowing, 1.0), swollen.core)
