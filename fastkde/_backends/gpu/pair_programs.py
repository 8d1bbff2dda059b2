"""The CUDA programs for direct sums. Needs no GPU or CuPy."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.exponential import exp2_polynomial
from fastkde._backends.gpu.programs import WARP, Macros, Program
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._backends.rounding import far_error_rate
from fastkde._margins import backends as margins
from fastkde._tuning import backends as tuning

_EXP2_TABLE_BITS = 4

# The shape of the tensor cores' instruction, mma.m16n8k16
FRAGMENT_POINTS = 16
GROUP_SAMPLES = 8
STEP_AXES = 16
THREADS_PER_POINT = 4


def _real(dtype: np.dtype[np.floating]) -> str:
    return "float" if dtype == np.float32 else "double"


def _sum_macros(loop: PairLoopSpec, excluding: bool) -> Macros:
    """Those that all the direct sums take."""
    return {
        "REAL": _real(loop.dtype),
        "EXP2_TABLE_BITS": _EXP2_TABLE_BITS,
        "EXP2_COEFFICIENTS": exp2_polynomial(loop.exp_error, _EXP2_TABLE_BITS),
        "MOMENTS": loop.moment_count,
        "COMPENSATES_MOMENTS": loop.compensates_moments,
        "MOST_UNROLLED_MOMENTS": tuning.MOST_UNROLLED_MOMENTS,
        "HEADROOM": margins.HEADROOM,
        "LARGEST_PART": margins.LARGEST_PART,
        "THREADS": tuning.THREADS,
        "WARP": WARP,
        "EXCLUDING": excluding,
    }


class PairsShape(NamedTuple):
    """How a warp divides a direct sum."""

    points_per_thread: int
    slices: int  # of the samples, each with its own thread and its own sums

    @property
    def points_per_warp(self) -> int:
        return WARP // self.slices * self.points_per_thread


def pairs_shape(loop: PairLoopSpec, pruned: bool, few_points: bool) -> PairsShape:
    """More points reuse each sample that is read, until registers run out or they lie too wide."""
    if few_points:
        return PairsShape(points_per_thread=1, slices=WARP)
    if loop.full_matrix or loop.has_residual:
        return PairsShape(points_per_thread=1, slices=1)
    if keeps_terms(loop) and loop.dtype == np.float32:
        return PairsShape(points_per_thread=tuning.FEWER_POINTS_PER_THREAD, slices=1)
    if loop.moment_count:
        return PairsShape(points_per_thread=1, slices=1)
    point_bytes = loop.d * loop.dtype.itemsize
    if pruned or tuning.ROOMY_POINT_BYTES < point_bytes <= tuning.CROWDED_POINT_BYTES:
        return PairsShape(points_per_thread=tuning.FEWER_POINTS_PER_THREAD, slices=1)
    return PairsShape(points_per_thread=tuning.POINTS_PER_THREAD, slices=1)


def keeps_terms(loop: PairLoopSpec) -> bool:
    """Whether it goes on to multiply them by a table with a row for each sample."""
    return loop.second_product or loop.value_columns > 0


def holds_points(loop: PairLoopSpec) -> bool:
    """Whether they fit in registers. If not, they are read at every pair, and must be columns."""
    columns = 2 * loop.d if loop.has_residual else loop.d
    return columns <= tuning.MOST_HELD_COLUMNS


def _block_rows(loop: PairLoopSpec) -> int:
    if keeps_terms(loop):
        return tuning.SECOND_PRODUCT_ROWS
    if loop.derivatives:
        return 1
    return tuning.GPU_FLOAT32_ROWS if loop.dtype == np.float32 else tuning.GPU_FLOAT64_ROWS


@functools.cache
def pairs(
    loop: PairLoopSpec,
    *,
    pruned: bool,
    excluding: bool,
    few_points: bool,
    equal_weights: bool,
    stored: np.dtype[np.floating] | None = None,
) -> Program:
    """The direct sum on ordinary cores. `stored` is the samples' dtype, if not the loop's."""
    shape = pairs_shape(loop, pruned, few_points)
    is_short_float32 = loop.dtype == np.float32 and loop.d <= margins.MOST_AXES_AFTER_AN_OFFSET
    macros = _sum_macros(loop, excluding)
    macros |= {name.upper(): value for name, value in loop.switches.items()}
    macros |= {
        "D": loop.d,
        "STORED": _real(loop.dtype if stored is None else stored),
        "PRUNED": pruned,
        "OFFSET_FIRST": equal_weights and is_short_float32 and not (pruned or loop.expanded),
        "SLICES": shape.slices,
        "POINTS": shape.points_per_thread,
        "ROWS": _block_rows(loop),
        "COEFFICIENTS": loop.polynomials.shape[1],
        "HOLDS_POINTS": holds_points(loop),
        "MOST_UNROLLED_AXES": tuning.MOST_UNROLLED_AXES,
        "AXES_PER_RUN": margins.AXES_PER_RUN,
        "GPU_TILE": margins.GPU_TILE,
        "SKIP_SHARE": margins.SKIP_SHARE,
        "LARGEST_BOUND_EXPONENT": margins.LARGEST_BOUND_EXPONENT,
        "FARTHEST_POLYNOMIAL": margins.FARTHEST_POLYNOMIAL,
        "FARTHEST_POWER": margins.FARTHEST_POWER,
        "LARGEST_FACTOR": margins.LARGEST_FACTOR,
        "SMALLEST_FACTOR": margins.SMALLEST_FACTOR,
        "SMALLEST_DIVISOR": margins.SMALLEST_DIVISOR,
    }
    if loop.far_tiles:
        macros |= _far_macros(loop)
    if loop.expansion:
        macros["MOMENT_SLOTS"] = loop.expansion.moments
        macros["SLOTS_PER_MOMENT"] = loop.expansion.moments.shape[1]
    return Program("pairs.cu", macros)


def _far_macros(loop: PairLoopSpec) -> Macros:
    return {
        "FAR_ROWS": tuning.GPU_FLOAT32_ROWS,
        "FAR_OPTIMISM": tuning.FAR_OPTIMISM,
        "FAR_SHARE": margins.FAR_SHARE,
        "FAR_ERROR_RATE": far_error_rate(loop.d),
        "FAR_FIXED_ERROR": margins.FAR_FIXED_ERROR,
        "FAR_WEIGHT_RANGE": margins.FAR_WEIGHT_RANGE,
        "LARGEST_FAR_EXPONENT": margins.LARGEST_FAR_EXPONENT,
    }


@functools.cache
def library(loop: PairLoopSpec, *, excluding: bool) -> Program:
    """What follows each block of the library's product. One program serves every d."""
    macros = _sum_macros(loop, excluding) | {
        "MOMENTS": 0,  # the second product sums them
        "COMPENSATES_MOMENTS": False,
        "SECOND_PRODUCT": keeps_terms(loop),
        "RUN": margins.SAMPLES_PER_LIBRARY_RUN,
        "ROWS": tuning.LIBRARY_ROWS,
        "CANARY": margins.CANARY,
    }
    return Program("library.cu", macros)


