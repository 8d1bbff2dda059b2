"""How loops are compiled: once per set of constants, without the GIL, cached on disk.

A loop is a plain function whose first argument, `c`, is a `Constants`. Its attributes are
compile-time constants, like a C++ template's parameters, so branches on them cost nothing.
A branch that they rule out is not even typed, so what only it would use may be None or absent.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
import numpy as np
from numba import types
from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.untyped_passes import IRProcessing
from numba.extending import (
    NativeValue,
    models,
    register_jitable,
    register_model,
    typeof_impl,
    unbox,
)
from numpy.typing import DTypeLike

from fastkde._backends.cpu.disk_cache import enable_caching
from fastkde._util.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

CACHE_LINE_BYTES = 64
_DIGEST_LENGTH = 20  # in hexadecimal digits

# Numba's cache watches only the file of the outermost function. But machine code also holds the
# functions that it calls, the globals that they read, and the order of their records' fields.
# A loop may take those from these files alone, and anything else through its `Constants`.
_PACKAGE = Path(__file__).parents[2]
_PATTERNS = (
    "_backends/*.py",
    "_backends/cpu/*.py",
    "_margins/backends.py",
    "_tuning/autodiff.py",
    "_tuning/backends.py",
    "_tuning/batches.py",
    "_tuning/lattice.py",
    "_tuning/model.py",
    "_tuning/passes.py",
    "_tuning/screen_loops.py",
    "_tuning/tree.py",
    "_tuning/walls.py",
)
HASHED_FILES = sorted(path for pattern in _PATTERNS for path in _PACKAGE.glob(pattern))
_SOURCES = b"".join(path.read_bytes() for path in HASHED_FILES)


class Constants(types.Dummy):  # type: ignore[misc]
    """Named numbers, tuples and Numba types. An instance is both a value and its own Numba type."""

    def __init__(self, **values: Any) -> None:
        self.values = values
        digest = hashlib.sha256(repr(values).encode() + _SOURCES).hexdigest()
        super().__init__(f"constants_{digest[:_DIGEST_LENGTH]}")

    @property
    def _numba_type_(self) -> "Constants":
        """Numba's dispatcher looks here first, which saves microseconds on every call."""
        return self


typeof_impl.register(Constants)(lambda constants, _: constants)
register_model(Constants)(models.OpaqueModel)
unbox(Constants)(lambda kind, value, unboxer: NativeValue(unboxer.context.get_dummy_value()))


@register_pass(mutates_CFG=False, analysis_only=False)
class _FoldConstants(FunctionPass):  # type: ignore[misc]
    """Replaces each attribute of the first argument by its value, so that Numba prunes branches."""

    _name = "fastkde_fold_constants"

    def __init__(self) -> None:  # abstract in the base class
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        constants = state.args[0]
        argument = state.func_ir.arg_names[0]
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                source = assignment.value
                is_attribute = isinstance(source, ir.Expr) and source.op == "getattr"
                if is_attribute and source.value.name == argument:
                    value = constants.values[source.attr]
                    assignment.value = ir.Global(source.attr, value, source.loc)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


class _Pipeline(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_FoldConstants, IRProcessing)
        passes.finalize()
        return [passes]


_OPTIONS = {
    "_nrt": False,  # loops allocate nothing, and threads would fight over reference counts
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": _Pipeline,
}


def inline(function: Function) -> Function:
    """Marks a function that loops call. It takes the constants first, too.

    Each one is compiled by itself for every variant that reaches it, which delays a first call.
    """
    register_jitable(forceinline=True, **_OPTIONS)(function)
    return function


def compiled(loop: Callable[..., Any], constants: Constants) -> Callable[..., Any]:
    """`loop` with its first argument bound. It compiles, or loads from disk, on its first call."""
    return functools.partial(_dispatcher(loop, constants), constants)


def entry_point(
    loop: Callable[..., Any], constants: Constants, signature: tuple[Any, ...]
) -> Callable[..., Any]:
    """As `compiled`, but compiled now for the other arguments' types, which no call then checks."""
    unchecked = _dispatcher(loop, constants).compile((constants, *signature))
    return functools.partial(unchecked, constants)


@functools.cache
def _dispatcher(loop: Callable[..., Any], constants: Constants) -> Any:
    # A name of its own gives each variant its own cache files, so processes cannot mix them up.
    variant = FunctionType(loop.__code__, loop.__globals__)
    variant.__qualname__ = f"{loop.__name__}_{constants.name}"
    dispatcher = numba.njit(variant, nogil=True, **_OPTIONS)
    enable_caching(dispatcher)
    return dispatcher


def aligned(size: int, dtype: DTypeLike = np.float64) -> Array:
    """Scratch space that starts on a cache line. Zeros keep idle lanes off slow subnormals."""
    array = np.zeros(size + CACHE_LINE_BYTES, dtype)
    bytes_to_next_line = -array.ctypes.data % CACHE_LINE_BYTES
    start = bytes_to_next_line // array.itemsize
    return array[start : start + size]
