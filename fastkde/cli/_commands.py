"""What each command does. The docstrings of the public functions are the help."""

import csv
import importlib.metadata
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from fastkde._api.kde import KDE
from fastkde._backends import cpu
from fastkde._backends.cpu.threads import usable_cores
from fastkde._util import cuda
from fastkde._util.files import replacing
from fastkde.cli._comparison import print_comparison
from fastkde.cli._loading import Data, fit, load_data, load_points
from fastkde.cli._tables import Columns, OutputTable
from fastkde.cli._writing import as_text_cell, check_output, write_table

_KIND_BY_DIMENSION = {1: "curve", 2: "contours"}
_LOG_AXIS_LIMITS = np.array([1e-5, 2])  # as multiples of the linear axis's top
_DOTS_PER_INCH = 150


def evaluate(options: Namespace) -> None:
    """The density at each point, as one more column."""
    check_output(options.output)
    data = load_data(options)
    kde = fit(data, options)
    file, points = load_points(data, options)
    values = kde.logpdf(points) if options.log else kde.pdf(points)
    write_table(file.as_read(), _result_name(options), values, options.output)


def grid(options: Namespace) -> None:
    """The density on a regular grid, one row per node."""
    check_output(options.output)
    if any(None in ends for ends in options.extent or []):
        raise ValueError("--extent: needs both ends for each column, as in 0:1,-5:5.")
    data = load_data(options)
    kde = fit(data, options)
    axes, density = kde.grid(options.size, options.extent)
    coordinates = [mesh.ravel() for mesh in np.meshgrid(*axes, indexing="ij")]
    nodes = Columns(zip(data.samples, coordinates, strict=True))
    # A grid's tails are accurate only beside a sample's peak, which is too little for logarithms.
    values = kde.logpdf(nodes) if options.log else density.ravel()
    write_table(OutputTable(nodes.columns, nodes), _result_name(options), values, options.output)


def _result_name(options: Namespace) -> str:
    return "log_density" if options.log else "density"


def plot(options: Namespace) -> None:
    """A picture: a curve for one column, contours for two, a corner plot for more."""
    importlib.import_module("fastkde.plot")  # says what to install, if matplotlib is missing
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    file_type = Path(options.output).suffix.removeprefix(".").lower()
    if file_type not in plt.figure().canvas.get_supported_filetypes():
        raise ValueError(
            f"{options.output}: is not a kind of picture that matplotlib writes. "
            "Use .png, .pdf or .svg."
        )
    _draw(load_data(options), options)
    with replacing(options.output) as draft:
        plt.savefig(draft, format=file_type, dpi=_DOTS_PER_INCH, bbox_inches="tight")
    plt.close("all")


def _draw(data: Data, options: Namespace) -> None:
    import matplotlib.pyplot as plt

    from fastkde import plot as pictures

    kind = options.kind or _KIND_BY_DIMENSION.get(len(data.samples), "corner")
    if options.log and kind not in ("curve", "scatter"):
        raise ValueError(
            f"--log: applies to a curve or a scatter, as {kind} are drawn at probabilities. "
            "Try --kind scatter."
        )
    if kind == "corner":
        # Each panel chooses its own bandwidth, so none is selected for the whole.
        whole = KDE(data.samples, 1.0, backend=options.backend, **data.keywords)
        pictures.corner(whole, bandwidth=options.bandwidth, form=options.form)
    elif kind == "contours":
        pictures.contours(fit(data, options))
    elif kind == "scatter":
        style: dict[str, Any] = {"norm": "log"} if options.log else {}
        pictures.scatter(fit(data, options), **style)
    else:
        pictures.curve(fit(data, options))
        if options.log:
            axes = plt.gca()
            _, top = axes.get_ylim()
            axes.set_ylim(top * _LOG_AXIS_LIMITS)
            axes.set_yscale("log")


def bandwidth(options: Namespace) -> None:
    """The bandwidth matrix H, as CSV."""
    data = load_data(options)
    matrix = fit(data, options).H
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(as_text_cell(name) for name in data.samples)
    writer.writerows(matrix.tolist())


def info(_: Namespace) -> None:
    """Which backends work here and, if one does not, why."""
    print(f"fastkde {importlib.metadata.version('fastkde-engine')}")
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
    data = load_data(options)
    _, points = load_points(data, options)
    print_comparison(data.samples, points, options.bandwidth, options.form, **data.keywords)
