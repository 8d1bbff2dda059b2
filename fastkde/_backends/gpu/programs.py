"""A CUDA program: a file and its macros. Needs no GPU or CuPy."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastkde._util.caching import cached_property

OPTIONS = ("--std=c++17",)
WARP = 32  # threads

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
_ALIASES = ("Real", "Stored")  # of the types that macros of those names give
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
            c_type = match["type"]
            if c_type in _ALIASES:
                c_type = self.macros[c_type.upper()]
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
