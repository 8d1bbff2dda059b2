"""What each command does. The docstrings of the public functions are the help."""

import importlib.metadata
from argparse import Namespace

import numpy as np
import pyarrow as pa

from fastkde import KDE, KDEBatch
from fastkde._api import estimate_of
from fastkde._api.access import with_settings
from fastkde._backends import cpu
from fastkde._backends.cpu.threads import usable_cores
from fastkde._util import cuda
from fastkde.cli import _evaluation, _groups, _writing
from fastkde.cli._comparison import print_comparison
from fastkde.cli._evaluation import Request
from fastkde.cli._fitting import by_axis, fitted, keywords_for
from fastkde.cli._loading import Rows, load_points, load_samples
from fastkde.cli._tables import Column, Table, is_text
from fastkde.cli._wording import fitting_to


def evaluate(options: Namespace) -> None:
    """The density at each point, as one more column."""
    _writing.check_output(options.output)
    samples, fit = fitted(options)
    if options.at is None and isinstance(fit, KDE) and estimate_of(fit).is_debiased:
        raise ValueError(f"{options.data}: is debiased, and so has no samples. Pass --at.")
    points = load_points(samples, options)
    request = Request(options.log, options.debias)
    if options.loo:
        values = _evaluation.left_out_scores(fit, request)
    elif isinstance(fit, KDEBatch) and points.labels is not None:
        values = _evaluation.in_own_groups(fit, samples, points, request)
    else:
        values = _evaluation.at_points(fit, points.coordinates, request)
    if options.at is None and options.dropna:
        values[samples.is_incomplete()] = np.nan  # also where only the weight is missing

    def rows(with_types: bool) -> Table:
        table = points.file.passed_through(with_types)
        if points.labels is not None:
            return table
        return _for_each_group(table, samples, options, with_types)

    _writing.write_results(rows, _result_name(options), values, options.output)


def grid(options: Namespace) -> None:
    """The density on a regular grid, one row per node."""
    _writing.check_output(options.output)
    samples, fit = fitted(options)
    names = samples.coordinates.column_names
    extent = by_axis(options.extent, samples, "--extent")
    if isinstance(extent, dict):
        extent = [extent.get(name, [None]) for name in names]
    if any(None in ends for ends in extent or []):
        raise ValueError("--extent: needs both ends for each column, as in 0:1,-5:5.")
    request = Request(options.log, options.debias)
    nodes, values = _evaluation.on_grid(fit, names, options.size, extent, request)

    def rows(with_types: bool) -> Table:
        return _for_each_group(nodes(), samples, options, with_types)

    _writing.write_results(rows, _result_name(options), values, options.output)


def _result_name(options: Namespace) -> str:
    return "log_density" if options.log else "density"


def _for_each_group(table: Table, samples: Rows, options: Namespace, with_types: bool) -> Table:
    """With groups, the rows once for each, after a column of its label."""
    if samples.labels is None:
        return table
    name, labels = _labels_of_groups(samples, options, with_types)
    groups, rows = np.indices((len(labels), len(table))).reshape(2, -1)
    return table.take(rows).add_column(0, name, labels.take(groups))


def _labels_of_groups(samples: Rows, options: Namespace, with_types: bool) -> tuple[str, Column]:
    """Their column's name, and each group's as that column would pass through."""
    name = samples.file.resolve(options.by)
    are_text = samples.labels is not None and is_text(samples.labels.type)
    column = samples.file.passed_column(name, with_types and not are_text)
    return name, column.take(_groups.first_rows(samples.labels))


def plot(options: Namespace) -> None:
    """A picture: a curve for one column, contours for two, a corner plot for more."""
    importlib.import_module("fastkde.plot")  # says what to install, if matplotlib is missing
    from fastkde.cli._drawing import write_picture

    write_picture(options)


def fit(options: Namespace) -> None:
    """A saved model, which eval, grid, plot and bandwidth accept in place of data."""
    _writing.check_model_file(options.output)
    _, kde = fitted(options)
    assert isinstance(kde, KDE)
    # A model keeps its settings, and whoever loads it may have no terminal.
    with_settings(kde.debiased() if options.debias else kde, progress=False).save(options.output)


def bandwidth(options: Namespace) -> None:
    """The bandwidth matrix H, as CSV."""
    samples, fit = fitted(options)
    columns = fit.H.reshape(-1, fit.d).T
    table = pa.table(list(columns), samples.coordinates.column_names)
    if isinstance(fit, KDEBatch):
        name, labels = _labels_of_groups(samples, options, with_types=False)
        table = table.add_column(0, name, labels.take(np.arange(len(fit)).repeat(fit.d)))
    _writing.print_table(table)


def print_version() -> None:
    print(f"fastkde {importlib.metadata.version('fastkde-engine')}")


def info(_: Namespace) -> None:
    """Which backends work here and, if one does not, why."""
    print_version()
    print(f"numpy  works: NumPy {np.__version__}")
    if cpu.fault():
        print(f"numba  unavailable: {cpu.fault()}")
    else:
        KDE([0.0], 1.0, backend="numba").pdf([0.0])
        version = importlib.metadata.version("numba")
        print(f"numba  works: Numba {version} on {usable_cores()} threads")
    if cuda.fault():
        print(f"cupy   unavailable: {cuda.fault()}")
    else:
        print(f"cupy   works: {cuda.description()}")


def compare(options: Namespace) -> None:
    """Time the backends side by side, with each one's error against the reference."""
    samples = load_samples(options)
    points = load_points(samples, options)
    keywords = keywords_for(samples, options)
    del keywords["progress"]  # a bar would be timed too
    with fitting_to(samples.file):
        print_comparison(samples.coordinates, points.coordinates, **keywords)
