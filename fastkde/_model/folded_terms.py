"""The terms of a sum with `Folds`, in array code. The compiled loops are checked against these."""

import math
from collections.abc import Iterator
from typing import Any

from fastkde._margins.model import FARTHEST
from fastkde._model.folds import family_size
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_derivatives import Partial, partials
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array, namespace


def folded_terms(kernel_sum: KernelSum[Any], job: PointsJob, offsets: Array) -> LogSum:
    """Unweighted, for (d, points, samples) offsets that are already divided by the local scales.

    With o for a sample's offsets from the images along one axis, and t for the nearest, the
    axis's factor is exp(-t^2 / 2) times the sum of exp((t^2 - o^2) / 2), which is at least 1.
    Derivatives, up to the second, are the term times means over those images.
    """
    xp = job.xp
    folds = kernel_sum.folds
    assert folds is not None
    bandwidth = kernel_sum.bandwidth
    u = bandwidth.whitened(offsets.reshape(len(offsets), -1)).reshape(offsets.shape)
    u = _within_range(u, job)
    widest = bandwidth.widths * kernel_sum.greatest_scale
    reaches = folds.reaches(widest, job.rtol, job.derivatives)
    slopes = list(-u) if job.derivatives else []
    curvatures = list(u * u - 1) if 2 in job.derivatives else []

    log_factors = xp.zeros(offsets.shape[1:])
    for axis in folds.box.bounded:
        size = family_size(reaches[axis], job.derivatives)
        u[axis], images = _images(kernel_sum, job, axis, u[axis], size)
        nearest_squares = xp.square(u[axis])
        total, slope, curvature = xp.zeros((3, *log_factors.shape))
        for o, sign in images:
            ratios = xp.exp(xp.fmin(nearest_squares - o * o, 0) / 2)
            total += ratios
            if slopes:
                slope -= sign * o * ratios
            if curvatures:
                curvature += (o * o - 1) * ratios
        log_factors += xp.log(total)
        if slopes:
            slopes[axis] = slope / total
        if curvatures:
            curvatures[axis] = curvature / total

    logs = log_factors - xp.square(u).sum(axis=0) / 2
    if folds.squared:
        logs *= 2
    if not job.derivatives:
        return LogSum(logs, xp.ones_like(logs))
    wanted = partials(len(u), job.derivatives)
    totals = xp.stack([_ratio(axes, slopes, curvatures) for axes in wanted], axis=-1)
    return LogSum(xp.broadcast_to(logs[..., None], totals.shape), totals)


def _within_range(u: Array, job: PointsJob) -> Array:
    """A derivative multiplies by offsets, which must be finite. Otherwise only NaN must go."""
    farthest = FARTHEST if job.derivatives else math.inf
    within: Array = job.xp.fmin(job.xp.fmax(u, -farthest), farthest)
    return within


def _images(
    kernel_sum: KernelSum[Any], job: PointsJob, axis: int, own: Array, size: int
) -> tuple[Array, Iterator[tuple[Array, int]]]:
    """The offsets from the nearest image; and those from each, with -1 if it is mirrored."""
    xp = job.xp
    assert kernel_sum.folds is not None
    box = kernel_sum.folds.box
    widths: float | Array = float(kernel_sum.bandwidth.widths[axis])
    if kernel_sum.local_scales is not None:
        widths = widths * kernel_sum.local_scales
    above, below = (each[:, None] for each in box.clearances(job.points, axis))
    samples_above, samples_below = box.clearances(kernel_sum.samples, axis)

    if box.periodic[axis]:
        upwards = (samples_above + below) / widths
        downwards = (samples_below + above) / widths
        own = xp.where(downwards < own, -downwards, xp.where(upwards < -own, upwards, own))
        families = [(own, 1)]
    else:
        by_lower = samples_above + above
        by_upper = samples_below + below
        mirrored = xp.where(by_lower < by_upper, by_lower, -by_upper) / widths
        families = [(own, 1), (mirrored, -1)]
    repeats = float(box.repeats[axis]) / widths
    return own, (
        (_within_range(o, job), sign)
        for first, sign in families
        for o in _family(first, repeats, size)
    )


def _family(nearest: Array, repeats: float | Array, size: int) -> Iterator[Array]:
    """Nearest first, so on alternate sides."""
    yield nearest
    outwards = namespace(nearest).where(nearest < 0, -repeats, repeats)
    for rank in range(1, size):
        turns = -(rank + 1) // 2 if rank % 2 else rank // 2
        yield nearest + turns * outwards


def _ratio(axes: Partial, slopes: list[Array], curvatures: list[Array]) -> Array:
    """A partial derivative of the term, over the term."""
    if not axes:
        return namespace(slopes[0]).ones_like(slopes[0])
    if len(axes) == 1:
        return slopes[axes[0]]
    first, second = axes
    return curvatures[first] if first == second else slopes[first] * slopes[second]
