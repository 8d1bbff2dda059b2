"""The reference: the formula as written, in float64 log space. It also runs users' kernel functions."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import namespace, on_device, slices
from fastkde._util.progress import with_bar


def pair_terms(kernel_sum: KernelSum[Any], job: PointsJob, span: slice) -> LogSum:
    """The weighted term of each point with each sample in `span`: (points, samples), then any derivatives."""
    xp, samples = namespace(job.points.value), kernel_sum[span]
    offsets = samples.samples.offsets_from(job.points)  # (d, points, samples)
    if samples.local_scales is not None:
        offsets /= samples.local_scales
    terms = kernel_sum.terms(offsets.reshape(len(offsets), -1), job.derivatives)
    terms = terms.reshape(*offsets.shape[1:], *terms.total.shape[1:])
    if samples.log_weights is not None:
        terms = terms.times_exp(samples.log_weights[None])
    if job.leave_out is not None:
        terms = terms.times_exp(
            xp.where(job.leave_out[:, None] == xp.arange(span.start, span.stop), -np.inf, 0.0)
        )
    return terms


def reference_sum(kernel_sum: KernelSum[Any], job: PointsJob, progress: bool = False) -> LogSum:
    """Both arguments must be in the same memory."""
    sums = job.zero_sums()
    width = max(kernel_sum.samples.d, math.prod(sums.total.shape[1:]))
    return sum_in_blocks(
        lambda chunk, span: pair_terms(kernel_sum, job[chunk], span).merged(axis=1),
        sums,
        len(kernel_sum),
        width,
        progress,
    )


def sum_in_blocks(
    block: Callable[[slice, slice], LogSum], sums: LogSum, n: int, width: int, progress: bool
) -> LogSum:
    """Fills `sums` from `block(points, samples)`, whose arrays hold about `width` numbers for each pair."""
    m = len(sums.total)
    # Larger blocks save calls, but a short job would not earn back the fresh memory.
    numbers = 2**24 if on_device(sums.total) else 2**17 if n * m > 10**7 else 2**16
    pairs = max(numbers // max(width, 4), 64)
    span_size = min(
        pairs // min(max(m, 1), 8), n
    )  # a few points share the work of laying out a span
    chunk_size = pairs // span_size
    tasks: Iterator[tuple[slice, slice]] = (
        (c, s) for c in slices(m, chunk_size) for s in slices(n, span_size)
    )
    if progress:
        tasks = with_bar(tasks, math.ceil(m / chunk_size) * math.ceil(n / span_size), "all pairs")
    for chunk, span in tasks:
        part = block(chunk, span)
        sums[chunk] = sums[chunk] + part if span.start else part
    return sums
