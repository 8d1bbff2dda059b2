"""The values that `regress` smooths: one number, or one row of them, for each row of the data."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastkde._inputs import frames, labels, reals
from fastkde._inputs.parsing import Names, ParsedArray, column_label
from fastkde._inputs.reals import Reader
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, namespace, to_device, to_host


class ParsedValues(NamedTuple):
    columns: Coordinates  # (samples, k) and finite, where the samples live; maybe the caller's
    shape: tuple[int, ...]  # of one point's result


def as_values(values: Any, samples: ParsedArray, read: Reader) -> ParsedValues:
    """A series or a frame is aligned with the data by its index."""
    frame = frames.as_frame(values, "values")
    array = reals.numeric(values, "values") if frame is None else _side_by_side(frame)
    _check_shape(array.shape, len(samples.coordinates))
    rows = labels.row_order(values if frame is None else frame, samples.index, "values")

    xp = samples.coordinates.xp
    table = to_device(array.reshape(len(array), -1), xp)
    if rows is not None:
        table = table[to_device(rows, xp)]
    columns = read(table if table.dtype == np.float32 else table.astype(float, copy=False), False)
    if not columns.is_finite:
        raise _not_finite(columns.table, rows, None if frame is None else tuple(frame.labels))
    return ParsedValues(columns, array.shape[1:])


def _side_by_side(frame: frames.Labelled) -> Array:
    columns = [
        reals.numeric(entry, f"values, column {label!r}")
        for label, entry in zip(frame.labels, frame.entries(), strict=True)
    ]
    if not columns:
        raise ValueError("values: the frame has no columns. Pass at least one.")
    return np.stack(columns, axis=1)


def _check_shape(shape: tuple[int, ...], n: int) -> None:
    if len(shape) in (1, 2) and shape[0] == n and math.prod(shape):
        return
    advice = " Should you transpose them?" if len(shape) == 2 and shape[1] == n else ""
    raise ValueError(
        f"values: expected shape ({n},) or ({n}, k), with a row for each of the data's and at "
        f"least one column; got {shape}.{advice}"
    )


def _not_finite(table: Array, rows: Array | None, names: Names) -> ValueError:
    """`rows` are the places, in what was given, of the table's."""
    xp = namespace(table)
    faults = to_host(xp.argwhere(~xp.isfinite(table)))
    row, column = faults[0].tolist()
    cause = "NaN" if math.isnan(table[row, column]) else "infinite"
    place = f"row {row if rows is None else int(rows[row])}"
    if names is not None or table.shape[1] > 1:
        place += f", column {column_label(column, names)}"
    return ValueError(
        f"values: {place} is {cause} ({len(faults)} are not finite). "
        "Fill them, or drop those rows from the data too."
    )
