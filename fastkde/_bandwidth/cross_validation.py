"""Least-squares and likelihood cross-validation.

Either can have its deepest valley at a spike on each sample. So each gives the local optimum of
largest bandwidth, or None if the way down ends in a spike.
"""

import functools
import math

import numpy as np

from fastkde._bandwidth.forms import Form, restricted
from fastkde._bandwidth.functionals import StandardisedData
from fastkde._bandwidth.kernel_order import widening_of_twicing
from fastkde._bandwidth.optimise import Criterion, Score, descent
from fastkde._bandwidth.pair_sums import weighted_column_sums
from fastkde._margins import selectors as margins
from fastkde._model.tensors import unwhitened_tensor
from fastkde._statistics.leave_one_out import leave_one_out, weighted_mean
from fastkde._util.arrays import Array


def least_squares(data: StandardisedData, form: Form) -> Array | None:
    """Rudemo (1982) and Bowman (1984)."""
    if data.is_one_observation:
        raise ValueError(
            'weights: one sample has nearly all the weight, so "lscv" has no others to check it '
            "against. Even out the weights, or pass a numeric bandwidth."
        )
    return _widest_optimum(functools.partial(_squared_error, data), data, form)


def likelihood(data: StandardisedData, form: Form) -> Array | None:
    if data.separable_sums is not None:
        return _widest_optimum(data.separable_sums.log_loss, data, form)
    return _widest_optimum(functools.partial(_log_loss, data), data, form)


def share_of_widening(data: StandardisedData, matrix: Array, n: float) -> float:
    """How much of the `kernel_order.widening` for n normal samples these data bear.

    That is found by least squares for the fourth-order kernel 2 phi_H - phi_2H, whose sums are the
    Gaussian's. The range is so short that the criterion's noise does little harm.
    """
    from scipy.optimize import minimize_scalar

    def overlap(first: Array, second: Array) -> float:
        return data.overlap(first, second, with_slope=False).value

    def others(kernel: Array) -> float:
        return data.mean_over_others(kernel, with_slope=False).value

    def squared_error(log_factor: float) -> float:
        once = matrix * math.exp(2 * log_factor)
        twice = 2 * once
        square = 2**2 * (overlap(once, once) - overlap(once, twice)) + overlap(twice, twice)
        return square - 2 * (2 * others(once) - others(twice))

    log_most = math.log(widening_of_twicing(n, data.d))
    log_least = min(math.log(margins.LEAST_WIDENING), log_most)
    options = {"xatol": margins.WIDENING_TOLERANCE}
    best = minimize_scalar(squared_error, bounds=(log_least, log_most), options=options)
    return math.exp(best.x - log_most)


def _squared_error(data: StandardisedData, matrix: Array, *, with_slope: bool) -> Score:
    """The integrated squared error, up to a constant.

    That is the integral of the estimate's square, less twice its mean leave-one-out density.
    """
    square = data.overlap(matrix, matrix, with_slope)
    others = data.mean_over_others(matrix, with_slope)
    value = square.value - 2 * others.value
    if square.slope is None or others.slope is None:
        return Score(value)
    return Score(value, 2 * square.slope - 2 * others.slope)


def _log_loss(data: StandardisedData, matrix: Array, *, with_slope: bool) -> Score:
    """Minus the mean leave-one-out log-density."""
    estimate = data.estimate_with(matrix)
    if not with_slope:
        return Score(-weighted_mean(data.estimate, leave_one_out(estimate).log()))

    # The derivative of log f with respect to H is half of f's Hessian, over f. In a domain the
    # images' Hessians are wanted as they are, with no sign turned by a mirror.
    sums = leave_one_out(estimate, (0, 2))
    logs = sums[:, 0].log()
    terms = sums.on_row_scales().total
    second_partials = terms[:, 1:]
    second_partials /= terms[:, :1]
    terms[:, 0] = logs  # in place of the densities, so that one read brings all the means
    means = weighted_column_sums(terms, data.estimate.shares, estimate.settings)
    slope = unwhitened_tensor(means[1:], estimate.bandwidth.whitening, order=2) / 2
    return Score(-float(means[0]), -slope)


def _widest_optimum(criterion: Criterion, data: StandardisedData, form: Form) -> Array | None:
    start = restricted(margins.OVERSMOOTHING**2 * data.normal_scale(), form, data.units)
    limits = data.limits.of_form(form, data.units)

    def checked(matrix: Array, /, *, with_slope: bool) -> Score:
        np.linalg.cholesky(matrix)
        return criterion(matrix, with_slope=with_slope)

    try:
        for matrix in descent(checked, start, form, margins.SUMMED_TOLERANCE, limits):
            if _is_spike(matrix, data, form):
                return None
    except np.linalg.LinAlgError:
        # On nearly collinear data, rounding makes H singular before it would count as a spike.
        return None
    return matrix


def _is_spike(matrix: Array, data: StandardisedData, form: Form) -> bool:
    finest_widths = np.linalg.inv(matrix).diagonal() ** -0.5
    # A kernel may also flatten onto a slanted line that holds some of the samples.
    flattest = margins.FLATTEST_SHARE / data.estimate.bandwidth.conditioning
    least_widths = flattest * np.sqrt(matrix.diagonal())
    too_narrow = finest_widths < np.maximum(data.spike_widths, least_widths)
    # A scalar H cannot collapse along one axis alone.
    return bool(too_narrow.all() if form == "scalar" else too_narrow.any())
