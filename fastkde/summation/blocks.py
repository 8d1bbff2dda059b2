"""Runs the reference in blocks of bounded memory."""

from typing import Any

from fastkde.arrays import namespace, on_device, slices
from fastkde.backends.reference import sum_block
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.summation.progress import with_bar


def reference_sum(mixture: Mixture[Any], query: Query, progress: bool = False) -> LogSum:
    """Both arguments must be in the same memory."""
    xp, n = namespace(query.points.high), len(mixture)
    pairs = max((2**24 if on_device(query.points.high) else 2**16) // max(mixture.rows.d, 4), 256)
    chunk_size, span_size = max(pairs // n, 1), min(pairs, n)
    tasks = ((chunk, span) for chunk in slices(len(query), chunk_size) for span in slices(n, span_size))
    count = -(len(query) // -chunk_size) * -(n // -span_size)
    sums = LogSum.zeros(len(query), xp)
    for chunk, span in with_bar(tasks, count, "all pairs") if progress else tasks:
        part = sum_block(mixture, query[chunk], span)
        sums[chunk] = sums[chunk] + part if span.start else part
    return sums
