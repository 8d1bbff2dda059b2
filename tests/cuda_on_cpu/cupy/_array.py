"""The device array: it wraps a NumPy array and, like CuPy's, does not mix with one."""

import configparser
import operator
import sys
import weakref
from pathlib import Path

import numpy as np

from ._stopwatch import device_work
from .cuda import Device

DLPACK_CUDA = 2
_SUPPORTED_DTYPES = "?bhilqBHILQefdFDV"
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHER_METHODS = (
    "lt le gt ge eq ne neg pos abs invert divmod len bool int float complex repr str format"
)

# Allocations whose address has been taken, which any kernel may then use
EXPOSED = weakref.WeakValueDictionary()


def _read_names():
    parser = configparser.ConfigParser()
    parser.optionxform = str  # keeps the case
    parser.read(Path(__file__).with_name("names.ini"))
    return {group: set(text.split()) for group, text in parser["names"].items()}


NAMES = _read_names()


def allocation(host):
    """The array that owns a view's memory."""
    return allocation(host.base) if isinstance(host.base, np.ndarray) else host


def wrap(value):
    """A result of NumPy's, with device arrays for its arrays and scalars."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.char not in _SUPPORTED_DTYPES:
            raise ValueError(f"Unsupported dtype {value.dtype}")
        array = object.__new__(ndarray)
        array._host = np.asarray(value)
        return array
    if isinstance(value, tuple | list):
        rebuild = getattr(value, "_make", type(value))  # a named tuple has the first
        return rebuild(wrap(item) for item in value)
    return value


def unwrap(value, allow_host=False):
    """An argument for NumPy, with host arrays for its device arrays."""
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError(f"Unsupported type {type(value)}: a host array among device operands")
    if isinstance(value, slice):
        start, stop, step = unwrap((value.start, value.stop, value.step), allow_host)
        return slice(start, stop, step)
    if type(value) in (tuple, list):
        return type(value)(unwrap(item, allow_host) for item in value)
    return value._host if isinstance(value, ndarray) else value


def forward(function, operands=0):
    """`function` on device arrays. Its first `operands` arguments may not be Python sequences."""

    def forwarded(*args, **kwargs):
        if any(isinstance(operand, list | tuple | range) for operand in args[:operands]):
            raise TypeError("Unsupported type: a host sequence among device operands")
        host_kwargs = {key: unwrap(value) for key, value in kwargs.items()}
        with np.errstate(all="ignore"), device_work:
            result = function(*unwrap(args), **host_kwargs)
        for given in (*args, kwargs.get("out")):
            if isinstance(given, ndarray) and given._host is result:
                return given
        return wrap(result)

    return forwarded


class MemoryPointer:
    def __init__(self, host):
        self._owner = allocation(host)
        self.ptr = host.ctypes.data if host.size else 0
        EXPOSED[id(self._owner)] = self._owner


class ndarray:
    __slots__ = ("__weakref__", "_host")
    __hash__ = None

    def __init__(self, shape, dtype=float, order="C"):
        """Every entry is NaN, -1 or True, so that reading one that was never written shows."""
        self._host = wrap(np.empty(shape, dtype, order))._host
        with device_work:
            self._host.ravel("K").view(np.uint8)[:] = 1 if self.dtype == bool else 0xFF

    @property
    def data(self):
        return MemoryPointer(self._host)

    @property
    def device(self):
        return Device()

    def get(self, stream=None, order="C", out=None, blocking=True):
        if out is None:
            return self._host.copy(order)
        np.copyto(out, self._host, casting="no")
        return out

    def set(self, arr, stream=None):
        np.copyto(self._host, arr, casting="no")

    def __getattr__(self, name):
        if name not in NAMES["ndarray"]:
            raise AttributeError(f"'cupy.ndarray' object has no attribute {name!r}")
        value = getattr(self._host, name)
        return forward(value) if callable(value) else wrap(value)

    def __getitem__(self, index):
        parts = unwrap(index if isinstance(index, tuple) else (index,), allow_host=True)
        if not any(part is ... for part in parts):
            parts = (*parts, ...)  # so that a single entry is a view too
        with device_work:
            return wrap(self._host[parts])

    def __setitem__(self, index, value):
        def assign(host_value):
            self._host[unwrap(index, allow_host=True)] = host_value

        forward(assign, operands=1)(value)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __copy__(self):
        return self.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        function = getattr(sys.modules[__package__], ufunc.__name__, None)
        return getattr(function, method)(*args, **kwargs) if function else NotImplemented

    def __array_function__(self, original, types, args, kwargs):
        module = sys.modules.get(original.__module__.replace("numpy", __package__))
        function = getattr(module, original.__name__, None)
        return function(*args, **kwargs) if function else NotImplemented

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__ | {"data": (self.data.ptr, False)}

    def __dlpack__(self, *, stream=None, dl_device=None, **kwargs):
        return self._host.__dlpack__(**kwargs)

    def __dlpack_device__(self):
        return DLPACK_CUDA, 0


def _reflected(function):
    def reflected(right, left):
        return function(left, right)

    reflected.__name__ = f"r{function.__name__}"
    return reflected


def _add_operators():
    methods = {name: getattr(np.ndarray, f"__{name}__") for name in _OTHER_METHODS.split()}
    for name in _ARITHMETIC.split():
        methods[name] = getattr(operator, f"__{name}__")
        methods[f"r{name}"] = _reflected(methods[name])
        methods[f"i{name}"] = getattr(operator, f"__i{name}__")
    for name, method in methods.items():
        setattr(ndarray, f"__{name}__", forward(method, operands=2))


_add_operators()
