"""NumPy's functions, made to take and give device arrays as CuPy's do."""

import functools
import sys
from types import ModuleType

import numpy as np

from ._array import NAMES, forward

# How many leading arguments may not be Python sequences, where that is not one
_OPERANDS = {
    0: "column_stack concat concatenate dstack full hstack indices iscomplexobj isscalar ix_ ndim "
    "ravel_multi_index shape stack vstack",
    2: "bincount cholesky convolve digitize dot inner inv outer searchsorted solve tensordot vdot",
    3: "interp where",
}
_OPERAND_COUNTS = {name: count for count, names in _OPERANDS.items() for name in names.split()}
_GIVE_PYTHON_SCALARS = {"allclose", "array_equal", "array_equiv", "count_nonzero"}
_RAISE_IF_SINGULAR = {"cholesky", "inv", "solve"}
_UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")


def on_device(module, name):
    original = getattr(module, name)
    if isinstance(original, type):
        return original
    if not callable(original):
        raise AttributeError(f"cupy.{name} is not emulated")
    if isinstance(original, np.ufunc):
        ufunc = forward(original, operands=original.nin)
        for method in _UFUNC_METHODS:
            setattr(ufunc, method, forward(getattr(original, method)))
        return ufunc
    if name in _GIVE_PYTHON_SCALARS:
        original = _giving_arrays(original)
    if name in _RAISE_IF_SINGULAR:
        original = _giving_nan_if_singular(original)
    return forward(original, operands=_OPERAND_COUNTS.get(name, 1))


def _giving_arrays(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        return np.asarray(function(*args, **kwargs))

    return call


def _giving_nan_if_singular(function):
    """By default CuPy does not raise for a singular or indefinite matrix."""

    @functools.wraps(function)
    def call(*operands):
        try:
            return function(*operands)
        except np.linalg.LinAlgError:
            matrix = operands[0]
            if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
                raise
            return operands[-1] * np.nan

    return call


class Generator:
    """NumPy's numbers, not CuPy's, and only the methods that CuPy's generator has."""

    def __init__(self, seed=None):
        generator = np.random.default_rng(seed)
        for name in NAMES["Generator"]:
            setattr(self, name, forward(_giving_arrays(getattr(generator, name))))


def submodule(name):
    original = getattr(np, name)
    module = _new_submodule(name)
    for member in NAMES[name] & set(dir(original)):
        setattr(module, member, on_device(original, member))
    return module


def random_submodule():
    module = _new_submodule("random")
    module.Generator = Generator
    module.default_rng = Generator
    return module


def _new_submodule(name):
    module = ModuleType(f"{__package__}.{name}")
    sys.modules[module.__name__] = module
    return module
