"""Random draws from the estimate."""

import numpy as np

from fastkde.arrays import Array, moved, to_host
from fastkde.distribution.estimate import Estimate
from fastkde.kernels import Profile, Shape


def draw(estimate: Estimate, size: int, rng: np.random.Generator) -> Array:
    """(size, d) on the host."""
    estimate.require_non_negative("sampling")
    shape = estimate.built_in_shape("sampling")
    chosen = _samples_by_weight(estimate, size, rng)
    u = _from_kernel(shape, size, estimate.rows.d, rng)
    if estimate.factors is not None:
        u *= to_host(estimate.factors[moved(chosen, estimate.xp)])[:, None]

    centres = estimate.rows[chosen].moved(np)
    offsets = u @ estimate.bandwidth.root.T
    if centres.low is not None:
        offsets += centres.low  # first, so that a draw is rounded only once
    values = centres.high + offsets
    return values if estimate.domain is None else estimate.domain.folded(values)


def _samples_by_weight(estimate: Estimate, size: int, rng: np.random.Generator) -> Array:
    n = len(estimate.rows)
    quantiles = rng.random(size)
    if estimate.weights is None:
        return (quantiles * n).astype(np.int64).clip(max=n - 1)
    cumulative = np.cumsum(to_host(estimate.shares))
    return (cumulative / cumulative[-1]).searchsorted(quantiles, side="right")


def _from_kernel(shape: Shape, size: int, d: int, rng: np.random.Generator) -> Array:
    if shape.gaussian:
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
