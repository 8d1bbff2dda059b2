"""Legends that name the groups, in plain text, and stand aside when they would hide the picture."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.legend import Legend

from fastkde.plot._colours import Style

_ENTRY = "fastkde_entry"  # an attribute that is set on a group's artist

_MOST_ENTRIES_INSIDE = 10
_MOST_ROWS = 16
_LONG_LEGEND_STYLE: Style = {"fontsize": "small", "handlelength": 2.8, "columnspacing": 1.0}
_BESIDE_AXES: Style = {"loc": "upper left", "bbox_to_anchor": (1.02, 1), "borderaxespad": 0}
_LEAST_WIDTH_KEPT = 0.5  # of axes that make room for their legend
_EDGE_GAP = 0.01  # of the figure, beside a legend


class Entry(NamedTuple):
    handle: Artist
    text: str
    is_plain: bool = True  # a label that the user gave matplotlib may hold mathematics


def name_group(artist: Artist, label: Any, handle: Artist | None = None) -> None:
    """Have legends list the artist, shown by itself or by a handle."""
    text = _as_text(label)
    artist.set_label(text)
    setattr(artist, _ENTRY, Entry(handle or artist, text))


def _as_text(label: Any) -> str:
    """NumPy would write a time to the last digit of its unit."""
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, unit="auto")).replace("T", " ")
    if isinstance(label, np.timedelta64):
        in_microseconds = label.astype("timedelta64[us]")
        if in_microseconds == label:
            return str(in_microseconds.item()).removesuffix(", 0:00:00")
    return str(label)


def shows_groups(ax: Axes) -> bool:
    return any(hasattr(artist, _ENTRY) for artist in ax.get_children())


def entries_on(ax: Axes) -> list[Entry]:
    """Whatever the user has labelled, and then the groups."""
    labelled = zip(*ax.get_legend_handles_labels(), strict=True)
    users = [Entry(artist, text, False) for artist, text in labelled if not hasattr(artist, _ENTRY)]
    groups = [getattr(artist, _ENTRY) for artist in ax.get_children() if hasattr(artist, _ENTRY)]
    return users + groups


def add_legend(ax: Axes, title: str | None) -> None:
    """In place of any that the axes have."""
    entries = entries_on(ax)
    if len(entries) <= _MOST_ENTRIES_INSIDE:
        # Matplotlib would warn of a slow search for the best place, unless it is asked for.
        legend_of(ax, entries, title, loc="best")
        return
    legend = legend_of(ax, entries, title, **_BESIDE_AXES)
    if ax.figure.get_layout_engine() is None:
        _make_room(ax, legend)


def legend_of(owner: Any, entries: list[Entry], title: str | None, **place: Any) -> Legend:
    """A new legend on axes or on a figure."""
    style = _LONG_LEGEND_STYLE if len(entries) > _MOST_ENTRIES_INSIDE else {}
    handles = [entry.handle for entry in entries]
    # The texts are set afterwards, as matplotlib may skip one that starts with an underscore.
    blanks = [""] * len(entries)
    columns = math.ceil(len(entries) / _MOST_ROWS)
    legend = owner.legend(handles, blanks, title=title, ncols=columns, **style, **place)
    legend.get_title().set_parse_math(False)
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        text.set_text(entry.text)
        if entry.is_plain:
            text.set_parse_math(False)
    return legend


def _make_room(ax: Axes, legend: Legend) -> None:
    """Narrow the axes, as a colour bar does, until the legend is clear of the next ones."""
    in_figure = legend.get_window_extent().transformed(ax.figure.transSubfigure.inverted())
    box = ax.get_position()
    others = [other.get_position() for other in ax.figure.axes]
    has_neighbour = any(other.x0 > box.x1 for other in others)
    edge = box.x1 if has_neighbour else 1 - _EDGE_GAP
    excess = min(max(in_figure.x1 - edge, 0), (1 - _LEAST_WIDTH_KEPT) * box.width)
    ax.set_position((box.x0, box.y0, box.width - excess, box.height))
    ax.set_in_layout(True)  # which `set_position` turned off
