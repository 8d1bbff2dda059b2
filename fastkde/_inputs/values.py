"""The values that `regress` smooths: one number, or one row of them, for each row of the data."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastkde._inputs import frames, reals
from fastkde._inputs.parsing import Names, ParsedArray, column_label, in_step
from fastkde._inputs.reals import Reader
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, namespace, to_device, to_host

_NO_COLUMNS = "values: has no columns. Pass at least one."


class ParsedValues(NamedTuple):
    columns: Coordinates  # (samples, k) and finite, where the samples live; maybe the caller's
    shape: tuple[int, ...]  # of one point's result


def as_values(values: Any, samples: ParsedArray, read: Reader) -> ParsedValues:
    """A series or a frame is aligned with the data by its index. Dropped rows are ignored."""
    if isinstance(values, str):
        raise TypeError(
            f"values: expected real numbers, got the text {values!r}. An estimate does not keep "
            f"its frame, so pass the column itself, as in frame[{values!r}]."
        )
    frame = frames.as_frame(values, "values")
    given = reals.numeric(values, "values") if frame is None else _side_by_side(frame)
    labelled = values if frame is None else frame
    array = in_step(given, labelled, samples, "values", ndim=2)
    if not array.size:
        raise ValueError(_NO_COLUMNS)

    table = to_device(array.reshape(len(array), -1), samples.coordinates.xp)
    columns = read(table if table.dtype == np.float32 else table.astype(float, copy=False), False)
    if not columns.is_finite:
        rows = in_step(np.arange(len(given)), labelled, samples, "values")
        raise _not_finite(columns.table, rows, None if frame is None else tuple(frame.labels))
    return ParsedValues(columns, array.shape[1:])


def check_in_range(columns: Coordinates, dtype: np.dtype[Any]) -> None:
    """Raises if results of this dtype would overflow, or lose their digits to underflow."""
    if dtype == np.float64:
        return
    limits = np.finfo(dtype)
    for size in np.abs(columns.extremes).max(axis=0).tolist():
        if size > float(limits.max) or 0 < size < float(limits.tiny):
            raise ValueError(
                f"values: their size of {size:g} is out of the range of {dtype}, which the result "
                "takes from the data and the points. Rescale them, or pass float64 points."
            )


def _side_by_side(frame: frames.Labelled) -> Array:
    columns = [
        reals.numeric(entry, f"values, column {label!r}")
        for label, entry in zip(frame.labels, frame.entries(), strict=True)
    ]
    if not columns:
        raise ValueError(_NO_COLUMNS)
    return np.stack(columns, axis=1)


def _not_finite(table: Array, rows: Array, names: Names) -> ValueError:
    """`rows` are the places, in what was given, of the table's."""
    xp = namespace(table)
    faults = to_host(xp.argwhere(~xp.isfinite(table)))
    row, column = faults[0].tolist()
    cause = "NaN" if math.isnan(table[row, column]) else "infinite"
    place = f"row {rows[row]}"
    if names is not None or table.shape[1] > 1:
        place += f", column {column_label(column, names)}"
    return ValueError(
        f"values: {place} is {cause} ({len(faults)} are not finite). "
        "Fill them, or drop those rows from the data too."
    )
