"""Reads the arguments of `fastkde.torch.logpdf` and `fastkde.jax.logpdf`, and imports neither."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastkde._api.fitting import as_settings
from fastkde._inputs import frameworks, nesting, parsing, reals
from fastkde._inputs.bandwidths import bandwidth_numbers, widths_in_seconds
from fastkde._model.settings import BackendName
from fastkde._statistics.autodiff.gaussian import GaussianPasses
from fastkde._statistics.autodiff.passes import Arguments
from fastkde._util.arrays import Array, Computing

Shape = tuple[int, ...]


def checked_passes(
    bandwidth_ndim: int, dtype: np.dtype[Any], rtol: Any, backend: BackendName
) -> GaussianPasses:
    if rtol is not None:
        rtol, _ = parsing.as_tolerances(rtol, 0.0, dtype)
    settings = as_settings(backend)
    return GaussianPasses(bandwidth_ndim=bandwidth_ndim, dtype=dtype, rtol=rtol, settings=settings)


# Shapes


class Layout(NamedTuple):
    """The arguments as (..., rows, columns), all with the same number of axes."""

    given: Arguments
    bandwidth_ndim: int  # 0 for h, 1 for each axis's h, 2 for H
    result_shape: Shape


def laid_out(arguments: Arguments) -> Layout:
    """For a framework's arrays, whose sizes may be symbols and whose values may be unknown."""
    points, data, bandwidth, weights = (
        None if each is None else tuple(each.shape) for each in arguments
    )
    assert points is not None
    assert data is not None
    assert bandwidth is not None
    data = _data_shape(data)
    n, d = data[-2:]
    each_point = parsing.shape_of_values(points, d)
    if each_point is None:
        raise parsing.shape_mismatch("points", points, d)
    shapes = Arguments(
        points=(*(each_point or (1,)), d),
        data=data,
        bandwidth=_bandwidth_shape(bandwidth, d),
        weights=None if weights is None else _weights_shape(weights, n),
    )
    batch = _batch_shape(shapes)
    rank = len(batch) + 2
    given = Arguments._make(
        None if array is None else _reshaped(array, (1,) * (rank - len(shape)) + shape)
        for array, shape in zip(arguments, shapes, strict=True)
    )
    return Layout(given, min(len(bandwidth), 2), batch + each_point[-1:])


def _reshaped(array: Any, shape: Shape) -> Any:
    return array if array.ndim == len(shape) else array.reshape(shape)


def _data_shape(shape: Shape) -> Shape:
    if not shape:
        raise ValueError("data: expected shape (..., n, d), or (n,) in one dimension; got ().")
    if 0 in shape[-2:]:
        raise ValueError(
            f"data: is empty, with shape {shape}. Pass at least one sample and one column."
        )
    return (*shape, 1) if len(shape) == 1 else shape


def _bandwidth_shape(shape: Shape, d: int) -> Shape:
    if shape in ((), (d,)):
        return (1, math.prod(shape))
    if shape[-2:] == (d, d):
        return shape
    raise ValueError(
        f"bandwidth: shape {shape} does not match data in {d} dimensions. Pass h, ({d},) per-axis "
        f"h, or (..., {d}, {d}) matrices H; for an h of each problem's own, use vmap."
    )


def _weights_shape(shape: Shape, n: int) -> Shape:
    if shape[-1:] != (n,):
        raise ValueError(f"weights: expected shape (..., {n}), one for each sample; got {shape}.")
    return (*shape, 1)


def _batch_shape(shapes: Arguments) -> Shape:
    batches = {name: shape[:-2] for name, shape in shapes._asdict().items() if shape is not None}
    sizes = [1] * max(map(len, batches.values()))
    for name, batch in batches.items():
        for axis, size in enumerate(batch, start=len(sizes) - len(batch)):
            if sizes[axis] == 1:
                sizes[axis] = size
            elif size not in (1, sizes[axis]):
                listed = ", ".join(f"{other} {axes}" for other, axes in batches.items() if axes)
                raise ValueError(f"{name}: the batch axes do not broadcast: {listed}.")
    return tuple(sizes)


# Arguments that are not the framework's own


class Converted(NamedTuple):
    arguments: Arguments
    residuals: Arguments  # the digits of the points and the data that float64 cannot hold


def converted(
    arguments: Arguments, is_native: Callable[[Any], bool], convert: Callable[[Array], Any]
) -> Converted:
    """Lists, frames and other libraries' arrays are read as `KDE` reads them, labels included."""
    points, data, bandwidth, weights = arguments
    samples = None
    residuals = Arguments()
    if not is_native(data):
        data = frameworks.imported(data, "data")
        with Computing(data):
            if _rank(data) <= 2:
                samples = parsing.as_samples(data)
            data, residual = _numbers(data, "data") if samples is None else of_parsed(samples)
        data = convert(data)
        residuals = residuals._replace(data=residual)

    if not is_native(points):
        points = frameworks.imported(points, "points")
        with Computing(points):
            if samples is None:
                points, residual = _numbers(points, "points")
            else:
                points, residual = of_parsed(parsing.as_points(points, samples))
        points = convert(points)
        residuals = residuals._replace(points=residual)

    if not is_native(bandwidth):
        bandwidth = convert(_bandwidth(bandwidth, samples))
    if weights is not None and not is_native(weights):
        weights = frameworks.imported(weights, "weights")
        if samples is None or _rank(weights) > 1:
            weights = convert(reals.exact(weights, "weights").value)
        else:
            weights = convert(parsing.as_per_sample(weights, samples, "weights"))
    return Converted(Arguments(points, data, bandwidth, weights), residuals)


def of_parsed(parsed: parsing.ParsedArray) -> tuple[Array, Array | None]:
    """Its (..., d) numbers, which are float32 if they came so, and their residual."""
    coordinates = parsed.coordinates
    dtype = parsing.result_dtype(parsed.dtype, parsed.dtype)
    shape = (*parsed.shape, coordinates.d)
    numbers = coordinates.table.astype(dtype).reshape(shape)
    if parsed.shape == () and coordinates.d == 1:
        numbers = numbers.reshape(())  # as (1,) would stand for a row of one point
    if coordinates.residual is None:
        return numbers, None
    return numbers, coordinates.residual.reshape(*(parsed.shape or (1,)), coordinates.d)


def _numbers(given: Any, argument: str) -> tuple[Array, None]:
    """In their own dtype, which keeps the digits of long integers."""
    return reals.numeric(given, argument), None


def _bandwidth(given: Any, samples: parsing.ParsedArray | None) -> Array:
    if isinstance(given, str | bool):
        raise TypeError(
            f"bandwidth: expected real numbers, got {given!r}. select_bandwidth gives a rule's H."
        )
    if samples is None or _rank(given) > 2:
        return reals.exact(given, "bandwidth").value
    widths = widths_in_seconds(given, samples, [])
    return bandwidth_numbers(widths, samples.names).astype(np.float64)


def _rank(given: Any) -> int:
    """0 for what does not say, such as a lazy frame."""
    if isinstance(given, nesting.LISTS):
        return 1 + _rank(given[0]) if len(given) else 1
    return int(getattr(given, "ndim", 0))
