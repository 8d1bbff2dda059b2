"""Selectors that estimate the integrated squared error with a pilot bandwidth: plug-in and smoothed cross-validation.

They follow Chacón and Duong (2010, 2011, 2018), with the pilots that R's ks uses for them.
"""

import math

import numpy as np

from fastkde._bandwidth import univariate
from fastkde._bandwidth.descent import Criterion, Form, descend, restricted
from fastkde._bandwidth.functionals import StandardisedData, peak
from fastkde._model.kernel_derivatives import partials
from fastkde._util.arrays import Array

_ALGEBRAIC, _SUMMED = (
    1e-6,
    1e-3,
)  # tolerances for criteria that cost nothing, and for those that cost a sum


def _minimum(criterion: Criterion, start: Array, form: Form, tolerance: float) -> Array:
    found = descend(criterion, start, form, tolerance)
    assert found is not None
    return found


def _variance(sample: StandardisedData, matrix: Array) -> tuple[float, Array]:
    """The integrated variance, and its derivative."""
    value = peak(2 * matrix) / sample.n
    return value, -value / 2 * np.linalg.inv(matrix)


def plugin(sample: StandardisedData, form: Form) -> Array:
    if sample.d == 1:
        return univariate.plugin(sample)
    pilot = _scalar_pilot(sample) if form != "full" else _matrix_pilot(sample, smoothed=False)
    (fourth,) = sample.functionals(pilot, (4,))

    def error(matrix: Array, _: bool) -> tuple[float, Array]:
        (variance, slope), bias = _variance(sample, matrix), np.tensordot(fourth, matrix)
        total = variance + np.vdot(bias, matrix) / 4
        return math.log(total), (slope + bias / 2) / total

    return _minimum(error, restricted(sample.normal_scale(), form, sample.units), form, _ALGEBRAIC)


def smoothed_cross_validation(sample: StandardisedData, form: Form) -> Array:
    if sample.d == 1:
        return univariate.smoothed_cross_validation(sample)
    pilot = _matrix_pilot(sample, smoothed=True)

    def error(matrix: Array, with_slope: bool) -> tuple[float, Array | None]:
        variance, slope = _variance(sample, matrix)
        twice, once = (
            sample.functionals(k * matrix + 2 * pilot, (0, 2) if with_slope else (0,))
            for k in (2, 1)
        )
        return float(variance + twice[0] - 2 * once[0]), slope + twice[1] - once[
            1
        ] if with_slope else None

    return _minimum(error, restricted(sample.normal_scale(), form, sample.units), form, _SUMMED)


def _matrix_pilot(sample: StandardisedData, smoothed: bool) -> Array:
    """The G at which the two leading biases of the fourth-order functional cancel best, on sphered data."""
    d, root, shrink = sample.d, np.linalg.cholesky(sample.covariance), 0.5 if smoothed else 1.0
    (sixth,) = sample.functionals(shrink * sample.normal_scale(6), (6,))
    for _ in range(6):
        sixth = np.tensordot(sixth, root, (0, 0))
    sixth *= root.diagonal().prod()
    own_weight, smoothing = (2 ** (-d / 2 - 2), 1.0) if smoothed else (1.0, 0.5)

    def squared_bias(pilot: Array, _: bool) -> tuple[float, Array]:
        precision, own = np.linalg.inv(pilot), own_weight * peak(pilot) / sample.n
        pairs = np.multiply.outer(precision, precision)
        pairs = pairs + pairs.transpose(0, 2, 1, 3) + pairs.transpose(0, 2, 3, 1)
        bias = own * pairs + smoothing * np.tensordot(sixth, pilot)
        traced = np.tensordot(bias, precision)
        own_slope = np.vdot(traced, precision) * precision + 4 * precision @ traced @ precision
        # The biases can cancel almost wholly, and the logarithm would then be a funnel that descents crawl down.
        return np.vdot(bias, bias), 2 * smoothing * np.tensordot(
            bias, sixth, 4
        ) - 3 * own * own_slope

    start = shrink * sample.normal_scale(4)[0, 0] / sample.covariance[0, 0] * np.eye(d)
    return root @ _minimum(squared_bias, start, "full", _ALGEBRAIC) @ root.T


def _scalar_pilot(sample: StandardisedData) -> Array:
    """g^2 I for the fourth-order functional, from a normal reference at the eighth order."""
    d, n, k = sample.d, sample.n, math.tau ** (-sample.d / 2)

    def width(a: float, b: float, c: float, order: int) -> float:
        return float((2 * a / (n * (math.sqrt(b * b + 4 * a * c) - b))) ** (1 / (d + order + 2)))

    laplacian, norm = _normal_reference(2 * sample.covariance)
    g6 = width(
        30 * k * k * d * (d + 2) * (d + 4) * (d + 6), -960 * (d + 4) * k * laplacian, norm, 6
    )
    (sixth,) = sample.functionals(g6**2 * np.eye(d), (6,))
    eta = np.einsum("aabbcc", sixth)
    return width(6 * k * k * d * (d + 2) * (d + 4), 3 * (d + 2) * k * eta, eta**2, 4) ** 2 * np.eye(
        d
    )


def _normal_reference(matrix: Array) -> tuple[float, float]:
    """For the Gaussian with this covariance, at 0: its fourth Laplacian, and |D^6 of its Laplacian|^2.

    Along the eigenvectors, an even derivative at 0 is a product of one-dimensional normal moments.
    """
    precisions, d = 1 / np.linalg.eigvalsh(matrix), len(matrix)
    laplacian = norm = 0.0
    for axes in partials(d, (3,)):
        halves = np.bincount(axes, minlength=d).astype(object)
        derivative = math.prod(
            math.prod(range(1, 2 * h, 2)) * p**h for h, p in zip(halves, precisions, strict=True)
        )
        derivative *= peak(matrix) * float((2 * halves + 1) @ precisions)
        laplacian += derivative * 6 / math.prod(map(math.factorial, halves))
        norm += derivative**2 * 720 / math.prod(map(math.factorial, 2 * halves))
    return laplacian, norm
