"""Samples, coloured by the density at each."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from fastkde._api import estimate_of
from fastkde.plot._colours import Style, dot_colours
from fastkde.plot._components import samples_to_mark
from fastkde.plot._groups import Groups, Options, split_keywords
from fastkde.plot._labels import label, made_up_name, record_variables, variable_order
from fastkde.plot._levels import density_at
from fastkde.plot._units import density_factor, density_label, placed, prepare_axis

_MOST_DOTS = 200_000
_DOT_STYLE: Style = {"s": 8, "linewidths": 0, "rasterized": True}


def scatter(
    kde: Any,
    *,
    ax: Axes | None = None,
    colorbar: bool = True,
    debias: bool = False,
    **keywords: Any,
) -> PathCollection:
    """Two-dimensional samples, coloured by the density at each, the densest on top.

    It shows up to 200,000 of the samples that have weight. A `log` axis is made logarithmic. Named
    columns follow any that the axes already show. Limits and labels that you have set stay.

    Args:
        kde: A `KDE`, or data to make one from.
        ax: The axes. By default, the current ones.
        colorbar: Whether to add a colour bar.
        debias: Whether to colour by the `debiased()` estimate.
        **keywords: With data, any of `KDE`'s options. The rest are for `Axes.scatter`. `norm="log"`
            colours by the logarithm.

    Returns:
        The dots. Their `get_array()` has the densities, in ascending order, per decade of a `log`
        axis and per day of dates.

    Raises:
        ValueError: For groups; if the estimate is not two-dimensional, or comes with options; or if
            the axes already show other columns.

    >>> from matplotlib.figure import Figure
    >>> samples = [[0.0, 0.0], [0.0, 1.0], [3.0, 3.0]]
    >>> dots = scatter(samples, bandwidth=1.0, ax=Figure().subplots(), cmap="magma")
    >>> dots.get_array().round(3).tolist()
    [0.053, 0.085, 0.085]
    """
    options, style = split_keywords(keywords, scatter)
    groups = _lone_estimate(kde, options, style)
    (subject,) = groups.subjects(debias)
    ax = ax or plt.gca()
    x_variable, y_variable = variable_order(subject.given, [[ax.xaxis], [ax.yaxis]])
    prepare_axis(ax.xaxis, [subject.units[x_variable]])
    prepare_axis(ax.yaxis, [subject.units[y_variable]])

    samples = samples_to_mark(estimate_of(subject.given), _MOST_DOTS)
    density = density_factor(subject.units) * density_at(subject.estimate, samples)
    densest_last = density.argsort()
    places = placed(samples[densest_last], subject.units)

    if "c" not in style:
        style = {"c": density[densest_last]} | dot_colours(ax) | style
    style = _DOT_STYLE | style
    dots = ax.scatter(places[:, x_variable], places[:, y_variable], **style)
    if colorbar:
        ax.figure.colorbar(dots, ax=ax, label=density_label(subject.units))
    record_variables(dots, subject.given, x=x_variable, y=y_variable)
    label(ax.xaxis, made_up_name(x_variable))
    label(ax.yaxis, made_up_name(y_variable))
    return dots


def _lone_estimate(given: Any, options: Options, style: Style) -> Groups:
    if "by" not in style and "labels" not in style:
        groups = Groups.of(given, None, None, options)
        if not groups.are_compared:
            groups.check_dimension(2, "scatter")
            return groups
    raise ValueError(
        "kde: scatter colours by one estimate's density, so it cannot show groups. Use contours."
    )
