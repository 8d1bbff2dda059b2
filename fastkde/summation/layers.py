"""The exponential kernel as layers: Gaussians, which the lattice serves, and a narrow polynomial for the tip.

exp(-r) is the mean of exp(-r^2 / 2 s^2) over a half-normal width s. A trapezoid rule picks the widths.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from fastkde.arrays import Array, namespace
from fastkde.backends.protocol import Backend, Loop
from fastkde.kernels import PROFILES, Kernel, Profile, Shape
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.summation.costs import estimate_pruned
from fastkde.summation.lattice.layout import BALL_IN_CUBE

# How rtol is shared out.
_FIT, _CUT_OFF, _RELATIVE, _ABSOLUTE = 0.25, 0.05, 0.45, 0.2
_TIP_RADII = tuple(2.0**k for k in range(-5, 3))
_MOST_DEGREE = 24


@dataclass(frozen=True, eq=False)
class Layers:
    """Within their share of rtol of exp(-r) out to `reach`, and below 2 exp(-reach) beyond."""

    widths: Array  # widest first
    heights: Array
    tip: Profile
    tip_radius: float
    reach: float

    def mixtures(self, mixture: Mixture[Shape]) -> Iterator[tuple[Mixture[Shape], float]]:
        """Each layer, and the logarithm of the factor on its sum."""
        gaussian = Kernel("gaussian").shape(mixture.rows.d)
        assert isinstance(gaussian, Shape)
        for width, height in zip(self.widths.tolist(), self.heights.tolist(), strict=True):
            yield replace(mixture, shape=gaussian, bandwidth=mixture.bandwidth.scaled(width)), math.log(height)
        yield self.tip_of(mixture), 0.0

    def tip_of(self, mixture: Mixture[Shape]) -> Mixture[Shape]:
        shape = replace(mixture.shape, profile=self.tip)
        return replace(mixture, shape=shape, bandwidth=mixture.bandwidth.scaled(self.tip_radius))


@functools.lru_cache(maxsize=64)
def _layers(tip_radius: float, rtol: float, reach: int) -> Layers | None:
    error = _FIT * rtol
    digits = math.log(8 / error)
    # The widths are evenly spaced where they are large, and their logarithms where they are small.
    step, knee = 4.6 / digits, 0.45 * math.sqrt(digits)
    x = step * np.arange(math.ceil((math.sqrt(reach) + math.sqrt(digits / 2) + 0.3) / knee / step), -9 / step, -1)
    widths = knee * np.logaddexp(0, x)
    heights = math.sqrt(2 / math.pi) * np.exp(-widths * widths / 2) * knee * step / (1 + np.exp(-x))
    r = np.concatenate([np.linspace(0, tip_radius, 1000), np.geomspace(tip_radius, reach, 2000)])
    shares = heights * np.exp(r[:, None] - np.square(r[:, None] / widths) / 2)
    kept = shares[1000:].max(axis=0) > error / 4
    widths, heights = widths[kept], heights[kept]

    def rest(r: Array) -> Array:
        return np.exp(-r) - np.sum(heights * np.exp(-np.square(r[:, None] / widths) / 2), axis=1)

    for degree in range(8, _MOST_DEGREE + 1, 2):
        fit = Chebyshev.interpolate(lambda v: rest(v * tip_radius), degree, domain=[0, 1]).convert(kind=Polynomial)
        tip = Profile(squared=False, power=1, polynomial=tuple(map(float, (fit // Polynomial([1, -1])).coef)))
        if (np.abs(tip.at(r / tip_radius).value() - rest(r)) * np.exp(r)).max() < 0.9 * error:
            return Layers(widths, heights, tip, tip_radius, reach)
    return None


def suits(mixture: Mixture[Shape], query: Query) -> bool:
    plain = mixture.shape.profile == PROFILES["exponential"] and not mixture.shape.product
    return plain and mixture.factors is None and mixture.rows.d <= 3 and not query.orders


def least_seconds(n: int, m: int, d: int, backend: Backend) -> float:
    return 20 * (30 * backend.speeds.call + (n + m) * backend.speeds.stencil[d - 1])


def best_layers(mixture: Mixture[Shape], query: Query, backend: Backend) -> tuple[float, Layers] | None:
    """A wider tip has more pairs in it, and leaves the lattices coarser. With the seconds that it would take."""
    n, m, d, speeds = len(mixture), len(query), mixture.rows.d, backend.speeds
    reach = math.ceil(math.log(40 * mixture.total_weight / (_CUT_OFF * query.rtol)))
    sides, options = np.ptp(np.quantile(mixture.whitened(mixture.rows.pilot(1024)), [0.001, 0.999], axis=1), axis=0), []
    for layers in filter(None, (_layers(radius, query.rtol, reach) for radius in _TIP_RADII)):
        tip = layers.tip_of(mixture)
        loop = Loop(tip.shape, d, "difference", np.dtype(np.float64), 1e-8)
        cells = np.prod((1.3 * sides / layers.widths[:, None] + 18) / 0.28, axis=1).sum()
        lattices = least_seconds(n, m, d, backend) + cells * BALL_IN_CUBE[d - 1] * d * (
            90 * speeds.tap + 3 * speeds.element
        )
        options.append((lattices + estimate_pruned(tip, query, loop, backend).seconds(m), layers))
    return min(options, key=lambda option: option[0], default=None)


def layered_sum(
    mixture: Mixture[Shape],
    query: Query,
    layers: Layers,
    tried: Callable[[Mixture[Shape], Query], tuple[LogSum, Array]],
) -> tuple[LogSum, Array]:
    """The sums and the indices of the points in doubt, from `tried`, which gives the same for one layer.

    The widest comes first, so that the sum so far can excuse the narrow ones where samples are sparse.
    """
    xp, parts = namespace(query.points.high), list(layers.mixtures(mixture))
    total, done = xp.zeros(len(query)), xp.ones(len(query), bool)
    least = 2 * mixture.total_weight * math.exp(-layers.reach) / (_CUT_OFF * query.rtol)  # that hides the far samples
    for layer, log_height in parts:
        log_atol = xp.log(xp.maximum(total, least) * (_ABSOLUTE * query.rtol / len(parts))) - log_height
        sums, flagged = tried(layer, replace(query, rtol=_RELATIVE * query.rtol, log_atol=log_atol))
        total += sums.value(log_height, overwrite=True)
        done[flagged] = False
    return LogSum.plain(total), xp.flatnonzero(~(done & (total >= least)))
