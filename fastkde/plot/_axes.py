"""Limits and labels that respect whatever else is on the axes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np

from fastkde._api.kde import KDE
from fastkde._util.arrays import Array
from fastkde.plot._views import Side

_LOG_DEPTH = 1e-5  # of a curve's peak: where a logarithmic density axis ends


@contextmanager
def limits_untouched(ax: Any) -> Iterator[None]:
    """What is drawn inside does not count when the axes are scaled to their contents."""
    limits = ax.dataLim
    was_empty = ax.ignore_existing_data_limits
    ax.dataLim = limits.frozen()
    try:
        yield
    finally:
        ax.dataLim = limits
        ax.ignore_existing_data_limits = was_empty


class Shown(NamedTuple):
    """One variable of a picture, where it runs along an axis."""

    artist: Any
    direction: Literal["x", "y"]
    side: Side


def keep_in_view(places: list[Shown], log_start: float) -> None:
    """Have every axis on which a variable is shown scale itself to hold all the variable's views."""
    low = min(place.side.low for place in places)
    high = max(place.side.high for place in places)
    for place in places:
        ax = place.artist.axes
        # A logarithmic axis starts at the least positive of these.
        _count_as_data(ax, place.direction, [low, high, place.side.low, log_start])
        # A view has its own margins. Another beyond it would show a false edge where mass goes on.
        edges = getattr(place.artist.sticky_edges, place.direction)
        if place.side.scale.linear:
            edges[:] = [low, high]
        else:
            # Matplotlib matches sticky edges on a linear scale, so here they could cut other pictures off.
            edges.clear()
            ax.set(**{f"{place.direction}margin": 0})


def keep_heights_in_view(line: Any, lower: Array, upper: Array) -> None:
    """The same for a density that is drawn between two curves."""
    density = line.get_ydata()
    log_bottom = max(_LOG_DEPTH * density.max(), density.min())
    _count_as_data(line.axes, "y", [min(lower.min(), 0), log_bottom, upper.max()])
    line.sticky_edges.y[:] = [0]


def _count_as_data(ax: Any, direction: str, values: list[float]) -> None:
    """Limits that the user has fixed stay as they are, and shared or inverted axes follow by themselves."""
    ax.update_datalim(
        np.column_stack([values, values]), updatex=direction == "x", updatey=direction == "y"
    )


def fixed_x_limits(ax: Any) -> Array | None:
    return None if ax.get_autoscalex_on() else np.array(ax.get_xbound())


def names_of(kde: KDE) -> list[str]:
    return (
        [f"x{axis}" for axis in range(kde.d)]
        if kde.names is None
        else [str(name) for name in kde.names]
    )


def order_of_labels(kde: KDE, labels: list[str]) -> list[int]:
    """The estimate's axes in the order of the labels, if those are its names; else in its own."""
    names = names_of(kde)
    if kde.names is None or sorted(set(labels)) != sorted(names):
        return list(range(kde.d))
    return [names.index(label) for label in labels]


def label(axis: Any, kde: KDE, column: int) -> None:
    """A made-up name replaces no label."""
    if kde.names is not None or not axis.get_label_text():
        axis.set_label_text(names_of(kde)[column], parse_math=False)
