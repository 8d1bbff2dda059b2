"""Arrays of real numbers from whatever holds them, with no digit lost."""

from typing import Any, NamedTuple

import numpy as np

from fastkde._inputs.frameworks import imported
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, namespace, on_device

_EXACT_INTEGERS = 2**53  # float64 holds every integer below this
_LOW_BITS = 2**11  # what float64 lacks of a 64-bit integer


class Exact(NamedTuple):
    """The numbers `high + low`, of any shape. `low` is None where float64 holds them all."""

    high: Array
    low: Array | None
    dtype: np.dtype[Any]  # that they came in

    def rows(self, d: int) -> Coordinates:
        return Coordinates(
            self.high.reshape(-1, d), None if self.low is None else self.low.reshape(-1, d)
        )


def numeric(value: Any, argument: str) -> Array:
    """`value` as an array of real numbers in its own dtype, on the device if it was there. NaN is a missing value."""
    value = imported(value, argument)
    array = value if on_device(value) else _host_array(value, argument)
    if array.dtype.kind not in "biuf":
        way_out = (
            "Convert times with .astype('int64')."
            if array.dtype.kind in "mM"
            else "Convert or drop them."
        )
        found = "text" if array.dtype.kind in "OSUT" else f"{array.dtype} values"
        raise TypeError(f"{argument}: expected real numbers, got {found}. {way_out}")
    return array


def _host_array(value: Any, argument: str) -> Array:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"{argument}: the rows differ in length. Pass a rectangular array."
        ) from error
    if array.dtype == object and not any(isinstance(entry, str | bytes) for entry in array.flat):
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(
                f"{argument}: expected real numbers ({error}). Convert or drop the others."
            ) from error
    if np.ma.is_masked(value):
        return np.where(np.ma.getmaskarray(value), np.nan, array)
    return array


def exact(value: Any, argument: str, copy: bool = False) -> Exact:
    """`value` in C order, with the digits that float64 would round away."""
    array = numeric(value, argument)
    high, low = _split(array, copy)
    if array.dtype == np.float64 and array is not value and _may_hide_integers(value):
        low = _rounded_away(value, high)
    return Exact(high, low, array.dtype)


def exact_rows(array: Array, copy: bool) -> Coordinates:
    """From an (n, d) array of numbers."""
    return Coordinates(*_split(array, copy))


def side_by_side(columns: list[Exact]) -> Exact:
    """Columns of one shape along a new last axis."""
    high = np.stack([column.high for column in columns], axis=-1)
    low = None
    if any(column.low is not None for column in columns):
        lows = [
            np.zeros_like(column.high) if column.low is None else column.low for column in columns
        ]
        low = np.stack(lows, axis=-1)
    return Exact(high, low, np.result_type(*(column.dtype for column in columns)))


def _split(array: Array, copy: bool) -> tuple[Array, Array | None]:
    xp = namespace(array)
    high = array.astype(np.float64, order="C", copy=copy)
    is_long_integer = array.dtype.kind in "iu" and array.itemsize == 8
    if is_long_integer and array.size and xp.abs(high).max() >= _EXACT_INTEGERS:
        low = array % _LOW_BITS
        return xp.asarray(array - low, np.float64, order="C"), xp.asarray(
            low, np.float64, order="C"
        )
    if array.itemsize > 8:
        return high, np.asarray(np.nan_to_num(array - high), np.float64, order="C")
    return high, None


def _may_hide_integers(value: Any) -> bool:
    """NumPy turns integers into floats when they stand beside a float or a missing value."""
    own_type = str(getattr(value, "dtype", getattr(value, "type", "")))
    return "float" not in own_type.lower() and own_type != "double"


def _rounded_away(value: Any, high: Array) -> Array | None:
    """What the entries of `value` have beyond their float64 values."""
    large = np.isfinite(high) & (np.abs(high) >= _EXACT_INTEGERS)
    if not large.any():
        return None
    if hasattr(value, "to_pylist"):
        value = value.to_pylist()
    elif high.ndim == 1:
        value = list(value)
    entries = np.array(value, dtype=object)[large]
    low = np.zeros(high.shape)
    low[large] = [
        int(entry) - int(rounded) for entry, rounded in zip(entries, high[large], strict=True)
    ]
    return low if low.any() else None
