"""Stacks of small Gaussian sums, with their offsets. Nothing is planned, and no pair is skipped.

For each problem, and each of its points x, the terms

    t_i = factor_i exp(log_weight_i - |W (X_i - x)|^2 / 2)

are summed, alone and times X_i - x. Coordinates are subtracted before anything is rounded, so the
arithmetic meets any tolerance. A log-density and its backward pass are each one such sum.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastkde._backends import cpu
from fastkde._backends.cpu.threads import map_in_order, usable_cores
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._engine import devices
from fastkde._engine.pinning import pinned_method
from fastkde._margins.autodiff import MOST_PLAIN_TERMS
from fastkde._margins.direct import TIGHTEST_EXP_ERROR
from fastkde._model.kernels import Kernel, KernelSpec
from fastkde._model.settings import Settings
from fastkde._model.whitenings import Whitenings
from fastkde._tuning import autodiff as tuning
from fastkde._util import cuda
from fastkde._util.arrays import Array, Namespace, namespace, slices, to_device


class OffsetSums(NamedTuple):
    """The sums are `exp(scales)` times these. Each array is (problems, points, columns)."""

    scales: Array
    totals: Array
    offsets: Array  # with no columns if they were not asked for


@dataclass(slots=True, kw_only=True)
class Sources:
    positions: Array  # (problems, n, d)
    log_weights: Array  # (problems, n, 1)
    factors: Array  # likewise, and of either sign


def is_small(m: int, n: int, d: int, full_matrix: bool) -> bool:
    """Whether `offset_sums` should take problems of m points and n sources."""
    if n > MOST_PLAIN_TERMS or pinned_method.get() is not None:
        return False
    return m * n * _pair_operations(d, full_matrix) <= tuning.MOST_SMALL_OPERATIONS


def expect_steps(pairs: int, d: int, settings: Settings) -> None:
    """Steps come in loops, so all but tiny ones compile at once, and not at some later step."""
    operations = pairs * _pair_operations(d, full_matrix=False)
    if settings.backend == "auto" and operations > tuning.MOST_ARRAY_OPERATIONS:
        devices.allowance.end(_gaussian(d))


def _pair_operations(d: int, full_matrix: bool) -> int:
    whitening = d * d if full_matrix else 0
    return tuning.PAIR_OPERATIONS + tuning.AXIS_OPERATIONS * d + whitening


def offset_sums(
    points: Array, sources: Sources, whitenings: Whitenings, settings: Settings, with_offsets: bool
) -> OffsetSums:
    """At (problems, m, d) points, and in their memory."""
    home = namespace(points)
    xp = _working_memory(home, settings)
    if xp is not home:
        moved = Sources(
            positions=to_device(sources.positions, xp),
            log_weights=to_device(sources.log_weights, xp),
            factors=to_device(sources.factors, xp),
        )
        found = offset_sums(
            to_device(points, xp), moved, whitenings.to_device(xp), settings, with_offsets
        )
        return OffsetSums._make(to_device(array, home) for array in found)

    count, m, d = points.shape
    out = OffsetSums(
        scales=xp.empty((count, m, 1)),
        totals=xp.empty((count, m, 1)),
        offsets=xp.empty((count, m, d if with_offsets else 0)),
    )
    if xp is not np or settings.backend == "numpy":
        _in_array_code(points, sources, whitenings, out)
    elif _stays_on_numpy(d, settings) or cpu.fault():
        with devices.allowance.spending(_gaussian(d)):
            _in_array_code(points, sources, whitenings, out)
    else:
        devices.allowance.end(_gaussian(d))
        _in_compiled_loops(points, sources, whitenings, settings, out)
    return out


def _working_memory(home: Namespace, settings: Settings) -> Namespace:
    if settings.backend == "auto":
        return home
    return cuda.cupy() if settings.backend == "cupy" and not cuda.fault() else np


@functools.cache
def _gaussian(d: int) -> KernelSpec:
    spec = Kernel("gaussian").spec(d)
    assert isinstance(spec, KernelSpec)
    return spec


def _stays_on_numpy(d: int, settings: Settings) -> bool:
    return settings.backend == "auto" and devices.allowance.left(_gaussian(d)) > 0


def _in_array_code(
    points: Array, sources: Sources, whitenings: Whitenings, out: OffsetSums
) -> None:
    xp = namespace(points)
    count, m, _ = points.shape
    numbers = tuning.BLOCK_NUMBERS if xp is np else tuning.GPU_BLOCK_NUMBERS
    rows = math.ceil(numbers / sources.positions[0].size)
    for problems in slices(count, math.ceil(rows / m)):
        positions = sources.positions[problems, None]
        log_weights = sources.log_weights[problems, None]
        factors = sources.factors[problems, None]
        for chunk in slices(m, rows):
            offsets = positions - points[problems, chunk, None]
            u = whitenings[problems].whitened(offsets)
            exponents = log_weights - xp.square(u).sum(axis=3, keepdims=True) / 2
            peaks = exponents.max(axis=2, keepdims=True)
            terms = factors * xp.exp(exponents - peaks)
            out.scales[problems, chunk] = peaks[:, :, 0]
            out.totals[problems, chunk] = terms.sum(axis=2)
            if out.offsets.size:
                out.offsets[problems, chunk] = (terms * offsets).sum(axis=2)


def _in_compiled_loops(
    points: Array, sources: Sources, whitenings: Whitenings, settings: Settings, out: OffsetSums
) -> None:
    from fastkde._backends.cpu import offset_sums as loops  # which loads Numba

    count, m, d = points.shape
    if sources.positions.shape[1] < tuning.ROWS:
        sources = _padded(sources, tuning.ROWS)
    operands = loops.Operands(
        points=_plain(points),
        sources=_plain(sources.positions),
        log_weights=_plain(sources.log_weights[:, :, 0]),
        factors=_plain(sources.factors[:, :, 0]),
        whitening=_plain(whitenings.matrices),
    )
    run = functools.partial(
        loops.sum_offsets, _loop(d, whitenings.is_full), operands, loops.Sums(*out)
    )
    pairs_per_group = loops.LANES * sources.positions.shape[1]
    per_group = pairs_per_group * _pair_operations(d, whitenings.is_full)
    groups = count * math.ceil(m / loops.LANES)
    if groups * per_group < 2 * tuning.FEWEST_TASK_OPERATIONS:
        run(slice(0, groups))
        return
    threads = settings.threads or usable_cores()
    per_task = max(groups * per_group / threads, tuning.FEWEST_TASK_OPERATIONS)
    per_task = min(per_task, tuning.MOST_TASK_OPERATIONS)
    list(map_in_order(run, list(slices(groups, math.ceil(per_task / per_group))), threads))


@functools.cache
def _loop(d: int, full_matrix: bool) -> PairLoopSpec:
    return PairLoopSpec(
        kernel=_gaussian(d),
        d=d,
        distance="subtract_first",
        dtype=np.dtype(np.float64),
        exp_error=TIGHTEST_EXP_ERROR,
        full_matrix=full_matrix,
    )


def _plain(array: Array) -> Array:
    """Numba would compile again for an array that is strided or cannot be written."""
    return array if array.flags.carray else array.copy()


def _padded(sources: Sources, n: int) -> Sources:
    """With weightless copies of the last."""
    given = sources.positions.shape[1]
    rows = np.arange(n).clip(max=given - 1)
    log_weights = sources.log_weights[:, rows]
    log_weights[:, given:] = -np.inf
    return Sources(
        positions=sources.positions[:, rows],
        log_weights=log_weights,
        factors=sources.factors[:, rows],
    )
