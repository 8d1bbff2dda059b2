"""Reads a bandwidth that is given as numbers."""

from typing import Any

import numpy as np

from fastkde._inputs.labels import Names, matrix_or_per_axis
from fastkde._inputs.reals import numeric
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._util.arrays import to_host


def as_bandwidth(value: Any, d: int, names: Names = None) -> BandwidthMatrix:
    """From h, per-axis h, or H. Labelled ones are matched to the names of the data's columns."""
    if isinstance(value, bool):
        raise TypeError("bandwidth: expected a rule's name, a number or an array, got a boolean.")
    given = to_host(numeric(matrix_or_per_axis(value, names, "bandwidth"), "bandwidth"))
    array = given.astype(np.float64)
    if array.shape not in ((), (d,), (d, d)):
        raise ValueError(
            f"bandwidth: shape {array.shape} does not match data in {d} dimensions. Pass h, ({d},) per-axis h "
            f"or a ({d}, {d}) matrix H; or transpose the data, if its rows are not the samples."
        )
    if not np.isfinite(array).all():
        raise ValueError("bandwidth: holds NaN or infinity. Pass finite numbers.")
    if array.ndim < 2:
        if array.min() < 1e-300:
            raise ValueError(f"bandwidth: h must be positive (1e-300 at least), got {array.min()}.")
        return BandwidthMatrix(np.full(d, array))
    way_out = "H is a covariance matrix; for a width per axis, pass a one-dimensional array."
    indefinite = ValueError(
        f"bandwidth: H is not positive definite, as an eigenvalue is not positive. {way_out}"
    )
    if array.diagonal().min() <= 0:
        raise indefinite
    widths = np.sqrt(array.diagonal())
    if (np.abs(array - array.T) / widths / widths[:, None]).max() > (
        1e-5 if given.itemsize <= 4 else 1e-9
    ):
        raise ValueError(
            f"bandwidth: H is not symmetric, so not symmetric positive definite. {way_out}"
        )
    bandwidth = BandwidthMatrix.of_matrix(array)
    if not bandwidth.least_variance > d * np.finfo(float).eps / 2:
        raise indefinite
    return bandwidth
