"""From the observations to H, by way of a bounded sample of them."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastkde._bandwidth import kernel_order
from fastkde._bandwidth.automatic import blobs, line
from fastkde._bandwidth.automatic.draws import Draws, drawn
from fastkde._bandwidth.automatic.sample import Sample
from fastkde._bandwidth.automatic.shapes import Proposal, as_bandwidth, widened
from fastkde._bandwidth.covariance import checked_covariance, pooled_covariance
from fastkde._bandwidth.forms import Form
from fastkde._bandwidth.moments import Moments, sample_moments
from fastkde._bandwidth.observations import Observations
from fastkde._bandwidth.rules import by_rule
from fastkde._margins import automatic as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array

_LAST_RESORT = "scott"


def select(observations: Observations, form: Form) -> BandwidthMatrix:
    """For observations whose rows are at hand."""
    draws = drawn(observations.samples.coordinates, observations.weights, observations.counts)
    moments = functools.partial(observations.moments, diagonal=form != "full")
    return from_draws(draws, observations, form, observations.effective_size, moments)


def from_draws(
    draws: Draws, observations: Observations, form: Form, n: float, moments: Callable[[], Moments]
) -> BandwidthMatrix:
    """H for an effective size of n. The observations' own rows and weights are not read.

    Where the draws show no shape, Scott's rule on all the `moments` gives H or says why it cannot.
    """
    bandwidth = _by_shape(draws, observations, form, n)
    if bandwidth is not None:
        return bandwidth
    plain = by_rule(moments(), observations.samples, _LAST_RESORT, form, observations.kernel)
    varies = np.ptp(draws.rows.paired_offsets_from(draws.rows[:1]), axis=1) > 0
    if form == "scalar" or varies.all() or not varies.any():
        return plain
    return _beside_rare_columns(draws, observations, form, n, plain, np.flatnonzero(varies))


def _beside_rare_columns(
    draws: Draws,
    observations: Observations,
    form: Form,
    n: float,
    plain: BandwidthMatrix,
    axes: Array,
) -> BandwidthMatrix:
    """The draws vary only on these axes. The rest, such as rare flags, keep their plain widths."""
    domain = observations.domain
    on_axes = replace(
        observations,
        samples=replace(observations.samples, names=None),
        domain=None if domain is None else domain.of_axes(axes.tolist()),
    )
    block = _by_shape(replace(draws, rows=draws.rows.of_columns(axes.tolist())), on_axes, form, n)
    if block is None:
        return plain
    scales = plain.widths.copy()
    scales[axes] = block.scales
    if block.core is None:
        return BandwidthMatrix(scales)
    core = np.eye(plain.d)
    core[np.ix_(axes, axes)] = block.core
    return BandwidthMatrix(scales, core)


def _by_shape(
    draws: Draws, observations: Observations, form: Form, n: float
) -> BandwidthMatrix | None:
    """None if the draws are too few, or have a constant or collinear column that the form minds."""
    d = draws.rows.d
    is_stated = observations.n_eff is not None
    is_scalar = form == "scalar"
    sample = Sample.of(draws, observations.domain, n=n, is_stated=is_stated, one_unit=is_scalar)
    if sample is None or not _shows_shape(sample, draws, form):
        return None

    if sample.d == 1:
        proposal = line.proposal(sample)
    else:
        covariance = _covariance(sample, observations, form)
        if covariance is None:
            return None
        proposal = blobs.proposal(sample, form, covariance)

    spec = observations.kernel.spec(d)
    assert isinstance(spec, KernelSpec)
    bandwidth = _for_kernel(proposal, spec, sample.full_size, d)
    scales = bandwidth.scales * sample.units
    if is_scalar:
        scales = np.full(d, scales[0])
    if not np.isfinite(scales).all() or not scales.all():
        return None
    return BandwidthMatrix(scales, bandwidth.core)


def _for_kernel(proposal: Proposal, spec: KernelSpec, n: float, d: int) -> BandwidthMatrix:
    """A kernel of higher order does best when wider, and the more so the more samples it has."""
    same_variance = spec.variance**-0.5
    widening = same_variance
    if spec.order > 1:
        size = max(min(proposal.blob_size, n), 1)
        widening = margins.SHARE_OF_WIDENING * kernel_order.widening(spec, size, d)
    least = same_variance * spec.order**margins.LEAST_WIDTH_ORDER_POWER * proposal.least_widths
    return as_bandwidth(widened(widening**2 * proposal.covariance, least))


def _shows_shape(sample: Sample, draws: Draws, form: Form) -> bool:
    d = draws.rows.d
    if sample.d < d and form != "scalar":
        return False
    if form == "full" and not draws.is_whole:
        return len(draws.rows) >= margins.FEWEST_DRAWS_PER_AXIS * d
    return sample.has_ties or sample.size >= margins.FEWEST_OBSERVATIONS


def _covariance(sample: Sample, observations: Observations, form: Form) -> Array | None:
    """Of the rows but for far outliers, in their units and held to the form; None if singular."""
    is_outlier = np.abs(sample.rows) > margins.FARTHEST_INLIER
    shares = sample.shares
    if is_outlier.any():
        shares = np.where(is_outlier.any(axis=1), margins.LIGHTEST_WEIGHT**2 * shares, shares)
    rows = sample.rows.clip(-margins.FARTHEST_INLIER, margins.FARTHEST_INLIER)
    diagonal = form != "full"
    moments = sample_moments(Coordinates(rows), shares, diagonal=diagonal)
    # The check allows for the data's own rounding, which depends on how far they lie from 0.
    moments = replace(moments, origin=moments.origin + sample.origin)
    try:
        if form == "scalar":
            covariance = pooled_covariance(moments)
        else:
            covariance = checked_covariance(moments, observations.samples, diagonal)
    except ValueError:
        return None
    return np.square(covariance.scales) if diagonal else covariance.H
