"""The exponential kernel as layers: Gaussians, which the lattice serves, and a narrow polynomial for the tip.

exp(-r) is the mean of exp(-r^2 / 2 s^2) over a half-normal width s. A trapezoid rule picks the widths.
"""

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from fastkde._backends.protocol import Backend, PairLoopSpec
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.costs import estimate_pruned
from fastkde._methods.features import COMPILED, Feature
from fastkde._methods.lattice.patches import BALL_IN_CUBE
from fastkde._model.jobs import FREE, PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import Kernel, KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._model.profiles import PROFILES, Profile
from fastkde._tuning import planning
from fastkde._util.arrays import Array

# How rtol is shared out.
_FIT, _CUT_OFF, _RELATIVE, _ABSOLUTE = 0.25, 0.05, 0.45, 0.2
_TIP_RADII = tuple(2.0**k for k in range(-5, 3))
_MOST_DEGREE = 24


@dataclass(frozen=True, eq=False)
class GaussianScaleMixture:
    """Within their share of rtol of exp(-r) out to `reach`, and below 2 exp(-reach) beyond."""

    widths: Array  # widest first
    heights: Array
    tip: Profile
    tip_radius: float
    reach: float

    def mixtures(
        self, kernel_sum: KernelSum[KernelSpec]
    ) -> Iterator[tuple[KernelSum[KernelSpec], float]]:
        """Each layer, and the logarithm of the factor on its sum."""
        gaussian = Kernel("gaussian").spec(kernel_sum.samples.d)
        assert isinstance(gaussian, KernelSpec)
        for width, height in zip(self.widths.tolist(), self.heights.tolist(), strict=True):
            yield (
                replace(kernel_sum, kernel=gaussian, bandwidth=kernel_sum.bandwidth.scaled(width)),
                math.log(height),
            )
        yield self.tip_of(kernel_sum), 0.0

    def tip_of(self, kernel_sum: KernelSum[KernelSpec]) -> KernelSum[KernelSpec]:
        shape = replace(kernel_sum.kernel, profile=self.tip)
        return replace(
            kernel_sum, kernel=shape, bandwidth=kernel_sum.bandwidth.scaled(self.tip_radius)
        )


