"""How loops are compiled: once per set of constants, without the GIL, cached on disk.

A loop is a plain function whose first argument is a `Constants`. Its attributes are compile-time
constants, like a C++ template's parameters, so branches on them cost nothing.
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

from fastkde._backends.cpu.disk_cache import enable_caching
from fastkde._util.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's cache watches only the file of the outermost function.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


class Constants(types.Dummy):  # type: ignore[misc]
    """Named numbers, tuples and Numba types. An instance is both a value and its own Numba type."""

    def __init__(self, **values: Any) -> None:
        self.values = values
        super().__init__(
            "constants_" + hashlib.sha256(repr(values).encode() + _SOURCES).hexdigest()[:20]
        )


typeof_impl.register(Constants)(lambda constants, _: constants)
register_model(Constants)(models.OpaqueModel)
unbox(Constants)(lambda kind, value, unboxer: NativeValue(unboxer.context.get_dummy_value()))


@register_pass(mutates_CFG=False, analysis_only=False)
class _FoldConstants(FunctionPass):  # type: ignore[misc]
    """Replaces each attribute of the first argument by its value, so that Numba prunes the dead branches."""

    _name = "fastkde_fold_constants"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        constants, argument = state.args[0], state.func_ir.arg_names[0]
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                source = assignment.value
                if (
                    isinstance(source, ir.Expr)
                    and source.op == "getattr"
                    and source.value.name == argument
                ):
                    assignment.value = ir.Global(
                        source.attr, constants.values[source.attr], source.loc
                    )
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


class _Pipeline(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_FoldConstants, IRProcessing)
        passes.finalize()
        return [passes]


# Loops allocate nothing, so they need no reference counts, which threads would fight over.
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": _Pipeline,
}


def inline(function: Function) -> Function:
    """Mark a function that loops call. It takes the constants first, too."""
    register_jitable(forceinline=True, **_OPTIONS)(function)
    return function


def compiled(loop: Callable[..., Any], constants: Constants) -> Callable[..., Any]:
    """`loop` with its first argument bound. It compiles, or loads from disk, on its first call."""
    return functools.partial(_dispatcher(loop, constants), constants)


def entry_point(
    loop: Callable[..., Any], constants: Constants, signature: tuple[Any, ...]
) -> Callable[..., Any]:
    """The same, compiled now for the other arguments' types, and then called without any check of them."""
    return functools.partial(
        _dispatcher(loop, constants).compile((constants, *signature)), constants
    )


@functools.cache
def _dispatcher(loop: Callable[..., Any], constants: Constants) -> Any:
    # A name of its own gives each variant its own cache files, so processes cannot mix them up.
    variant = FunctionType(loop.__code__, loop.__globals__)
    variant.__qualname__ = f"{loop.__name__}_{constants.name}"
    dispatcher = numba.njit(variant, nogil=True, **_OPTIONS)
    enable_caching(dispatcher)
    return dispatcher


def aligned(size: int, dtype: Any) -> Array:
    """Scratch space that starts on a cache line. Zeros keep idle lanes off slow subnormals."""
    array = np.zeros(size + 16, dtype)
    start = -array.ctypes.data % 64 // array.itemsize
    return array[start : start + size]
