"""The differential entropy, from the leave-one-out scores."""

import math
import sys
from dataclasses import replace

from fastkde._margins.statistics import LONE_DEPTH
from fastkde._model.kernels import Kernel
from fastkde._statistics import capabilities
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.leave_one_out import leave_one_out, logpdf_loo, weighted_mean
from fastkde._util.arrays import Array

_GAUSSIAN = Kernel("gaussian")
_GREATEST_DEPTH = sys.float_info.max / 2  # for a sample so far out that its score overflows


def entropy(estimate: Estimate) -> float:
    """Minus the mean leave-one-out score, where lone samples are scored by a wider kernel.

    A score may lie q / 2 below the peak of one sample's Gaussian, as if one neighbour were sqrt(q)
    bandwidths away. If q > d, the Gaussian that is sqrt(q / d) times as wide scores highest: it
    lies (d / 2) (1 + log(q / d)) below. So a lone sample costs the logarithm of its distance, as
    in a nearest-neighbour estimate, and not the square.
    """
    capabilities.require(estimate, "entropy")
    xp = estimate.xp
    half_d = estimate.samples.d / 2
    gaussian = _with_gaussian_kernel(estimate)
    peaks = _log_peaks(gaussian)
    # Other kernels say little of a distance, and a compact one nothing, so the Gaussian scores
    # their lone samples.
    log_atol = -math.inf if gaussian is estimate else float(peaks.min()) - half_d - LONE_DEPTH
    scores = estimate.logarithm(leave_one_out(estimate, log_atol=log_atol))
    is_lone = peaks - scores > half_d
    if gaussian is not estimate and is_lone.any():
        scores = xp.where(is_lone, logpdf_loo(gaussian), scores)
    depths = xp.minimum(peaks - scores, _GREATEST_DEPTH)
    widened = peaks - half_d * (1 + xp.log(xp.maximum(depths, half_d) / half_d))
    return -weighted_mean(estimate, xp.where(depths > half_d, widened, scores))


def _with_gaussian_kernel(estimate: Estimate) -> Estimate:
    """Of the same variance."""
    spec = estimate.spec
    if spec.is_gaussian:
        return estimate
    bandwidth = estimate.bandwidth.scaled(spec.variance**0.5)
    return replace(estimate, kernel=_GAUSSIAN, bandwidth=bandwidth)


def _log_peaks(gaussian: Estimate) -> Array:
    """At each sample, the peak of its kernel with an average observation's share."""
    xp = gaussian.xp
    log_peak = gaussian.spec.log_normaliser - gaussian.bandwidth.log_volume
    peaks: Array = xp.full(len(gaussian.samples), log_peak + math.log(_concentration(gaussian)))
    if gaussian.local_scales is not None:
        peaks -= gaussian.samples.d * xp.log(gaussian.local_scales)
    return peaks


def _concentration(estimate: Estimate) -> float:
    """With a conditional's slices of one observation taken together."""
    if estimate.origins is None:
        return estimate.concentration
    xp = estimate.xp
    _, observations = xp.unique(estimate.origins, return_inverse=True)
    shares = xp.bincount(observations, estimate.observation_shares)
    return float((estimate.shares * shares[observations]).sum())
