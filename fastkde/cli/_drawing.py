"""The `plot` command's picture."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from fastkde import plot
from fastkde._util.files import replacing
from fastkde.cli._fitting import keywords_for, load_model
from fastkde.cli._loading import load_samples
from fastkde.cli._sources import is_model
from fastkde.cli._wording import fitting_to
from fastkde.cli._writing import check_file

_KIND_BY_DIMENSION = {1: "curve", 2: "contours"}
_LOG_AXIS_LIMITS = np.array([1e-5, 2])  # as multiples of the linear axis's top
_DOTS_PER_INCH = 150


def write_picture(options: Namespace) -> None:
    check_file(options.output)
    plt.switch_backend("agg")
    file_type = Path(options.output).suffix.removeprefix(".").lower()
    try:
        if file_type not in plt.figure().canvas.get_supported_filetypes():
            raise ValueError(
                f"{options.output}: is not a kind of picture that matplotlib writes. "
                "Use .png, .pdf or .svg."
            )
        _draw_file(options)
        with replacing(options.output) as draft:
            plt.savefig(draft, format=file_type, dpi=_DOTS_PER_INCH, bbox_inches="tight")
    finally:
        plt.close("all")


def _draw(subject: Any, d: int, keywords: dict[str, Any], options: Namespace) -> None:
    kind = options.kind or _KIND_BY_DIMENSION.get(d, "corner")
    if options.log and kind not in ("curve", "scatter"):
        raise ValueError(
            f"--log: applies to a curve or a scatter, as {kind} are drawn at probabilities. "
            "Try --kind scatter, or --log-axes for logarithmic axes."
        )
    if kind == "scatter" and options.by is not None:
        raise ValueError("--by: a scatter's colours show the density. Try --kind contours.")
    if kind == "scatter" and options.log:
        keywords["norm"] = "log"
    getattr(plot, kind)(subject, debias=options.debias, **keywords)
    if kind == "curve" and options.log:
        axes = plt.gca()
        _, top = axes.get_ylim()
        axes.set_ylim(top * _LOG_AXIS_LIMITS)
        axes.set_yscale("log")


def _draw_file(options: Namespace) -> None:
    """Data go unfitted, as each panel fits its own."""
    if is_model(options.data):
        kde = load_model(options)
        _draw(kde, kde.d, {}, options)
        return
    samples = load_samples(options)
    keywords = keywords_for(samples, options)
    table = samples.coordinates
    d = table.num_columns
    if samples.labels is not None:  # by name, which gives the legend its title
        keywords["by"] = samples.file.resolve(options.by)
        table = table.append_column(keywords["by"], samples.labels)
    with fitting_to(samples.file):
        _draw(table, d, keywords, options)
