"""The pictures that take one pair of axes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np

from fastkde._api.kde import KDE
from fastkde._inputs import parsing
from fastkde._util.arrays import Array
from fastkde.plot import _axes, _colours
from fastkde.plot._kernels import USUAL_TAIL, marks
from fastkde.plot._nodes import curve_nodes
from fastkde.plot._regions import Regions
from fastkde.plot._scales import Scale, scales_of
from fastkde.plot._views import log_start, pilot_for, tail_for, view_of

_MOST_MARKS = 5000  # samples in a rug or under contours
_MOST_DOTS = 200_000
_BAND_ERRORS = 2
_RUG_HEIGHT = 0.03  # of the axes
_FILL_ALPHA = 0.7
_BENEATH_CONTOURS = 0.5  # a z-order


class Curve(NamedTuple):
    line: Any
    band: Any  # None if not drawn
    rug: Any


def curve(
    kde: Any, *, ax: Any = None, rug: bool = True, band: bool = True, size: int = 512, **style: Any
) -> Curve:
    """A one-dimensional density, over a rug of the samples, in a band of two standard errors.

    Args:
        kde: A `KDE`, or data to make one from.
        ax: The axes. By default, the current ones.
        rug: Whether to mark the samples.
        band: Whether to shade the band.
        size: The number of nodes. More are added where a peak could fall between them.
        **style: For `Axes.plot`.

    Returns:
        The `line`, the `band` and the `rug`; None for those not drawn.

    Raises:
        ValueError: If the estimate is not one-dimensional, or has no mass that the axis's scale can show.
    """
    kde = _as_kde(kde, "curve", d=1)
    estimate = kde._estimate
    size = parsing.as_count(size, "size", least=2)
    ax = ax or plt.gca()
    pilot = pilot_for(estimate, USUAL_TAIL)
    view = view_of(estimate, [Scale.of(ax.xaxis)], pilot, USUAL_TAIL)
    start = log_start(estimate, view, pilot, axis=0)
    x = curve_nodes(estimate, view, size, _axes.fixed_x_limits(ax), start)
    density = kde.pdf(x)

    has_band = band and kde.n_eff > 1
    error = _BAND_ERRORS * kde.stderr(x) if has_band else 0.0
    upper = density + error
    lower = np.maximum(density - error, np.where(density < 0, -np.inf, 0))

    shade = None
    ticks = None
    with _axes.limits_untouched(ax):
        (line,) = ax.plot(x, density, **style)
        colour = line.get_color()
        if has_band:
            shade = ax.fill_between(x, lower, upper, color=colour, alpha=0.25, linewidth=0)
        if rug:
            samples = marks(estimate, _MOST_MARKS)[:, 0]
            along_x = ax.get_xaxis_transform()
            ticks = ax.vlines(
                samples, 0, _RUG_HEIGHT, transform=along_x, color=colour, alpha=0.4, linewidth=0.6
            )
    _axes.keep_in_view([_axes.Shown(line, "x", view.side(0))], start)
    _axes.keep_heights_in_view(line, lower, upper)
    ax.autoscale_view()
    _axes.label(ax.xaxis, kde, 0)
    ax.set_ylabel("density")
    return Curve(line, shade, ticks)


def contours(
    kde: Any,
    probs: Sequence[float] = (0.25, 0.5, 0.75, 0.95),
    *,
    ax: Any = None,
    filled: bool = True,
    data: bool = True,
    size: int = 256,
    **style: Any,
) -> Any:
    """The outlines of the densest regions that hold each share of the mass, over the samples.

    Args:
        kde: A `KDE`, or data to make one from.
        probs: The shares.
        ax: The axes. By default, the current ones.
        filled: Whether to fill the regions.
        data: Whether to mark the samples.
        size: The number of nodes along each axis. More are added where the kernels need them.
        **style: For `Axes.contourf` or `Axes.contour`.

    Returns:
        The contour set.

    Raises:
        ValueError: If the estimate is not two-dimensional, has no `levels`, or has no mass that the axes'
            scales can show.
    """
    kde = _as_kde(kde, "contours", d=2)
    probabilities = as_shares(probs)
    ax = ax or plt.gca()
    if _order_on(ax, kde) != [0, 1]:
        kde = kde.marginal([1, 0])
    estimate = kde._estimate
    tail = tail_for(probabilities)
    pilot = pilot_for(estimate, tail)
    view = view_of(estimate, scales_of(ax), pilot, tail)
    heights = kde.levels(probabilities)

    overlaid = bool(_colours.contour_sets(ax))
    family = _colours.fresh_family([ax])
    dot_colour = _colours.line_colour(family, style) if overlaid else "0.25"
    fill_alpha = _colours.OVERLAY_ALPHA if overlaid else _FILL_ALPHA
    style = {"alpha": fill_alpha if filled else 1} | _colours.contour_colours(
        family, probabilities, filled, style
    )

    with _axes.limits_untouched(ax):
        drawn = Regions(estimate, probabilities, view, filled, heights).draw(ax, size, style)
        if data:
            x, y = marks(estimate, _MOST_MARKS).T
            ax.scatter(
                x,
                y,
                s=4,
                color=dot_colour,
                alpha=0.6,
                linewidths=0,
                zorder=_BENEATH_CONTOURS,
                rasterized=True,
            )
    _axes.keep_in_view(
        [_axes.Shown(drawn, "x", view.side(0))], log_start(estimate, view, pilot, axis=0)
    )
    _axes.keep_in_view(
        [_axes.Shown(drawn, "y", view.side(1))], log_start(estimate, view, pilot, axis=1)
    )
    ax.autoscale_view()
    _axes.label(ax.xaxis, kde, 0)
    _axes.label(ax.yaxis, kde, 1)
    return drawn


def scatter(kde: Any, *, ax: Any = None, colorbar: bool = True, **style: Any) -> Any:
    """Two-dimensional samples, coloured by the density at each, the densest on top.

    Args:
        kde: A `KDE`, or data to make one from.
        ax: The axes. By default, the current ones.
        colorbar: Whether to add a colour bar.
        **style: For `Axes.scatter`.

    Returns:
        The path collection.

    Raises:
        ValueError: If the estimate is not two-dimensional.
    """
    kde = _as_kde(kde, "scatter", d=2)
    ax = ax or plt.gca()
    x_column, y_column = _order_on(ax, kde)
    samples = marks(kde._estimate, _MOST_DOTS)
    density = kde.pdf(samples)
    order = density.argsort()
    x = samples[order, x_column]
    y = samples[order, y_column]
    defaults = {"c": density[order], "s": 8, "linewidths": 0, "rasterized": True}
    if "c" not in style:
        defaults |= _colours.dot_colours(ax)
    dots = ax.scatter(x, y, **defaults | style)
    if colorbar:
        ax.figure.colorbar(dots, ax=ax, label="density")
    _axes.label(ax.xaxis, kde, x_column)
    _axes.label(ax.yaxis, kde, y_column)
    return dots


def as_shares(probs: Any) -> Array:
    probabilities = parsing.as_probabilities(probs, "probs").ravel()
    if not len(probabilities):
        raise ValueError("probs: is empty. Give at least one share of the mass.")
    return probabilities


def _as_kde(given: Any, picture: str, d: int) -> KDE:
    kde = given if isinstance(given, KDE) else KDE(given)
    if kde.d != d:
        dimensions = "1 dimension" if d == 1 else f"{d} dimensions"
        raise ValueError(
            f"kde: {picture} draws {dimensions}, not {kde.d}. Take a marginal, or use corner."
        )
    return kde._for_numpy()


def _order_on(ax: Any, kde: KDE) -> list[int]:
    """Which columns go along x and y. They are swapped if the axes bear their names the other way round."""
    return _axes.order_of_labels(kde, [ax.get_xlabel(), ax.get_ylabel()])
