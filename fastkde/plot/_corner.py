"""The corner plot."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes

from fastkde._api import estimate_of, refitted
from fastkde._bandwidth import Form
from fastkde._inputs import parsing
from fastkde._statistics import capabilities
from fastkde._util.arrays import Array
from fastkde.plot._arguments import as_probs
from fastkde.plot._groups import Groups, Options, holds_estimates, split_keywords
from fastkde.plot._labels import variable_order
from fastkde.plot._legends import name_group
from fastkde.plot._limits import Appearance, appearances_of, keep_in_view
from fastkde.plot._paints import Paint, paints_for, put_narrowest_on_top
from fastkde.plot._panels import Panels
from fastkde.plot._subjects import Subject, prepare_axes
from fastkde.plot._traces import traces_of, wants_decades
from fastkde.plot._truths import add_truth, as_truths

_PROBS = (0.5, 0.8, 0.95)
_CURVE_NODES_PER_SIZE = 4


def corner(
    kde: Any,
    probs: Sequence[float] | None = None,
    *,
    by: Any = None,
    labels: Any = None,
    truths: Any = None,
    ax: Any = None,
    filled: bool | None = None,
    fill: bool = False,
    debias: bool = False,
    bandwidth: Any = None,
    form: Form | None = None,
    size: int = 128,
    **keywords: Any,
) -> Array:
    """Every one- and two-dimensional marginal of the samples, each with a bandwidth of its own.

    The diagonal has each variable's density. Below it are the densest regions for each pair. A
    `log` axis is made logarithmic, and densities are those on that scale.

    To overlay another corner plot, pass it the axes that this one returns. Named columns then
    follow those already shown. Limits and labels that you have set stay.

    Args:
        kde: A `KDE`, or data. To compare groups, a list of these or a `KDEBatch`.
        probs: The shares of the mass that the regions hold, each from 0 to 1. By default 0.5, 0.8
            and 0.95, or for groups 0.5 and 0.95 of each.
        by: Splits the data into groups: (n,) labels, or the name of a column.
        labels: The legend's text for each entry of a list or a batch.
        truths: Values to mark with lines: one or None for each variable, or `{name: value}`.
        ax: A (d, d) array of axes, of which only the lower triangle is used. By default, those of a
            new figure.
        filled: Whether to fill the regions. By default, for up to six groups.
        fill: Whether to shade the area under each curve.
        debias: Whether to draw each panel's `debiased()` estimate.
        bandwidth: A rule is applied to each panel afresh, as its choice for all d variables would
            oversmooth one or two. Of numbers, each panel takes its block. By default, what the
            `KDE` was given, or "auto" for data.
        form: The shape of a rule's H, as for `KDE`. By default, the `KDE`'s own.
        size: The least number of nodes along each axis of a panel. More are added to resolve the
            kernel.
        **keywords: With data, any other option of `KDE`, such as `weights` or `bounds`. The rest
            are as for `contours`.

    Returns:
        The (d, d) array of axes. A new figure has None above the diagonal.

    Raises:
        ValueError: If an estimate can be negative, or comes with `by` or with options other than
            `bandwidth` and `form`; `labels` or `truths` does not match; `probs` or `size` is out of
            range; a rule fails for some column; or the axes have the wrong shape, already show
            other columns, or can show none of the mass.

    >>> import matplotlib.pyplot as plt
    >>> panels = corner([[0.0, 1.0], [1.0, 3.0], [2.0, 2.0], [4.0, 3.0]], truths=[2, 2], size=32)
    >>> panels.shape
    (2, 2)
    >>> panels[1, 0].get_xlabel(), panels[1, 0].get_ylabel()
    ('x0', 'x1')
    >>> plt.close(panels[0, 0].figure)
    """
    options, style = split_keywords(keywords, corner)
    size = parsing.as_count(size, "size", least=2)
    marginals = _Marginals.of(kde, by, labels, options, bandwidth, form, debias)
    groups = marginals.groups
    shares = as_probs(probs, groups, _PROBS)
    places = as_truths(truths, groups.lead)

    panels = Panels.new(groups.d) if ax is None else Panels.of(ax, groups.d)
    with panels.closed_on_failure():
        order = variable_order(groups.lead, [panels.slot(k) for k in range(groups.d)])
        paints = paints_for(groups, panels.in_use, shares, style, filled=filled)
        painter = _Painter(groups=groups, paints=paints, probs=shares, size=size, fill=fill)
        _draw(panels, painter, marginals, order, places)
    return panels.array


def _draw(
    panels: Panels,
    painter: "_Painter",
    marginals: "_Marginals",
    order: list[int],
    places: dict[int, float],
) -> None:
    """`order` has the variable for each slot, and `places` the truths by variable."""
    # Before anything is drawn, as a rule may fail.
    singles = [marginals.over([variable]) for variable in order]
    appearances = [
        painter.add_curves(panels.for_density(slot), subjects)
        for slot, subjects in enumerate(singles)
    ]
    for column, row in itertools.combinations(range(panels.d), 2):
        pairs = marginals.over([order[column], order[row]])
        for along_x, along_y in painter.add_regions(panels.array[row, column], pairs):
            appearances[column].append(along_x)
            appearances[row].append(along_y)

    for variable, of_one_variable in zip(order, appearances, strict=True):
        if variable in places:
            of_one_variable.extend(add_truth(places[variable], of_one_variable))
        keep_in_view(of_one_variable)
    for panel in panels.in_use:
        panel.autoscale_view()
    panels.add_labels(order)
    if painter.groups.are_compared:
        panels.add_legend(painter.groups.title)
    panels.finish()


@dataclass(frozen=True, kw_only=True)
class _Marginals:
    """Estimates of all the variables, and what to refit each panel's with."""

    groups: Groups
    bandwidth: Any
    form: Form | None
    adaptive: bool
    debias: bool

    @classmethod
    def of(
        cls,
        given: Any,
        by: Any,
        labels: Any,
        options: Options,
        bandwidth: Any,
        form: Form | None,
        debias: bool,
    ) -> Self:
        adaptive = False
        if not holds_estimates(given):
            bandwidth = "auto" if bandwidth is None else bandwidth
            # Never used. A rule could fail for all d variables, yet serve each panel.
            options = options | {"bandwidth": 1.0}
            if isinstance(options.get("adaptive"), bool | np.bool_):
                adaptive = options.pop("adaptive")
        groups = Groups.of(given, by, labels, options)
        for member in groups.members:
            capabilities.non_negative(estimate_of(member.kde), "corner")
        return cls(groups=groups, bandwidth=bandwidth, form=form, adaptive=adaptive, debias=debias)

    def over(self, variables: list[int]) -> list[Subject]:
        """One for each group."""
        members = []
        for member in self.groups.members:
            columns = member.columns_like(self.groups.lead)
            axes = [columns[variable] for variable in variables]
            with member.named_in_errors():
                part = refitted(member.kde, axes, self.bandwidth, self.form, self.adaptive)
            members.append(member._replace(kde=part))
        return replace(self.groups, members=members).subjects(self.debias)


