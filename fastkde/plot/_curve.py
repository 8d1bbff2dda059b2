"""One-dimensional densities."""

from dataclasses import replace
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from fastkde._api import estimate_of
from fastkde._inputs import parsing
from fastkde.plot._arguments import marks_for_each
from fastkde.plot._band import can_have_band
from fastkde.plot._colours import Style
from fastkde.plot._groups import Groups, split_keywords
from fastkde.plot._labels import label, made_up_name
from fastkde.plot._legends import add_legend, name_group, shows_groups
from fastkde.plot._limits import appearances_of, keep_density_in_view, keep_in_view
from fastkde.plot._looks import looks_for, unused_colours
from fastkde.plot._traces import Trace, traces_of, wants_decades
from fastkde.plot._units import density_label, prepare_axis

# Kernels in logs narrow towards 0, where a band per unit of the data grows without end.
_LOG_BAND_HEADROOM = 2  # times the curve's peak

_MOST_RUGS = 4  # by default, as more would be too low to see
_RUG_HEIGHT = 0.03  # of the axes
_MOST_RUGS_HEIGHT = 0.06  # of all the groups' rugs, one above another
_RUG_STYLE: Style = {"alpha": 0.4, "linewidth": 0.6}


class _Artists(NamedTuple):
    line: Line2D
    band: PolyCollection | None
    rug: LineCollection | None


class Curve(_Artists):
    """The artists that `curve` adds for one estimate. It unpacks to the first three.

    Attributes:
        line: The density.
        band: The shading around it, or None.
        rug: The marks at the samples, or None.
        fill: The shading under it, or None.
    """

    fill: PolyCollection | None = None


def curve(
    kde: Any,
    *,
    by: Any = None,
    labels: Any = None,
    ax: Axes | None = None,
    fill: bool = False,
    rug: bool | None = None,
    band: bool | None = None,
    debias: bool = False,
    log_scale: bool | None = None,
    size: int = 512,
    **keywords: Any,
) -> Curve | Any:
    """A one-dimensional density, over a rug of the samples, in a 95% band for the true density.

    The band holds at each point, not at all at once. It allows for the kernel's bias, so at a peak
    it reaches further above the curve than below. Each group's curve has an area of 1.

    Curves of different columns may share the axes, whose label then lists them all. Limits and
    labels that you have set stay.

    Args:
        kde: A `KDE`, or data to make one from. To compare groups, a list of these or a `KDEBatch`.
        by: Splits the data into groups: (n,) labels, or the name of a column.
        labels: The legend's text for each entry of a list or a batch.
        ax: The axes. By default, the current ones.
        fill: Whether to shade the area under the curve.
        rug: Whether to mark the samples, or 5,000 of them if there are more. By default, for up to
            four groups. A `KDE` that is debiased already has none to mark.
        band: Whether to shade the band. By default, for a lone curve with no fill. There
            is none for a single sample, or for a `KDE` that is debiased already.
        debias: Whether to draw `debiased()` estimates.
        log_scale: Whether the axis is made logarithmic, and the height is the density per decade.
            By default, if an estimate has a `log` axis, unless what the axes show is linear.
        size: The least number of nodes. More are added where a peak could fall between them.
        **keywords: With data, any of `KDE`'s options. The rest are for `Axes.plot`. For groups,
            `color` may be a list or `{label: colour}`, or `cmap` a colour map to spread them along.

    Returns:
        The `line`, the `band` and the `rug`, with None for those that are left out, and the `fill`
        as an attribute. For groups, a list of these.

    Raises:
        ValueError: If the estimate is not one-dimensional, or comes with options or `by`; `labels`
            does not match the groups; `size` is below 2; or the axis can show none of the mass.

    >>> from matplotlib.figure import Figure
    >>> left, right = Figure().subplots(2)
    >>> line, band, rug = curve([0.0, 1.0, 3.0], bandwidth=0.5, ax=left, color="teal")
    >>> print(line.get_ydata().max().round(2), len(rug.get_segments()), left.get_ylabel())
    0.32 3 density
    >>> curves = curve([0, 1, 3, 5, 6, 9], by=list("aaabbb"), ax=right, fill=True)
    >>> [text.get_text() for text in right.get_legend().get_texts()]
    ['a', 'b']
    """
    options, style = split_keywords(keywords, curve)
    size = parsing.as_count(size, "size", least=2)
    groups = Groups.of(kde, by, labels, options, d=1)
    groups.check_dimension(1, "curve")
    subjects = groups.subjects(debias)
    if rug is None:
        rug = len(groups) <= _MOST_RUGS
    if band is None:
        band = not (fill or groups.are_compared)  # shadings would hide each other

    ax = ax or plt.gca()
    styles = _line_styles(groups, ax, style)
    per_decade = wants_decades(ax, subjects) if log_scale is None else log_scale
    prepare_axis(ax.xaxis, [subject.units[0] for subject in subjects], log_scale=per_decade)
    traces = traces_of(subjects, ax, size, probs=np.empty(0), per_decade=per_decade)

    curves = []
    appearances = []
    for position, trace in enumerate(traces):
        line = trace.add_line(ax, styles[position])
        drawn = Curve(
            line=line,
            band=_add_band(ax, trace, line) if band else None,
            rug=_add_rug(ax, trace, line, groups, position) if rug else None,
        )
        drawn.fill = trace.add_fill(ax, line) if fill else None
        curves.append(drawn)
        appearances.extend(appearances_of([trace.side], ax, line))

    keep_in_view(appearances)
    ax.autoscale_view()
    _add_text(ax, groups, curves, traces[0])
    return groups.result(curves)


