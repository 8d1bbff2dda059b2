"""The plug-in and smoothed cross-validation, which estimate the bias with a pilot bandwidth G.

They follow Chacón and Duong (2010, 2011, 2018). `functionals` defines Psi_r, and V(H) is the
estimate's integrated variance.
"""

import math

import numpy as np

from fastkde._bandwidth import pilots, univariate
from fastkde._bandwidth.forms import Form, restricted
from fastkde._bandwidth.functionals import StandardisedData
from fastkde._bandwidth.optimise import Score, minimise
from fastkde._bandwidth.pair_sums import normal_peak
from fastkde._margins.selectors import ALGEBRAIC_TOLERANCE, SUMMED_TOLERANCE
from fastkde._util.arrays import Array


def plugin(data: StandardisedData, form: Form) -> Array:
    """The H that minimises V(H) + sum_abcd H_ab H_cd Psi_4(G)_abcd / 4."""
    if data.d == 1:
        return univariate.plugin(data)
    has_matrix_pilot = form == "full" or data.has_diagonal_pilots
    pilot = pilots.plugin_pilot(data) if has_matrix_pilot else pilots.scalar_pilot(data)
    psi_4 = data.squared_curvature(pilot)

    def log_error(matrix: Array, *, with_slope: bool) -> Score:
        variance, variance_slope = _integrated_variance(data, matrix)
        contracted = np.tensordot(psi_4, matrix)
        error = variance + max(np.vdot(contracted, matrix), 0) / 4
        return Score(math.log(error), (variance_slope + contracted / 2) / error)

    start = restricted(data.normal_scale(), form, data.units)
    return minimise(
        log_error, start, form, ALGEBRAIC_TOLERANCE, data.limits.of_form(form, data.units)
    )


def smoothed_cross_validation(data: StandardisedData, form: Form) -> Array:
    """The H that minimises V(H) + Psi_0(2H + 2G) - 2 Psi_0(H + 2G)."""
    if data.d == 1:
        return univariate.smoothed_cross_validation(data)
    twice_pilot = 2 * pilots.smoothed_cross_validation_pilot(data)
    pilot = data.limits.for_pilot(order=4).clamped(twice_pilot) / 2

    def error(matrix: Array, *, with_slope: bool) -> Score:
        variance, variance_slope = _integrated_variance(data, matrix)
        twice = data.overlap(matrix + pilot, matrix + pilot, with_slope)
        once = data.overlap(matrix + pilot, pilot, with_slope)
        value = float(variance + twice.value - 2 * once.value)
        if twice.slope is None or once.slope is None:
            return Score(value)
        return Score(value, variance_slope + 2 * twice.slope - 2 * once.slope)

    start = restricted(data.normal_scale(), form, data.units)
    return minimise(error, start, form, SUMMED_TOLERANCE, data.limits.of_form(form, data.units))


def _integrated_variance(data: StandardisedData, matrix: Array) -> tuple[float, Array]:
    """V(H) = phi_2H(0) / n, and its derivative with respect to H.

    Each wall adds a little to it, by folding a kernel onto itself. Many walls multiply it.
    """
    if data.separable_sums is not None:
        own_pairs = data.separable_sums.over_own_pairs(2 * matrix)
        assert own_pairs.slope is not None
        return own_pairs.value, 2 * own_pairs.slope
    variance = normal_peak(2 * matrix) / data.n_eff
    return variance, -variance / 2 * np.linalg.inv(matrix)
