"""A pointwise 95% band for the true density, around a one-dimensional curve.

At a peak, the bias of a well-chosen kernel is as large as its noise, so a band of standard errors
around the curve would miss. The band is that of a fourth-order kernel instead, whose bias is far
smaller at the same width, and whose standard error counts the noise of the correction (Calonico,
Cattaneo and Farrell, 2018).
"""

import contextlib
import math
from dataclasses import replace

import numpy as np

from fastkde._api import estimate_of, samples_of
from fastkde._api.kde import KDE
from fastkde._bandwidth import Observations, select
from fastkde._bandwidth.ties import untied
from fastkde._margins.plot import BAND_ERRORS, BAND_WIDTH, BAND_WIDTH_OVER_TIES
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import Kernel
from fastkde._statistics.distribution import distribution_of
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Computing
from fastkde.plot._components import Components
from fastkde.plot._units import Units

_GAUSSIAN = Kernel("gaussian")
_FOURTH_ORDER = Kernel("gaussian", vanishing_moments=3)
_ROUGHNESS = 27 / (32 * math.sqrt(math.pi))  # the integral of that kernel's square


def can_have_band(estimate: Estimate) -> bool:
    return estimate.n_eff > 1 and estimate.count_with_weight > 1 and not estimate.is_debiased


def band_around(kde: KDE, x: Array, density: Array) -> tuple[Array, Array]:
    """Its lower and upper edges, which also hold the curve itself."""
    estimate = _with_little_bias(kde)
    distribution = distribution_of(estimate)
    points = Coordinates(x[:, None])
    with Computing():
        centre = distribution.pdf(points).clip(min=0)
        stderr = distribution.stderr(points)
        variance_per_density = _variance_per_density(estimate, Units.of(kde, 0), x)
    # As in Wilson's interval, so that a stretch with no samples is not taken to have no density.
    allowance = BAND_ERRORS * variance_per_density / 2
    centre += BAND_ERRORS * allowance
    half_width = BAND_ERRORS * np.hypot(stderr, allowance)
    lower = np.maximum(centre - half_width, 0)
    return np.minimum(lower, density), np.maximum(centre + half_width, density)


def _with_little_bias(kde: KDE) -> Estimate:
    """Its width is the automatic one, so that a smoother curve does not get a less true band."""
    estimate = estimate_of(kde)
    observations = replace(Observations.of(estimate, samples_of(kde)), kernel=_GAUSSIAN)
    bandwidth = estimate.bandwidth
    n_eff = estimate.given_n_eff
    with contextlib.suppress(ValueError), Computing():  # samples that are all alike have none
        widths = BAND_WIDTH * select(observations, "auto").widths
        ties = untied(observations)
        bandwidth = BandwidthMatrix(np.maximum(widths, BAND_WIDTH_OVER_TIES * ties.least_widths))
        if n_eff is None and ties.observations.effective_size > 1:
            n_eff = ties.observations.effective_size  # copies of a row tell no more than one
    return replace(
        estimate, kernel=_FOURTH_ORDER, bandwidth=bandwidth, local_scales=None, given_n_eff=n_eff
    )


def _variance_per_density(estimate: Estimate, units: Units, x: Array) -> Array:
    """R(K) / (n h), with h in the data's units at each point.

    Beyond the outermost sample, all of the empty stretch tells against a density that only falls.
    So that stretch t is added to h, and the band tapers as 1.8 / (n t). An exponential tail of any
    rate is above that with a chance of at most exp(-1.8 e), or 1%.
    """
    smoothed = x if units.log_axis is None else units.log_axis.logs(Coordinates(x[:, None]), 0)
    widths = estimate.bandwidth.widths[0] + _beyond_the_samples(estimate, smoothed)
    if units.is_log:
        widths = np.where(x > 0, widths * x, np.inf)
    return _ROUGHNESS / (estimate.n_eff * widths)


def _beyond_the_samples(estimate: Estimate, x: Array) -> Array:
    """How far each point is past the outermost sample with weight. A circle has no ends."""
    if estimate.domain is not None and estimate.domain.periodic.any():
        return np.zeros(len(x))
    centres = Components.of_samples(estimate, np.flatnonzero(estimate.shares)).centres
    return np.abs(x - x.clip(centres.min(), centres.max()))
