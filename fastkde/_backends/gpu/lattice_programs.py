"""The CUDA programs for lattices. Needs no GPU or CuPy."""

import functools

from fastkde._backends.gpu.programs import Program
from fastkde._backends.splines import STENCIL, WIDE_STENCIL, spline_polynomials
from fastkde._tuning.backends import THREADS


@functools.cache
def lattice(d: int, stencil: int = STENCIL) -> Program:
    """Spreading, filtering, bounding and gathering."""
    macros = {
        "D": d,
        "STENCIL": stencil,
        "IS_WIDE": stencil == WIDE_STENCIL,
        "THREADS": THREADS,
        "SPLINES": spline_polynomials(stencil),
    }
    return Program("lattice.cu", macros)
