"""The CUDA programs that the backend can ask for: a source file and its macros. Needs no GPU and no CuPy."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastkde._backends.protocol import (
    AXES_PER_RUN,
    SKIP_SHARE,
    SMALLEST_FACTOR,
    STENCIL,
    PairLoopSpec,
    exp2_polynomial,
    spline_polynomials,
)
from fastkde._util.caching import cached_property

OPTIONS = ("--std=c++17",)
THREADS = 128
MOST_TENSOR_AXES = 256  # a warp keeps its points in registers
_PACKAGE = Path(__file__).parents[2]
# A wheel has the sources inside the package; a checkout has them beside it.
SOURCES = next(
    folder
    for folder in (_PACKAGE / "_kernels_cuda", _PACKAGE.parent / "kernels_cuda")
    if folder.is_dir()
)


@dataclass(frozen=True, eq=False)
class Program:
    file: str
    macros: dict[str, object]

    @cached_property
    def source(self) -> str:
        """With its headers pasted in, as CuPy's cache would not notice a change to one."""
        macros = "".join(
            f"#define {name} {_literal(value)}\n" for name, value in self.macros.items()
        )
        return macros + _expanded(self.file)


def _literal(value: object) -> str:
    if isinstance(value, str):
        return value
    return ", ".join(
        repr(int(x) if isinstance(x, bool) else x) for x in np.ravel(np.asarray(value)).tolist()
    )


def _expanded(file: str) -> str:
    text = (SOURCES / file).read_text(encoding="utf-8").replace("#pragma once\n", "")
    return re.sub(r'#include "(.+)"', lambda match: _expanded(match[1]), text)


def _running_sum(loop: PairLoopSpec, excluding: bool) -> dict[str, object]:
    return {
        "REAL": "float" if loop.dtype == np.float32 else "double",
        "EXP2": exp2_polynomial(loop.exp_error, 4),
        "MOMENTS": len(loop.expansion.moments) if loop.expansion else 0,
        "THREADS": THREADS,
        "EXCLUDING": excluding,
    }


def points_per_thread(loop: PairLoopSpec, pruned: bool) -> int:
    """More reuse each sample that is read, until registers run out or a warp's points spread too far."""
    if loop.derivatives or loop.full_matrix or loop.has_residual:
        return 1
    return 2 if pruned or 32 < loop.d * loop.dtype.itemsize <= 128 else 4


@functools.cache
def pairs(loop: PairLoopSpec, pruned: bool, excluding: bool, few_points: bool) -> Program:
    macros = _running_sum(loop, excluding) | {
        name.upper(): value for name, value in loop.switches.items()
    }
    macros |= {
        "D": loop.d,
        "PRUNED": pruned,
        "SLICES": 32 if few_points else 1,
        "POINTS": 1 if few_points else points_per_thread(loop, pruned),
        "ROWS": 1 if loop.derivatives else 8 if loop.dtype == np.float32 else 4,
        "COEFFICIENTS": loop.polynomials.shape[1],
        "AXES_PER_RUN": AXES_PER_RUN,
        "SMALLEST_FACTOR": SMALLEST_FACTOR,
        "SKIP_SHARE": SKIP_SHARE,
    }
    if loop.expansion:
        macros |= {
            "FACTORS": loop.expansion.moments,
            "SLOTS_PER_MOMENT": loop.expansion.moments.shape[1],
        }
    return Program("pairs.cu", macros)


def tensor_shape(d: int) -> tuple[int, int, int]:
    """(steps of 16 axes, blocks of 16 points per warp, groups of 8 samples per tile)."""
    steps = -(-d // 16)
    return steps, 2 if steps <= 4 else 1, 1 << ((32 // steps).bit_length() - 1)


@functools.cache
def tensor(loop: PairLoopSpec, excluding: bool) -> Program:
    shape = dict(zip(("STEPS", "BLOCKS", "GROUPS"), tensor_shape(loop.d), strict=True))
    return Program("tensor.cu", _running_sum(loop, excluding) | shape)


@functools.cache
def lattice(d: int) -> Program:
    return Program("lattice.cu", {"D": d, "STENCIL": STENCIL, "SPLINES": spline_polynomials()})
