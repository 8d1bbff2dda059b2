"""Random draws from the estimate."""

import numpy as np

from fastkde.arrays import Array, moved, to_host
from fastkde.distribution.estimate import Estimate
from fastkde.kernels import Profile


def draw(estimate: Estimate, size: int, rng: np.random.Generator, stratified: bool = False) -> Array:
    """(size, d) on the host. Stratified draws visit the samples evenly, and so are not independent."""
    estimate.require_non_negative("sampling")
    shape, n, d = estimate.built_in_shape("sampling"), len(estimate.rows), estimate.rows.d
    shares = (np.arange(size) + rng.random(size)) / size if stratified else rng.random(size)
    if estimate.weights is None:
        chosen = (shares * n).astype(np.int64).clip(max=n - 1)
    else:
        cumulative = np.cumsum(to_host(estimate.shares))
        chosen = (cumulative / cumulative[-1]).searchsorted(shares.clip(max=1 - 2**-53), side="right")
    if shape.gaussian:
        u = rng.standard_normal((size, d))
    else:
        u = _radial(shape.profile, *((size * d, 1) if shape.product else (size, d)), rng).reshape(size, d)
    if estimate.factors is not None:
        u *= to_host(estimate.factors[moved(chosen, estimate.xp)])[:, None]
    values = estimate.rows[chosen].moved(np).rounded + u @ estimate.bandwidth.root.T
    return values if estimate.domain is None else estimate.domain.folded(values)


def _radial(profile: Profile, size: int, d: int, rng: np.random.Generator) -> Array:
    """Under the envelope, the profile's variable has a gamma or a beta law. Rejection adds the polynomial."""
    a, v, pending = d / 2 if profile.squared else d, np.empty(size), np.arange(size)
    while count := len(pending):
        v[pending] = (
            rng.gamma(a, 1 / profile.rate, count) if profile.power is None else rng.beta(a, profile.power + 1, count)
        )
        pending = pending[rng.random(count) >= np.polynomial.polynomial.polyval(v[pending], profile.polynomial)]
    directions = rng.standard_normal((size, d))
    return directions * ((np.sqrt(v) if profile.squared else v) / np.linalg.norm(directions, axis=1))[:, None]