@dataclass(frozen=True, kw_only=True)
class _Painter:
    """What all the panels of one corner plot have in common."""

    groups: Groups
    paints: list[Paint]
    probs: Array
    size: int
    fill: bool

    def add_curves(self, panel: Axes, singles: list[Subject]) -> list[Appearance]:
        """Returns how the variable appears for each group."""
        per_decade = wants_decades(panel, singles)
        prepare_axes([panel.xaxis], singles)
        size = _CURVE_NODES_PER_SIZE * self.size
        traces = traces_of(singles, panel, size, self.probs, per_decade=per_decade)
        appearances = []
        for trace, paint, label in zip(traces, self.paints, self.groups.labels, strict=True):
            line = trace.add_line(panel, paint.line_style)
            if self.fill:
                trace.add_fill(panel, line)
            if self.groups.are_compared:
                name_group(line, label, paint.swatch)
            appearances.extend(appearances_of([trace.side], panel, line))
        panel.set_yticks([])
        return appearances

    def add_regions(self, panel: Axes, pairs: list[Subject]) -> list[list[Appearance]]:
        """Returns how the two variables appear for each group."""
        prepare_axes([panel.xaxis, panel.yaxis], pairs)
        contour_sets = []
        appearances = []
        for pair, paint in zip(pairs, self.paints, strict=True):
            contour_set, sides = paint.add_regions(panel, pair, self.probs, self.size)
            contour_sets.append(contour_set)
            appearances.append(appearances_of(sides, panel, contour_set))
        put_narrowest_on_top(contour_sets)
        return appearances
