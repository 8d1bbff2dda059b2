"""Lines across a corner plot, at the variables' true values."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastkde._api import samples_of
from fastkde._api.kde import KDE
from fastkde._inputs import parsing, reals
from fastkde._util.arrays import is_instance
from fastkde.plot._colours import Style
from fastkde.plot._limits import Appearance, Direction, Side, limits_untouched
from fastkde.plot._scales import AxisScale
from fastkde.plot._units import Units

_LINE_STYLE: Style = {"color": "0.2", "linewidth": 0.8, "linestyle": "dashed", "zorder": 2.5}
_MARGIN = 0.04  # of an axis, beyond a true value that lies outside the mass


def as_truths(truths: Any, kde: KDE) -> dict[int, float]:
    """For each variable that has a true value, its place along an axis."""
    if truths is None:
        return {}
    places = {}
    for variable, given in _by_variable(truths, kde).items():
        units = Units.of(kde, variable)
        value = _as_value(given, kde, variable)
        if math.isnan(value):
            continue
        if math.isinf(value) or (units.is_log and value <= 0):
            raise ValueError(
                f"truths: {given} is infinite, or not positive on a log axis, so it has no place. "
                "Use None for a variable that has no true value."
            )
        places[variable] = float(units.data_placed(np.array(value)))
    return places


def _by_variable(truths: Any, kde: KDE) -> dict[int, Any]:
    if is_instance(truths, "pandas", "Series"):
        has_names = kde.names is not None and not set(truths.index).isdisjoint(kde.names)
        has_text = any(isinstance(label, str) for label in truths.index)
        truths = truths.to_dict() if has_names or (kde.names and has_text) else list(truths)
    if isinstance(truths, Mapping):
        # A name comes first, even where it is an integer.
        positions = {name: variable for variable, name in enumerate(kde.names or ())}
        keys = [positions.get(key, key) for key in truths]
        variables = parsing.as_axes(keys, samples_of(kde), "truths")
        return dict(zip(variables, truths.values(), strict=True))

    values = list(truths) if np.iterable(truths) else [truths]
    if len(values) != kde.d:
        raise ValueError(
            f"truths: expected a value or None for each of the {kde.d} variables, or "
            f"{{name: value}}; got {len(values)} values."
        )
    return dict(enumerate(values))


def _as_value(given: Any, kde: KDE, variable: int) -> float:
    """In the data's units. A missing one is NaN."""
    number = reals.exact(given, "truths")
    if number.value.size != 1:
        raise ValueError(f"truths: expected one value for each variable; got {given!r}.")
    samples_of(kde).check_fit(number.time_axis("truths"), variable, "truths")
    return float(number.value.item())


def add_truth(place: float, appearances: list[Appearance]) -> list[Appearance]:
    """A line wherever a variable appears. Returns the lines' own appearances."""
    lower = min(appearance.side.lower for appearance in appearances)
    upper = max(appearance.side.upper for appearance in appearances)
    axes = dict.fromkeys((appearance.ax, appearance.direction) for appearance in appearances)
    return [_add_line(ax, direction, place, lower, upper) for ax, direction in axes]


def _add_line(
    ax: Axes, direction: Direction, place: float, lower: float, upper: float
) -> Appearance:
    add = ax.axvline if direction == "x" else ax.axhline
    with limits_untouched(ax):
        line = add(place, **_LINE_STYLE)

    axis_scale = AxisScale.of(ax.xaxis if direction == "x" else ax.yaxis)
    ends = np.array([min(lower, place), max(upper, place)])
    below, above = axis_scale.widened(ends, _MARGIN)
    if place < lower:
        lower = below
    if place > upper:
        upper = above
    side = Side(lower, upper, log_start=upper)
    return Appearance(ax=ax, artist=line, direction=direction, side=side)
