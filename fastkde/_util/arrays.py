"""The few things that differ between NumPy arrays on the host and CuPy arrays on a device."""

import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, TypeAlias, cast, overload

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]  # or a CuPy array, which has its interface
Namespace: TypeAlias = Any  # the numpy or the cupy module

_MEMORY_IF_UNKNOWN = 2.0**40
_GOLDEN_RATIO_FRACTION = 0.6180339887498949


def is_instance(value: object, module: str, kind: str) -> bool:
    """`isinstance` that imports nothing: whoever holds such a value has its module loaded."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


def on_device(array: object) -> bool:
    # Whoever holds a CuPy array has imported CuPy already.
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def namespace(array: object) -> Namespace:
    return sys.modules["cupy"] if on_device(array) else np


def to_host(array: Array) -> Array:
    return cast(Any, array).get() if on_device(array) else array


def resides(array: Array, xp: Namespace) -> bool:
    """Whether `array` is in the memory that `xp` now works on."""
    return namespace(array) is xp and (xp is np or array.device == xp.cuda.Device())


@overload
def to_device(array: Array, xp: Namespace) -> Array: ...


@overload
def to_device(array: None, xp: Namespace) -> None: ...


def to_device(array: Array | None, xp: Namespace) -> Array | None:
    """`array` in the memory that `xp` works on, copied only if it lives elsewhere."""
    if array is None:
        return None
    return to_host(array) if xp is np else xp.asarray(array)


class Computing:
    """On the first device array's GPU, with NumPy's warnings off.

    Log space runs on zeros and infinities.
    """

    def __init__(self, *arrays: Any) -> None:
        self._errors = np.errstate(all="ignore")
        self._device: Any = nullcontext()
        for array in arrays:
            if on_device(array):
                self._device = array.device
                break

    def __enter__(self) -> None:
        self._errors.__enter__()
        self._device.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._device.__exit__(*exception)
        self._errors.__exit__(*exception)


def finish_work(xp: Namespace) -> None:
    """Wait for this thread's stream, so that threads on other streams may read what it built."""
    if xp is not np:
        xp.cuda.get_current_stream().synchronize()


def memory_bytes(xp: Namespace) -> float:
    """The size of the memory that `xp` works on, where the system tells."""
    if xp is not np:
        _free, total = xp.cuda.Device().mem_info
        return float(total)
    if not hasattr(os, "sysconf"):
        return _MEMORY_IF_UNKNOWN
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def slices(length: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def spread_indices(length: int, count: int) -> Array:
    """Up to `count` distinct indices, one from each equal stretch, in step with no period."""
    if length <= count:
        return np.arange(length)
    edges = np.arange(count + 1) * length // count
    jitter = np.arange(count) ** 2 * _GOLDEN_RATIO_FRACTION % 1
    return edges[:-1] + (jitter * np.diff(edges)).astype(np.int64)
