"""Times each available backend on one job."""

import time
from typing import Any, NamedTuple

import numpy as np

from fastkde._api import samples_of
from fastkde._api.kde import KDE
from fastkde._backends import cpu
from fastkde._bandwidth import Form
from fastkde._inputs import parsing
from fastkde._model.settings import BackendName
from fastkde._tuning.cli import FEWEST_REFERENCE_POINTS, REFERENCE_PAIRS, WARM_CALLS
from fastkde._util import cuda
from fastkde._util.arrays import Array, spread_indices

_ROW = "{backend:8} {method:13} {first_call:>11} {seconds:>10} {speed_up:>10} {error:>9}"
_HEADINGS = _ROW.format(
    backend="backend",
    method="method",
    first_call="first call",
    seconds="seconds",
    speed_up="speed-up",
    error="error",
)


class _Timing(NamedTuple):
    kde: KDE
    density: Array
    seconds: float


def print_comparison(
    data: Any, points: Any, bandwidth: Any = "auto", form: Form | None = None, **keywords: Any
) -> None:
    """Prints a row for each backend.

    A time is that of a fresh estimator and its `pdf`, once compiled. The reference is run at some
    of the points, and the errors are taken there.
    """
    kde = KDE(data, bandwidth, form=form, **keywords)
    if isinstance(bandwidth, str):
        bandwidth = kde.H  # so that no backend is charged for a selector
        keywords["adjust"] = 1.0  # H has it already
    points = _as_array(points, kde)
    m = len(points)
    if not m:
        raise ValueError("points: is empty, so there is nothing to time.")

    def timed(backend: BackendName, at: Array) -> _Timing:
        start = time.perf_counter()
        fresh = KDE(data, bandwidth, backend=backend, **keywords)
        density = fresh.pdf(at)
        return _Timing(fresh, density, time.perf_counter() - start)

    dimensions = "dimension" if kde.d == 1 else "dimensions"
    print(f"{kde.n:,} samples, {m:,} points, {kde.d} {dimensions}")
    print(_HEADINGS)
    checked = spread_indices(m, max(REFERENCE_PAIRS // kde.n, FEWEST_REFERENCE_POINTS))
    reference = timed("numpy", points[checked])
    reference_seconds = reference.seconds * m / len(checked)
    print(_reference_row(reference_seconds, len(checked), m), flush=True)

    faults: dict[BackendName, str | None] = {"numba": cpu.fault(), "cupy": cuda.fault()}
    for backend, fault in faults.items():
        if fault:
            print(f"{backend:8} unavailable: {fault}")
            continue
        first = timed(backend, points)
        later = (timed(backend, points) for _ in range(WARM_CALLS))
        warm = min(later, key=lambda timing: timing.seconds)
        row = _ROW.format(
            backend=backend,
            method=warm.kde.explain(points).method,
            first_call=f"{first.seconds:.3g}",
            seconds=f"{warm.seconds:.3g}",
            speed_up=f"{reference_seconds / warm.seconds:,.0f}",
            error=f"{_relative_error(warm.density[checked], reference.density):.1e}",
        )
        print(row, flush=True)


def _as_array(points: Any, kde: KDE) -> Array:
    """Shape (m, d), with the digits that float64 cannot hold."""
    coordinates = parsing.as_points(points, samples_of(kde)).coordinates
    if coordinates.residual is None:
        return coordinates.value
    return coordinates.value.astype(np.longdouble) + coordinates.residual


def _reference_row(seconds: float, checked: int, m: int) -> str:
    row = _ROW.format(
        backend="numpy",
        method="all pairs",
        first_call="",
        seconds=f"{seconds:.3g}",
        speed_up="1",
        error="reference",
    )
    return row if checked == m else f"{row}  (scaled from {checked:,} points)"


def _relative_error(density: Array, exact: Array) -> float:
    scale = np.maximum(np.abs(exact), np.finfo(density.dtype).tiny)
    return float(np.nanmax(np.abs(density - exact) / scale, initial=0))
