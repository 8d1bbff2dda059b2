"""Reads a bandwidth that is given as numbers."""

from typing import Any

import numpy as np

from fastkde._inputs.labels import Names, matrix_or_per_axis
from fastkde._inputs.parsing import ParsedArray, column_label
from fastkde._inputs.reals import exact, numeric
from fastkde._inputs.times import DURATIONS
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._util.arrays import Array, to_host

_LEAST_WIDTH = 1e-300

# How far a correlation may differ from its mirror image, and still be taken for rounding.
_MOST_ASYMMETRY_IN_SINGLE = 1e-5
_MOST_ASYMMETRY_IN_DOUBLE = 1e-9

_WAY_OUT = "H is a covariance matrix; for a width per axis, pass a one-dimensional array."
_INDEFINITE = f"bandwidth: H is not positive definite, as an eigenvalue is not positive. {_WAY_OUT}"


def as_bandwidth(value: Any, d: int, names: Names = None) -> BandwidthMatrix:
    """From h, per-axis h, or H. Labelled ones are matched to the names of the data's columns."""
    if isinstance(value, float) and _LEAST_WIDTH <= value < np.inf:
        return BandwidthMatrix(np.full(d, value))  # the checks below would slow a small job
    if isinstance(value, bool):
        raise TypeError("bandwidth: expected a rule's name, a number or an array, got a boolean.")
    given = bandwidth_numbers(value, names)
    array = given.astype(np.float64)
    if array.shape not in ((), (d,), (d, d)):
        raise ValueError(
            f"bandwidth: shape {array.shape} does not match data in {d} dimensions. Pass h, "
            f"({d},) per-axis h or a ({d}, {d}) matrix H; or transpose the data, if its rows are "
            "not the samples."
        )
    if not np.isfinite(array).all():
        raise ValueError("bandwidth: holds NaN or infinity. Pass finite numbers.")
    if array.ndim == 2:
        return _of_matrix(array, is_single=given.itemsize < array.itemsize)
    if array.min() < _LEAST_WIDTH:
        raise ValueError(
            f"bandwidth: h must be positive ({_LEAST_WIDTH} at least), got {array.min()}."
        )
    return BandwidthMatrix(np.full(d, array))


def widths_in_seconds(value: Any, samples: ParsedArray, log_axes: list[int]) -> Any:
    """The bandwidth argument, with a number for each duration."""
    if samples.times is None:
        return value
    widths = exact(matrix_or_per_axis(value, samples.names, "bandwidth"), "bandwidth")
    d = samples.coordinates.d
    if widths.times is None or widths.value.shape not in ((), (d,)):
        return value
    for axis, given in enumerate(widths.time_axes(d, "bandwidth") or ()):
        is_in_seconds = samples.times[axis] is not None and axis not in log_axes
        if given is not None and not (given == DURATIONS and is_in_seconds):
            raise TypeError(
                f"bandwidth: has {given} for column {column_label(axis, samples.names)}. Give "
                "each axis its width: a duration for times that are not in logs, else a number."
            )
    return widths.value


def adjusted(bandwidth: BandwidthMatrix, adjust: float) -> BandwidthMatrix:
    """With kernels so many times as wide."""
    if adjust == 1:
        return bandwidth
    bandwidth = bandwidth.scaled(adjust)
    if not (bandwidth.scales.min() >= _LEAST_WIDTH and bandwidth.scales.max() < np.inf):
        raise ValueError(
            f"adjust: {adjust} takes the kernel's width beyond the range of float64. "
            "Pass a factor nearer to 1."
        )
    return bandwidth


def bandwidth_numbers(value: Any, names: Names) -> Array:
    """On the host and in the order of the data's columns, but not yet checked."""
    return to_host(numeric(matrix_or_per_axis(value, names, "bandwidth"), "bandwidth"))


def _of_matrix(matrix: Array, is_single: bool) -> BandwidthMatrix:
    if matrix.diagonal().min() <= 0:
        raise ValueError(_INDEFINITE)
    widths = np.sqrt(matrix.diagonal())
    asymmetry = np.abs(matrix - matrix.T) / widths / widths[:, None]
    if asymmetry.max() > (_MOST_ASYMMETRY_IN_SINGLE if is_single else _MOST_ASYMMETRY_IN_DOUBLE):
        raise ValueError(
            f"bandwidth: H is not symmetric, so not symmetric positive definite. {_WAY_OUT}"
        )
    bandwidth = BandwidthMatrix.of_matrix(matrix)
    rounding = len(matrix) * np.finfo(np.float64).eps / 2
    if not bandwidth.least_variance > rounding:
        raise ValueError(_INDEFINITE)
    return bandwidth
