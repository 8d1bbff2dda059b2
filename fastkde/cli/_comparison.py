"""Times each available backend on one job."""

import time
from typing import Any

import numpy as np

from fastkde._api.kde import KDE
from fastkde._backends import cpu
from fastkde._inputs import parsing
from fastkde._model.settings import BackendName
from fastkde._util import cuda
from fastkde._util.arrays import spread_indices

_REFERENCE_PAIRS = 10**8


def print_comparison(data: Any, points: Any, bandwidth: Any = "scott", **keywords: Any) -> None:
    """Each time is that of a fresh estimator and its `pdf`, once compiled. Errors are at the reference's points."""
    kde = KDE(data, bandwidth, **keywords)
    bandwidth = (
        kde.H if isinstance(bandwidth, str) else bandwidth
    )  # so that no backend is charged for a selector
    rows = parsing.as_points(points, kde._samples).coordinates
    points, m = (
        rows.value if rows.residual is None else rows.value.astype(np.longdouble) + rows.residual,
        len(rows),
    )
    if not m:
        raise ValueError("points: is empty, so there is nothing to time.")
    subset = spread_indices(m, max(_REFERENCE_PAIRS // kde.n, 8))

    def timed(backend: BackendName, at: Any) -> tuple[Any, float, KDE]:
        start = time.perf_counter()
        values = (fresh := KDE(data, bandwidth, backend=backend, **keywords)).pdf(at)
        return values, time.perf_counter() - start, fresh

    print(f"{kde.n:,} samples, {m:,} points, {kde.d} dimension{'s' * (kde.d > 1)}")
    print(
        f"{'backend':8} {'method':13} {'first call':>11} {'seconds':>10} {'speed-up':>10} {'error':>9}"
    )
    exact, seconds, _ = timed("numpy", points[subset])
    baseline, note = (
        seconds * m / len(subset),
        f"  (scaled from {len(subset):,} points)" * (len(subset) < m),
    )
    print(
        f"{'numpy':8} {'all pairs':13} {'':>11} {baseline:10.3g} {1:10,} {'reference':>9}{note}",
        flush=True,
    )
    faults: dict[BackendName, str | None] = {"numba": cpu.fault(), "cupy": cuda.fault()}
    for backend, fault in faults.items():
        if fault:
            print(f"{backend:8} unavailable: {fault}")
            continue
        (_, first, _), (values, seconds, fresh) = (timed(backend, points) for _ in range(2))
        error = np.nanmax(
            np.abs(values[subset] - exact) / np.maximum(np.abs(exact), np.finfo(values.dtype).tiny),
            initial=0,
        )
        print(
            f"{backend:8} {fresh.explain(points).method:13} {first:11.3g} {seconds:10.3g} "
            f"{baseline / seconds:10,.0f} {error:9.1e}",
            flush=True,
        )
