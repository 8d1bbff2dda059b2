"""The CUDA programs for lattices. Needs no GPU or CuPy."""

import functools

from fastkde._backends.gpu.programs import Program
from fastkde._backends.splines import STENCIL, spline_polynomials


@functools.cache
def lattice(d: int) -> Program:
    """Spreading, filtering and gathering."""
    return Program("lattice.cu", {"D": d, "STENCIL": STENCIL, "SPLINES": spline_polynomials()})
