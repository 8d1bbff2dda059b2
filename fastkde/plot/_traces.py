"""The lines of one-dimensional densities, for `curve` and for a corner plot's diagonal."""

from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D

from fastkde._api import estimate_of
from fastkde._margins.plot import UNSEEN_DENSITY
from fastkde._model.coordinates import Coordinates
from fastkde._statistics.distribution import distribution_of
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Computing
from fastkde.plot._band import band_around
from fastkde.plot._colours import Style
from fastkde.plot._labels import record_variables
from fastkde.plot._limits import Side, fixed_x_limits, keep_density_in_view, limits_untouched
from fastkde.plot._nodes import curve_nodes, with_nodes_towards_zero
from fastkde.plot._scales import AxisScale
from fastkde.plot._subjects import Subject
from fastkde.plot._units import DECADE, has_limits_for_logs
from fastkde.plot._views import View

_PER_DECADE = "fastkde_per_decade"  # an attribute that is set on a density's line
_FILL_STYLE: Style = {"alpha": 0.25, "linewidth": 0}


@dataclass(frozen=True, kw_only=True)
class Trace:
    """A density at the nodes of its line."""

    subject: Subject
    side: Side
    nodes: Array  # in the data's units, as is the density
    density: Array
    is_per_decade: bool

    @property
    def x(self) -> Array:
        return self.subject.units[0].data_placed(self.nodes)

    @property
    def heights(self) -> Array:
        return self._as_heights(self.density)

    def band(self) -> tuple[Array, Array]:
        """The heights of its lower and upper edges."""
        lower, upper = band_around(self.subject.given, self.nodes, self.density)
        return self._as_heights(lower), self._as_heights(upper)

    def add_line(self, ax: Axes, style: Style) -> Line2D:
        heights = self.heights
        with limits_untouched(ax):
            (line,) = ax.plot(self.x, heights, **style)
        keep_density_in_view(ax, line, lower=heights, upper=heights)
        record_variables(line, self.subject.given, x=0)
        setattr(line, _PER_DECADE, self.is_per_decade)
        return line

    def add_shading(self, ax: Axes, line: Line2D, lower: Array, upper: Array) -> PolyCollection:
        with limits_untouched(ax):
            return ax.fill_between(self.x, lower, upper, color=line.get_color(), **_FILL_STYLE)

    def add_fill(self, ax: Axes, line: Line2D) -> PolyCollection:
        return self.add_shading(ax, line, np.zeros(len(self.nodes)), self.heights)

    def _as_heights(self, density: Array) -> Array:
        """Such that area in the picture is mass."""
        if self.is_per_decade:
            return density * DECADE * self.nodes.clip(min=0)
        return density * self.subject.units[0].length


def wants_decades(ax: Axes, subjects: list[Subject]) -> bool:
    """Whether heights should be per decade: for `log`, unless the axes have a unit already."""
    for line in ax.lines:
        if hasattr(line, _PER_DECADE):
            return getattr(line, _PER_DECADE)
    has_linear_bars = bool(ax.patches) and AxisScale.of(ax.xaxis).is_linear  # as of a histogram
    if has_linear_bars or not has_limits_for_logs(ax.xaxis):
        return False
    return any(subject.units[0].is_log for subject in subjects)


def traces_of(
    subjects: list[Subject], ax: Axes, size: int, probs: Array, *, per_decade: bool
) -> list[Trace]:
    """Each runs across all their views, or across the limits that the user has set."""
    views = [subject.view_along([ax.xaxis], probs) for subject in subjects]
    sides = [subject.sides_of(view)[0] for subject, view in zip(subjects, views, strict=True)]
    limits = fixed_x_limits(ax)
    if limits is None and len(sides) > 1:
        limits = np.array([min(side.lower for side in sides), max(side.upper for side in sides)])

    traces = []
    for subject, view, side in zip(subjects, views, sides, strict=True):
        nodes = _nodes_for(subject, view, side, size, limits)
        estimate = estimate_of(subject.drawn)
        if len(subjects) > 1:
            estimate = _without_far_tails(estimate, nodes)
        with Computing():
            density = distribution_of(estimate).pdf(Coordinates(nodes[:, np.newaxis]))
        traces.append(
            Trace(
                subject=subject, side=side, nodes=nodes, density=density, is_per_decade=per_decade
            )
        )
    return traces


def _without_far_tails(estimate: Estimate, nodes: Array) -> Estimate:
    """A group's line runs on under the others, where its digits would cost much and not show."""
    mean_density = 1 / np.ptp(nodes)
    unseen = UNSEEN_DENSITY * estimate.rtol * mean_density
    return replace(estimate, atol=max(estimate.atol, unseen))


def _nodes_for(subject: Subject, view: View, side: Side, size: int, limits: Array | None) -> Array:
    """In the data's units."""
    (units,) = subject.units
    if limits is not None:
        limits = units.smoothed(limits)
        limits = np.where(np.isfinite(limits), limits, view.box[0])
    nodes = curve_nodes(subject.estimate, view, size, limits)

    (least_sample,), _ = subject.estimate.samples.extremes
    if units.is_placed_as_smoothed and view.is_linear and least_sample >= 0:
        nodes = with_nodes_towards_zero(nodes, side.log_start)
    return units.in_data_units(nodes)
