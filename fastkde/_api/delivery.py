"""Takes points from the caller's array library, and hands results back in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fastkde._inputs import frameworks, parsing, regions
from fastkde._inputs.parsing import ParsedArray
from fastkde._inputs.reals import Reader, as_integers
from fastkde._inputs.times import TimeAxis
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

    def along(self, array: Array, time_axis: TimeAxis | None) -> Any:
        """Positions on one axis: as NumPy's times if it holds times, else in float64."""
        if time_axis is None:
            return self.in_float64().coordinates(array)
        return time_axis.from_seconds(array)[()]

    def read_only(self, array: Array) -> Any:
        """An array that the estimate keeps. Only NumPy can guard one, so others get a copy."""
        if self.xp is not np or self.export is not None:
            return self.coordinates(array.copy())
        return _locked(self._converted(array))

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


def _locked(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def as_axes(axes: list[Array], samples: ParsedArray, destination: Destination) -> list[Any]:
    """A grid's nodes along each axis."""
    return [destination.along(nodes, samples.time_axis(axis)) for axis, nodes in enumerate(axes)]


def as_positions(table: Array, samples: ParsedArray, destination: Destination) -> Any:
    """(m, d) positions. Only in one dimension can they be times, as an array has one dtype."""
    if samples.times is not None and len(samples.times) == 1:
        return destination.along(table, samples.times[0])
    return destination.coordinates(table)


def as_data(table: Coordinates, samples: ParsedArray, destination: Destination) -> Any:
    """The samples in the data's units, with the digits that float64 would round, if they fit."""
    if samples.times is not None and len(samples.times) == 1:
        (time_axis,) = samples.times
        assert time_axis is not None
        return _locked(time_axis.from_seconds(table.value, table.residual))
    if table.residual is None:
        return destination.read_only(table.table)
    integers = as_integers(table.value, table.residual) if samples.dtype.kind in "iu" else None
    if integers is not None:
        return replace(destination, dtype=samples.dtype).read_only(integers)
    return destination.read_only(table.rounded)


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
