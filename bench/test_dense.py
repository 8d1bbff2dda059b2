"""Sums in which many pairs count: far tiles, a very wide kernel, and gradients."""

import math

from race import Entry, Workload, duel, normal, ours, racing
from test_embedding import backward, keops_logpdf
from test_screen import (
    DTYPES,
    MOST_BACKWARD_FACTOR,
    draw,
    our_logpdf,
    product_and_logsumexp,
)

MOST_FLOAT64_FACTOR = 1.3
WIDE_KERNEL_TARGET = 1.3
KEOPS_TARGET = 2
FLOAT32_RTOL = 1e-4  # PyTorch's default is tighter, and so keeps to float64


def far_tiles_race(n, on_gpu):
    is_long = n > 10**5 and not on_gpu
    in_float32 = Workload(normal(4, "float32"), n, n)
    entries = [
        ours(on_gpu=on_gpu, once=is_long),
        ours("fastkde in float32", on_gpu=on_gpu, once=is_long, workload=in_float32),
    ]
    work = f"d = 4, n = m = {n:,}, float64"
    return duel(work, Workload(normal(4), n, n), entries, 1 / MOST_FLOAT64_FACTOR, on_gpu)


def wide_kernel(d, dtype, n):
    """A typical point lies two bandwidths from the centre, so every pair counts."""
    return Workload(draw(False, d, dtype), n, n, {"bandwidth": math.sqrt(d) / 2})


def wide_kernel_race(d, dtype):
    rival = Entry("PyTorch addmm and logsumexp", product_and_logsumexp, error=None, points=2**14)
    entries = [our_logpdf(on_gpu=True), rival]
    work = f"wide kernel, d = {d}, {dtype}"
    return duel(work, wide_kernel(d, dtype, 2**16), entries, WIDE_KERNEL_TARGET, on_gpu=True)


def both_passes(rtol, on_gpu):
    def logpdf(points, data, h):
        from fastkde.torch import logpdf

        return logpdf(points, data, h, rtol=rtol)

    return backward("fastkde", logpdf, "cuda" if on_gpu else "cpu")


def backward_race(d, dtype, rtol, on_gpu):
    entries = [both_passes(rtol, on_gpu), our_logpdf("our logpdf alone", on_gpu)]
    workload = wide_kernel(d, dtype, 10**5 if on_gpu else 2**14)
    work = f"forward and backward, wide kernel, d = {d}, {dtype}, rtol = {rtol}"
    return duel(work, workload, entries, 1 / MOST_BACKWARD_FACTOR, on_gpu)


def keops_race(rtol):
    entries = [both_passes(rtol, on_gpu=True), backward("KeOps", keops_logpdf, "cuda")]
    workload = Workload(normal(16, "float32"), 10**5, 10**5)
    work = f"forward and backward, d = 16, float32, rtol = {rtol}"
    return duel(work, workload, entries, KEOPS_TARGET, on_gpu=True)


def races():
    for on_gpu in (False, True):
        yield from (far_tiles_race(n, on_gpu) for n in (10**5, 10**6))
        for d in (64, 256):
            yield from (backward_race(d, dtype, None, on_gpu) for dtype in DTYPES)
            yield backward_race(d, "float32", FLOAT32_RTOL, on_gpu)
    yield from (wide_kernel_race(d, dtype) for d in (128, 256, 768) for dtype in DTYPES)
    yield from (keops_race(rtol) for rtol in (None, FLOAT32_RTOL))


test_dense = racing(list(races()))
