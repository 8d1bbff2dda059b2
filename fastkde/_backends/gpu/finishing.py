"""What follows a direct sum on a GPU: merging its partial sums, and checking its rounding."""

import math

import cupy
import numpy as np

from fastkde._backends.gpu import pair_programs
from fastkde._backends.gpu.launcher import launch
from fastkde._backends.pair_loops import FIRST_MOMENT_ROW, TOTAL_ROW, Targets
from fastkde._backends.rounding import RoundingBound
from fastkde._model.logsum import LogSum
from fastkde._tuning.backends import PARTIAL_SUMS_PER_THREAD, THREADS
from fastkde._util.arrays import Array, on_device


def merged_sums(partials: Array, targets: Targets) -> LogSum:
    """From (count, rows, points) partial sums. If there are moments, each gets a column."""
    count, rows, m = partials.shape
    has_moments = rows > FIRST_MOMENT_ROW
    first_row = FIRST_MOMENT_ROW if has_moments else TOTAL_ROW
    columns = rows - first_row
    scales = cupy.empty((m, 1) if has_moments else m)
    totals = cupy.empty((m, columns) if has_moments else m)
    team_size = _team_size(count)
    launch(
        pair_programs.finishing(targets.coordinates.dtype),
        "merge_sums",
        _grid(m * columns * team_size),
        partials=partials,
        count=count,
        rows=rows,
        first_row=first_row,
        m=m,
        team_size=team_size,
        points=targets.coordinates,
        d=targets.coordinates.shape[1],
        log_per_norm=targets.log_per_norm,
        scales=scales,
        totals=totals,
    )
    return LogSum(scales, totals)


def merged_logs(partials: Array, log_factor: float) -> Array | None:
    """The sums' logarithms plus `log_factor`, or None if one of them cannot be used."""
    count, _rows, m = partials.shape
    logs = cupy.empty(m)
    unusable = cupy.empty(m, bool)  # a count would take a launch to clear
    team_size = _team_size(count)
    launch(
        pair_programs.finishing(partials.dtype),
        "merge_logs",
        _grid(m * team_size),
        partials=partials,
        count=count,
        m=m,
        team_size=team_size,
        log_factor=log_factor,
        logs=logs,
        unusable=unusable,
    )
    return None if unusable.get().any() else logs


def inaccurate(
    bound: RoundingBound, points: Array, sums: LogSum | None, log_atol: float | Array
) -> Array:
    """See `Backend.inaccurate`."""
    m, d = points.shape
    failure_count = cupy.zeros(1, np.int64)
    failures = cupy.empty(m, np.int64)
    is_per_point = on_device(log_atol)
    launch(
        pair_programs.finishing(points.dtype),
        "check_rounding",
        _grid(m),
        points=points,
        d=d,
        m=m,
        scales=None if sums is None else sums.scale,
        totals=None if sums is None else sums.total,
        log_atols=_one_for_each(log_atol, m) if is_per_point else None,
        log_atol=0.0 if is_per_point else log_atol,
        failure_count=failure_count,
        failures=failures,
        **bound._asdict(),
    )
    found = failures[: failure_count.item()]
    return cupy.sort(found) if len(found) > 1 else found


def _one_for_each(numbers: float | Array, m: int) -> Array:
    """As a kernel reads them. They are copied only if they are not so already."""
    return cupy.asarray(cupy.broadcast_to(numbers, (m,)), np.float64, order="C")


def _team_size(count: int) -> int:
    """How many threads merge each sum's `count` parts: a power of two."""
    wanted = math.ceil(count / PARTIAL_SUMS_PER_THREAD)
    return min(1 << (wanted - 1).bit_length(), THREADS)


def _grid(threads: int) -> tuple[int]:
    return (math.ceil(threads / THREADS),)
