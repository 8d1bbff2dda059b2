"""Arrays of real numbers from whatever holds them, with no digit lost."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastkde._inputs.frameworks import imported
from fastkde._model.coordinates import Coordinates, stored_dtype
from fastkde._util.arrays import Array, namespace, on_device

_DOUBLE_BYTES = 8
_EXACT_INTEGERS = 2**53  # float64 holds every integer below this
_EXACT_MULTIPLE = 2**11  # and every 64-bit integer that is a multiple of this

# From an (n, d) table whose numbers float64 holds, and whether they must be copied.
Reader: TypeAlias = Callable[[Array, bool], Coordinates]


def read_plainly(table: Array, copy: bool) -> Coordinates:
    return Coordinates(table.astype(stored_dtype(table), order="C", copy=copy))


class Exact(NamedTuple):
    """The numbers `value + residual`, of any shape. `value` is float64 if from `exact`."""

    value: Array
    residual: Array | None  # None where float64 holds them all
    dtype: np.dtype[Any]  # that they came in
    is_borrowed: bool = False  # `value` may be the caller's memory

    def coordinates(
        self, d: int, read: Reader = read_plainly, private: bool = False
    ) -> Coordinates:
        """`private` coordinates share no memory with what was given."""
        table = self.value.reshape(-1, d)
        copy = private and self.is_borrowed
        if self.residual is None:
            return read(table, copy)
        return Coordinates(read_plainly(table, copy).value, self.residual.reshape(-1, d))


def numeric(given: Any, argument: str) -> Array:
    """An array of real numbers in their own dtype, on the device if they were there.

    A missing value becomes NaN.
    """
    given = imported(given, argument)
    array = given if on_device(given) else _host_array(given, argument)
    if array.dtype.kind in "biuf":
        return array
    found = "text" if array.dtype.kind in "OSUT" else f"{array.dtype} values"
    are_times = array.dtype.kind in "mM"
    way_out = "Convert times with .astype('int64')." if are_times else "Convert or drop them."
    raise TypeError(f"{argument}: expected real numbers, got {found}. {way_out}")


def _host_array(given: Any, argument: str) -> Array:
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise _ragged(argument) from error
    if array.dtype == object and not any(isinstance(entry, str | bytes) for entry in array.flat):
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(
                f"{argument}: expected real numbers ({error}). Convert or drop the others."
            ) from error
    if np.ma.is_masked(given):
        return np.where(np.ma.getmaskarray(given), np.nan, array)
    return array


def _ragged(argument: str) -> ValueError:
    return ValueError(f"{argument}: the rows differ in length. Pass a rectangular array.")


def exact(given: Any, argument: str) -> Exact:
    """The numbers in float64 and in C order, with the digits that float64 would round away."""
    numbers = borrowed(given, argument)
    value = numbers.value.astype(np.float64, order="C", copy=False)
    return Exact(value, numbers.residual, numbers.dtype, is_borrowed=value is numbers.value)


def borrowed(given: Any, argument: str) -> Exact:
    """As `exact`, but a conversion that cannot round is left to a `Reader`."""
    array = numeric(given, argument)
    if array.dtype != np.float64 and array.itemsize >= _DOUBLE_BYTES:
        value, residual = _split(array, copy=True)
        return Exact(value, residual, array.dtype)
    residual = None
    if array is not given and array.dtype == np.float64 and _may_hide_integers(given):
        residual = _rounded_away(given, array)
    return Exact(array, residual, array.dtype, is_borrowed=True)


def exact_coordinates(array: Array, copy: bool) -> Coordinates:
    """From an (n, d) array of numbers."""
    value, residual = _split(array, copy)
    return Coordinates(value, residual)


def stacked(parts: list[Exact], axis: int, argument: str) -> Exact:
    """Parts of one shape, along a new axis."""
    if len({part.value.shape for part in parts}) > 1:
        raise _ragged(argument)
    value = np.stack([part.value for part in parts], axis=axis)
    dtype = np.result_type(*{part.dtype for part in parts})
    if all(part.residual is None for part in parts):
        return Exact(value, None, dtype)
    residuals = [
        np.zeros(part.value.shape) if part.residual is None else part.residual for part in parts
    ]
    return Exact(value, np.stack(residuals, axis=axis), dtype)


def _split(array: Array, copy: bool) -> tuple[Array, Array | None]:
    """Into a float64 value and a residual, which only 64-bit integers and long doubles can need."""
    xp = namespace(array)
    value = array.astype(np.float64, order="C", copy=copy)
    is_long_integer = array.dtype.kind in "iu" and array.itemsize == _DOUBLE_BYTES
    if is_long_integer and array.size and xp.abs(value).max() >= _EXACT_INTEGERS:
        remainder = array % _EXACT_MULTIPLE
        value = xp.asarray(array - remainder, np.float64, order="C")
        return value, xp.asarray(remainder, np.float64, order="C")
    if array.itemsize > _DOUBLE_BYTES:
        return value, np.asarray(np.nan_to_num(array - value), np.float64, order="C")
    return value, None


def _may_hide_integers(given: Any) -> bool:
    """NumPy turns integers into floats when they stand beside a float or a missing value."""
    arrow_type = getattr(given, "type", "")
    own_type = str(getattr(given, "dtype", arrow_type))
    return "float" not in own_type.lower() and own_type != "double"


def _rounded_away(given: Any, value: Array) -> Array | None:
    """What the entries of `given` have beyond their float64 values."""
    is_large = np.isfinite(value) & (np.abs(value) >= _EXACT_INTEGERS)
    if not is_large.any():
        return None
    if hasattr(given, "to_pylist"):
        given = given.to_pylist()
    elif value.ndim == 1:
        given = list(given)
    pairs = zip(np.array(given, dtype=object)[is_large], value[is_large], strict=True)
    residual = np.zeros(value.shape)
    residual[is_large] = [int(entry) - int(rounded) for entry, rounded in pairs]
    return residual if residual.any() else None
