"""The operations and reads that calls ask of a GPU, counted under the stand-in for CuPy.

`python bench/device_counts.py --publish` counts them from device array to device array, in some
minutes, as the stand-in has to do every sum. "Host" is the CPU's own time in one call, which
includes the stand-in's Python but not CuPy's or the driver's. **None of these is a GPU's time.**
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pages

STAND_IN = Path(__file__).parents[1] / "tests/cuda_on_cpu"
H200_MULTIPROCESSORS = 132


class Job(NamedTuple):
    call: str  # the estimate's method, which is given n points, or asked for n draws
    power: int  # of ten in n
    d: int
    dtype: str = "float64"
    bandwidth: str | float = "scott"
    kernel: str = "gaussian"
    adaptive: bool = False
    pin: str | None = None  # the method that a GPU takes at 10^6, where the stand-in is too slow

    def __str__(self) -> str:
        words = [self.call, f"n = m = 10^{self.power}", f"d = {self.d}", self.dtype]
        if self.kernel != "gaussian":
            words.append(self.kernel)
        if self.bandwidth != "scott":
            words.append(f"h = {self.bandwidth}")
        return ", ".join([*words, "local scales"] if self.adaptive else words)


JOBS = [
    Job("logpdf", power=3, d=2),
    Job("logpdf", power=3, d=2, dtype="float32"),
    Job("logpdf", power=4, d=2),
    Job("logpdf", power=6, d=1),
    Job("logpdf", power=6, d=2),
    *(Job("logpdf", power, d=4, dtype="float32", pin="pruned tiles") for power in (3, 4)),
    *(
        Job("logpdf", power, d=2, bandwidth=0.002, kernel="epanechnikov", pin="pruned tiles")
        for power in (3, 4, 5)
    ),
    Job("logpdf", power=3, d=2, bandwidth=1.0, adaptive=True, pin="adaptive lattice"),
    Job("cdf", power=5, d=2),
    Job("sample", power=6, d=2),
]
BATCH_POWERS = (2, 3)
HEADINGS = ["Work", "Method", "Construction included", "Host", "Prepared", "Host"]


def cells(call: Callable[[], Any]) -> list[str]:
    from count import count, host_seconds

    counts = count(call)  # which also compiles
    return [f"{counts.operations}, {counts.reads}", f"{1000 * host_seconds(call):.2f} ms"]


def row(job: Job) -> list[str]:
    import cupy

    from fastkde import KDE
    from fastkde._engine import pinned, tracing

    n = 10**job.power
    tables = np.random.default_rng(0).standard_normal((2, n, job.d)).astype(job.dtype)
    data, points = map(cupy.asarray, tables)
    options: dict[str, Any] = {"kernel": job.kernel}
    if job.adaptive:  # Abramson's, from the true density, as the pin would hold for a pilot too
        options["adaptive"] = cupy.exp((data * data).sum(axis=1) / 4)

    def estimate() -> KDE:
        return KDE(data, job.bandwidth, **options)

    def use(kde: KDE) -> Any:
        return getattr(kde, job.call)(n if job.call == "sample" else points)

    with pinned(job.pin):
        kde = estimate()
        with tracing() as steps:
            use(kde)
        method = steps[0].method if steps else ""
        return [str(job), method, *cells(lambda: use(estimate())), *cells(lambda: use(kde))]


def batch_row(power: int) -> list[str]:
    """For ten to this power of groups."""
    import cupy

    from fastkde import KDEBatch

    rng = np.random.default_rng(0)
    data = cupy.asarray(rng.standard_normal((10**power, 100, 2)))
    points = cupy.asarray(rng.standard_normal((64, 2)))
    batch = KDEBatch(data, "scott")
    work = f"logpdf, 10^{power} groups of n = 100, m = 64, d = 2, float64"
    first = cells(lambda: KDEBatch(data, "scott").logpdf(points))
    return [work, "batch", *first, *cells(lambda: batch.logpdf(points))]


def main() -> None:
    sys.path.insert(0, str(STAND_IN))
    os.environ["CUDA_ON_CPU_MULTIPROCESSORS"] = str(H200_MULTIPROCESSORS)
    rows = [*map(row, JOBS), *map(batch_row, BATCH_POWERS)]
    pages.show("device_counts", __doc__, [HEADINGS, *rows])


if __name__ == "__main__":
    main()