class TensorShape(NamedTuple):
    """How the tensor cores divide a direct sum."""

    steps: int  # of axes
    fragments: int  # of points, in a warp
    groups: int  # of samples, in a tile: a power of two

    @property
    def points_per_block(self) -> int:
        return tuning.THREADS // WARP * self.fragments * FRAGMENT_POINTS

    @property
    def tile(self) -> int:
        return self.groups * GROUP_SAMPLES


def tensor_shape(d: int) -> TensorShape:
    steps = math.ceil(d / STEP_AXES)
    groups_that_fit = tuning.STEPS_PER_TILE // steps
    return TensorShape(
        steps=steps,
        fragments=2 if steps <= tuning.MOST_STEPS_FOR_TWO_FRAGMENTS else 1,
        groups=2 ** (groups_that_fit.bit_length() - 1),
    )


@functools.cache
def tensor(loop: PairLoopSpec, *, excluding: bool) -> Program:
    """The Gaussian sum over all pairs, on tensor cores."""
    shape = tensor_shape(loop.d)
    macros = _sum_macros(loop, excluding) | {
        "STEPS": shape.steps,
        "FRAGMENTS": shape.fragments,
        "GROUPS": shape.groups,
        "FRAGMENT_POINTS": FRAGMENT_POINTS,
        "GROUP_SAMPLES": GROUP_SAMPLES,
        "THREADS_PER_POINT": THREADS_PER_POINT,
        "GROUPS_PER_BATCH": tuning.GROUPS_PER_BATCH,
        "MOST_STEPS_FOR_ONE_LOOK": tuning.MOST_STEPS_FOR_ONE_LOOK,
        "MOST_STEPS_IN_ONE_ACCUMULATOR": margins.MOST_STEPS_IN_ONE_ACCUMULATOR,
    }
    return Program("tensor.cu", macros)


@functools.cache
def finishing(dtype: np.dtype[np.floating]) -> Program:
    """What follows a direct sum, for points of this dtype."""
    macros: Macros = {
        "REAL": _real(dtype),
        "THREADS": tuning.THREADS,
        "LOWEST_USABLE_LOG": margins.LOWEST_USABLE_LOG,
    }
    return Program("finishing.cu", macros)
