"""Random draws from the estimate."""

import numpy as np

from fastkde._model.bandwidth_matrix import times
from fastkde._model.kernels import KernelSpec
from fastkde._model.profiles import Profile, horner
from fastkde._statistics import capabilities
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Namespace

_SEEDS = 2**63
_DISTINCT_QUANTILES = 2**53  # as many as float64 can space evenly from 0 to 1


def draw(estimate: Estimate, size: int, rng: np.random.Generator) -> Array:
    """(size, d), in the samples' memory.

    Each is a sample, chosen by weight, plus a draw from its kernel.
    """
    capabilities.require(estimate, "sample", action="sampling")
    spec = estimate.built_in_spec("sampling")
    xp = estimate.xp
    if xp is not np:
        # Its methods take the same arguments by position, if these are Python's own numbers.
        rng = xp.random.default_rng(int(rng.integers(_SEEDS)))

    chosen = _samples_by_weight(estimate, size, rng)
    u = _from_kernel(spec, size, estimate.samples.d, rng, xp)
    if estimate.local_scales is not None:
        u *= estimate.local_scales.take(chosen)[:, None]

    centres = estimate.samples[chosen]
    draws = times(u, estimate.bandwidth.compact_root.T)
    if centres.residual is not None:
        draws += centres.residual  # first, so that a draw is rounded only once
    draws += centres.value
    return estimate.boundary.into_support(draws)


def _samples_by_weight(estimate: Estimate, size: int, rng: np.random.Generator) -> Array:
    """CuPy's `random` has only float32's digits, too few to choose fairly, so it is not used."""
    n = len(estimate.samples)
    on_host = estimate.xp is np
    if estimate.weights is None:
        if on_host:
            return (rng.random(size) * n).astype(np.int64).clip(max=n - 1)
        return rng.integers(0, n, size)

    if on_host:
        quantiles = rng.random(size)
    else:
        quantiles = rng.integers(0, _DISTINCT_QUANTILES, size) / float(_DISTINCT_QUANTILES)
    cumulative = estimate.shares.cumsum()
    return (cumulative / cumulative[-1]).searchsorted(quantiles, side="right")


def _from_kernel(
    spec: KernelSpec, size: int, d: int, rng: np.random.Generator, xp: Namespace
) -> Array:
    if spec.in_gaussian_family:
        return rng.standard_normal((size, d))
    if spec.product:
        return _from_radial_kernel(spec.profile, size * d, 1, rng, xp).reshape(size, d)
    return _from_radial_kernel(spec.profile, size, d, rng, xp)


def _from_radial_kernel(
    profile: Profile, size: int, d: int, rng: np.random.Generator, xp: Namespace
) -> Array:
    radii = _radii(profile, size, d, rng, xp)
    directions = rng.standard_normal((size, d))
    directions *= (radii / xp.linalg.norm(directions, axis=1))[:, None]
    return directions


def _radii(profile: Profile, size: int, d: int, rng: np.random.Generator, xp: Namespace) -> Array:
    """Rejection adds the polynomial, which is at most 1, to the envelope."""

    def rejected(candidates: Array) -> Array:
        return rng.random(len(candidates)) >= horner(profile.polynomial, candidates)

    v = _under_envelope(profile, size, d, rng)
    pending = xp.flatnonzero(rejected(v))
    while len(pending):
        candidates = _under_envelope(profile, len(pending), d, rng)
        v[pending] = candidates
        pending = pending[rejected(candidates)]
    return xp.sqrt(v) if profile.squared else v


def _under_envelope(profile: Profile, size: int, d: int, rng: np.random.Generator) -> Array:
    """Under the envelope alone, the profile's variable v has a gamma or a beta law."""
    exponent = d / 2 if profile.squared else float(d)
    if profile.power is None:
        return rng.gamma(exponent, 1 / float(profile.rate), size)
    return rng.beta(exponent, float(profile.power) + 1, size)
