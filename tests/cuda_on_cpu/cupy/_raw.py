"""RawKernel, with checks at launch that a GPU would not make."""

import ctypes
import functools
import itertools
import math
import operator
import os

import numpy as np
from numpy.lib.array_utils import byte_bounds

from . import _build
from ._array import EXPOSED, allocation, ndarray
from ._stopwatch import device_work

_MOST_SHARED_BYTES = 48 * 2**10
_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_LARGEST_BLOCK = (1024, 1024, 64)
_MOST_THREADS = 1024
_ARGUMENT_ALIGNMENT = 16  # in bytes, as `emu::call` reads them
_DEFAULT_BLOCK_SECONDS = 60

_Dim = ctypes.c_uint * 3


class CUDADriverError(RuntimeError):
    pass


class _Parameter(ctypes.Structure):
    """`emu::Parameter`. A pointer's kind and size are those of what it points to."""

    _fields_ = (("kind", ctypes.c_char), ("size", ctypes.c_int), ("is_pointer", ctypes.c_bool))

    def accepts(self, dtype):
        if self.kind == b"V":
            return self.is_pointer or dtype.itemsize == self.size
        is_real = dtype.kind == "f"
        return dtype.itemsize == self.size and is_real == (self.kind == b"f")

    def __str__(self):
        bits = 8 * self.size
        names = {b"f": f"float{bits}", b"i": f"int{bits}", b"V": f"a struct of {self.size} bytes"}
        return f"a pointer to {names[self.kind]}" if self.is_pointer else names[self.kind]


class _Range(ctypes.Structure):
    """`Range` in runtime/memory.h."""

    _fields_ = (("start", ctypes.c_void_p), ("size", ctypes.c_size_t))


class _Launch(ctypes.Structure):
    """`Launch` in runtime/launch.cpp."""

    _fields_ = (
        ("path", ctypes.c_char_p),
        ("entry", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("grid", _Dim),
        ("block", _Dim),
        ("arrays", ctypes.POINTER(_Range)),
        ("array_count", ctypes.c_int),
        ("flushes_subnormals", ctypes.c_bool),
        ("block_seconds", ctypes.c_int),
    )


@functools.cache
def _runtime():
    library = ctypes.PyDLL(_build.runtime())  # PyDLL keeps the GIL: one launch at a time
    library.emu_launch.restype = ctypes.c_char_p
    return library


class RawKernel:
    """Unlike CuPy's, it is compiled at once."""

    def __init__(self, code, name, options=()):
        if options not in ((), ("--std=c++17",)):
            raise NotImplementedError(f"options not emulated: {options}")
        self.name = name
        self._library = _build.kernel(code, name)
        loaded = ctypes.PyDLL(self._library.path)
        self._entry = ctypes.cast(loaded.emu_entry, ctypes.c_void_p)
        loaded.emu_signature.restype = ctypes.POINTER(_Parameter)
        self._parameters = list(itertools.takewhile(lambda p: p.size, loaded.emu_signature()))
        shared_bytes = _runtime().emu_shared_bytes(bytes(self._library.path))
        if shared_bytes > _MOST_SHARED_BYTES:
            raise _build.CompileException(f"{name} needs {shared_bytes} bytes of shared memory")

    def __call__(self, grid, block, args):
        grid = self._dimensions(grid, _LARGEST_GRID)
        block = self._dimensions(block, _LARGEST_BLOCK)
        if math.prod(block) > _MOST_THREADS:
            raise CUDADriverError(f"{self.name}: invalid launch: {math.prod(block)} threads")

        packed = self._packed(args)
        given = [allocation(value._host) for value in args if isinstance(value, ndarray)]
        arrays = [packed, *given, *EXPOSED.values()]
        ranges = [_Range(start, stop - start) for start, stop in map(byte_bounds, arrays)]
        launch = _Launch(
            path=bytes(self._library.path),
            entry=self._entry,
            arguments=packed.ctypes.data,
            grid=grid,
            block=block,
            arrays=(_Range * len(ranges))(*ranges),
            array_count=len(ranges),
            flushes_subnormals=self._library.uses_float32,
            block_seconds=int(os.environ.get("CUDA_ON_CPU_BLOCK_SECONDS", _DEFAULT_BLOCK_SECONDS)),
        )
        with device_work:
            error = _runtime().emu_launch(ctypes.byref(launch))
        if error:
            places = "".join(f", at {line}" for line in self._lines_at_fault())
            raise CUDADriverError(f"{self.name}: {error.decode()}{places}")

    def _dimensions(self, given, limits):
        if not isinstance(given, tuple):
            raise TypeError("grid and block must be tuples")
        sizes = [operator.index(size) for size in given] + [1] * (len(limits) - len(given))
        if not all(0 < size <= limit for size, limit in zip(sizes, limits, strict=True)):
            raise CUDADriverError(f"{self.name}: invalid launch: {given}, with limits {limits}")
        return _Dim(*sizes)

    def _packed(self, args):
        if len(args) != len(self._parameters):
            raise TypeError(f"{self.name} takes {len(self._parameters)} arguments, got {len(args)}")
        packed = bytearray()
        for number, (value, parameter) in enumerate(zip(args, self._parameters, strict=True)):
            try:
                packed += _as_bytes(value, parameter)
            except TypeError as error:
                raise TypeError(f"{self.name}, args[{number}]: {error}") from None
            packed += bytes(-len(packed) % _ARGUMENT_ALIGNMENT)
        return np.array(packed, np.uint8)

    def _lines_at_fault(self):
        """Those of a bad access, and of the calls that it was inlined through."""
        offset = ctypes.c_size_t.in_dll(_runtime(), "emu_fault_offset").value
        if not offset:
            return []
        lines = _build.run(["addr2line", "-sie", self._library.path, hex(offset)]).splitlines()
        return [line.split()[0] for line in lines if line.startswith("source.cu")]


def _as_bytes(value, parameter):
    if isinstance(value, ndarray):
        if not (parameter.is_pointer and parameter.accepts(value.dtype)):
            raise TypeError(f"got a device array of {value.dtype} for {parameter}")
        if not value.flags.c_contiguous:
            raise TypeError("the array is not C-contiguous")
        return np.uintp(value._host.ctypes.data if value.size else 0).tobytes()
    if isinstance(value, np.ndarray):
        raise TypeError("got a host array")
    if not isinstance(value, int | float | np.generic):
        raise TypeError(f"Unsupported type {type(value)}")
    scalar = np.asarray(value)
    fits = scalar.dtype == np.uintp if parameter.is_pointer else parameter.accepts(scalar.dtype)
    if not fits:
        raise TypeError(f"got {scalar.dtype} for {parameter}")
    return scalar.tobytes()
