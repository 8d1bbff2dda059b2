"""What each command does. The docstrings are the help."""

import csv
import importlib.metadata
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from fastkde._api.kde import KDE, select_bandwidth
from fastkde._backends import cpu
from fastkde._backends.cpu.threads import usable_cores
from fastkde._util import cuda
from fastkde._util.files import replacing
from fastkde.cli._comparison import print_comparison
from fastkde.cli._layout import TextOptions
from fastkde.cli._reading import Sheet
from fastkde.cli._tables import Columns, Rows
from fastkde.cli._writing import as_text_cell, check_output, write_table


def _sheet(path: str, options: Namespace, skip: int = 0) -> Sheet:
    return Sheet(
        path,
        TextOptions(options.delimiter, options.decimal, options.header, options.encoding, skip),
    )


def _samples(options: Namespace) -> tuple[Sheet, Columns, dict[str, Any]]:
    """The file, its coordinates, and the keywords for `KDE`."""
    sheet = _sheet(options.data, options, options.skip)
    weight = options.weights and sheet.resolve(options.weights)
    names = (
        [sheet.resolve(name) for name in options.columns]
        if options.columns
        else sheet.numeric_names(weight)
    )
    samples = sheet.columns(names)
    if not options.columns:
        others = [name for name in sheet.names if name not in (*names, weight)]
        left_out = f"; left out: {', '.join(others)}" if others else ""
        options.notes.append(f"using columns {', '.join(names)}{left_out}")
    keywords = {
        "kernel": options.kernel,
        "weights": weight and sheet.columns([weight])[weight],
        "bounds": options.bounds,
        "periodic": [sheet.resolve(name) for name in options.periodic],
        "rtol": options.rtol,
        "backend": getattr(options, "backend", "auto"),
    }
    return sheet, samples, keywords


def _fitted(options: Namespace) -> tuple[Sheet, Columns, KDE]:
    sheet, samples, keywords = _samples(options)
    return sheet, samples, KDE(samples, options.bandwidth, **keywords, progress=sys.stderr.isatty())


def _points(options: Namespace, sheet: Sheet, samples: Columns) -> tuple[Sheet, Columns]:
    """Matched by name where both files have names, else by position."""
    if options.at is None:
        return sheet, samples
    other = _sheet(options.at, options)
    if other.named and sheet.named:
        names = [other.resolve(name, by_position=False) for name in samples]
    elif len(names := other.numeric_names(None)) == len(sheet.names):
        names = [names[sheet.names.index(name)] for name in samples]
    elif len(names) != len(samples):
        raise ValueError(
            f"{options.at}: has {len(names)} numeric columns, and the data have {len(samples)}."
        )
    return other, Columns(
        zip(samples, other.columns(names, allow_missing=True).values(), strict=True)
    )


def evaluate(options: Namespace) -> None:
    """The density at each point, as one more column."""
    check_output(options.output)
    sheet, samples, kde = _fitted(options)
    sheet, points = _points(options, sheet, samples)
    values = kde.logpdf(points) if options.log else kde.pdf(points)
    write_table(
        sheet.as_read(), "log_density" if options.log else "density", values, options.output
    )


def grid(options: Namespace) -> None:
    """The density on a regular grid, one row per node."""
    check_output(options.output)
    _, samples, kde = _fitted(options)
    if options.extent and None in np.ravel(options.extent):
        raise ValueError("--extent: needs both ends for each column, as in 0:1,-5:5.")
    axes, density = kde.grid(options.size, options.extent)
    nodes = Columns(
        zip(samples, (axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")), strict=True)
    )
    # A grid's tails are accurate only beside a sample's peak, which is not enough for their logarithms.
    values = kde.logpdf(nodes) if options.log else density.ravel()
    write_table(
        Rows(nodes.columns, nodes),
        "log_density" if options.log else "density",
        values,
        options.output,
    )


def plot(options: Namespace) -> None:
    """A picture: a curve for one column, contours for two, a corner plot for more."""
    from fastkde import plot as pictures  # says what to install, if matplotlib is missing

    plt = importlib.import_module("matplotlib.pyplot")
    plt.switch_backend("agg")
    if (
        format_ := Path(options.output).suffix[1:].lower()
    ) not in plt.figure().canvas.get_supported_filetypes():
        raise ValueError(
            f"{options.output}: is not a kind of picture that matplotlib writes. Use .png, .pdf or .svg."
        )
    _, samples, keywords = _samples(options)
    kind = options.kind or {1: "curve", 2: "contours"}.get(len(samples), "corner")
    if options.log and kind not in ("curve", "scatter"):
        raise ValueError(
            f"--log: applies to a curve or a scatter, as {kind} are drawn at probabilities. Try --kind scatter."
        )
    if kind == "corner":
        pictures.corner(KDE(samples, 1.0, **keywords), bandwidth=options.bandwidth)
    else:
        style = {"norm": "log"} if options.log and kind == "scatter" else {}
        getattr(pictures, kind)(
            KDE(samples, options.bandwidth, **keywords, progress=sys.stderr.isatty()), **style
        )
        if options.log and kind == "curve":
            axes = plt.gca()
            axes.set_ylim(axes.get_ylim()[1] * np.array([1e-5, 2]))
            axes.set_yscale("log")
    with replacing(options.output) as draft:
        plt.savefig(draft, format=format_, dpi=150, bbox_inches="tight")
    plt.close("all")


def bandwidth(options: Namespace) -> None:
    """The bandwidth matrix H, as CSV."""
    _, samples, keywords = _samples(options)
    if options.form == "full":
        matrix = KDE(samples, options.bandwidth, **keywords).H
    elif (
        not isinstance(options.bandwidth, str)
        or options.bounds
        or options.periodic
        or options.backend != "auto"
    ):
        raise ValueError(
            "--form: needs a rule's name as --bandwidth, and goes with none of --bounds, --periodic and --backend."
        )
    else:
        matrix = select_bandwidth(
            samples,
            options.bandwidth,
            weights=keywords["weights"],
            form=options.form,
            kernel=options.kernel,
        )
    csv.writer(sys.stdout, lineterminator="\n").writerows(
        [map(as_text_cell, samples), *matrix.tolist()]
    )


def info(_: Namespace) -> None:
    """Which backends work here and, if one does not, why."""
    print(f"fastkde {importlib.metadata.version('fastkde-engine')}")
    print(f"numpy  works: NumPy {np.__version__}")
    if cpu.fault():
        print(f"numba  unavailable: {cpu.fault()}")
    else:
        KDE([0.0], 1.0, backend="numba").pdf([0.0])
        print(
            f"numba  works: Numba {importlib.metadata.version('numba')} on {usable_cores()} threads"
        )
    if cuda.fault():
        print(f"cupy   unavailable: {cuda.fault()}")
    else:
        print(f"cupy   works: {cuda.description()}")


def compare(options: Namespace) -> None:
    """Time the backends side by side, with each one's error against the reference."""
    sheet, samples, keywords = _samples(options)
    del keywords["backend"]
    print_comparison(samples, _points(options, sheet, samples)[1], options.bandwidth, **keywords)
