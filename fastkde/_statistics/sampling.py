"""Random draws from the estimate."""

import numpy as np

from fastkde._model.kernels import KernelSpec
from fastkde._model.profiles import Profile
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, to_device, to_host


def draw(estimate: Estimate, size: int, rng: np.random.Generator) -> Array:
    """(size, d) on the host."""
    estimate.require_non_negative("sampling")
    shape = estimate.built_in_spec("sampling")
    chosen = _samples_by_weight(estimate, size, rng)
    u = _from_kernel(shape, size, estimate.samples.d, rng)
    if estimate.local_scales is not None:
        u *= to_host(estimate.local_scales[to_device(chosen, estimate.xp)])[:, None]

    centres = estimate.samples[chosen].to_device(np)
    offsets = u @ estimate.bandwidth.root.T
    if centres.residual is not None:
        offsets += centres.residual  # first, so that a draw is rounded only once
    values = centres.value + offsets
    return values if estimate.domain is None else estimate.domain.folded(values)


def _samples_by_weight(estimate: Estimate, size: int, rng: np.random.Generator) -> Array:
    n = len(estimate.samples)
    quantiles = rng.random(size)
    if estimate.weights is None:
        return (quantiles * n).astype(np.int64).clip(max=n - 1)
    cumulative = np.cumsum(to_host(estimate.shares))
    return (cumulative / cumulative[-1]).searchsorted(quantiles, side="right")


def _from_kernel(shape: KernelSpec, size: int, d: int, rng: np.random.Generator) -> Array:
    if shape.in_gaussian_family:
        return rng.standard_normal((size, d))
    if shape.product:
        return _radial(shape.profile, size * d, 1, rng).reshape(size, d)
    return _radial(shape.profile, size, d, rng)


def _radial(profile: Profile, size: int, d: int, rng: np.random.Generator) -> Array:
    """Under the envelope, the profile's variable has a gamma or a beta law. Rejection adds the polynomial."""
    exponent = d / 2 if profile.squared else d
    variable = np.empty(size)
    pending = np.arange(size)
    while len(pending):
        if profile.power is None:
            variable[pending] = rng.gamma(exponent, 1 / profile.rate, len(pending))
        else:
            variable[pending] = rng.beta(exponent, profile.power + 1, len(pending))
        acceptance = np.polynomial.polynomial.polyval(variable[pending], profile.polynomial)
        pending = pending[rng.random(len(pending)) >= acceptance]
    radii = np.sqrt(variable) if profile.squared else variable
    directions = rng.standard_normal((size, d))
    return directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
