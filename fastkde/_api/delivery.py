"""Takes points from the caller's array library, and hands results back in it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fastkde._inputs import frameworks, parsing, regions
from fastkde._inputs.parsing import ParsedArray
from fastkde._inputs.reals import Reader
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, Computing, Namespace, resides, to_device

_Report = TypeVar("_Report")
AtPoints: TypeAlias = Callable[[Coordinates, np.dtype[Any]], Array]


@dataclass(slots=True)
class Destination:
    """The library, the device and the dtype in which a caller expects a result."""

    xp: Namespace
    dtype: np.dtype[Any]
    export: frameworks.Export | None  # None for NumPy and CuPy themselves

    def values(self, array: Array) -> Any:
        """Densities and the like, which are narrowed where the library has no float64."""
        array = self._converted(array)
        return array[()] if self.export is None else self.export(array)

    def coordinates(self, array: Array) -> Any:
        """Positions, which are never narrowed to suit the library."""
        array = self._converted(array)
        return array[()] if self.export is None else self.export(array, coordinates=True)

    def in_float64(self) -> "Destination":
        return Destination(self.xp, np.dtype(np.float64), self.export)

    def _converted(self, array: Array) -> Array:
        if not resides(array, self.xp):
            array = to_device(array, self.xp)
        is_ready = array.dtype == self.dtype and array.flags.c_contiguous
        return array if is_ready else array.astype(self.dtype, order="C")


def like_data(samples: ParsedArray, export: frameworks.Export | None) -> Destination:
    """For the methods that take no points."""
    dtype = parsing.result_dtype(samples.dtype, samples.dtype)
    return Destination(samples.coordinates.xp, dtype, export)


def at_points(points: Any, samples: ParsedArray, read: Reader, compute: AtPoints) -> Any:
    """What `compute` gives for each point, in the points' library and with their leading shape.

    `compute` is also told the dtype that its result will take.
    """
    if frameworks.tracks_gradient(points):
        raise ValueError(
            "points: require a gradient, which only logpdf passes on. "
            "Use logpdf(points).exp(), or detach them."
        )
    export = frameworks.exporter(points)
    points = frameworks.imported(points, "points")
    with Computing(points, samples.coordinates.table):
        parsed = parsing.as_points(points, samples, read=read)
        dtype = parsing.result_dtype(samples.dtype, parsed.dtype)
        values = compute(parsed.coordinates, dtype)
        destination = Destination(parsed.coordinates.xp, dtype, export)
        return destination.values(values.reshape(parsed.shape + values.shape[1:]))


def in_boxes(
    low: Any, high: Any, samples: ParsedArray, compute: Callable[[Coordinates, Coordinates], Array]
) -> Any:
    """What `compute` gives for each box, in the corners' library and with their shape."""
    export = frameworks.exporter(low) or frameworks.exporter(high)
    low = frameworks.imported(low, "low")
    high = frameworks.imported(high, "high")
    with Computing(low, high, samples.coordinates.table):
        boxes = regions.as_boxes(low, high, samples)
        values = compute(boxes.lower, boxes.upper)
        dtype = parsing.result_dtype(samples.dtype, boxes.dtype)
        destination = Destination(boxes.lower.xp, dtype, export)
        return destination.values(values.reshape(boxes.shape))


def report_on(
    points: Any, samples: ParsedArray, report: Callable[[Coordinates], _Report]
) -> _Report:
    """One finding about all the points, which is no array."""
    points = frameworks.imported(points, "points")
    with Computing(points, samples.coordinates.table):
        return report(parsing.as_points(points, samples).coordinates)
