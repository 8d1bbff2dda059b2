"""The densest regions of two-dimensional estimates."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet
from matplotlib.typing import ColorType

from fastkde._statistics import capabilities
from fastkde._statistics.levels import levels
from fastkde._util.arrays import Array, Computing
from fastkde.plot._arguments import as_probs, marks_for_each
from fastkde.plot._colours import Style, contour_sets_on
from fastkde.plot._groups import Groups, split_keywords
from fastkde.plot._labels import label, made_up_name, variable_order
from fastkde.plot._legends import add_legend
from fastkde.plot._limits import appearances_of, keep_in_view, limits_untouched
from fastkde.plot._paints import MOST_FILLED_GROUPS, paints_for, put_narrowest_on_top
from fastkde.plot._subjects import Subject, prepare_axes

_PROBS = (0.25, 0.5, 0.75, 0.95)

_MARK_COLOUR = "0.25"  # a dark grey, under the first contours on the axes
_MARK_STYLE: Style = {"s": 4, "alpha": 0.6, "linewidths": 0, "rasterized": True}
_FILL_ALPHA = 0.7  # the marks show through

# Matplotlib's z-order for the marks, which could not be seen through several groups' fills.
_UNDER_FILLS = 0.5
_OVER_FILLS = 1.5


def contours(
    kde: Any,
    probs: Sequence[float] | None = None,
    *,
    by: Any = None,
    labels: Any = None,
    ax: Axes | None = None,
    filled: bool | None = None,
    data: bool | None = None,
    debias: bool = False,
    size: int = 256,
    **keywords: Any,
) -> ContourSet | Any:
    """The outlines of the densest regions that hold each share of the mass, over the samples.

    A `log` axis is made logarithmic, and the regions are the densest on that scale. Named columns
    follow any that the axes already show. Limits and labels that you have set stay.

    Args:
        kde: A `KDE`, or data to make one from. To compare groups, a list of these or a `KDEBatch`.
        probs: The shares, each from 0 to 1. By default 0.25, 0.5, 0.75 and 0.95, or for groups 0.5
            and 0.95 of each.
        by: Splits the data into groups: (n,) labels, or the name of a column.
        labels: The legend's text for each entry of a list or a batch.
        ax: The axes. By default, the current ones.
        filled: Whether to fill the regions. By default, for up to six groups.
        data: Whether to mark the samples, or 5,000 of them if there are more. By default, for up to
            six groups. A `KDE` that is debiased already has none to mark.
        debias: Whether to draw `debiased()` estimates.
        size: The least number of nodes along each axis. More are added to resolve the kernel.
        **keywords: With data, any of `KDE`'s options. The rest are for `Axes.contourf`, or
            `Axes.contour` if not `filled`, and `color` gives tints of one colour. For groups it may
            be a list or `{label: colour}`, or `cmap` a colour map to spread them along.

    Returns:
        The contour set, or for groups a list of them. Its `levels` are the densities on the
        outlines, from the outermost in, per decade of a `log` axis and per day of dates. Fills have
        one more, above the peak.

    Raises:
        ValueError: If the estimate is not two-dimensional, has no `levels`, or comes with options
            or `by`; `labels` does not match the groups; `probs` or `size` is out of range; or the
            axes already show other columns, or can show none of the mass.

    >>> from matplotlib.figure import Figure
    >>> ax = Figure().subplots()
    >>> contour_set = contours([[0.0, 0.0]], [0.5, 0.9], bandwidth=1.0, ax=ax, filled=False)
    >>> contour_set.levels.round(3)
    array([0.016, 0.08 ])
    """
    options, style = split_keywords(keywords, contours)
    groups = Groups.of(kde, by, labels, options)
    groups.check_dimension(2, "contours")
    shares = as_probs(probs, groups, _PROBS)
    if data is None:
        data = len(groups) <= MOST_FILLED_GROUPS

    ax = ax or plt.gca()
    groups = groups.in_order(variable_order(groups.lead, [[ax.xaxis], [ax.yaxis]]))
    subjects = groups.subjects(debias)
    all_levels = [_levels_of(subject, shares, groups) for subject in subjects]
    is_alone = not (groups.are_compared or contour_sets_on(ax))
    paints = paints_for(groups, [ax], shares, style, filled=filled, alpha_alone=_FILL_ALPHA)
    prepare_axes([ax.xaxis, ax.yaxis], subjects)

    contour_sets = []
    appearances = []
    for subject, paint, its_levels in zip(subjects, paints, all_levels, strict=True):
        contour_set, sides = paint.add_regions(ax, subject, shares, size, its_levels)
        contour_sets.append(contour_set)
        appearances.append(appearances_of(sides, ax, contour_set))
        if data and subject.has_observations:
            colour = _MARK_COLOUR if is_alone else paint.colour
            layer = _OVER_FILLS if groups.are_compared else _UNDER_FILLS
            _add_marks(ax, subject.marks(marks_for_each(groups)), colour, layer)

    put_narrowest_on_top(contour_sets)
    for of_one_variable in zip(*appearances, strict=True):
        keep_in_view(list(of_one_variable))
    ax.autoscale_view()
    label(ax.xaxis, made_up_name(0))
    label(ax.yaxis, made_up_name(1))
    if groups.are_compared:
        for paint, name in zip(paints, groups.labels, strict=True):
            paint.add_legend_entry(ax, name)
        add_legend(ax, groups.title)
    return groups.result(contour_sets)


def _levels_of(subject: Subject, probs: Array, groups: Groups) -> Array | None:
    """None for one of several groups, whose levels come more quickly from its own grid."""
    capabilities.require(subject.estimate, "levels")
    if groups.are_compared:
        return None
    with Computing():
        return levels(subject.estimate, probs)


def _add_marks(ax: Axes, places: Array, colour: ColorType, layer: float) -> None:
    x, y = places.T
    with limits_untouched(ax):
        ax.scatter(x, y, color=colour, zorder=layer, **_MARK_STYLE)
