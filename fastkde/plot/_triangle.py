"""The corner plot."""

import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from fastkde._api.kde import KDE
from fastkde._inputs import parsing
from fastkde._util.arrays import Array
from fastkde.plot import _axes, _colours
from fastkde.plot._nodes import curve_nodes
from fastkde.plot._pictures import as_shares
from fastkde.plot._regions import Regions
from fastkde.plot._scales import Scale, scales_of
from fastkde.plot._views import log_start, pilot_for, tail_for, view_of

_CURVE_NODES_PER_SIZE = 4
_PANEL_INCHES = 1.6
_BORDER_INCHES = 1.2
_LABEL_INCHES = 0.8
_INSET_LABEL = "fastkde density"


def corner(
    kde: Any,
    probs: Sequence[float] = (0.5, 0.8, 0.95),
    *,
    ax: Any = None,
    weights: Any = None,
    bandwidth: Any = None,
    size: int = 128,
    **style: Any,
) -> Array:
    """Every one- and two-dimensional marginal of the samples.

    Args:
        kde: A `KDE`, or data.
        probs: The shares of the mass that the contours hold.
        ax: A (d, d) array of axes, of which only the lower triangle is used. By default, those of a new figure.
        weights: For plain data.
        bandwidth: A rule is applied to each panel afresh, as its choice for all d axes would oversmooth one or
            two. Of numbers, each panel takes its block. By default, what the `KDE` was given; "scott" for data.
        size: The number of nodes along each axis of a panel. More are added where the kernels need them.
        **style: For `Axes.contourf`.

    Returns:
        The (d, d) array of axes.

    Raises:
        ValueError: If a `KDE` comes with `weights` or can be negative, `ax` has the wrong shape, a rule fails
            for some column, or a panel has no mass that its scales can show.
    """
    if not isinstance(kde, KDE):
        kde = KDE(
            kde, 1.0, weights=weights
        )  # a rule could fail for all d axes, and yet serve every panel
        bandwidth = "scott" if bandwidth is None else bandwidth
    elif weights is not None:
        raise ValueError(
            "weights: a KDE has its own. Pass them when you make it, or pass the data here."
        )
    kde = kde._for_numpy()
    kde._estimate.require_non_negative("corner")
    probabilities = as_shares(probs)
    size = parsing.as_count(size, "size", least=2)
    d = kde.d
    singles = [kde._refitted([axis], bandwidth) for axis in range(d)]

    panels = _new_panels(d) if ax is None else np.asarray(ax, object)
    if panels.shape != (d, d):
        raise ValueError(f"ax: expected a ({d}, {d}) array of axes; got shape {panels.shape}.")
    order = _axes.order_of_labels(kde, [panel.get_xlabel() for panel in panels[-1]])
    diagonal = [_density_axes(panels, place) for place in range(d)]
    below_diagonal = list(panels[np.tril_indices(d, -1)])

    family = _colours.fresh_family(diagonal + below_diagonal)
    line_colour = _colours.line_colour(family, style)
    style = _colours.contour_colours(family, probabilities, True, style)
    if any(panel.has_data() for panel in below_diagonal):
        style = {"alpha": _colours.OVERLAY_ALPHA} | style

    tail = tail_for(probabilities)
    pilot = pilot_for(kde._estimate, tail)
    shown: list[list[_axes.Shown]] = [
        [] for _ in range(d)
    ]  # wherever each variable runs along a panel's side
    log_starts = []

    for place, panel in enumerate(diagonal):
        single = singles[order[place]]
        view = view_of(single._estimate, [Scale.of(panel.xaxis)], pilot, tail)
        start = log_start(single._estimate, view, pilot, axis=0)
        log_starts.append(start)
        x = curve_nodes(
            single._estimate, view, _CURVE_NODES_PER_SIZE * size, _axes.fixed_x_limits(panel), start
        )
        density = single.pdf(x)
        with _axes.limits_untouched(panel):
            (line,) = panel.plot(x, density, color=line_colour)
        _axes.keep_heights_in_view(line, density, density)
        panel.set_yticks([])
        shown[place].append(_axes.Shown(line, "x", view.side(0)))

    for column, row in itertools.combinations(range(d), 2):
        panel = panels[row, column]
        pair = kde._refitted([order[column], order[row]], bandwidth)._estimate
        view = view_of(pair, scales_of(panel), pilot, tail)
        with _axes.limits_untouched(panel):
            drawn = Regions(pair, probabilities, view, filled=True).draw(panel, size, style)
        shown[column].append(_axes.Shown(drawn, "x", view.side(0)))
        shown[row].append(_axes.Shown(drawn, "y", view.side(1)))

    for places, start in zip(shown, log_starts, strict=True):
        _axes.keep_in_view(places, start)
    for panel in diagonal + below_diagonal:
        panel.autoscale_view()
    _label(panels, kde, order)
    return panels


def _new_panels(d: int) -> Array:
    inches = _PANEL_INCHES * d + _BORDER_INCHES
    figure = plt.figure(figsize=(inches, inches))
    margin = _LABEL_INCHES / inches
    cells = figure.add_gridspec(
        d, d, wspace=0.08, hspace=0.08, left=margin, bottom=margin, right=0.98, top=0.98
    )
    panels = np.full((d, d), None)
    for column, row in itertools.combinations_with_replacement(range(d), 2):
        panels[row, column] = figure.add_subplot(cells[row, column])
        panels[row, column].locator_params(nbins=4)
    return panels


def _density_axes(panels: Array, place: int) -> Any:
    """A diagonal panel or, if it shares its y axis with panels that show a variable on it, an inset that covers it."""
    panel = panels[place, place]
    sharing = panel.get_shared_y_axes()
    if not any(sharing.joined(panel, other) for other in panels[np.tril_indices(len(panels), -1)]):
        return panel
    for inset in panel.child_axes:
        if inset.get_label() == _INSET_LABEL:
            return inset
    inset = panel.inset_axes([0, 0, 1, 1], sharex=panel, label=_INSET_LABEL)
    inset.set_axis_off()
    panel.tick_params(which="both", left=False)
    return inset


def _label(panels: Array, kde: KDE, order: list[int]) -> None:
    last = len(panels) - 1
    for column, row in itertools.combinations_with_replacement(range(len(panels)), 2):
        panel = panels[row, column]
        at_bottom = row == last
        at_left = column == 0 and row > 0
        panel.tick_params(which="both", labelbottom=at_bottom, labelleft=at_left)
        if at_bottom:
            _axes.label(panel.xaxis, kde, order[column])
        if at_left:
            _axes.label(panel.yaxis, kde, order[row])