@functools.lru_cache(maxsize=64)
def _layers(tip_radius: float, rtol: float, reach: int) -> GaussianScaleMixture | None:
    error = _FIT * rtol
    digits = math.log(8 / error)
    # The widths are evenly spaced where they are large, and their logarithms where they are small.
    step, knee = 4.6 / digits, 0.45 * math.sqrt(digits)
    x = step * np.arange(
        math.ceil((math.sqrt(reach) + math.sqrt(digits / 2) + 0.3) / knee / step), -9 / step, -1
    )
    widths = knee * np.logaddexp(0, x)
    heights = math.sqrt(2 / math.pi) * np.exp(-widths * widths / 2) * knee * step / (1 + np.exp(-x))
    r = np.concatenate([np.linspace(0, tip_radius, 1000), np.geomspace(tip_radius, reach, 2000)])
    shares = heights * np.exp(r[:, None] - np.square(r[:, None] / widths) / 2)
    kept = shares[1000:].max(axis=0) > error / 4
    widths, heights = widths[kept], heights[kept]

    def rest(r: Array) -> Array:
        return np.exp(-r) - np.sum(heights * np.exp(-np.square(r[:, None] / widths) / 2), axis=1)

    for degree in range(8, _MOST_DEGREE + 1, 2):
        fit = Chebyshev.interpolate(lambda v: rest(v * tip_radius), degree, domain=[0, 1]).convert(
            kind=Polynomial
        )
        tip = Profile(
            squared=False, power=1, polynomial=tuple(map(float, (fit // Polynomial([1, -1])).coef))
        )
        if (np.abs(tip.at(r / tip_radius).value() - rest(r)) * np.exp(r)).max() < 0.9 * error:
            return GaussianScaleMixture(widths, heights, tip, tip_radius, reach)
    return None


def _is_exponential(kernel: KernelSpec) -> bool:
    return kernel.profile == PROFILES["exponential"] and not kernel.product


def _lattices_seconds(n: int, m: int, d: int, backend: Backend) -> float:
    return 20 * (30 * backend.speeds.call + (n + m) * backend.speeds.stencil[d - 1])


def best_layers(
    kernel_sum: KernelSum[KernelSpec], job: PointsJob, backend: Backend
) -> tuple[float, GaussianScaleMixture] | None:
    """A wider tip has more pairs in it, and leaves the lattices coarser. With the seconds that it would take."""
    n, m, d, speeds = len(kernel_sum), len(job), kernel_sum.samples.d, backend.speeds
    reach = math.ceil(math.log(40 * kernel_sum.total_weight / (_CUT_OFF * job.rtol)))
    sides, options = (
        np.ptp(
            np.quantile(
                kernel_sum.whitened(kernel_sum.samples.subsample(1024)), [0.001, 0.999], axis=1
            ),
            axis=0,
        ),
        [],
    )
    for layers in filter(None, (_layers(radius, job.rtol, reach) for radius in _TIP_RADII)):
        tip = layers.tip_of(kernel_sum)
        loop = PairLoopSpec(tip.kernel, d, "difference", np.dtype(np.float64), 1e-8)
        cells = np.prod((1.3 * sides / layers.widths[:, None] + 18) / 0.28, axis=1).sum()
        lattices = _lattices_seconds(n, m, d, backend) + cells * BALL_IN_CUBE[d - 1] * d * (
            90 * speeds.tap + 3 * speeds.element
        )
        options.append((lattices + estimate_pruned(tip, job, loop, backend).seconds(m), layers))
    return min(options, key=lambda option: option[0], default=None)


def _layer_parts(layers: GaussianScaleMixture, context: Context) -> Iterable[Part[Context]]:
    """They are kept for the next call, unless that would take too much memory."""
    terms = layers.mixtures(context.workspace.kernel_sum)
    parts = (Part(context.for_sum(layer), log_height) for layer, log_height in terms)
    if len(context.kernel_sum) * len(layers.widths) > planning.MOST_KEPT_LAYER_ROWS:
        return parts
    return context.cache.get("layers", layers, lambda: list(parts))


def _run(job: PointsJob, layers: GaussianScaleMixture, context: Context) -> Result:
    """The widest layer comes first, so that the sum so far can excuse the narrow ones."""
    xp = context.xp
    total = xp.zeros(len(job))
    certified = xp.ones(len(job), bool)
    far_samples = 2 * context.workspace.kernel_sum.total_weight * math.exp(-layers.reach)
    least_sum = far_samples / (_CUT_OFF * job.rtol)  # that hides them
    absolute_share = _ABSOLUTE * job.rtol / (len(layers.widths) + 1)
    for part in _layer_parts(layers, context):
        log_atol = xp.log(xp.maximum(total, least_sum) * absolute_share)
        share = replace(job, rtol=_RELATIVE * job.rtol, log_atol=log_atol, routing=FREE)
        result = part.solver.attempt(share.for_part(part.log_factor), planning.TOLERATED_IN_A_LAYER)
        total += result.sums.value(part.log_factor, overwrite=True)
        certified[xp.asarray(result.uncertified)] = False
    return Result(LogSum.plain(total), xp.flatnonzero(~(certified & (total >= least_sum))))


def _least_seconds(job: PointsJob, context: Context) -> float:
    n = len(context.kernel_sum)
    return planning.LAYERS_SAFETY * _lattices_seconds(n, len(job), job.points.d, context.backend)


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    if not _is_exponential(context.kernel_sum.kernel):
        return None
    best = best_layers(context.kernel_sum, job, context.backend)
    if best is None:
        return None
    seconds, layers = best
    run = functools.partial(_run, layers=layers, context=context)
    return Plan(run=run, seconds=seconds, family="lattice")


METHOD: Method[PointsJob] = Method(
    name="exponential lattice",
    supports=Feature.POINTS | COMPILED | Feature.LEAVE_OUT | Feature.WEIGHTS | Feature.RESIDUALS,
    least_seconds=_least_seconds,
    plan=_plan,
)
