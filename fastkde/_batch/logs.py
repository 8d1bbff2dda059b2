"""The `log` axes of many groups.

Logarithms keep their digits only in a unit that suits the values. A group that is taken alone gets
its own unit, and those that are taken together share the one that suits all the rows.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastkde._inputs.parsing import ParsedArray
from fastkde._margins import batches as margins
from fastkde._margins.jobs import harmless_slip
from fastkde._model.bandwidth_stack import BandwidthStack
from fastkde._model.coordinates import Coordinates
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.log_axes import LogAxes, as_log_axes
from fastkde._util.arrays import Array


class InLogs(NamedTuple):
    samples: Coordinates
    domain: Domain | None
    log_axes: LogAxes


@dataclass(frozen=True)
class BeforeLogs:
    """All the groups' rows and their domain, in the data's units."""

    samples: ParsedArray
    domain: Domain | None
    axes: tuple[int, ...]  # at least one

    def in_logs(self, rows: slice) -> InLogs:
        """In the unit that suits these rows."""
        coordinates = self.samples.coordinates[rows]
        samples = replace(self.samples, coordinates=coordinates)
        log_axes = as_log_axes(self.axes, samples, self.domain)
        assert log_axes is not None
        domain = log_axes.smoothed_domain(self.domain)
        return InLogs(log_axes.smoothed(coordinates), domain, log_axes)

    def on_host(self) -> Self:
        coordinates = self.samples.coordinates.to_device(np)
        return replace(self, samples=replace(self.samples, coordinates=coordinates))


def keep_their_digits(
    log_axes: LogAxes, samples: Coordinates, bandwidths: BandwidthStack, rtol: float
) -> Array:
    """For each group, whether the rounding of these shared logarithms is lost in its kernel."""
    widths = bandwidths.finest_widths()
    slips = np.zeros(len(bandwidths))
    for axis, log_axis in log_axes.by_axis.items():
        size = 1 + np.abs(samples.extremes[:, axis]).max() + abs(math.log(log_axis.unit))
        slips += margins.LOG_ROUNDING * size / widths[axis]
    return slips <= harmless_slip(rtol)
