"""From the observations to H, by way of a bounded sample of them."""

from dataclasses import replace

import numpy as np

from fastkde._bandwidth.automatic import blobs, line, orders
from fastkde._bandwidth.automatic.draws import Draws, drawn
from fastkde._bandwidth.automatic.sample import Sample
from fastkde._bandwidth.covariance import checked_covariance, pooled_covariance
from fastkde._bandwidth.forms import Form
from fastkde._bandwidth.moments import sample_moments
from fastkde._bandwidth.observations import Observations
from fastkde._bandwidth.rules import by_rule, matching_variance
from fastkde._margins import automatic as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array

LAST_RESORT = "scott"


def select(observations: Observations, form: Form) -> BandwidthMatrix:
    """Where the draws show no shape, Scott's rule gives H or says why there is none."""
    samples = observations.samples
    draws = drawn(samples.coordinates, observations.weights, observations.counts)
    bandwidth = from_draws(draws, observations, form, observations.effective_size)
    if bandwidth is not None:
        return bandwidth
    moments = observations.moments(diagonal=form != "full")
    return by_rule(moments, samples, LAST_RESORT, form, observations.kernel)


def from_draws(
    draws: Draws, observations: Observations, form: Form, n: float
) -> BandwidthMatrix | None:
    """H for an effective size of n. The observations' own rows and weights are not read.

    None if the draws are too few, or have a constant or collinear column that the form cannot bear.
    """
    d = draws.rows.d
    is_stated = observations.n_eff is not None
    is_scalar = form == "scalar"
    sample = Sample.of(draws, observations.domain, n=n, is_stated=is_stated, one_unit=is_scalar)
    if sample is None or not _shows_shape(sample, draws, form):
        return None

    if sample.d == 1:
        gaussian, blob_size = line.best_bandwidth(sample)
    else:
        covariance = _covariance(sample, observations, form)
        if covariance is None:
            return None
        gaussian, blob_size = blobs.best_bandwidth(sample, form, covariance)
    scales = gaussian.scales * sample.units
    if is_scalar:
        scales = np.full(d, scales[0])
    if not np.isfinite(scales).all() or not scales.all():
        return None
    gaussian = replace(gaussian, scales=scales)
    spec = observations.kernel.spec(d)
    assert isinstance(spec, KernelSpec)
    if spec.order == 1:
        return matching_variance(gaussian, form, observations.kernel)
    size = max(min(blob_size, sample.full_size), 1)
    return gaussian.scaled(orders.widening(spec, size, d))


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
