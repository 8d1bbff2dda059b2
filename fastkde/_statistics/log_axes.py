"""The change of variables y = log x, on the axes that are smoothed in log space."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastkde._inputs.parsing import ParsedArray, as_axes, column_label
from fastkde._inputs.times import DURATIONS
from fastkde._margins.options import NARROW_QUARTILE_RATIO, NEAR_LOG, SAMPLES_FOR_QUARTILES
from fastkde._model.coordinates import Coordinates
from fastkde._statistics.boundary.domain import Domain
from fastkde._util.arrays import Array, namespace


class LogAxis(NamedTuple):
    """y = log(x / unit). The ends of the support map to each other exactly, both ways."""

    unit: float
    lower: float = 0.0
    upper: float = math.inf
    log_lower: float = -math.inf
    log_upper: float = math.inf

    def between(self, lower: float, upper: float) -> Self:
        """With these bounds. A lower one of 0 or less is no wall, as no kernel reaches it."""
        lower = max(lower, 0.0)
        log_lower, log_upper = self.logs(Coordinates(np.array([[lower], [upper]])), 0).tolist()
        return type(self)(self.unit, lower, upper, log_lower, log_upper)

    @property
    def has_walls(self) -> bool:
        return self.lower > 0 or self.upper < math.inf

    def logs(self, points: Coordinates, axis: int) -> Array:
        """They are infinite outside the support."""
        xp = points.xp
        values = points.offsets_along(axis, 0.0)
        logs: Array = xp.log(xp.maximum(values, 0.0))
        if self.unit != 1:
            logs -= math.log(self.unit)
            near_logs = xp.log1p(points.offsets_along(axis, self.unit) / self.unit)
            logs = xp.where(abs(logs) < NEAR_LOG, near_logs, logs)
        if self.has_walls:
            logs = logs.clip(self.log_lower, self.log_upper)
            logs = xp.where(values < self.lower, -np.inf, logs)
            logs = xp.where(values > self.upper, np.inf, logs)
        return logs

    def values(self, logs: Array) -> Array:
        """The inverse of `logs`."""
        xp = namespace(logs)
        values: Array = xp.exp(logs)
        if self.unit != 1:
            values = self.unit * values
        if self.has_walls:
            values = values.clip(self.lower, self.upper)
            values = xp.where(logs <= self.log_lower, self.lower, values)
            values = xp.where(logs >= self.log_upper, self.upper, values)
        return values


@dataclass(frozen=True)
class LogAxes:
    """Takes points between the data's units and the coordinates in which they are smoothed."""

    by_axis: dict[int, LogAxis]

    @property
    def axes(self) -> list[int]:
        return list(self.by_axis)

    def of_axes(self, axes: list[int]) -> Self | None:
        """None if none of them is in logs."""
        kept = {
            place: self.by_axis[axis] for place, axis in enumerate(axes) if axis in self.by_axis
        }
        return type(self)(kept) if kept else None

    def smoothed(self, points: Coordinates) -> Coordinates:
        table = points.table.astype(np.float64)
        for axis, log_axis in self.by_axis.items():
            table[:, axis] = log_axis.logs(points, axis)
        if points.residual is None:
            return Coordinates(table)
        residual = points.residual.copy()
        for axis in self.by_axis:
            residual[:, axis] = 0.0
        return Coordinates(table, residual if residual.any() else None)

    def smoothed_domain(self, domain: Domain | None) -> Domain | None:
        if domain is None:
            return None
        lower = domain.lower.copy()
        upper = domain.upper.copy()
        residuals = domain.residuals.copy()
        for axis, log_axis in self.by_axis.items():
            lower[axis] = log_axis.log_lower
            upper[axis] = log_axis.log_upper
            residuals[:, axis] = 0.0
        domain = replace(domain, lower=lower, upper=upper, residuals=residuals)
        return domain if domain.bounded else None

    def in_data_units(self, smoothed: Array) -> Array:
        """For (m, d) points."""
        points = smoothed.copy()
        for axis, log_axis in self.by_axis.items():
            points[:, axis] = log_axis.values(smoothed[:, axis])
        return points

    def along(self, axis: int, smoothed: Array) -> Array:
        """Positions on any one axis, in the data's units."""
        return self.by_axis[axis].values(smoothed) if axis in self.by_axis else smoothed

    def log_jacobians(self, smoothed: Coordinates) -> Array:
        """(m,) log |dx / dy|, the sum of log x over these axes; 0 where that is not finite."""
        xp = smoothed.xp
        logs = xp.zeros(len(smoothed))
        for axis, log_axis in self.by_axis.items():
            logs += smoothed.offsets_along(axis, -math.log(log_axis.unit))
        finite_logs: Array = xp.where(xp.isfinite(logs), logs, 0.0)
        return finite_logs

    def slopes(self, d: int) -> Array:
        """The gradient of `log_jacobians`: 1 on these axes, and 0 on the others."""
        slopes = np.zeros(d)
        slopes[self.axes] = 1.0
        return slopes


def as_log_axes(log: Any, samples: ParsedArray, domain: Domain | None) -> LogAxes | None:
    """Reads the `log` argument, for samples and a domain in the data's units."""
    if isinstance(log, tuple) and not log:
        return None
    axes = sorted(as_axes(log, samples, "log"))
    by_axis = {axis: _log_axis(axis, samples, domain) for axis in axes}
    return LogAxes(by_axis) if by_axis else None


def _log_axis(axis: int, samples: ParsedArray, domain: Domain | None) -> LogAxis:
    coordinates = samples.coordinates
    column = column_label(axis, samples.names)
    if samples.time_axis(axis) not in (None, DURATIONS):
        raise ValueError(
            f"log: column {column} holds dates, which have no logarithm. "
            "Subtract a starting date, to make durations of them."
        )
    least, _ = coordinates.extremes[:, axis].tolist()
    if least <= 0:
        row = samples.given_row(int(coordinates.table[:, axis].argmin()))
        raise ValueError(
            f"log: needs positive data, but row {row}, column {column} is {least}. "
            "Drop such rows, or use bounds=(0, None) on that axis instead."
        )
    log_axis = LogAxis(unit=_unit_for(coordinates, axis))
    if domain is None:
        return log_axis
    if domain.periodic[axis]:
        raise ValueError(f"log: column {column} is periodic too. Choose one of the two.")
    return log_axis.between(float(domain.lower[axis]), float(domain.upper[axis]))


def _unit_for(samples: Coordinates, axis: int) -> float:
    ordered = np.sort(samples.subsample(SAMPLES_FOR_QUARTILES).value[:, axis]).tolist()
    median = len(ordered) // 2
    quartile = median // 2
    is_narrow = ordered[-1 - quartile] < NARROW_QUARTILE_RATIO * ordered[quartile]
    return float(ordered[median]) if is_narrow else 1.0
