"""The functions that make a device array, or fetch one. They take CuPy's arguments."""

from types import SimpleNamespace

import numpy as np

from ._array import DLPACK_CUDA, ndarray, unwrap, wrap


def array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, *, blocking=False):
    if not isinstance(obj, ndarray) and hasattr(obj, "__cuda_array_interface__"):
        exporter = SimpleNamespace(__array_interface__=obj.__cuda_array_interface__, owner=obj)
        obj = wrap(np.asarray(exporter))
    must_copy = copy or not isinstance(obj, ndarray)  # an upload shares no memory
    host = unwrap(obj, allow_host=True)
    return wrap(np.array(host, dtype, copy=True if must_copy else None, order=order, ndmin=ndmin))


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    result = array(a, dtype, copy, order or "K")
    is_unchanged = isinstance(a, ndarray) and result._host is a._host
    return a if is_unchanged else result


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(stream, order, out) if isinstance(a, ndarray) else np.asarray(a, order=order)


def from_dlpack(x, /, *, device=None, copy=None):
    device_type, _number = x.__dlpack_device__()
    if device_type != DLPACK_CUDA:
        raise BufferError("from_dlpack needs an array on the GPU")
    return wrap(np.from_dlpack(x))


def empty_like(prototype, dtype=None, order="K", subok=None, shape=None):
    is_fortran = order == "F" or (order != "C" and prototype.flags.fnc)
    return ndarray(
        shape=prototype.shape if shape is None else shape,
        dtype=prototype.dtype if dtype is None else dtype,
        order="F" if is_fortran else "C",
    )


def zeros(shape, dtype=float, order="C"):
    return wrap(np.zeros(shape, dtype, order))


def ones(shape, dtype=float, order="C"):
    return wrap(np.ones(shape, dtype, order))
