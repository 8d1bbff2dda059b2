"""The exponential kernel as a sum of Gaussians, with a narrow polynomial for its tip.

exp(-r) is the mean of exp(-r^2 / 2 s^2) over a half-normal width s. A trapezoid rule picks the
widths. No finite number of them gives the cusp at r = 0, so the narrowest make way for the tip.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from fastkde._margins import lattice as margins
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import Kernel, KernelSpec
from fastkde._model.profiles import Profile
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array


class Component(NamedTuple):
    kernel_sum: KernelSum[KernelSpec]
    log_height: float


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianScaleMixture:
    """Within its share of rtol of exp(-r) out to the cutoff, and below `tail_height` beyond."""

    widths: Array  # widest first
    heights: Array
    tip: Profile
    tip_radius: float
    cutoff: float

    @property
    def component_count(self) -> int:
        return len(self.widths) + 1

    @property
    def tail_height(self) -> float:
        return margins.TAIL_HEIGHT * math.exp(-self.cutoff)

    def components(self, kernel_sum: KernelSum[KernelSpec]) -> Iterator[Component]:
        """What stands for a sum of exponential kernels: the widest first, and the tip last."""
        gaussian = Kernel("gaussian").spec(kernel_sum.samples.d)
        assert isinstance(gaussian, KernelSpec)
        for width, height in zip(self.widths.tolist(), self.heights.tolist(), strict=True):
            bandwidth = kernel_sum.bandwidth.scaled(width)
            gaussians = replace(kernel_sum, kernel=gaussian, bandwidth=bandwidth)
            yield Component(gaussians, math.log(height))
        yield Component(self.tips(kernel_sum), 0.0)

    def tips(self, kernel_sum: KernelSum[KernelSpec]) -> KernelSum[KernelSpec]:
        kernel = replace(kernel_sum.kernel, profile=self.tip)
        bandwidth = kernel_sum.bandwidth.scaled(self.tip_radius)
        return replace(kernel_sum, kernel=kernel, bandwidth=bandwidth)


@functools.lru_cache(maxsize=tuning.MIXTURES_KEPT)
def scale_mixture(tip_radius: float, rtol: float, cutoff: int) -> GaussianScaleMixture | None:
    """The one with the lowest degree in its tip that passes the check. None if none does."""
    error = margins.MIXTURE_SHARE * rtol
    in_tip = np.linspace(0, tip_radius, margins.CHECKS_IN_TIP)
    beyond_tip = np.geomspace(tip_radius, cutoff, margins.CHECKS_BEYOND_TIP)
    checked = np.concatenate([in_tip, beyond_tip])

    widths, heights = _trapezoid_rule(error, cutoff)
    r = beyond_tip[:, None]
    shares_of_kernel = heights * np.exp(r - np.square(r / widths) / 2)
    needed = shares_of_kernel.max(axis=0) > error * tuning.LEAST_COMPONENT_SHARE
    widths = widths[needed]
    heights = heights[needed]

    def remainder(r: Array) -> Array:
        gaussians = heights * np.exp(-np.square(r[:, None] / widths) / 2)
        return np.exp(-r) - np.sum(gaussians, axis=1)

    for degree in tuning.TIP_DEGREES:
        fit = Chebyshev.interpolate(lambda v: remainder(v * tip_radius), degree, domain=[0, 1])
        tip = _compact_profile(fit)
        misfit = np.abs(tip.at(checked / tip_radius).value() - remainder(checked))
        if (misfit * np.exp(checked)).max() < margins.SHARE_AT_CHECKS * error:
            return GaussianScaleMixture(
                widths=widths, heights=heights, tip=tip, tip_radius=tip_radius, cutoff=cutoff
            )
    return None


def _trapezoid_rule(error: float, cutoff: int) -> tuple[Array, Array]:
    """The Gaussians' widths, widest first, and their heights.

    The rule is even in x, where a width is knee * log(1 + exp(x)). So the widths are evenly spaced
    where they are large, and their logarithms where they are small.
    """
    e_folds = math.log(tuning.TRAPEZOID_HEADROOM / error)
    step = tuning.TRAPEZOID_STEP / e_folds
    knee = tuning.TRAPEZOID_KNEE * math.sqrt(e_folds)
    # Most of exp(-r) comes from widths near sqrt(r).
    widest = math.sqrt(cutoff) + math.sqrt(e_folds / 2) + tuning.TRAPEZOID_OVERSHOOT
    x = step * np.arange(math.ceil(widest / knee / step), tuning.TRAPEZOID_END / step, -1)
    widths = knee * np.logaddexp(0, x)
    half_normal = math.sqrt(2 / math.pi) * np.exp(-widths * widths / 2)
    return widths, half_normal * knee * step / (1 + np.exp(-x))


def _compact_profile(fit: Chebyshev) -> Profile:
    """The polynomial, less its value at 1, as (1 - r) times another."""
    quotient = fit.convert(kind=Polynomial) // Polynomial([1, -1])
    return Profile(squared=False, power=1, polynomial=tuple(map(float, quotient.coef)))
