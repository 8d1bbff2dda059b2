"""Points under one kernel, at chosen quantiles of their distance from its centre."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from fastkde._model.kernels import KernelSpec
from fastkde._model.profiles import PROFILES, Profile
from fastkde._util.arrays import Array

_CELLS = 8000
_WIDEST = 300.0  # the table's reach on each side of its middle, in the logarithm of the profile's variable
_NEAREST_THE_EDGE = math.log(1e11)  # nearer still, rounding could put a point outside its kernel


@dataclass(frozen=True)
class _RadialLaw:
    """A table of radii, with the log-odds that a draw lies within each. These keep both tails exact."""

    log_odds: Array
    positions: Array  # the logarithm of the profile's variable or, for a compact profile, its logit
    profile: Profile

    def radii(self, log_odds: Array) -> Array:
        variable = _variable(self.profile, np.interp(log_odds, self.log_odds, self.positions))
        return np.sqrt(variable) if self.profile.squared else variable


def kernel_offsets(shape: KernelSpec, d: int, log_odds: Array, rng: np.random.Generator) -> Array:
    """Draws from the kernel if the log-odds are logistic; the greater they are, the further out."""
    directions = rng.standard_normal((len(log_odds), d))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    if not shape.product:
        return directions * _radial_law(shape.profile, d).radii(log_odds)[:, None]
    # A product kernel has no radius. It borrows the Gaussian's, whose axes are independent too.
    normals = directions * _radial_law(PROFILES["gaussian"], d).radii(log_odds)[:, None]
    normal_axis = _radial_law(PROFILES["gaussian"], 1)
    axis_log_odds = np.interp(np.log(normals**2), normal_axis.positions, normal_axis.log_odds)
    return np.copysign(_radial_law(shape.profile, 1).radii(axis_log_odds), normals)


def _variable(profile: Profile, positions: Array) -> Array:
    return 1 / (1 + np.exp(-positions)) if profile.compact else np.exp(positions)


@functools.lru_cache(maxsize=8)
def _radial_law(profile: Profile, d: int) -> _RadialLaw:
    """By the midpoint rule, on cells that are finest where the mass is."""
    exponent = d / 2 if profile.squared else d
    if profile.power is None:
        middle = math.log(exponent / profile.rate)
        spread = 1 / math.sqrt(exponent)
    else:
        middle = math.log(exponent / (profile.power + 1))
        spread = 1 / math.sqrt(min(exponent, profile.power + 1))
    edges = middle + spread * np.sinh(np.linspace(-1, 1, _CELLS + 1) * math.asinh(_WIDEST / spread))
    midpoints = (edges[:-1] + edges[1:]) / 2
    variable = _variable(profile, midpoints)

    log_masses = exponent * np.log(variable) + profile.at(variable).log() + np.log(np.diff(edges))
    if profile.compact:
        log_masses -= np.logaddexp(0, midpoints)
    within = np.logaddexp.accumulate(log_masses)[:-1]
    beyond = np.logaddexp.accumulate(log_masses[::-1])[::-1][1:]
    known = np.isfinite(within - beyond)
    if profile.compact:
        known &= edges[1:-1] < _NEAREST_THE_EDGE
    return _RadialLaw((within - beyond)[known], edges[1:-1][known], profile)
