"""How a variable's smoothed coordinate is placed along one of matplotlib's axes.

An estimate holds the logarithms of a `log` axis, and times as seconds. Views, nodes and outlines
are all found in those coordinates, and placed last.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axis import Axis

from fastkde._api import estimate_of, samples_of
from fastkde._api.kde import KDE
from fastkde._inputs.times import TimeAxis
from fastkde._model.coordinates import Coordinates
from fastkde._statistics.log_axes import LogAxis
from fastkde._util.arrays import Array
from fastkde.plot import _time_axes
from fastkde.plot._scales import LINEAR, AxisScale

DECADE = math.log(10)  # in natural logarithms


@dataclass(frozen=True)
class Units:
    """Those of one variable."""

    log_axis: LogAxis | None
    time: TimeAxis | None

    @classmethod
    def of(cls, kde: KDE, variable: int) -> Self:
        log_axes = estimate_of(kde).log_axes
        return cls(
            log_axis=None if log_axes is None else log_axes.by_axis.get(variable),
            time=samples_of(kde).time_axis(variable),
        )

    @property
    def is_log(self) -> bool:
        return self.log_axis is not None

    @property
    def is_date(self) -> bool:
        return self.time is not None and self.time.kind == "date"

    @property
    def is_placed_as_smoothed(self) -> bool:
        return not (self.is_log or self.is_date)

    @property
    def kind(self) -> str:
        """Only variables of one kind can share an axis."""
        return "numbers" if self.time is None else str(self.time)

    @property
    def length(self) -> float:
        """Of one unit of the axis, in the data's units."""
        return _time_axes.SECONDS_PER_DAY if self.is_date else 1.0

    @property
    def density_factor(self) -> float:
        """From a density in the smoothed coordinate, to one per decade or per unit of the axis."""
        return DECADE if self.is_log else self.length

    def in_data_units(self, smoothed: Array) -> Array:
        return smoothed if self.log_axis is None else self.log_axis.values(smoothed)

    def data_placed(self, values: Array) -> Array:
        """As `placed`, from the data's units."""
        return _time_axes.date_numbers(values) if self.is_date else values

    def placed(self, smoothed: Array) -> Array:
        return self.data_placed(self.in_data_units(smoothed))

    def smoothed(self, places: Array) -> Array:
        """The inverse of `placed`. It is infinite where the logarithms have no support."""
        values = _time_axes.seconds_of(places) if self.is_date else places
        if self.log_axis is None:
            return values
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.log_axis.logs(Coordinates(values[:, np.newaxis]), 0)

    def scale_along(self, axis: Axis) -> AxisScale:
        """The scale in which to space the smoothed coordinate."""
        return AxisScale.of(axis) if self.is_placed_as_smoothed else LINEAR


def placed(points: Array, units: list[Units]) -> Array:
    """`Units.placed`, for (m, d) points."""
    pairs = zip(units, points.T, strict=True)
    return np.column_stack([each.placed(column) for each, column in pairs])


def density_factor(units: list[Units]) -> float:
    """`Units.density_factor`, for a density of all these variables."""
    return math.prod(each.density_factor for each in units)


def density_label(units: list[Units]) -> str:
    """With what it is measured per, where that is not the columns' own units."""
    words = ["density"]
    for each in units:
        if each.is_log:
            words.append("decade")
        elif each.time is not None:
            words.append("day" if each.is_date else "second")
    return " per ".join(words)


def has_limits_for_logs(axis: Axis) -> bool:
    """False if the user has set ones that reach 0."""
    ax = axis.axes
    is_free = ax.get_autoscalex_on() if axis is ax.xaxis else ax.get_autoscaley_on()
    return is_free or min(axis.get_view_interval()) > 0


def prepare_axis(axis: Axis, units: list[Units], log_scale: bool | None = None) -> None:
    """Give an axis the scale and the ticks for one variable of each group, unless it has its own.

    By default its scale becomes logarithmic if some group is smoothed in logs.
    """
    if log_scale is None:
        log_scale = any(each.is_log for each in units) and has_limits_for_logs(axis)
    if log_scale and AxisScale.of(axis).is_linear:
        ax = axis.axes
        set_scale = ax.set_xscale if axis is ax.xaxis else ax.set_yscale
        set_scale("log")

    time = units[0].time
    if time is None:
        return
    if time.kind == "date":
        _time_axes.show_dates(axis, time.tzinfo)
    else:
        _time_axes.show_durations(axis)
