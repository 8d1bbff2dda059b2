"""A saved model in the place of a file of data."""

import pyarrow as pa

from fastkde import KDE
from fastkde._api import estimate_of, samples_of
from fastkde._inputs.reals import as_integers
from fastkde.cli._loading import Rows
from fastkde.cli._reading import InputFile
from fastkde.cli._tables import Column, Naming, Source, along, unnamed
from fastkde.cli._text import TextOptions


def rows_of_model(kde: KDE, path: str) -> Rows:
    """Its samples, as if they were a file."""
    by_position = [unnamed(axis) for axis in range(kde.d)]
    names = by_position if kde.names is None else [str(name) for name in kde.names]
    table = pa.table(_exact_columns(kde), names)
    kept = samples_of(kde).kept
    if kept is not None:  # the rows that were dropped come back, empty
        table = table.take(pa.array(kept.cumsum() - 1, mask=~kept))
    were_made_up = all(name.removeprefix("column").isdecimal() for name in names)
    naming: Naming = "none" if were_made_up else "header"
    return Rows(InputFile(path, Source(table, naming), TextOptions()), table)


def _exact_columns(kde: KDE) -> list[Column]:
    """`kde.data` has one dtype, and so rounds times and large integers beside other numbers."""
    estimate = estimate_of(kde)
    exact = estimate.samples
    log_axes = [] if estimate.log_axes is None else estimate.log_axes.axes
    columns = []
    for axis, values in enumerate(kde.data.T):
        time_axis = samples_of(kde).time_axis(axis)
        if exact.residual is not None and axis not in log_axes:
            value = exact.value[:, axis]
            residual = exact.residual[:, axis]
            if time_axis is not None:
                values = time_axis.from_seconds(value, residual)
            elif residual.any():
                integers = as_integers(value, residual)
                values = values if integers is None else integers
        columns.append(along(values, time_axis))
    return columns
