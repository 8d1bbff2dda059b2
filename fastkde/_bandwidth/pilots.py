"""Pilot bandwidths G for the functional Psi_4, in two or more dimensions, as R's ks chooses them.

An estimate of Psi_4 has two leading biases of opposite signs. One comes from the pairs of a sample
with itself, and one from smoothing, which depends on Psi_6. A pilot makes them cancel.
"""

import math

import numpy as np

from fastkde._bandwidth.forms import Form
from fastkde._bandwidth.functionals import StandardisedData, normal_moment
from fastkde._bandwidth.limits import Limits
from fastkde._bandwidth.optimise import Score, minimise
from fastkde._bandwidth.pair_sums import normal_peak
from fastkde._margins.selectors import ALGEBRAIC_TOLERANCE, WIDEST_PILOT
from fastkde._model.kernel_derivatives import partials
from fastkde._model.tensors import change_axes
from fastkde._util.arrays import Array


def plugin_pilot(data: StandardisedData) -> Array:
    """Chacón and Duong (2010)."""
    return _full_pilot(data, reference_factor=1.0, own_factor=1.0, smoothing_factor=0.5)


def smoothed_cross_validation_pilot(data: StandardisedData) -> Array:
    """Chacón and Duong (2011). That criterion smooths with 2G, which changes each factor."""
    own_factor = 2 ** (-data.d / 2 - 2)
    return _full_pilot(data, reference_factor=0.5, own_factor=own_factor, smoothing_factor=1.0)


def _full_pilot(
    data: StandardisedData, *, reference_factor: float, own_factor: float, smoothing_factor: float
) -> Array:
    """The G that minimises the sum of the squares of the bias, on sphered data. With P = G^-1,

        bias_abcd = own_factor phi_G(0) (P_ab P_cd + P_ac P_bd + P_ad P_bc) / n
                    + smoothing_factor sum_ef (Psi_6)_abcdef G_ef.

    Psi_6's own pilot, and the start, are `reference_factor` times those that suit normal data.
    """
    root = np.linalg.cholesky(data.covariance)
    psi_6 = data.functional(reference_factor * data.normal_scale_pilot(order=6), order=6)
    sphered_psi_6 = change_axes(psi_6, root, order=6) * root.diagonal().prod()

    # The biases can cancel almost wholly, so the logarithm would be a funnel to crawl down.
    def squared_bias(pilot: Array, *, with_slope: bool) -> Score:
        precision = np.linalg.inv(pilot)
        own_terms = own_factor * normal_peak(pilot) / data.n_eff
        smoothing_bias = smoothing_factor * np.tensordot(sphered_psi_6, pilot)
        bias = own_terms * _pairings(precision) + smoothing_bias

        contracted = np.tensordot(bias, precision)
        through_peak = np.vdot(contracted, precision) * precision
        through_pairings = 4 * precision @ contracted @ precision
        own_slope = -3 * own_terms * (through_peak + through_pairings)
        smoothing_slope = 2 * smoothing_factor * np.tensordot(bias, sphered_psi_6, bias.ndim)
        return Score(np.vdot(bias, bias), smoothing_slope + own_slope)

    reference = reference_factor * data.normal_scale_pilot(order=4)
    start = reference[0, 0] / data.covariance[0, 0] * np.eye(data.d)
    # Only in a domain can the data be flat, with no bias from smoothing to hold the pilot back.
    limits = None
    if data.estimate.domain is not None:
        limits = Limits(least=np.zeros(data.d), greatest=np.full(data.d, WIDEST_PILOT))
    form: Form = "diagonal" if data.has_diagonal_pilots else "full"
    sphered_pilot = minimise(squared_bias, start, form, ALGEBRAIC_TOLERANCE, limits)
    return root @ sphered_pilot @ root.T


def _pairings(matrix: Array) -> Array:
    """M_ab M_cd + M_ac M_bd + M_ad M_bc."""
    products = np.multiply.outer(matrix, matrix)
    return products + products.transpose(0, 2, 1, 3) + products.transpose(0, 2, 3, 1)


def scalar_pilot(data: StandardisedData) -> Array:
    """G = g^2 I, in two stages from a normal reference for Psi_8 (Chacón and Duong, 2018)."""
    d = data.d
    peak = math.tau ** (-d / 2)

    laplacian, squared_norm = _normal_reference(2 * data.covariance)
    g_6 = _balancing_width(
        data,
        order=6,
        own=30 * peak * peak * d * (d + 2) * (d + 4) * (d + 6),
        cross=-960 * (d + 4) * peak * laplacian,
        smoothing=squared_norm,
    )

    third_laplacian = np.einsum("aabbcc", data.functional(g_6**2 * np.eye(d), order=6))
    g_4 = _balancing_width(
        data,
        order=4,
        own=6 * peak * peak * d * (d + 2) * (d + 4),
        cross=3 * (d + 2) * peak * third_laplacian,
        smoothing=third_laplacian**2,
    )
    return g_4**2 * np.eye(d)


def _balancing_width(
    data: StandardisedData, *, order: int, own: float, cross: float, smoothing: float
) -> float:
    """The g at which a functional's squared bias is least.

    There, t = n g^(d + order + 2) is the positive root of smoothing t^2 - cross t - own.
    """
    root_of_discriminant = math.sqrt(cross * cross + 4 * own * smoothing)
    exponent = data.d + order + 2
    inverse_power = data.n_eff * (root_of_discriminant - cross) / (2 * own)
    return float(max(inverse_power, WIDEST_PILOT**-exponent) ** (-1 / exponent))


def _normal_reference(covariance: Array) -> tuple[float, float]:
    """For this normal density at 0: its fourth Laplacian, and |D^6 of its Laplacian|^2.

    Along the eigenvectors, an even derivative at 0 is a product of one-dimensional normal moments,
    and an odd one is 0. So both are sums over the ways to share three pairs among the axes.
    """
    d = len(covariance)
    precisions = 1 / np.linalg.eigvalsh(covariance)
    peak = normal_peak(covariance)
    laplacian = 0.0
    squared_norm = 0.0
    for axes in partials(d, (3,)):
        pair_counts = [axes.count(axis) for axis in range(d)]
        sixth_moment = 1.0
        gain_of_laplacian = 0.0
        for pairs, precision in zip(pair_counts, precisions, strict=True):
            sixth_moment *= normal_moment(2 * pairs) * precision**pairs
            gain_of_laplacian += (2 * pairs + 1) * precision
        derivative = sixth_moment * (peak * gain_of_laplacian)
        laplacian += _times_orderings(derivative, pair_counts)
        squared_norm += _times_orderings(derivative**2, [2 * pairs for pairs in pair_counts])
    return laplacian, squared_norm


def _times_orderings(term: float, counts: list[int]) -> float:
    """Times the multinomial coefficient: the number of sequences with each axis so many times."""
    return term * math.factorial(sum(counts)) / math.prod(map(math.factorial, counts))
