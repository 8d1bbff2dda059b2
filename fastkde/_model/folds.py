"""The axes along which a Gaussian is folded into its domain, one pair at a time.

Where H ties a bounded axis to no other, the kernel has a factor for that axis alone. The sum over
a point's images on k such axes, of 3^k terms or more, is then a product of k short sums.

Along one axis a sample's offsets from the images form *families*, each with a step of one repeat:
the point's own and, at walls, that of its mirror images.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fastkde._margins import walls as margins
from fastkde._margins.jobs import EXACT_RTOL
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array


class Box(Protocol):
    """What folding needs to know of a `Domain`."""

    @property
    def bounded(self) -> list[int]: ...

    @property
    def periodic(self) -> Array: ...

    @property
    def length(self) -> Array: ...

    @property
    def repeats(self) -> Array: ...

    def clearances(self, points: Coordinates, axis: int) -> tuple[Array, Array]: ...


@dataclass(frozen=True)
class Folds:
    """The samples and the points must lie within the box."""

    box: Box
    squared: bool = False  # whether each sample's term is squared, once it is folded

    def reaches(self, widths: Array, rtol: float, derivatives: tuple[int, ...]) -> Array:
        """On each axis, how many repeats away an image ceases to matter beside the nearest.

        One that is k repeats R beyond it, in widths, is smaller by exp(-(k R)^2 / 2) or more.
        """
        share = margins.OMITTED_SHARE * (rtol or EXACT_RTOL) / len(self.box.bounded)
        depth = math.log(margins.OMITTED_TERMS / share)
        if derivatives:
            depth += margins.DERIVATIVE_DEPTH
        repeats = self.box.repeats
        return math.sqrt(2 * depth) * widths / np.where(repeats > 0, repeats, np.inf)


def family_size(reach: float, derivatives: tuple[int, ...]) -> int:
    """How many of a family's images to take, nearest first. An axis with one wall has no reach."""
    if not reach:
        return 1
    # The nearest image may have no slope, so that the next sets the size of a derivative.
    spare = 1 if derivatives else 0
    return 2 * math.ceil(reach) + spare
