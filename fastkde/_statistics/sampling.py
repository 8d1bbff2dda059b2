"""Random draws from the estimate."""

import numpy as np
from numpy.polynomial.polynomial import polyval

from fastkde._model.kernels import KernelSpec
from fastkde._model.profiles import Profile
from fastkde._statistics import capabilities
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, to_device, to_host


def draw(estimate: Estimate, size: int, rng: np.random.Generator) -> Array:
    """(size, d), on the host. Each is a sample, chosen by weight, plus a draw from its kernel."""
    capabilities.require(estimate, "sample", action="sampling")
    chosen = _samples_by_weight(estimate, size, rng)
    u = _from_kernel(estimate.built_in_spec("sampling"), size, estimate.samples.d, rng)
    if estimate.local_scales is not None:
        local_scales = estimate.local_scales[to_device(chosen, estimate.xp)]
        u *= to_host(local_scales)[:, None]

    centres = estimate.samples[chosen].to_device(np)
    offsets = u @ estimate.bandwidth.root.T
    if centres.residual is not None:
        offsets += centres.residual  # first, so that a draw is rounded only once
    return estimate.boundary.into_support(centres.value + offsets)


def _samples_by_weight(estimate: Estimate, size: int, rng: np.random.Generator) -> Array:
    n = len(estimate.samples)
    quantiles = rng.random(size)
    if estimate.weights is None:
        return (quantiles * n).astype(np.int64).clip(max=n - 1)
    cumulative = np.cumsum(to_host(estimate.shares))
    return (cumulative / cumulative[-1]).searchsorted(quantiles, side="right")


def _from_kernel(spec: KernelSpec, size: int, d: int, rng: np.random.Generator) -> Array:
    if spec.in_gaussian_family:
        return rng.standard_normal((size, d))
    if spec.product:
        return _from_radial_kernel(spec.profile, size * d, 1, rng).reshape(size, d)
    return _from_radial_kernel(spec.profile, size, d, rng)


def _from_radial_kernel(profile: Profile, size: int, d: int, rng: np.random.Generator) -> Array:
    radii = _radii(profile, size, d, rng)
    directions = rng.standard_normal((size, d))
    return directions * (radii / np.linalg.norm(directions, axis=1))[:, None]


def _radii(profile: Profile, size: int, d: int, rng: np.random.Generator) -> Array:
    """Under the envelope alone, the profile's variable v has a gamma or a beta law.

    Rejection adds the polynomial, which is at most 1.
    """
    exponent = d / 2 if profile.squared else d
    v = np.empty(size)
    pending = np.arange(size)
    while len(pending):
        if profile.power is None:
            v[pending] = rng.gamma(exponent, 1 / profile.rate, len(pending))
        else:
            v[pending] = rng.beta(exponent, profile.power + 1, len(pending))
        acceptance = polyval(v[pending], profile.polynomial)
        pending = pending[rng.random(len(pending)) >= acceptance]
    return np.sqrt(v) if profile.squared else v
