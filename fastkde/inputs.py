"""Conversion and validation of what users pass in."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastkde.arrays import Array, moved, namespace, on_device, to_host
from fastkde.rows import Rows

TIGHTEST_RTOL = 1e-13
Names = tuple[Hashable, ...] | None


@dataclass(frozen=True)
class Table:
    """Rows as the user gave them."""

    rows: Rows
    dtype: np.dtype[Any]
    names: Names
    shape: tuple[int, ...]  # of one value per row


def numeric(value: Any, argument: str) -> Array:
    """`value` as an array of real numbers in its own dtype, on the device if it was there."""
    if on_device(value):
        array = value
    else:
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{argument}: the rows differ in length. Pass a rectangular array.") from error
        if array.dtype == object and not any(isinstance(entry, str | bytes) for entry in array.flat):
            array = _objects_as_numbers(array, argument)
        if np.ma.is_masked(value):
            array = np.where(np.ma.getmaskarray(value), np.nan, array)
    if array.dtype.kind not in "biuf":
        way_out = "Convert times with .astype('int64')." if array.dtype.kind in "mM" else "Convert or drop them."
        found = "text" if array.dtype.kind in "OSUT" else f"{array.dtype} values"
        raise TypeError(f"{argument}: expected real numbers, got {found}. {way_out}")
    return array


def _objects_as_numbers(array: Array, argument: str) -> Array:
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{argument}: expected real numbers ({error}). Convert or drop the others.") from error


def _exact_rows(array: Array, copy: bool) -> Rows:
    xp = namespace(array)
    high = array.astype(np.float64, order="C", copy=copy)
    if array.dtype.kind in "iu" and array.itemsize == 8 and array.size and xp.abs(high).max() >= 2**53:
        low = array % 2048
        return Rows((array - low).astype(np.float64, order="C"), low.astype(np.float64, order="C"))
    if array.itemsize > 8:
        return Rows(high, np.nan_to_num(array - high).astype(np.float64, order="C"))
    return Rows(high)


def _column_names(value: Any) -> Names:
    return tuple(value.columns) if hasattr(value, "columns") else None


def _frame(frame: Any, names: tuple[Hashable, ...], argument: str) -> Table:
    """Column by column, as one array would round large integers that stand beside floats."""
    if not names or len(set(names)) < len(names):
        raise ValueError(f"{argument}: needs at least one column, each with a name of its own; got {names}.")
    columns = [numeric(frame[name], f"{argument}, column {name!r}") for name in names]
    parts = [_exact_rows(column[:, None], copy=False) for column in columns]
    low = None
    if any(part.low is not None for part in parts):
        low = np.hstack([np.zeros_like(part.high) if part.low is None else part.low for part in parts])
    rows = Rows(np.hstack([part.high for part in parts]), low)
    return Table(rows, np.result_type(*columns), names, (len(rows),))


def as_samples(data: Any) -> Table:
    """A private, finite copy of the samples."""
    if (names := _column_names(data)) is not None:
        table = _frame(data, names, "data")
    else:
        array = numeric(data, "data")
        if array.ndim not in (1, 2):
            raise ValueError(f"data: expected shape (n, d), or (n,) in one dimension; got {array.shape}.")
        rows = _exact_rows(array[:, None] if array.ndim == 1 else array, copy=True)
        name = getattr(data, "name", None)
        table = Table(rows, array.dtype, (name,) if name else None, (len(rows),))
    high = table.rows.high
    if high.size == 0:
        raise ValueError(f"data: is empty, with shape {high.shape}. Pass at least one sample and one column.")
    if not np.isfinite(table.rows.extremes).all():
        faults = to_host(namespace(high).argwhere(~namespace(high).isfinite(high)))
        row, column = faults[0]
        raise ValueError(
            f"data: row {row}, column {column_label(column, table.names)} is "
            f"{'NaN' if math.isnan(high[row, column]) else 'infinite'} ({len(faults)} values are not finite). "
            "Drop or fill those rows."
        )
    return table


def column_label(column: int, names: Names) -> str:
    return str(column) if names is None else repr(names[column])


def as_points(points: Any, samples: Table, argument: str = "points") -> Table:
    """Points with the samples' columns. They may share memory with the caller's array."""
    d, given = samples.rows.d, _column_names(points)
    if given is not None and samples.names is not None:
        if missing := [name for name in samples.names if name not in given]:
            raise ValueError(f"{argument}: lacks the data's columns {missing}. Add them, or pass an array.")
        return _frame(points, samples.names, argument)
    if given is not None and len(given) == d:
        return _frame(points, given, argument)
    array = numeric(points, argument)
    if (d == 1 and array.ndim < 2) or array.shape == (0,):
        shape = array.shape
    elif array.shape[-1:] == (d,):
        shape = array.shape[:-1]
    else:
        culprit = argument if array.shape[:1] == (d,) else "data"
        raise ValueError(
            f"{argument}: shape {array.shape} does not match data of {len(samples.rows)} samples in {d} "
            f"dimensions, which needs (..., {d}). Rows are observations: should you transpose the {culprit}?"
        )
    return Table(_exact_rows(array.reshape(-1, d), copy=False), array.dtype, None, shape)


def as_per_sample(values: Any, samples: Rows, argument: str) -> Array:
    """One finite, non-negative float64 for each sample, where the samples live."""
    array = numeric(values, argument)
    if array.shape != (len(samples),):
        raise ValueError(f"{argument}: expected shape ({len(samples)},), one for each sample; got {array.shape}.")
    xp = namespace(samples.high)
    array = moved(array, xp).astype(np.float64)
    if not (array.min() >= 0 and array.max() < np.inf):
        row = int(xp.argmin(xp.isfinite(array) & (array >= 0)))
        cause = "negative" if array[row] < 0 else "not finite"
        raise ValueError(f"{argument}: row {row} is {cause} ({array[row]}). Correct or drop that row.")
    return array


def as_weights(weights: Any, samples: Rows) -> Array | None:
    if weights is None:
        return None
    array = as_per_sample(weights, samples, "weights")
    if not array.any():
        raise ValueError("weights: all are zero. At least one must be positive.")
    return array


def as_tolerances(rtol: Any, atol: Any, samples: Table) -> tuple[float, float]:
    if rtol is None:
        rtol = 1e-4 if samples.dtype == np.float32 else 1e-6
    for argument, value in (("rtol", rtol), ("atol", atol)):
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{argument}: expected a number, got {value!r}.")
    if not (rtol == 0 or TIGHTEST_RTOL <= rtol < 1):
        raise ValueError(f"rtol: expected {TIGHTEST_RTOL} <= rtol < 1, or 0 to sum every pair; got {rtol}.")
    if not 0 <= atol < math.inf:
        raise ValueError(f"atol: expected a finite number, zero or more; got {atol}.")
    return float(rtol), float(atol)


def as_count(value: Any, argument: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{argument}: expected an integer, got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{argument}: expected at least {least}, got {value}.")
    return int(value)
