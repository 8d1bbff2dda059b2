"""Limits that hold a picture's view, and respect whatever else is on the axes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from fastkde._util.arrays import Array
from fastkde.plot._scales import AxisScale

Direction: TypeAlias = Literal["x", "y"]

_DIRECTIONS: tuple[Direction, ...] = ("x", "y")
_LOG_DEPTH = 1e-5  # of a curve's peak: where a logarithmic density axis ends


class Side(NamedTuple):
    """One axis of a view, in matplotlib's coordinates."""

    lower: float
    upper: float
    log_start: float  # the lower end, should the scale be made logarithmic later


@dataclass(frozen=True, kw_only=True)
class Appearance:
    """One place where a variable is shown: along an axis, by an artist, over a side of a view."""

    ax: Axes
    artist: Artist
    direction: Direction
    side: Side


def appearances_of(sides: list[Side], ax: Axes, artist: Artist) -> list[Appearance]:
    """One for each variable that the artist shows."""
    return [
        Appearance(ax=ax, artist=artist, direction=direction, side=side)
        for side, direction in zip(sides, _DIRECTIONS, strict=False)
    ]


@contextmanager
def limits_untouched(ax: Axes) -> Iterator[None]:
    """What is added inside does not count when the axes are scaled to their contents."""
    limits = ax.dataLim
    was_empty = ax.ignore_existing_data_limits
    ax.dataLim = limits.frozen()
    try:
        yield
    finally:
        ax.dataLim = limits
        ax.ignore_existing_data_limits = was_empty


def fixed_x_limits(ax: Axes) -> Array | None:
    """Those that the user has set, in ascending order."""
    return None if ax.get_autoscalex_on() else np.array(ax.get_xbound())


def keep_in_view(appearances: list[Appearance]) -> None:
    """Have every axis on which one variable appears scale itself to hold all of its views."""
    lower = min(appearance.side.lower for appearance in appearances)
    upper = max(appearance.side.upper for appearance in appearances)
    for appearance in appearances:
        ax = appearance.ax
        direction = appearance.direction
        side = appearance.side
        # A logarithmic axis starts at the least positive of these.
        _count_as_data(ax, direction, [lower, upper, side.lower, side.log_start])

        # A view has its own margins. Another beyond them would show an edge where mass goes on.
        sticky_edges = getattr(appearance.artist.sticky_edges, direction)
        if AxisScale.of(ax.xaxis if direction == "x" else ax.yaxis).is_linear:
            sticky_edges[:] = [lower, upper]
        else:
            # Matplotlib matches them on a linear scale, so here they could cut other pictures off.
            sticky_edges.clear()
            set_margin = ax.set_xmargin if direction == "x" else ax.set_ymargin
            set_margin(0)


def keep_density_in_view(ax: Axes, line: Line2D, lower: Array, upper: Array) -> None:
    """Have the y axis hold a curve and the band around it, from 0 if its scale goes that far."""
    density = np.asarray(line.get_ydata())
    bottom = min(lower.min(), 0)
    log_bottom = max(_LOG_DEPTH * density.max(), density.min())
    _count_as_data(ax, "y", [bottom, log_bottom, upper.max()])
    line.sticky_edges.y[:] = [0]


def _count_as_data(ax: Axes, direction: Direction, values: list[float]) -> None:
    """Limits that the user has set stay, and shared or inverted axes follow by themselves."""
    points = np.column_stack([values, values])
    ax.update_datalim(points, updatex=direction == "x", updatey=direction == "y")
