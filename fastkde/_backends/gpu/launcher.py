"""The one place that compiles and launches. A raw kernel checks neither dtype nor strides, so this does."""

import functools
import re
from typing import Any

import cupy
import numpy as np

from fastkde._backends.gpu.programs import OPTIONS, THREADS, Program

_DTYPES = {
    "float": "f4",
    "double": "f8",
    "int": "i4",
    "long long": "i8",
    "bool": "?",
    "uint4": "u4",
}


@functools.cache
def _kernel(program: Program, name: str) -> tuple[Any, list[tuple[np.dtype[Any], bool]]]:
    """The kernel, and each parameter's dtype and whether it is a pointer. CuPy compiles it once per device."""
    parameters = re.search(rf"__global__ void .*\b{name}\(([^)]*)\)", program.source)
    assert parameters is not None
    declared = re.findall(r"(?:const )?(long long|\w+)(\*?) \w+", parameters[1])
    dtypes = _DTYPES | {"Real": _DTYPES[str(program.macros.get("REAL", "double"))]}
    signature = [(np.dtype(dtypes[kind]), bool(star)) for kind, star in declared]
    return cupy.RawKernel(program.source, name, options=OPTIONS), signature


def launch(program: Program, name: str, grid: tuple[int, ...], *arguments: Any) -> None:
    """On the current device's current stream. Numbers are converted to the types that the kernel declares."""
    kernel, signature = _kernel(program, name)
    checked = []
    for position, (argument, (dtype, pointer)) in enumerate(zip(arguments, signature, strict=True)):
        if pointer and not (
            isinstance(argument, cupy.ndarray)
            and argument.dtype == dtype
            and argument.flags.c_contiguous
        ):
            raise TypeError(
                f"{name}: argument {position} must be a contiguous device array of {dtype}"
            )
        checked.append(argument if pointer else dtype.type(argument))
    kernel(grid, (THREADS,), tuple(checked))
