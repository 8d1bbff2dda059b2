"""The corner plot."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from fastkde._api import estimate_of, on_host, refitted
from fastkde._api.kde import KDE
from fastkde._bandwidth import Form
from fastkde._inputs import parsing
from fastkde._statistics import capabilities
from fastkde._util.arrays import Array
from fastkde.plot._arguments import as_probs, check_no_log_axes
from fastkde.plot._colours import (
    OVERLAY_ALPHA,
    Style,
    least_used_palette,
    matching_colour,
    with_contour_colours,
)
from fastkde.plot._labels import record_variables, variable_order
from fastkde.plot._limits import (
    Appearance,
    appearances_of,
    fixed_x_limits,
    keep_density_in_view,
    keep_in_view,
    limits_untouched,
)
from fastkde.plot._nodes import curve_nodes
from fastkde.plot._panels import Panels
from fastkde.plot._regions import Regions
from fastkde.plot._scales import AxisScale, axis_scales_of
from fastkde.plot._views import log_start_of, subsample_for, tail_for, view_of

_CURVE_NODES_PER_SIZE = 4


def corner(
    kde: Any,
    probs: Sequence[float] = (0.5, 0.8, 0.95),
    *,
    ax: Any = None,
    weights: Any = None,
    bandwidth: Any = None,
    form: Form | None = None,
    size: int = 128,
    **style: Any,
) -> Array:
    """Every one- and two-dimensional marginal of the samples, each with a bandwidth of its own.

    The diagonal has each variable's density. Below it are the densest regions for each pair.

    To overlay another corner plot, pass it the axes that this one returns. Named columns then
    follow those already shown. Limits and labels that you have set stay.

    Args:
        kde: A `KDE`, or data.
        probs: The shares of the mass that the regions hold, each from 0 to 1.
        ax: A (d, d) array of axes, of which only the lower triangle is used. By default, those of a
            new figure.
        weights: (n,) non-negative weights, for plain data.
        bandwidth: A rule is applied to each panel afresh, as its choice for all d variables would
            oversmooth one or two. Of numbers, each panel takes its block. By default, what the
            `KDE` was given, or "auto" for data.
        form: The shape of a rule's H, as for `KDE`. By default, the `KDE`'s own.
        size: The least number of nodes along each axis of a panel. More are added to resolve the
            kernel.
        **style: For `Axes.contourf`.

    Returns:
        The (d, d) array of axes. A new figure has None above the diagonal.

    Raises:
        ValueError: If a `KDE` comes with `weights`, has `log` axes or can be negative; `probs` or
            `size` is out of range; a rule fails for some column; or the axes have the wrong shape,
            already show other columns, or can show none of the mass.

    >>> import matplotlib.pyplot as plt
    >>> panels = corner([[0.0, 1.0], [1.0, 3.0], [2.0, 2.0], [4.0, 3.0]], size=32)
    >>> panels.shape
    (2, 2)
    >>> panels[1, 0].get_xlabel(), panels[1, 0].get_ylabel()
    ('x0', 'x1')
    >>> plt.close(panels[0, 0].figure)
    """
    kde, bandwidth = _whole_and_bandwidth(kde, weights, bandwidth)
    shares = as_probs(probs)
    size = parsing.as_count(size, "size", least=2)
    # Before there is a figure to leave behind, as a rule may fail.
    singles = [refitted(kde, [variable], bandwidth, form) for variable in range(kde.d)]

    panels = Panels.new(kde.d) if ax is None else Panels.of(ax, kde.d)
    order = variable_order(kde, [panels.slot(k) for k in range(kde.d)])
    diagonal = [panels.for_density(k) for k in range(kde.d)]
    painter = _Painter.of(kde, shares, size, style, diagonal, panels.below_diagonal)

    appearances = []  # for each slot
    log_starts = []
    for panel, variable in zip(diagonal, order, strict=True):
        along_x, log_start = painter.add_curve(panel, singles[variable])
        appearances.append([along_x])
        log_starts.append(log_start)
    for column, row in itertools.combinations(range(kde.d), 2):
        pair = refitted(kde, [order[column], order[row]], bandwidth, form)
        along_x, along_y = painter.add_regions(panels.array[row, column], pair)
        appearances[column].append(along_x)
        appearances[row].append(along_y)

    for of_one_variable, log_start in zip(appearances, log_starts, strict=True):
        keep_in_view(of_one_variable, log_start)
    for panel in diagonal + panels.below_diagonal:
        panel.autoscale_view()
    panels.add_labels(order)
    return panels.array


def _whole_and_bandwidth(given: Any, weights: Any, bandwidth: Any) -> tuple[KDE, Any]:
    """An estimate of all the variables, and what to refit each panel's with."""
    if isinstance(given, KDE):
        if weights is not None:
            raise ValueError(
                "weights: a KDE has its own. Pass them when you make it, or pass the data here."
            )
        kde = given
    else:
        # This bandwidth is never used. A rule could fail for all d variables, yet serve each panel.
        kde = KDE(given, 1.0, weights=weights)
        bandwidth = "auto" if bandwidth is None else bandwidth
    kde = on_host(kde)
    check_no_log_axes(kde, "corner")
    capabilities.non_negative(estimate_of(kde), "corner")
    return kde, bandwidth


@dataclass(frozen=True, kw_only=True)
class _Painter:
    """What all the panels of one corner plot have in common."""

    probs: Array
    size: int
    tail: float
    subsample: Array
    line_colour: ColorType
    contour_style: Style

    @classmethod
    def of(
        cls,
        kde: KDE,
        probs: Array,
        size: int,
        style: Style,
        diagonal: list[Axes],
        below_diagonal: list[Axes],
    ) -> Self:
        palette = least_used_palette(diagonal + below_diagonal)
        contour_style = with_contour_colours(style, palette, probs, filled=True)
        if any(panel.has_data() for panel in below_diagonal):
            contour_style = {"alpha": OVERLAY_ALPHA} | contour_style
        tail = tail_for(probs)
        return cls(
            probs=probs,
            size=size,
            tail=tail,
            subsample=subsample_for(estimate_of(kde), tail),
            line_colour=matching_colour(style, palette),
            contour_style=contour_style,
        )

    def add_curve(self, panel: Axes, single: KDE) -> tuple[Appearance, float]:
        """Returns how the variable appears, and where a logarithmic axis for it would start."""
        estimate = estimate_of(single)
        view = view_of(estimate, [AxisScale.of(panel.xaxis)], self.subsample, self.tail)
        log_start = log_start_of(estimate, view, self.subsample, axis=0)
        size = _CURVE_NODES_PER_SIZE * self.size
        x = curve_nodes(estimate, view, size, fixed_x_limits(panel), log_start)
        density = single.pdf(x)
        with limits_untouched(panel):
            (line,) = panel.plot(x, density, color=self.line_colour)
        keep_density_in_view(panel, line, lower=density, upper=density)
        panel.set_yticks([])
        record_variables(line, single, x=0)
        (along_x,) = appearances_of(view, panel, line)
        return along_x, log_start

    def add_regions(self, panel: Axes, pair: KDE) -> list[Appearance]:
        """Returns how the two variables appear."""
        estimate = estimate_of(pair)
        view = view_of(estimate, axis_scales_of(panel), self.subsample, self.tail)
        regions = Regions(estimate=estimate, probs=self.probs, view=view, filled=True)
        with limits_untouched(panel):
            contour_set = regions.add_to(panel, self.size, self.contour_style)
        record_variables(contour_set, pair, x=0, y=1)
        return appearances_of(view, panel, contour_set)
