"""The estimate that a command's options describe: fitted to data, or read from a saved model."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from fastkde import KDE, KDEBatch, load
from fastkde._api.access import with_settings
from fastkde.cli._loading import Rows, load_samples
from fastkde.cli._models import rows_of_model
from fastkde.cli._sources import is_model
from fastkde.cli._wording import fitting_to

# Options that `KDE` takes under the same names. None leaves one to its default.
_AS_GIVEN = ("bandwidth", "form", "adjust", "kernel", "n_eff", "adaptive", "rtol")
_DESCRIBING_DATA = (
    "columns",
    "weights",
    "counts",
    "by",
    "dropna",
    "bounds",
    "periodic",
    "log_axes",
)
_FIXED_IN_A_MODEL = (*_DESCRIBING_DATA, *_AS_GIVEN)


def keywords_for(samples: Rows, options: Namespace) -> dict[str, Any]:
    """For `KDE`, `KDEBatch` and the plots."""
    keywords = {name: getattr(options, name) for name in _AS_GIVEN} | {
        "by": samples.labels,
        "weights": samples.weights,
        "counts": samples.counts,
        "bounds": by_axis(options.bounds, samples, "--bounds"),
        "periodic": _axes(options.periodic or (), samples, "--periodic"),
        "log": _axes(options.log_axes or (), samples, "--log-axes"),
        "dropna": bool(options.dropna),
        "backend": options.backend,
        "progress": sys.stderr.isatty(),
    }
    return {name: value for name, value in keywords.items() if value is not None}


def by_axis(intervals: Any, samples: Rows, flag: str) -> Any:
    """If they go by the names or positions of the file's columns, then under the axes' names."""
    if not isinstance(intervals, dict):
        return intervals
    return dict(zip(_axes(intervals, samples, flag), intervals.values(), strict=True))


def _axes(columns: Iterable[str], samples: Rows, flag: str) -> list[str]:
    in_use = samples.coordinates.column_names
    names = [samples.file.resolve(column) for column in columns]
    for name in names:
        if name not in in_use:
            raise ValueError(f"{flag}: {name!r} is not among the columns {', '.join(in_use)}.")
    return names


def fitted(options: Namespace) -> tuple[Rows, KDE | KDEBatch]:
    if is_model(options.data):
        kde = load_model(options)
        return rows_of_model(kde, options.data), kde
    samples = load_samples(options)
    estimator = KDE if samples.labels is None else KDEBatch
    keywords = keywords_for(samples, options)
    with fitting_to(samples.file):
        return samples, estimator(samples.coordinates, **keywords)


def load_model(options: Namespace) -> KDE:
    for name in _FIXED_IN_A_MODEL:
        if getattr(options, name) is not None:
            raise ValueError(
                f"--{name.replace('_', '-')}: does not apply to {options.data}, which is a saved "
                "model. Give it to fastkde fit."
            )
    settings: dict[str, Any] = {"progress": sys.stderr.isatty()}
    if options.backend is not None:
        settings["backend"] = options.backend
    return with_settings(load(options.data), **settings)
