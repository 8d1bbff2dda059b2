"""How loops are compiled: once per set of constants, without the GIL, cached on disk.

A loop is a plain function whose first argument is a `Constants`. Its attributes are compile-time
constants, like a C++ template's parameters, so branches on them cost nothing.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
import numpy as np
from numba import types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_jitable, register_model, typeof_impl, unbox
from numba.core.imputils import lower_getattr_generic

from fastkde.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# Loops allocate nothing, so they need no reference counts, which threads would fight over.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Numba's cache watches only the file of the outermost function.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


class Constants(types.Dummy):  # type: ignore[misc]
    """Named numbers, tuples and Numba types. An instance is both a value and its own Numba type."""

    def __init__(self, **values: Any) -> None:
        self.values = values
        super().__init__("constants_" + hashlib.sha256(repr(values).encode() + _SOURCES).hexdigest()[:20])


typeof_impl.register(Constants)(lambda constants, _: constants)
register_model(Constants)(models.OpaqueModel)
unbox(Constants)(lambda kind, value, unboxer: NativeValue(unboxer.context.get_dummy_value()))


def _type_of(value: Any) -> Any:
    return types.TypeRef(value) if isinstance(value, types.Type) else numba.typeof(value)


@infer_getattr
class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = Constants

    def generic_resolve(self, constants: Constants, name: str) -> Any:
        return _type_of(constants.values[name])


@lower_getattr_generic(Constants)  # type: ignore[untyped-decorator]
def _lower_attribute(context: Any, builder: Any, constants: Constants, _: Any, name: str) -> Any:
    value = constants.values[name]
    return context.get_constant_generic(builder, _type_of(value), value)


def inline(function: Function) -> Function:
    """Mark a function that loops call."""
    register_jitable(forceinline=True, **_OPTIONS)(function)
    return function


@functools.cache
def compiled(loop: Callable[..., Any], constants: Constants) -> Callable[..., Any]:
    """`loop` with its first argument bound. It compiles, or loads from disk, on its first call."""
    # A name of its own gives each variant its own cache files, so processes cannot mix them up.
    variant = FunctionType(loop.__code__, loop.__globals__)
    variant.__qualname__ = f"{loop.__name__}_{constants.name}"
    dispatcher = numba.njit(variant, nogil=True, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # no writable folder: compile in every process
        dispatcher.enable_caching()
    return functools.partial(dispatcher, constants)


def aligned(size: int, dtype: Any) -> Array:
    """Scratch space that starts on a cache line. Zeros keep idle lanes off slow subnormals."""
    array = np.zeros(size + 16, dtype)
    start = -array.ctypes.data % 64 // array.itemsize
    return array[start : start + size]
