"""Least-squares and likelihood cross-validation, which ties pull towards a spike on each tied value."""

import functools
from collections.abc import Callable

import numpy as np

from fastkde._bandwidth.descent import Form, descend, restricted
from fastkde._bandwidth.functionals import StandardisedData, peak
from fastkde._util.arrays import Array

_TOLERANCE = 1e-3
_OVERSMOOTHED = 1.5  # the search comes down from this many times the normal-scale width


def least_squares(
    sample: StandardisedData, matrix: Array, with_slope: bool
) -> tuple[float, Array | None]:
    twice, once = (sample.functionals(k * matrix, (0, 2) if with_slope else (0,)) for k in (2, 1))
    own, others = sample.concentration * peak(matrix), 1 - sample.concentration
    value = float(twice[0] - 2 * (once[0] - own) / others)
    return value, twice[1] - (
        once[1] + own * np.linalg.inv(matrix)
    ) / others if with_slope else None


def likelihood(
    sample: StandardisedData, matrix: Array, with_slope: bool
) -> tuple[float, Array | None]:
    value, slope = sample.likelihood(matrix, with_slope)
    return -value, None if slope is None else -slope


def cross_validated(
    criterion: Callable[[StandardisedData, Array, bool], tuple[float, Array | None]],
    sample: StandardisedData,
    form: Form,
) -> Array | None:
    """The local optimum of largest bandwidth, or None if the search ends in a spike."""

    def spike(matrix: Array) -> bool:
        narrow = np.linalg.inv(matrix).diagonal() ** -0.5 < sample.spike_widths
        return bool(narrow.all() if form == "scalar" else narrow.any())

    start = restricted(_OVERSMOOTHED**2 * sample.normal_scale(), form, sample.units)
    while spike(start / 4):
        start = start * 4
    return descend(functools.partial(criterion, sample), start, form, _TOLERANCE, spike)
