"""The panels of a corner plot: the lower triangle of a square array of axes.

The k-th variable runs along the x axes of column k, and along the y axes of row k, but for the
panel on the diagonal, whose y axis is for the density.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.gridspec import GridSpec
from matplotlib.transforms import blended_transform_factory

from fastkde._util.arrays import Array
from fastkde.plot._framing import fit_figure, move_offset_inside, tidy_ticks
from fastkde.plot._labels import label, made_up_name
from fastkde.plot._legends import add_legend, entries_on, legend_of

_PANEL_INCHES = 1.6
_BORDER_INCHES = 1.2
_LABEL_INCHES = 0.8  # of the border, at the left and at the bottom
_FAR_EDGE = 0.98  # of the figure, at the right and at the top
_GAP = 0.08  # of a panel
_INSET_LABEL = "fastkde density"
_LEGEND = "fastkde_legend"  # an attribute that is set on the first panel


@dataclass(frozen=True)
class Panels:
    array: Array  # (d, d)
    cells: GridSpec | None = None  # of a figure that was made for them

    @classmethod
    def new(cls, d: int) -> Self:
        """On a new figure, with None above the diagonal."""
        inches = _PANEL_INCHES * d + _BORDER_INCHES
        near_edge = _LABEL_INCHES / inches
        figure = plt.figure(figsize=(inches, inches))
        cells = figure.add_gridspec(
            d,
            d,
            wspace=_GAP,
            hspace=_GAP,
            left=near_edge,
            bottom=near_edge,
            right=_FAR_EDGE,
            top=_FAR_EDGE,
        )
        array = np.full((d, d), None)
        for column, row in itertools.combinations_with_replacement(range(d), 2):
            array[row, column] = figure.add_subplot(cells[row, column])
        return cls(array, cells)

    @classmethod
    def of(cls, ax: Any, d: int) -> Self:
        """The user's own."""
        array = np.asarray(ax, object)
        if array.shape != (d, d):
            raise ValueError(f"ax: expected a ({d}, {d}) array of axes; got shape {array.shape}.")
        return cls(array)

    @property
    def d(self) -> int:
        return len(self.array)

    @property
    def below_diagonal(self) -> list[Axes]:
        return list(self.array[np.tril_indices(self.d, -1)])

    @property
    def in_use(self) -> list[Axes]:
        return [self.for_density(k) for k in range(self.d)] + self.below_diagonal

    @contextmanager
    def closed_on_failure(self) -> Iterator[None]:
        """Leaves no half-drawn figure of ours behind, which a notebook would show."""
        try:
            yield
        except BaseException:
            if self.cells is not None:
                plt.close(self.array[0, 0].figure)
            raise

    def slot(self, k: int) -> list[Axis]:
        """Every axis along which the k-th variable runs."""
        down_column = [panel.xaxis for panel in self.array[k:, k]]
        along_row = [panel.yaxis for panel in self.array[k, :k]]
        return down_column + along_row

    def for_density(self, k: int) -> Axes:
        """The k-th panel on the diagonal or, if its y axis is a variable's, an inset over it."""
        panel = self.array[k, k]
        sharing = panel.get_shared_y_axes()
        if not any(sharing.joined(panel, other) for other in self.below_diagonal):
            return panel
        for inset in panel.child_axes:
            if inset.get_label() == _INSET_LABEL:
                return inset
        inset = panel.inset_axes([0, 0, 1, 1], sharex=panel, label=_INSET_LABEL)
        inset.set_axis_off()
        panel.tick_params(which="both", left=False)
        return inset

    def add_labels(self, order: list[int]) -> None:
        """Along the bottom and the left alone, given the variable in each slot."""
        for column, row in itertools.combinations_with_replacement(range(self.d), 2):
            panel = self.array[row, column]
            at_bottom = row == self.d - 1
            at_left = column == 0 and row > 0
            panel.tick_params(which="both", labelbottom=at_bottom, labelleft=at_left)
            panel.xaxis.get_offset_text().set_visible(at_bottom)
            panel.yaxis.get_offset_text().set_visible(at_left)
            if at_bottom:
                label(panel.xaxis, made_up_name(order[column]))
            if at_left:
                label(panel.yaxis, made_up_name(order[row]))

    def add_legend(self, title: str | None) -> None:
        """In the empty corner, in place of an earlier one."""
        first = self.for_density(0)
        if self.d == 1:
            add_legend(first, title)
            return
        figure = first.figure
        earlier = getattr(first, _LEGEND, None)
        if earlier in figure.legends:
            earlier.remove()

        # It hangs from the top, to the right of the first half of the columns.
        beside = self.array[-1, (self.d - 1) // 2]
        from_corner = blended_transform_factory(beside.transAxes, first.transAxes)
        place = {"loc": "upper left", "bbox_to_anchor": (1 + _GAP, 1), "borderaxespad": 0}
        legend = legend_of(figure, entries_on(first), title, bbox_transform=from_corner, **place)
        setattr(first, _LEGEND, legend)

        # A tall one would reach the diagonal there.
        box = legend.get_window_extent()
        if any(box.overlaps(panel.bbox) for panel in self.array.diagonal()):
            from_edge = blended_transform_factory(self.array[-1, -1].transAxes, first.transAxes)
            legend.set_bbox_to_anchor((1 + _GAP, 1), from_edge)

    def finish(self) -> None:
        """Make a figure of ours legible. The user's own is theirs to lay out."""
        if self.cells is None:
            return
        left_column = [panel.yaxis for panel in self.array[1:, 0]]
        bottom_row = [panel.xaxis for panel in self.array[-1]]
        tidy_ticks([self.slot(k) for k in range(self.d)], bottom_row)
        figure = self.array[0, 0].figure
        for axis in left_column:
            move_offset_inside(axis, figure)
        figure.align_labels()
        fit_figure(figure, self.cells, [*left_column, *bottom_row, *figure.legends])
