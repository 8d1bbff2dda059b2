"""Regression at points so far from the samples that squared distances cannot tell them apart.

Only the ratios of a point's terms matter. With u for an offset in bandwidths, and u_0 for that of
the largest term, they follow from

    |u|^2 - |u_0|^2 = (u - u_0) . (u + u_0),

in which u - u_0 is the offset between two samples, and keeps all its digits.
"""

import math

import numpy as np

from fastkde._margins import regression as margins
from fastkde._margins.model import FARTHEST
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._statistics.estimate import Estimate
from fastkde._tuning.model import GPU_BLOCK_NUMBERS, LONG_JOB_BLOCK_NUMBERS
from fastkde._util.arrays import Array, namespace, slices

_NONE = np.arange(0)


def distant_points(estimate: Estimate, points: Coordinates) -> Array:
    """The indices of those that `relative_sums` should serve."""
    spec = estimate.spec
    if not isinstance(spec, KernelSpec) or spec.profile.compact or not len(points):
        return _NONE
    domain = estimate.domain
    depth = margins.DISTANT_DEPTH if domain is None else margins.DISTANT_DEPTH_WITH_BOUNDS
    v = depth / spec.profile.rate
    reach = math.sqrt(v) if spec.profile.squared else v
    reaches = reach * estimate.scaled_sum().solver.kernel_sum.spans
    if domain is not None:
        reaches[domain.closed] = np.inf
    least, greatest = estimate.samples.extremes
    lower = least - reaches
    upper = greatest + reaches

    def are_distant(table: Array) -> Array:
        xp = namespace(table)
        return (table < xp.asarray(lower)) | (table > xp.asarray(upper))

    if points.is_finite and not are_distant(points.extremes).any():
        return _NONE
    return points.xp.flatnonzero(are_distant(points.table).any(axis=1))


def relative_sums(kernel_sum: KernelSum[KernelSpec], job: PointsJob) -> LogSum:
    """What the job asks for, over each point's largest term. The kernel is not compact."""
    xp = job.xp
    kernel_sum = kernel_sum.to_device(xp)
    numbers = LONG_JOB_BLOCK_NUMBERS if xp is np else GPU_BLOCK_NUMBERS
    totals = xp.empty(job.shape)
    for chunk in slices(len(job), math.ceil(numbers / kernel_sum.samples.table.size)):
        terms = _relative_terms(kernel_sum, job.points[chunk])
        totals[chunk, 0] = terms.sum(axis=1)
        totals[chunk, 1:] = terms @ kernel_sum.values
    return LogSum.plain(totals)


def _relative_terms(kernel_sum: KernelSum[KernelSpec], points: Coordinates) -> Array:
    """(m, n): over each point's largest."""
    xp = points.xp
    logs = _relative_logs(kernel_sum, points)
    if kernel_sum.kernel.order == 1:
        return xp.exp(logs)
    polynomials = _polynomials(kernel_sum, points)
    logs += polynomials.log()
    terms: Array = xp.sign(polynomials.total) * xp.exp(logs - logs.max(axis=1, keepdims=True))
    return terms


def _polynomials(kernel_sum: KernelSum[KernelSpec], points: Coordinates) -> LogSum:
    """(m, n): a higher-order kernel's factor beside its envelope, in which nothing cancels."""
    xp = points.xp
    kernel = kernel_sum.kernel
    farthest = xp.asarray(margins.FARTHEST_POLYNOMIAL * kernel_sum.bandwidth.scales)[:, None, None]
    offsets = xp.clip(kernel_sum.samples.offsets_from(points), -farthest, farthest)
    u = kernel_sum.bandwidth.whitened(offsets.reshape(points.d, -1)).reshape(offsets.shape)
    if kernel_sum.local_scales is not None:
        u = u / kernel_sum.local_scales
    squares = u * u if kernel.product else (u * u).sum(axis=0, keepdims=True)
    v = squares if kernel.profile.squared else xp.sqrt(squares)

    # In units of the highest power, which could overflow
    unit = xp.maximum(v, 1.0)
    degree = len(kernel.profile.polynomial) - 1
    factors = xp.zeros(v.shape)
    for power, coefficient in enumerate(kernel.profile.polynomial):
        factors += coefficient * (v / unit) ** power * unit ** (power - degree)
    logs = degree * xp.log(unit) + xp.log(abs(factors))
    return LogSum(logs.sum(axis=0), xp.sign(factors).prod(axis=0))


def _relative_logs(kernel_sum: KernelSum[KernelSpec], points: Coordinates) -> Array:
    """(m, n): of the weights times the kernel's envelope, over each point's largest."""
    xp = points.xp
    farthest = xp.asarray(FARTHEST * kernel_sum.bandwidth.scales)[:, None]
    largest = xp.zeros(len(points), np.int64)
    for _ in range(margins.MOST_TURNS_TO_FIND_LARGEST):
        guesses = largest
        offsets = kernel_sum.samples[guesses].paired_offsets_from(points)
        shrinks = xp.minimum((farthest / abs(offsets)).min(axis=0), 1.0)[:, None]
        logs = _shrunk_logs(kernel_sum, guesses, offsets, shrinks)
        largest = logs.argmax(axis=1)
        if (largest == guesses).all():
            break
    relative: Array = (logs - logs.max(axis=1, keepdims=True)) / shrinks
    return relative


def _shrunk_logs(
    kernel_sum: KernelSum[KernelSpec], chosen: Array, offsets: Array, shrinks: Array
) -> Array:
    """(m, n): of the terms, over that of each point's chosen sample, which is at these offsets.

    They are multiplied by (m, 1) `shrinks`, which keep the squares of the offsets finite.
    """
    xp = namespace(offsets)
    samples = kernel_sum.samples
    bandwidth = kernel_sum.bandwidth
    profile = kernel_sum.kernel.profile
    own = bandwidth.whitened(offsets * shrinks.T)[:, :, None]
    between = samples.offsets_from(samples[chosen])
    between = bandwidth.whitened(between.reshape(samples.d, -1)).reshape(between.shape)
    others = own + between * shrinks

    # The profile's variable v at the chosen sample, and by how much each other's exceeds it
    by_axis = between * (others + own)
    if profile.squared:
        own_v = (own * own).sum(axis=0)
        gaps = by_axis.sum(axis=0)
    elif kernel_sum.kernel.product:
        own_v = abs(own).sum(axis=0)
        gaps = shrinks * xp.where(by_axis == 0, 0.0, by_axis / (abs(others) + abs(own))).sum(axis=0)
    else:
        own_v = xp.sqrt((own * own).sum(axis=0))
        gaps = shrinks * (by_axis.sum(axis=0) / (xp.sqrt((others * others).sum(axis=0)) + own_v))
    if kernel_sum.local_scales is not None:  # where anything is shrunk, the widest win outright
        factors = kernel_sum.local_scales ** (-2 if profile.squared else -1)
        gaps = gaps * factors + own_v * (factors - factors[chosen][:, None])

    logs = -profile.rate * gaps
    if kernel_sum.log_weights is not None:
        logs += shrinks * kernel_sum.log_weights
    usable: Array = xp.where(xp.isnan(logs), -np.inf, logs)  # a sample so far that it overflows
    return usable
