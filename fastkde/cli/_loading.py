"""The samples and the points that a command's options name."""

from argparse import Namespace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastkde._util.arrays import Array
from fastkde.cli import _groups
from fastkde.cli._reading import InputFile
from fastkde.cli._sources import is_model
from fastkde.cli._tables import (
    STANDARD_INPUT,
    Column,
    Table,
    is_text,
)
from fastkde.cli._text import TextOptions


class Rows(NamedTuple):
    """Samples or points, and the file that they are in."""

    file: InputFile
    coordinates: Table  # under the samples' names
    labels: Column | None = None  # of each row's group
    weights: Column | None = None
    counts: Column | None = None

    def is_incomplete(self) -> Array:
        """Which of them have a missing value."""
        columns = [*self.coordinates.columns, self.labels, self.weights, self.counts]
        masks = [column.is_null(nan_is_null=True) for column in columns if column is not None]
        return np.any([np.asarray(mask) for mask in masks], axis=0)


def load_samples(options: Namespace) -> Rows:
    """From a file of data. They are complete, unless `--dropna` is to leave some out."""
    if is_model(options.data):
        raise ValueError(f"{options.data}: is a saved model, and this command needs data.")
    file = _opened(
        options.data, _text_options(options), options, keep_empty_rows=bool(options.dropna)
    )
    by, weights, counts = (
        None if given is None else file.resolve(given)
        for given in (options.by, options.weights, options.counts)
    )
    if options.columns:
        # The labels are no axis, as for a `KDEBatch`.
        names = [name for name in map(file.resolve, options.columns) if name != by]
        if not names:
            raise ValueError(f"--columns: has only {by!r}, which --by takes. Add one to estimate.")
    else:
        names = file.default_names(besides=(by, weights, counts))
        others = [name for name in file.names if name not in (*names, by, weights, counts)]
        left_out = f"; left out: {', '.join(others)}" if others else ""
        options.notes.append(f"using columns {', '.join(names)}{left_out}")

    def complete(columns: Table) -> Table:
        file.check_complete(columns, allow_missing=bool(options.dropna))
        return columns

    samples = Rows(
        file,
        coordinates=complete(file.columns(names)),
        weights=None if weights is None else complete(file.columns([weights]))[weights],
        counts=None if counts is None else complete(file.columns([counts]))[counts],
        labels=None if by is None else complete(pa.table({by: file.labels(by)}))[by],
    )
    return _with_drops_noted(samples, options.notes) if options.dropna else samples


def _with_drops_noted(samples: Rows, notes: list[str]) -> Rows:
    """A group goes with its last row, where a `KDEBatch` would refuse it."""
    is_dropped = samples.is_incomplete()
    notes.append(f"dropped {is_dropped.sum()} of {len(is_dropped)} rows for a missing value")
    if samples.labels is None or not is_dropped.any():
        return samples
    labels, emptied = _groups.without_rows(samples.labels, is_dropped)
    if emptied:
        notes.append(f"no row is left in the group(s) {emptied}")
    return samples._replace(labels=labels)


def load_points(samples: Rows, options: Namespace) -> Rows:
    """They have labels if their file has the column of `--by`."""
    if options.at is None:
        return samples
    if options.at == options.data == STANDARD_INPUT:
        raise ValueError("--at: standard input holds the data already.")
    text_options = _text_options(options)._replace(skip=0)
    file = _opened(options.at, text_options, options, keep_empty_rows=True)
    by = None if samples.labels is None else samples.file.resolve(options.by)
    wanted = samples.coordinates.column_names
    if _are_matched_by_name(file, samples.file):
        names = [file.resolve(name, by_position=False) for name in wanted]
    else:
        if file.naming == "comment":  # so that the output is not headed by a remark
            file = file.without_names()
        names, by = _by_position(file, samples, by)
    coordinates = file.columns(names).rename_columns(wanted)
    if samples.labels is None or by not in file.names:
        return Rows(file, coordinates)
    return Rows(file, coordinates, file.labels(by, as_text=is_text(samples.labels.type)))


def _text_options(options: Namespace) -> TextOptions:
    return TextOptions(**{field: getattr(options, field) for field in TextOptions._fields})


def _opened(path: str, text: TextOptions, options: Namespace, keep_empty_rows: bool) -> InputFile:
    file = InputFile.open(path, text, keep_empty_rows)
    options.notes += [f"{file.name}: left out {part}" for part in file.left_out]
    return file


def _are_matched_by_name(points: InputFile, data: InputFile) -> bool:
    """A comment's words count as names only if the other file has one of them."""
    namings = {points.naming, data.naming}
    share_a_name = not set(points.names).isdisjoint(data.names)
    return namings == {"header"} or ("none" not in namings and share_a_name)


def _by_position(points: InputFile, samples: Rows, by: str | None) -> tuple[list[str], str | None]:
    """The points have either all of the data file's columns, or those that are used.

    Also gives their column of labels, which they have only in the first case.
    """
    wanted = samples.coordinates.column_names
    all_names = samples.file.names
    has_times = any(pa.types.is_temporal(kind) for kind in samples.coordinates.schema.types)
    names = points.coordinate_names() if has_times else points.default_names()
    if by is not None and len(points.names) == len(all_names):
        names = points.names
    if len(names) == len(all_names):
        in_points = dict(zip(all_names, names, strict=True))
        return [in_points[name] for name in wanted], None if by is None else in_points[by]
    if len(names) != len(wanted):
        raise ValueError(
            f"{points.name}: has {len(names)} numeric columns, and the data have {len(wanted)}."
        )
    return names, None
