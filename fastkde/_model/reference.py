"""The formula as written, in float64 log space, and array code's walk over all pairs."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastkde._model.folded_terms import folded_terms
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import LogSum
from fastkde._tuning import model as tuning
from fastkde._util.arrays import Array, on_device, slices
from fastkde._util.progress import with_bar


def pair_terms(kernel_sum: KernelSum[Any], job: PointsJob, span: slice) -> LogSum:
    """Each point's weighted term from each sample in `span`: (points, samples, [derivatives])."""
    part = kernel_sum[span]
    offsets = part.samples.offsets_from(job.points)
    d, m, n = offsets.shape
    if part.local_scales is not None:
        offsets /= part.local_scales
    if part.folds is None:
        terms = kernel_sum.terms(offsets.reshape(d, -1), job.derivatives, overwrite=True)
        terms = terms.reshape(m, n, *terms.total.shape[1:])
    else:
        terms = folded_terms(part, job, offsets)
    if part.log_weights is not None:
        terms = _weighted(terms, part.log_weights)
    if job.leave_out is not None:
        is_left_out = job.leave_out[:, None] == job.xp.arange(span.start, span.stop)
        terms = terms.times_exp(job.xp.where(is_left_out, -np.inf, 0.0))
    return terms


def _weighted(terms: LogSum, log_weights: Array) -> LogSum:
    """Plain numbers stay so if float64 can hold the products, which spares an exponential each."""
    scales, shift = terms.split_scale()
    if scales is None and terms.total.ndim == 2 and terms.xp is np:
        with contextlib.suppress(FloatingPointError), np.errstate(under="raise", over="raise"):
            return LogSum.plain(terms.total * np.exp(log_weights), shift)
    return terms.times_exp(log_weights[None])


def reference_sum(kernel_sum: KernelSum[Any], job: PointsJob, progress: bool = False) -> LogSum:
    """The samples and the points must be in the same memory."""

    def block(chunk: slice, span: slice) -> LogSum:
        terms = pair_terms(kernel_sum, job[chunk], span)
        if not job.value_columns:
            return terms.merged(axis=1)
        assert kernel_sum.values is not None
        return _with_values(terms, kernel_sum.values[span])

    numbers_in_a_term = job.shape[1] if job.derivatives else 1
    width = max(kernel_sum.samples.d, numbers_in_a_term)
    return sum_in_blocks(block, job.zero_sums(), len(kernel_sum), width, progress)


def _with_values(terms: LogSum, values: Array) -> LogSum:
    """Each point's sum of its (points, samples) terms, then of those times each column."""
    terms = terms.on_row_scales()
    totals = terms.xp.hstack([terms.total.sum(axis=1, keepdims=True), terms.total @ values])
    return LogSum.of_rows(terms.scale[:, 0], totals)


def sum_in_blocks(
    block: Callable[[slice, slice], LogSum], sums: LogSum, n: int, width: int, progress: bool
) -> LogSum:
    """Fills `sums` from `block(chunk of the points, span of the n samples)`, in bounded memory.

    A block's arrays hold about `width` numbers for each pair.
    """
    m = len(sums.total)
    pairs = _pairs_per_block(n * m, width, on_device(sums.total))
    span_size = min(pairs // min(max(m, 1), tuning.POINTS_PER_SPAN), n)
    chunk_size = pairs // span_size
    if n * m > pairs and not on_device(sums.total):
        _keep_freed_memory(pairs * max(width, tuning.FEWEST_NUMBERS_PER_PAIR))
    tasks: Iterator[tuple[slice, slice]] = (
        (chunk, span) for chunk in slices(m, chunk_size) for span in slices(n, span_size)
    )
    if progress:
        count = math.ceil(m / chunk_size) * math.ceil(n / span_size)
        tasks = with_bar(tasks, count, "all pairs")
    for chunk, span in tasks:
        if span.start == 0:
            so_far = block(chunk, span)
        else:
            so_far += block(chunk, span)
        if span.stop == n:
            sums[chunk] = so_far
    return sums


def _keep_freed_memory(block_numbers: int) -> None:
    """Lets each block reuse the memory of the one before.

    glibc hands free memory back to the system once it has twice the largest piece that was ever
    freed. In a process with no large arrays that follows every block, and the page faults triple
    the time. So this frees one large piece, which costs nothing as it is never touched.
    """
    np.empty(min(tuning.ARRAYS_PER_BLOCK * block_numbers, tuning.MOST_KEPT_NUMBERS))


def _pairs_per_block(pairs: int, width: int, on_gpu: bool) -> int:
    if on_gpu:
        numbers = tuning.GPU_BLOCK_NUMBERS
    elif pairs > tuning.LONG_JOB_PAIRS:
        numbers = tuning.LONG_JOB_BLOCK_NUMBERS
    else:
        numbers = tuning.SHORT_JOB_BLOCK_NUMBERS
    return max(numbers // max(width, tuning.FEWEST_NUMBERS_PER_PAIR), tuning.FEWEST_BLOCK_PAIRS)
