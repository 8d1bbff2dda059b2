"""The samples and the points that a command's options name."""

import sys
from argparse import Namespace
from typing import Any, NamedTuple

from fastkde._api.kde import KDE
from fastkde.cli._reading import InputFile
from fastkde.cli._tables import Columns
from fastkde.cli._text import TextOptions


class Data(NamedTuple):
    file: InputFile
    samples: Columns
    keywords: dict[str, Any]  # for `KDE`, all but the backend


def load_data(options: Namespace) -> Data:
    file = InputFile(options.data, _text_options(options, options.skip))
    _note_left_out(file, options)
    weights_name = file.resolve(options.weights) if options.weights else None
    if options.columns:
        names = [file.resolve(name) for name in options.columns]
    else:
        names = file.numeric_names(besides=weights_name)
        others = [name for name in file.names if name not in (*names, weights_name)]
        left_out = f"; left out: {', '.join(others)}" if others else ""
        options.notes.append(f"using columns {', '.join(names)}{left_out}")
    samples = file.columns(names)
    keywords = {
        "kernel": options.kernel,
        "weights": file.columns([weights_name])[weights_name] if weights_name else None,
        "bounds": options.bounds,
        "periodic": [file.resolve(name) for name in options.periodic],
        "rtol": options.rtol,
    }
    return Data(file, samples, keywords)


def fit(data: Data, options: Namespace) -> KDE:
    return KDE(
        data.samples,
        options.bandwidth,
        form=options.form,
        backend=options.backend,
        progress=sys.stderr.isatty(),
        **data.keywords,
    )


def load_points(data: Data, options: Namespace) -> tuple[InputFile, Columns]:
    """The file of points, and its coordinates under the samples' names."""
    if options.at is None:
        return data.file, data.samples
    text_options = _text_options(options, skip=0)
    file = InputFile(options.at, text_options, holds_points=True)
    _note_left_out(file, options)
    if _are_matched_by_name(file, data.file):
        names = [file.resolve(name, by_position=False) for name in data.samples]
    else:
        if file.naming == "comment":  # so that the output is not headed by a remark
            file = InputFile(options.at, text_options._replace(header=False), holds_points=True)
        names = _names_by_position(file, data)
    coordinates = file.columns(names)
    return file, Columns(zip(data.samples, coordinates.values(), strict=True))


def _text_options(options: Namespace, skip: int) -> TextOptions:
    return TextOptions(
        delimiter=options.delimiter,
        decimal=options.decimal,
        header=options.header,
        comments=options.comments,
        encoding=options.encoding,
        skip=skip,
    )


def _note_left_out(file: InputFile, options: Namespace) -> None:
    options.notes += [f"{file.path}: left out {part}" for part in file.left_out]


def _are_matched_by_name(points: InputFile, data: InputFile) -> bool:
    """A comment's words count as names only if the other file has one of them."""
    namings = {points.naming, data.naming}
    share_a_name = not set(points.names).isdisjoint(data.names)
    return namings == {"header"} or ("none" not in namings and share_a_name)


def _names_by_position(points: InputFile, data: Data) -> list[str]:
    """The points have either all of the data file's columns, or those that are used."""
    names = points.numeric_names()
    if len(names) == len(data.file.names):
        return [names[data.file.names.index(name)] for name in data.samples]
    if len(names) != len(data.samples):
        raise ValueError(
            f"{points.path}: has {len(names)} numeric columns, "
            f"and the data have {len(data.samples)}."
        )
    return names
