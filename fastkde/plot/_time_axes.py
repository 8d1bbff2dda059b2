"""Axes of dates, which matplotlib counts in days, and of durations, which stay in seconds."""

import datetime
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axis import Axis

from fastkde._util.arrays import Array
from fastkde.plot._scales import AxisScale

SECONDS_PER_DAY = 86_400.0

# The fewest and the most ticks. Matplotlib can space dates of any range within these.
_FEW_DATES = (2, 6)
_MANY_DATES = (3, 8)
_ROOM_FOR_MANY_DATES = 6  # in ticks, as matplotlib reckons it

_LEAST_UNITS_IN_VIEW = 3  # or durations are counted in a shorter unit


class _TimeUnit(NamedTuple):
    symbol: str
    seconds: float
    steps: Sequence[float] = (1, 2, 5, 10)  # between ticks, times a power of ten


_TIME_UNITS = [
    _TimeUnit("d", SECONDS_PER_DAY),
    _TimeUnit("h", 3600, steps=(1, 2, 3, 6, 10)),
    _TimeUnit("min", 60, steps=(1, 2, 3, 5, 10)),
    _TimeUnit("s", 1, steps=(1, 2, 3, 5, 10)),
    _TimeUnit("ms", 1e-3),
    _TimeUnit("µs", 1e-6),
    _TimeUnit("ns", 1e-9),
]
_ROUND_SECONDS = [
    *(10.0**power for power in range(-9, 2)),
    *(60 * minutes for minutes in (1, 10, 60, 360)),
    *(SECONDS_PER_DAY * 10**power for power in range(6)),
]


def date_numbers(seconds: Array) -> Array:
    """Matplotlib's numbers for these seconds since 1970."""
    return seconds / SECONDS_PER_DAY + _number_of_1970()


def seconds_of(numbers: Array) -> Array:
    """The inverse of `date_numbers`."""
    return (numbers - _number_of_1970()) * SECONDS_PER_DAY


def _number_of_1970() -> float:
    return float(dates.date2num(np.datetime64(0, "s")))


def show_dates(axis: Any, zone: datetime.tzinfo | None) -> None:
    """With ticks in the zone, unless the axis has its own. Dates without one are not shifted."""
    axis.axis_date(zone or datetime.UTC)
    zone = axis.get_units()  # an earlier picture's stays
    if axis.isDefault_majloc and axis.isDefault_majfmt:
        has_room = axis.get_tick_space() >= _ROOM_FOR_MANY_DATES
        fewest, most = _MANY_DATES if has_room else _FEW_DATES
        locator = dates.AutoDateLocator(zone, minticks=fewest, maxticks=most)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))


def show_durations(axis: Axis) -> None:
    """With ticks such as "30 min", unless the axis has its own."""
    if axis.isDefault_majloc and axis.isDefault_majfmt:
        axis.set_major_locator(_DurationLocator())
        axis.set_major_formatter(_DurationFormatter())
        axis.set_minor_locator(ticker.NullLocator())


def _longest_unit_within(seconds: float) -> _TimeUnit:
    return next((unit for unit in _TIME_UNITS if unit.seconds <= seconds), _TIME_UNITS[-1])


def _unit_in_view(axis: Any) -> _TimeUnit:
    return _longest_unit_within(np.ptp(axis.get_view_interval()) / _LEAST_UNITS_IN_VIEW)


class _DurationLocator(ticker.AutoLocator):
    """Ticks at round numbers of a unit that suits the view, or on other scales of several units."""

    def __call__(self) -> Any:
        axis: Any = self.axis
        lower, upper = sorted(axis.get_view_interval())
        round_seconds = [each for each in _ROUND_SECONDS if lower <= each <= upper]
        if len(round_seconds) > 1 and not AxisScale.of(axis).is_linear:
            stride = 1 + (len(round_seconds) - 1) // max(axis.get_tick_space(), 2)
            return round_seconds[::stride]
        unit = _unit_in_view(axis)
        self.set_params(steps=unit.steps)
        return unit.seconds * np.asarray(
            self.tick_values(lower / unit.seconds, upper / unit.seconds)
        )


class _DurationFormatter(ticker.Formatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        axis: Any = self.axis
        is_linear = AxisScale.of(axis).is_linear
        unit = _unit_in_view(axis) if is_linear else _longest_unit_within(abs(x))
        return self.fix_minus(f"{x / unit.seconds:z.10g} {unit.symbol}")
