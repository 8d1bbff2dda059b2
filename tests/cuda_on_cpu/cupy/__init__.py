"""A stand-in for CuPy that runs on the CPU: see README.md. Its results are never GPU results.

It has only the names that CuPy has, so that code cannot come to rely on one that is NumPy's alone.
"""

import sys as _sys

import numpy as _np

from . import _functions, cuda
from ._array import NAMES as _NAMES
from ._array import ndarray
from ._creation import array, asarray, asnumpy, empty_like, from_dlpack, ones, zeros
from ._raw import RawKernel

__all__ = [
    "RawKernel",
    "array",
    "asarray",
    "asnumpy",
    "cuda",
    "empty_like",
    "from_dlpack",
    "ndarray",
    "ones",
    "zeros",
]
__version__ = "14.3.0+cpu"

ON_CPU = True

asanyarray = asarray
empty = ndarray
fft = _functions.submodule("fft")
linalg = _functions.submodule("linalg")
random = _functions.random_submodule()


def get_array_module(*arrays):
    on_device = any(isinstance(array, ndarray) for array in arrays)
    return _sys.modules[__name__] if on_device else _np


def get_default_memory_pool():
    return cuda.MemoryPool()


def __getattr__(name):
    if name in _NAMES["shared"]:
        return getattr(_np, name)
    if name in _NAMES["cupy"]:
        return globals().setdefault(name, _functions.on_device(_np, name))
    raise AttributeError(f"cupy.{name} is not in CuPy, or is not emulated")
