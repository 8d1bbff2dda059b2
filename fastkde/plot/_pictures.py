"""The pictures that take one pair of axes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.contour import ContourSet
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from fastkde._api import estimate_of
from fastkde._api.kde import KDE
from fastkde._inputs import parsing
from fastkde._margins.plot import USUAL_TAIL
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array
from fastkde.plot._arguments import as_kde, as_probs, check_no_log_axes
from fastkde.plot._band import band_around, can_have_band
from fastkde.plot._colours import (
    OVERLAY_ALPHA,
    Style,
    contour_sets_on,
    dot_colours,
    least_used_palette,
    matching_colour,
    with_contour_colours,
)
from fastkde.plot._components import samples_to_mark
from fastkde.plot._labels import label, made_up_name, record_variables, variable_order
from fastkde.plot._limits import (
    appearances_of,
    fixed_x_limits,
    keep_density_in_view,
    keep_in_view,
    limits_untouched,
)
from fastkde.plot._nodes import curve_nodes
from fastkde.plot._regions import Regions
from fastkde.plot._scales import LINEAR, AxisScale, axis_scales_of
from fastkde.plot._views import View, log_start_of, subsample_for, tail_for, view_of

_BAND_STYLE: Style = {"alpha": 0.25, "linewidth": 0}
# Kernels in logs narrow towards 0, where the band grows without end and would flatten the curve.
_LOG_BAND_HEADROOM = 2  # times the curve's peak

_MOST_MARKS = 5000  # samples in a rug or under contours
_RUG_HEIGHT = 0.03  # of the axes
_RUG_STYLE: Style = {"alpha": 0.4, "linewidth": 0.6}
_MARK_COLOUR = "0.25"  # a dark grey, under the first contours on the axes
_MARK_STYLE: Style = {"s": 4, "alpha": 0.6, "linewidths": 0, "zorder": 0.5, "rasterized": True}
_FILL_ALPHA = 0.7  # the marks show through

_MOST_DOTS = 200_000  # in a scatter
_DOT_STYLE: Style = {"s": 8, "linewidths": 0, "rasterized": True}


class Curve(NamedTuple):
    """The artists that `curve` adds.

    Attributes:
        line: The density.
        band: The shading around it, or None.
        rug: The marks at the samples, or None.
    """

    line: Line2D
    band: PolyCollection | None
    rug: LineCollection | None


def curve(
    kde: Any,
    *,
    ax: Axes | None = None,
    rug: bool = True,
    band: bool = True,
    size: int = 512,
    **style: Any,
) -> Curve:
    """A one-dimensional density, over a rug of the samples, in a 95% band for the true density.

    The band holds at each point, not at all at once. It allows for the kernel's bias, so at a peak
    it reaches further above the curve than below.

    Curves of different columns may share the axes, whose label then lists them all. Limits and
    labels that you have set stay.

    Args:
        kde: A `KDE`, or data to make one from.
        ax: The axes. By default, the current ones.
        rug: Whether to mark the samples, or 5,000 of them if there are more. A debiased estimate
            has none to mark.
        band: Whether to shade the band. There is none for a single sample, or for a debiased
            estimate.
        size: The least number of nodes. More are added where a peak could fall between them.
        **style: For `Axes.plot`.

    Returns:
        The `line`, the `band` and the `rug`, with None for those that are left out.

    Raises:
        ValueError: If the estimate is not one-dimensional, `size` is below 2, or the axis can show
            none of the mass.

    >>> from matplotlib.figure import Figure
    >>> ax = Figure().subplots()
    >>> line, band, rug = curve(KDE([0.0, 1.0, 3.0], bandwidth=0.5), ax=ax, color="teal")
    >>> print(line.get_ydata().max().round(2), len(rug.get_segments()), ax.get_ylabel())
    0.32 3 density
    """
    kde = as_kde(kde, "curve", d=1)
    size = parsing.as_count(size, "size", least=2)
    ax = ax or plt.gca()

    estimate = estimate_of(kde)
    view, log_start, x = _curve_layout(estimate, ax, size)
    density = kde.pdf(x)
    has_band = band and can_have_band(estimate)
    lower, upper = band_around(kde, x, density) if has_band else (density, density)

    shading = None
    ticks = None
    with limits_untouched(ax):
        (line,) = ax.plot(x, density, **style)
        if has_band:
            shading = ax.fill_between(x, lower, upper, color=line.get_color(), **_BAND_STYLE)
        if rug and not estimate.is_debiased:
            ticks = _add_rug(ax, estimate, line.get_color())

    keep_in_view(appearances_of(view, ax, line), log_start)
    if estimate.log_axes is not None:
        upper = np.minimum(upper, _LOG_BAND_HEADROOM * density.max())
    keep_density_in_view(ax, line, lower, upper)
    ax.autoscale_view()
    record_variables(line, kde, x=0)
    label(ax.xaxis, made_up_name(0))
    label(ax.yaxis, "density")
    return Curve(line=line, band=shading, rug=ticks)


def contours(
    kde: Any,
    probs: Sequence[float] = (0.25, 0.5, 0.75, 0.95),
    *,
    ax: Axes | None = None,
    filled: bool = True,
    data: bool = True,
    size: int = 256,
    **style: Any,
) -> ContourSet:
    """The outlines of the densest regions that hold each share of the mass, over the samples.

    Named columns follow any that the axes already show. Limits and labels that you have set stay.

    Args:
        kde: A `KDE`, or data to make one from.
        probs: The shares, each from 0 to 1.
        ax: The axes. By default, the current ones.
        filled: Whether to fill the regions.
        data: Whether to mark the samples, or 5,000 of them if there are more. A debiased estimate
            has none to mark.
        size: The least number of nodes along each axis. More are added to resolve the kernel.
        **style: For `Axes.contourf`, or `Axes.contour` if not `filled`.

    Returns:
        The contour set. Its `levels` are the densities on the outlines, from the outermost in.
        Fills have one more, above the peak.

    Raises:
        ValueError: If the estimate is not two-dimensional, has `log` axes or has no `levels`;
            `probs` or `size` is out of range; or the axes already show other columns, or can show
            none of the mass.

    >>> from matplotlib.figure import Figure
    >>> normal = KDE([[0.0, 0.0]], bandwidth=1.0)
    >>> contour_set = contours(normal, [0.5, 0.9], ax=Figure().subplots(), filled=False)
    >>> contour_set.levels.round(3)
    array([0.016, 0.08 ])
    """
    kde = as_kde(kde, "contours", d=2)
    check_no_log_axes(kde, "contours")
    shares = as_probs(probs)
    ax = ax or plt.gca()
    order = variable_order(kde, [[ax.xaxis], [ax.yaxis]])
    if order != [0, 1]:
        kde = kde.marginal(order)

    estimate = estimate_of(kde)
    tail = tail_for(shares)
    subsample = subsample_for(estimate, tail)
    view = view_of(estimate, axis_scales_of(ax), subsample, tail)
    levels = kde.levels(shares)
    regions = Regions(estimate=estimate, probs=shares, view=view, filled=filled, levels=levels)

    style, mark_colour = _contour_style(ax, shares, style, filled=filled)
    with limits_untouched(ax):
        contour_set = regions.add_to(ax, size, style)
        if data and not estimate.is_debiased:
            x, y = samples_to_mark(estimate, _MOST_MARKS).T
            ax.scatter(x, y, color=mark_colour, **_MARK_STYLE)

    for axis, appearance in enumerate(appearances_of(view, ax, contour_set)):
        keep_in_view([appearance], log_start_of(estimate, view, subsample, axis))
    ax.autoscale_view()
    _label_both_axes(ax, contour_set, kde, x=0, y=1)
    return contour_set


def scatter(
    kde: Any, *, ax: Axes | None = None, colorbar: bool = True, **style: Any
) -> PathCollection:
    """Two-dimensional samples, coloured by the density at each, the densest on top.

    It shows up to 200,000 of the samples that have weight. Named columns follow any that the axes
    already show. Limits and labels that you have set stay.

    Args:
        kde: A `KDE`, or data to make one from.
        ax: The axes. By default, the current ones.
        colorbar: Whether to add a colour bar.
        **style: For `Axes.scatter`. `norm="log"` colours by the logarithm.

    Returns:
        The dots. Their `get_array()` has the densities, in ascending order.

    Raises:
        ValueError: If the estimate is not two-dimensional, or the axes already show other columns.

    >>> from matplotlib.figure import Figure
    >>> kde = KDE([[0.0, 0.0], [0.0, 1.0], [3.0, 3.0]], bandwidth=1.0)
    >>> dots = scatter(kde, ax=Figure().subplots(), cmap="magma")
    >>> dots.get_array().round(3).tolist()
    [0.053, 0.085, 0.085]
    """
    kde = as_kde(kde, "scatter", d=2)
    ax = ax or plt.gca()
    x_variable, y_variable = variable_order(kde, [[ax.xaxis], [ax.yaxis]])

    samples = samples_to_mark(estimate_of(kde), _MOST_DOTS)
    density = kde.pdf(samples)
    densest_last = density.argsort()
    x = samples[densest_last, x_variable]
    y = samples[densest_last, y_variable]

    if "c" not in style:
        style = {"c": density[densest_last]} | dot_colours(ax) | style
    style = _DOT_STYLE | style
    dots = ax.scatter(x, y, **style)
    if colorbar:
        ax.figure.colorbar(dots, ax=ax, label="density")
    _label_both_axes(ax, dots, kde, x=x_variable, y=y_variable)
    return dots


def _curve_layout(estimate: Estimate, ax: Axes, size: int) -> tuple[View, float, Array]:
    """The view, where a logarithmic axis would start, and the nodes, all in the data's units."""
    subsample = subsample_for(estimate, USUAL_TAIL)
    axis_scale = AxisScale.of(ax.xaxis)
    limits = fixed_x_limits(ax)
    log_axes = estimate.log_axes
    if log_axes is None:
        view = view_of(estimate, [axis_scale], subsample, USUAL_TAIL)
        log_start = log_start_of(estimate, view, subsample, axis=0)
        return view, log_start, curve_nodes(estimate, view, size, limits, log_start)

    in_logs = view_of(estimate, [LINEAR], subsample, USUAL_TAIL)
    box = log_axes.along(0, in_logs.box)
    view = replace(in_logs, box=box, outer_box=box, axis_scales=[axis_scale])
    nodes = log_axes.along(0, curve_nodes(estimate, in_logs, size, None, log_start=0.0))
    shown = axis_scale.spaced(box[0] if limits is None else limits, size)
    support = log_axes.by_axis[0]
    return view, float(box[0, 0]), np.union1d(nodes, shown.clip(support.lower, support.upper))


def _add_rug(ax: Axes, estimate: Estimate, colour: ColorType) -> LineCollection:
    (x,) = samples_to_mark(estimate, _MOST_MARKS).T
    along_bottom = ax.get_xaxis_transform()
    return ax.vlines(x, 0, _RUG_HEIGHT, transform=along_bottom, color=colour, **_RUG_STYLE)


def _contour_style(
    ax: Axes, probs: Array, style: Style, *, filled: bool
) -> tuple[Style, ColorType]:
    """The user's style over the defaults, and the colour for the marks at the samples."""
    palette = least_used_palette([ax])
    if contour_sets_on(ax):
        fill_alpha = OVERLAY_ALPHA
        mark_colour = matching_colour(style, palette)
    else:
        fill_alpha = _FILL_ALPHA
        mark_colour = _MARK_COLOUR
    alpha = fill_alpha if filled else 1
    coloured = with_contour_colours(style, palette, probs, filled=filled)
    return {"alpha": alpha} | coloured, mark_colour


def _label_both_axes(ax: Axes, artist: Artist, kde: KDE, *, x: int, y: int) -> None:
    record_variables(artist, kde, x=x, y=y)
    label(ax.xaxis, made_up_name(x))
    label(ax.yaxis, made_up_name(y))