def _line_styles(groups: Groups, ax: Axes, style: Style) -> list[Style]:
    style = normalize_kwargs(style, Line2D)
    if groups.are_compared:
        looks, style = looks_for(groups.labels, [ax], style)
        return [look.line_style | style for look in looks]
    if shows_groups(ax):  # which have not moved the axes' own cycle of colours on
        (colour,) = unused_colours(1, [ax])
        return [{"color": tuple(colour)} | style]
    return [style]


def _add_band(ax: Axes, trace: Trace, line: Line2D) -> PolyCollection | None:
    if not can_have_band(estimate_of(trace.subject.given)):
        return None
    lower, upper = trace.band()
    shading = trace.add_shading(ax, line, lower, upper)
    if trace.subject.units[0].is_log and not trace.is_per_decade:
        upper = np.minimum(upper, _LOG_BAND_HEADROOM * trace.heights.max())
    keep_density_in_view(ax, line, lower, upper)
    return shading


def _add_rug(
    ax: Axes, trace: Trace, line: Line2D, groups: Groups, position: int
) -> LineCollection | None:
    """In a row of its own, so that one group's marks hide no other's."""
    if not trace.subject.has_observations:
        return None
    x = trace.subject.marks(marks_for_each(groups))
    height = min(_RUG_HEIGHT, _MOST_RUGS_HEIGHT / len(groups))
    ends = height * np.array([position, position + 1])
    segments = np.stack(np.broadcast_arrays(x, ends), axis=-1)
    along_bottom = ax.get_xaxis_transform()
    rug = LineCollection(
        list(segments), transform=along_bottom, color=line.get_color(), **_RUG_STYLE
    )
    ax.add_collection(rug, autolim=False)
    return rug


def _add_text(ax: Axes, groups: Groups, curves: list[Curve], first: Trace) -> None:
    label(ax.xaxis, made_up_name(0))
    unsmoothed = replace(first.subject.units[0], log_axis=None)
    label(ax.yaxis, "density per decade" if first.is_per_decade else density_label([unsmoothed]))
    if groups.are_compared:
        for drawn, name in zip(curves, groups.labels, strict=True):
            name_group(drawn.line, name, _swatch(drawn))
        add_legend(ax, groups.title)


def _swatch(drawn: Curve) -> Patch | None:
    """What shows a filled curve in a legend."""
    if drawn.fill is None:
        return None
    colour = drawn.line.get_color()
    return Patch(
        facecolor=to_rgba(colour, drawn.fill.get_alpha()),
        edgecolor=colour,
        linestyle=drawn.line.get_linestyle(),
    )
