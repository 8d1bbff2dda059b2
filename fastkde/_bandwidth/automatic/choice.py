"""From the observations to H, by way of a bounded sample of them."""

from dataclasses import replace

import numpy as np

from fastkde._bandwidth.automatic import blobs, line
from fastkde._bandwidth.automatic.draws import Draws, drawn
from fastkde._bandwidth.automatic.sample import Sample
from fastkde._bandwidth.covariance import checked_covariance
from fastkde._bandwidth.forms import Form
from fastkde._bandwidth.moments import sample_moments
from fastkde._bandwidth.observations import Observations
from fastkde._bandwidth.rules import by_rule, matching_variance
from fastkde._margins import automatic as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates


def select(observations: Observations, form: Form) -> BandwidthMatrix:
    """Where the draws show no shape, Scott's rule gives H or says why there is none."""
    samples = observations.samples
    draws = drawn(samples.coordinates, observations.weights, observations.counts)
    bandwidth = from_draws(draws, observations, form, observations.effective_size)
    if bandwidth is not None:
        return bandwidth
    moments = observations.moments(diagonal=form != "full")
    return by_rule(moments, samples, "scott", form, observations.kernel)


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
    if sample is None or sample.size < margins.FEWEST_OBSERVATIONS:
        return None
    if sample.d < d and not is_scalar:
        return None

    if sample.d == 1:
        gaussian, _ = line.best_bandwidth(sample)
    else:
        try:
            covariance = None if is_scalar else _covariance(sample, observations, form)
        except ValueError:
            return None
        gaussian, _ = blobs.best_bandwidth(sample, form, covariance if form == "full" else None)
    scales = gaussian.scales * sample.units
    if is_scalar:
        scales = np.full(d, scales[0])
    if not np.isfinite(scales).all() or not scales.all():
        return None
    return matching_variance(replace(gaussian, scales=scales), form, observations.kernel)


def _covariance(sample: Sample, observations: Observations, form: Form) -> BandwidthMatrix:
    """Of the rows but for far outliers, in their units. Raises ValueError if it is singular."""
    is_outlier = np.abs(sample.rows) > margins.FARTHEST_INLIER
    shares = sample.shares
    if is_outlier.any():
        shares = np.where(is_outlier.any(axis=1), margins.LIGHTEST_WEIGHT * shares, shares)
    rows = sample.rows.clip(-margins.FARTHEST_INLIER, margins.FARTHEST_INLIER)
    diagonal = form != "full"
    moments = sample_moments(Coordinates(rows), shares, diagonal=diagonal)
    # The check allows for the data's own rounding, which depends on how far they lie from 0.
    moments = replace(moments, origin=moments.origin + sample.origin)
    return checked_covariance(moments, observations.samples, diagonal)
