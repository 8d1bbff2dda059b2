"""The CUDA programs that the backend can ask for: a file and its macros. Needs no GPU or CuPy."""

import functools
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastkde._backends.exponential import exp2_polynomial
from fastkde._backends.protocol import PairLoopSpec
from fastkde._backends.splines import STENCIL, spline_polynomials
from fastkde._margins import backends as margins
from fastkde._tuning import backends as tuning
from fastkde._util.caching import cached_property

OPTIONS = ("--std=c++17",)
WARP = 32  # threads
_EXP2_TABLE_BITS = 4

# The shape of the tensor cores' instruction, mma.m16n8k16
FRAGMENT_POINTS = 16
GROUP_SAMPLES = 8
STEP_AXES = 16
THREADS_PER_POINT = 4

# A wheel has the sources inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).parents[2]
_IN_A_WHEEL = _PACKAGE / "_kernels_cuda"
SOURCES = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else _PACKAGE.parent / "kernels_cuda"

_DTYPES = {
    "float": np.float32,
    "double": np.float64,
    "int": np.int32,
    "long long": np.int64,
    "bool": np.bool_,
    "uint4": np.uint32,
}
_PARAMETER = re.compile(r"(?:const )?(?P<type>long long|\w+)(?P<star>\*?) (?P<name>\w+)")

Macros = dict[str, object]


class Parameter(NamedTuple):
    """One that a CUDA kernel declares."""

    name: str
    dtype: np.dtype[Any]
    is_pointer: bool


@dataclass(frozen=True, eq=False)
class Program:
    file: str
    macros: Macros

    @cached_property
    def source(self) -> str:
        """With its headers pasted in, as CuPy's cache would not notice a change to one."""
        definitions = [f"#define {name} {_literal(value)}\n" for name, value in self.macros.items()]
        return "".join(definitions) + _with_headers(self.file)

    def parameters(self, kernel: str) -> list[Parameter]:
        """Those of one `__global__` function, read from its declaration."""
        (declared,) = re.findall(rf"__global__ void .*\b{kernel}\(([^)]*)\)", self.source)
        parameters = []
        for match in _PARAMETER.finditer(declared):
            c_type = self.macros["REAL"] if match["type"] == "Real" else match["type"]
            dtype = np.dtype(_DTYPES[str(c_type)])
            parameters.append(Parameter(match["name"], dtype, is_pointer=match["star"] == "*"))
        return parameters


def _literal(value: object) -> str:
    """Text as it is, and anything else as a flat list of numbers."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "1" if value else "0"
    return ", ".join(repr(number) for number in np.asarray(value).ravel().tolist())


def _with_headers(file: str) -> str:
    """Each file includes at most one other, so none is pasted twice."""
    text = (SOURCES / file).read_text(encoding="utf-8").replace("#pragma once\n", "")
    return re.sub(r'#include "(.+)"', lambda match: _with_headers(match[1]), text)


def _sum_macros(loop: PairLoopSpec, excluding: bool) -> Macros:
    """Those that both direct sums take."""
    return {
        "REAL": "float" if loop.dtype == np.float32 else "double",
        "EXP2_TABLE_BITS": _EXP2_TABLE_BITS,
        "EXP2_COEFFICIENTS": exp2_polynomial(loop.exp_error, _EXP2_TABLE_BITS),
        "MOMENTS": len(loop.expansion.moments) if loop.expansion else 0,
        "MOST_UNROLLED_MOMENTS": tuning.MOST_UNROLLED_MOMENTS,
        "HEADROOM": margins.HEADROOM,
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
    if loop.derivatives or loop.full_matrix or loop.has_residual:
        return PairsShape(points_per_thread=1, slices=1)
    point_bytes = loop.d * loop.dtype.itemsize
    if pruned or tuning.ROOMY_POINT_BYTES < point_bytes <= tuning.CROWDED_POINT_BYTES:
        return PairsShape(points_per_thread=tuning.FEWER_POINTS_PER_THREAD, slices=1)
    return PairsShape(points_per_thread=tuning.POINTS_PER_THREAD, slices=1)


def _block_rows(loop: PairLoopSpec) -> int:
    if loop.derivatives:
        return 1
    return tuning.GPU_FLOAT32_ROWS if loop.dtype == np.float32 else tuning.GPU_FLOAT64_ROWS


@functools.cache
def pairs(loop: PairLoopSpec, *, pruned: bool, excluding: bool, few_points: bool) -> Program:
    """The direct sum on ordinary cores."""
    shape = pairs_shape(loop, pruned, few_points)
    macros = _sum_macros(loop, excluding)
    macros |= {name.upper(): value for name, value in loop.switches.items()}
    macros |= {
        "D": loop.d,
        "PRUNED": pruned,
        "SLICES": shape.slices,
        "POINTS": shape.points_per_thread,
        "ROWS": _block_rows(loop),
        "COEFFICIENTS": loop.polynomials.shape[1],
        "MOST_HELD_COLUMNS": tuning.MOST_HELD_COLUMNS,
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
    if loop.expansion:
        macros["MOMENT_SLOTS"] = loop.expansion.moments
        macros["SLOTS_PER_MOMENT"] = loop.expansion.moments.shape[1]
    return Program("pairs.cu", macros)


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
        "MOST_STEPS_IN_ONE_ACCUMULATOR": margins.MOST_STEPS_IN_ONE_ACCUMULATOR,
    }
    return Program("tensor.cu", macros)


@functools.cache
def lattice(d: int) -> Program:
    """Spreading, filtering and gathering."""
    return Program("lattice.cu", {"D": d, "STENCIL": STENCIL, "SPLINES": spline_polynomials()})
