"""Prints what calls ask of a GPU, and the host's own time, under the stand-in for CuPy.

These are no GPU's times. The stand-in has to do every sum, so this takes some minutes.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

STAND_IN = Path(__file__).parents[1] / "tests/cuda_on_cpu"
H200_MULTIPROCESSORS = 132
JOBS = [  # the power of ten in n and m, the dimension, and the dtype
    (3, 2, "float64"),
    (3, 2, "float32"),
    (4, 2, "float64"),
    (6, 1, "float64"),
    (6, 2, "float64"),
]
HEADINGS = ["Work", "Method", "Construction included", "Host", "Prepared", "Host"]


def cells(call: Callable[[], Any]) -> list[str]:
    from count import count, host_seconds

    counts = count(call)  # which also compiles
    return [f"{counts.operations}, {counts.reads}", f"{1000 * host_seconds(call):.2f} ms"]


def row(power: int, d: int, dtype: str) -> list[str]:
    import cupy

    from fastkde import KDE

    tables = np.random.default_rng(0).standard_normal((2, 10**power, d)).astype(dtype)
    data, points = map(cupy.asarray, tables)
    kde = KDE(data)
    kde.logpdf(points)
    return [
        f"logpdf, n = m = 10^{power}, d = {d}, {dtype}",
        kde.explain(points).method,
        *cells(lambda: KDE(data).logpdf(points)),
        *cells(lambda: kde.logpdf(points)),
    ]


def main() -> None:
    sys.path.insert(0, str(STAND_IN))
    os.environ["CUDA_ON_CPU_MULTIPROCESSORS"] = str(H200_MULTIPROCESSORS)
    for line in [HEADINGS, ["---"] * len(HEADINGS), *(row(*job) for job in JOBS)]:
        print(f"| {' | '.join(line)} |")


if __name__ == "__main__":
    main()
