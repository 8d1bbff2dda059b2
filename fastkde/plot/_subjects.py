"""One estimate, as a picture draws it."""

from dataclasses import dataclass, replace
from typing import Self

from matplotlib.axis import Axis

from fastkde._api import estimate_of
from fastkde._api.kde import KDE
from fastkde._margins.plot import USUAL_TAIL
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array
from fastkde.plot._components import samples_to_mark
from fastkde.plot._limits import Side
from fastkde.plot._units import Units, placed, prepare_axis
from fastkde.plot._views import View, log_start_of, view_of


@dataclass(frozen=True, kw_only=True)
class Subject:
    given: KDE  # marks and bands come from its samples
    drawn: KDE  # the same, unless it has been debiased for the picture
    estimate: Estimate  # the drawn one, as a density of its smoothed coordinates
    units: list[Units]

    @classmethod
    def of(cls, kde: KDE, debias: bool) -> Self:
        drawn = kde.debiased() if debias and not estimate_of(kde).is_debiased else kde
        estimate = estimate_of(drawn)
        if estimate.log_axes is not None:
            # Its `atol` is in the data's units.
            estimate = replace(estimate, log_axes=None, atol=0.0)
        units = [Units.of(kde, variable) for variable in range(kde.d)]
        return cls(given=kde, drawn=drawn, estimate=estimate, units=units)

    @property
    def has_observations(self) -> bool:
        return not estimate_of(self.given).is_debiased

    def marks(self, most: int) -> Array:
        """The places of up to so many samples."""
        return placed(samples_to_mark(estimate_of(self.given), most), self.units)

    def view_along(self, axes: list[Axis], probs: Array) -> View:
        scales = [units.scale_along(axis) for units, axis in zip(self.units, axes, strict=True)]
        view = view_of(self.estimate, scales, probs)
        if self.drawn is self.given or view.tail < USUAL_TAIL:
            return view
        # Debiased kernels are wide, so their reach would overstate how far the mass goes.
        box = view_of(estimate_of(self.given), scales, probs).box
        return replace(view, box=box.clip(view.box[:, :1], view.box[:, 1:]))

    def sides_of(self, view: View) -> list[Side]:
        sides = []
        for axis, units in enumerate(self.units):
            lower, upper = units.placed(view.box[axis])
            is_plain = units.is_placed_as_smoothed
            log_start = log_start_of(self.estimate, view, axis) if is_plain else lower
            sides.append(Side(lower, upper, log_start))
        return sides


def prepare_axes(axes: list[Axis], subjects: list[Subject]) -> None:
    """`prepare_axis` for each of their variables."""
    for variable, axis in enumerate(axes):
        prepare_axis(axis, [subject.units[variable] for subject in subjects])
