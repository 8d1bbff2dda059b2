"""Points under one kernel, at chosen quantiles of their distance from its centre."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from fastkde._margins.levels import NEAREST_THE_EDGE, RADIAL_CELLS, RADIAL_HALF_RANGE
from fastkde._model.kernels import KernelSpec
from fastkde._model.profiles import PROFILES, Profile
from fastkde._tuning.levels import KEPT_RADIAL_LAWS
from fastkde._util.arrays import Array


@dataclass(frozen=True, kw_only=True)
class _RadialLaw:
    """A table of radii, with the log-odds that a draw lies within each, which keep both tails."""

    log_odds: Array
    positions: Array  # the logarithm of the profile's variable or, for a compact profile, its logit
    profile: Profile

    def radii(self, log_odds: Array) -> Array:
        variable = _variable(self.profile, np.interp(log_odds, self.log_odds, self.positions))
        return np.sqrt(variable) if self.profile.squared else variable


def kernel_offsets(kernel: KernelSpec, d: int, log_odds: Array, rng: np.random.Generator) -> Array:
    """Draws from the kernel if the log-odds are logistic; the greater they are, the further out."""
    directions = rng.standard_normal((len(log_odds), d))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    if not kernel.product:
        return directions * _radial_law(kernel.profile, d).radii(log_odds)[:, None]

    # A product kernel has no radius. It borrows the Gaussian's, whose axes are independent too.
    normals = directions * _radial_law(PROFILES["gaussian"], d).radii(log_odds)[:, None]
    normal_axis = _radial_law(PROFILES["gaussian"], 1)
    axis_log_odds = np.interp(np.log(normals**2), normal_axis.positions, normal_axis.log_odds)
    return np.copysign(_radial_law(kernel.profile, 1).radii(axis_log_odds), normals)


def _variable(profile: Profile, positions: Array) -> Array:
    return 1 / (1 + np.exp(-positions)) if profile.compact else np.exp(positions)


@functools.lru_cache(maxsize=KEPT_RADIAL_LAWS)
def _radial_law(profile: Profile, d: int) -> _RadialLaw:
    """By the midpoint rule. The variable v has the density v^(exponent - 1) profile(v)."""
    exponent = d / 2 if profile.squared else d
    edges = _cell_edges(profile, exponent)
    midpoints = (edges[:-1] + edges[1:]) / 2
    variable = _variable(profile, midpoints)

    log_masses = exponent * np.log(variable) + profile.at(variable).log() + np.log(np.diff(edges))
    if profile.compact:
        log_masses -= np.logaddexp(0, midpoints)  # the logit's Jacobian has a factor of 1 - v
    log_within = np.logaddexp.accumulate(log_masses)[:-1]
    log_beyond = np.logaddexp.accumulate(log_masses[::-1])[::-1][1:]

    log_odds = log_within - log_beyond
    positions = edges[1:-1]
    is_usable = np.isfinite(log_odds)
    if profile.compact:
        is_usable &= positions < NEAREST_THE_EDGE
    return _RadialLaw(log_odds=log_odds[is_usable], positions=positions[is_usable], profile=profile)


def _cell_edges(profile: Profile, exponent: float) -> Array:
    """Positions, which are closest where the mass of a gamma or a beta law is."""
    if profile.power is None:
        middle = math.log(exponent / profile.rate)
        spread = 1 / math.sqrt(exponent)
    else:
        middle = math.log(exponent / (profile.power + 1))
        spread = 1 / math.sqrt(min(exponent, profile.power + 1))
    even_steps = np.linspace(-1, 1, RADIAL_CELLS + 1) * math.asinh(RADIAL_HALF_RANGE / spread)
    return middle + spread * np.sinh(even_steps)
