"""Least-squares and likelihood cross-validation.

Ties pull both towards a spike on each tied value, so each gives the local optimum of largest
bandwidth, or None if the way down ends in a spike.
"""

import functools

import numpy as np

from fastkde._bandwidth.forms import Form, restricted
from fastkde._bandwidth.functionals import StandardisedData, normal_peak, weighted_column_sums
from fastkde._bandwidth.optimise import Criterion, Score, descent
from fastkde._margins.selectors import OVERSMOOTHING, SUMMED_TOLERANCE
from fastkde._model.tensors import unwhitened_tensor
from fastkde._statistics.leave_one_out import leave_one_out, weighted_mean
from fastkde._util.arrays import Array

_TWICE_AS_WIDE = 4  # as a factor of H


def least_squares(data: StandardisedData, form: Form) -> Array | None:
    """Rudemo (1982) and Bowman (1984)."""
    return _widest_optimum(functools.partial(_squared_error, data), data, form)


def likelihood(data: StandardisedData, form: Form) -> Array | None:
    return _widest_optimum(functools.partial(_log_loss, data), data, form)


def _squared_error(data: StandardisedData, matrix: Array, *, with_slope: bool) -> Score:
    """The integrated squared error, up to a constant.

    That is Psi_0(2H), the integral of the estimate's square, less twice the mean of
    phi_H(X_i - X_j) over the pairs with i != j.
    """
    square = data.pair_mean(2 * matrix, with_slope)
    all_pairs = data.pair_mean(matrix, with_slope)
    own_terms = data.own_share * normal_peak(matrix)
    others_share = 1 - data.own_share
    value = float(square.value - 2 * (all_pairs.value - own_terms) / others_share)
    if square.slope is None or all_pairs.slope is None:
        return Score(value)
    own_slope = -own_terms * np.linalg.inv(matrix) / 2
    return Score(value, 2 * square.slope - 2 * (all_pairs.slope - own_slope) / others_share)


def _log_loss(data: StandardisedData, matrix: Array, *, with_slope: bool) -> Score:
    """Minus the mean leave-one-out log-density."""
    estimate = data.estimate_with(matrix)
    if not with_slope:
        return Score(-weighted_mean(data.estimate, leave_one_out(estimate).log()))

    # The derivative of log f with respect to H is half of f's Hessian, over f.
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
    start = restricted(OVERSMOOTHING**2 * data.normal_scale(), form, data.units)
    while _is_spike(start / _TWICE_AS_WIDE, data, form):
        start = start * _TWICE_AS_WIDE
    for matrix in descent(criterion, start, form, SUMMED_TOLERANCE):
        if _is_spike(matrix, data, form):
            return None
    return matrix


def _is_spike(matrix: Array, data: StandardisedData, form: Form) -> bool:
    finest_widths = np.linalg.inv(matrix).diagonal() ** -0.5
    too_narrow = data.shows_only_ties(finest_widths)
    # A scalar H cannot collapse along one axis alone.
    return bool(too_narrow.all() if form == "scalar" else too_narrow.any())
