"""Ticks that suit a corner plot's small panels, and a figure that holds all its text."""

import itertools

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from matplotlib.ticker import LogLocator, MaxNLocator
from matplotlib.transforms import Bbox, offset_copy

_TICK_INTERVALS = 4
_MOST_DECADE_TICKS = 7
_TICK_GAP_PIXELS = 6  # labels that come closer are slanted
_SLANT_DEGREES = 45
_EDGE_GAP_INCHES = 0.08
_OFFSET_INSET_POINTS = 4
_OFFSET_BACKING_ALPHA = 0.8  # so that it can be read over a fill


def tidy_ticks(slots: list[list[Axis]], bottom_row: list[Axis]) -> None:
    """The same few wherever a variable is shown, slanted along the bottom if they would touch."""
    for axis in itertools.chain.from_iterable(slots):
        locator = axis.get_major_locator()
        if isinstance(locator, MaxNLocator):
            locator.set_params(nbins=_TICK_INTERVALS)
        elif isinstance(locator, LogLocator):
            locator.set_params(numticks=_MOST_DECADE_TICKS)

    boxes = [box for axis in bottom_row for box in _boxes_of_tick_labels(axis)]
    if any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2)):
        for axis in bottom_row:
            axis.set_tick_params(which="both", labelrotation=_SLANT_DEGREES)


def move_offset_inside(y_axis: Axis, figure: Figure) -> None:
    """Text such as 1e-9 stands over its panel, where the frame of the one above would cross it."""
    text = y_axis.get_offset_text()
    down = y_axis.OFFSETTEXTPAD + _OFFSET_INSET_POINTS
    text.set_transform(
        offset_copy(text.get_transform(), figure, _OFFSET_INSET_POINTS, -down, "points")
    )
    text.set_verticalalignment("top")
    backing = (y_axis.axes.get_facecolor(), _OFFSET_BACKING_ALPHA)
    text.set_bbox({"facecolor": backing, "edgecolor": "none", "pad": 1})


def _boxes_of_tick_labels(x_axis: Axis) -> list[Bbox]:
    lower, upper = sorted(x_axis.get_view_interval())
    boxes = []
    for text in x_axis.get_ticklabels(which="both"):
        place, _ = text.get_position()
        if text.get_text() and lower <= place <= upper:
            boxes.append(text.get_window_extent().padded(_TICK_GAP_PIXELS / 2))
    return boxes


def fit_figure(figure: Figure, cells: GridSpec, artists: list[Artist]) -> None:
    """Enlarge the figure around its cells, which keep their size, until it holds the artists."""
    boxes = [artist.get_tightbbox() for artist in artists]
    in_pixels = Bbox.union([box for box in boxes if box is not None])
    needed = in_pixels.transformed(figure.dpi_scale_trans.inverted()).padded(_EDGE_GAP_INCHES)
    whole = Bbox.union([figure.bbox_inches, needed])

    edges = cells.get_subplot_params(figure)
    corners = np.array([[edges.left, edges.bottom], [edges.right, edges.top]])
    (left, bottom), (right, top) = (corners * figure.get_size_inches() - whole.p0) / whole.size
    figure.set_size_inches(whole.width, whole.height)
    cells.update(left=left, bottom=bottom, right=right, top=top)
