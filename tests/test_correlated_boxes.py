"""A correlated Gaussian's mass in boxes."""

import numpy as np
import pytest
from box_helpers import assert_masses_match
from helpers import random_matrix
from scipy.integrate import quad_vec
from scipy.special import ndtr
from scipy.stats import multivariate_normal

from fastkde import KDE
from fastkde._backends.cpu.box_loops import SQUARINGS
from fastkde._engine import pinned
from fastkde._margins.boxes import FEWEST_DECAY_BITS, MOST_DECAY_BITS, QUADRATURE_SHARE
from fastkde._methods.boxes.edges import exponential, normal_tail
from fastkde._methods.boxes.plackett import edge_terms


@pytest.mark.parametrize("rho", [-0.999999, -0.7, 0.3, 0.99, 0.9999])
def test_strong_correlations(rho, rng):
    H = np.array([[1, rho], [rho, 1]])
    points = rng.standard_normal((30, 1)) * [1, np.sign(rho)]
    points += 3 * np.sqrt(1 - rho**2) * rng.standard_normal((30, 2))
    exact = multivariate_normal(cov=H, abseps=1e-13, releps=0, allow_singular=True).cdf(points)
    found = KDE(np.zeros((1, 2)), H, rtol=0).cdf(points)
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-10)

    H = np.array([[1, rho, 0.001], [rho, 1, 0.001 * rho], [0.001, 0.001 * rho, 1]])
    orthant = 1 / 8 + np.arcsin(H[np.triu_indices(3, 1)]).sum() / (4 * np.pi)
    assert KDE(np.zeros((1, 3)), H, rtol=0).cdf(np.zeros(3)) == pytest.approx(orthant, abs=1e-10)


def misplaced_mass(term, rho):
    """Half the integral of |the rule's density - the true one|: the worst error over all sets.

    The rule's density is that of independent axes, plus the term's derivative by both coordinates.
    Both are even in the coordinates' sum and in their gap, which are independent.
    """

    def along(rates, true_rate):
        """Times each cell's width: normal curves, their second derivatives, and the two laws."""
        finest = 1 / np.sqrt(2 * max(true_rate, 1 / 4))
        edges = finest * np.sinh(np.linspace(0, np.arcsinh(20 / finest), 700))
        x = (edges[1:, None] + edges[:-1, None]) / 2
        widths = 2 * np.diff(edges)[:, None]
        curves = widths * np.exp(-rates * x * x)
        ends = np.array([1 / 4, true_rate])
        laws = widths * np.sqrt(ends / np.pi) * np.exp(-ends * x * x)
        return curves, curves * 2 * rates * (2 * rates * x * x - 1), laws

    sums, bent_sums, sum_laws = along(term.sum_rates, 1 / (4 + 4 * rho))
    gaps, bent_gaps, gap_laws = along(term.gap_rates, 1 / (4 - 4 * rho))
    added = (bent_sums * term.weights) @ gaps.T - (sums * term.weights) @ bent_gaps.T
    difference = added / 2 + (sum_laws * [1, -1]) @ gap_laws.T
    return np.abs(difference).sum() / 2


@pytest.mark.parametrize(
    ("tolerance", "count"),
    [
        (1e-6, 12),
        (1e-10, 12),
        *(pytest.param(10.0**-k, 150, marks=pytest.mark.slow) for k in range(1, 11)),
    ],
)
def test_the_quadrature_misplaces_little_mass(tolerance, count):
    # Nearer to 1, the rounding of a node's correlation would swamp what is measured.
    for rho in np.tanh(np.geomspace(1e-3, 5 if tolerance < 1e-7 else 10, count)):
        (term,) = edge_terms(np.array([[1, rho], [rho, 1]]), tolerance)
        assert misplaced_mass(term, rho) <= tolerance * QUADRATURE_SHARE


def test_the_polynomials_hold_between_their_probes(rng):
    for bits in range(FEWEST_DECAY_BITS, MOST_DECAY_BITS + 1):
        for decay, function in [(exponential(bits), np.exp), (normal_tail(bits), ndtr)]:
            x = decay.end * rng.uniform(0, 2, 10_000)
            root = np.polynomial.polynomial.polyval(x.clip(decay.end), decay.coefficients)
            assert np.abs(root**2**SQUARINGS - function(x)).max() <= 2.0**-bits


def one_factor_mass(loadings, lower, upper):
    """Of a normal law whose axes are independent given one factor, by adaptive quadrature."""
    deviations = np.sqrt(1 - loadings**2)

    def given(factor):
        means = loadings * factor
        masses = ndtr((upper - means) / deviations) - ndtr((lower - means) / deviations)
        return masses.prod(axis=1) * np.exp(-factor * factor / 2) / np.sqrt(2 * np.pi)

    return quad_vec(given, -9, 9, epsabs=1e-12, epsrel=0, norm="max")[0]


@pytest.mark.parametrize("method", ["box pairs", "box tree"])
@pytest.mark.parametrize(
    "loadings",
    [(0.9, -0.8), (0.7, 0.7, 0.7), (0.999, -0.998, 0.995), (0.3, 0.999, -0.999), (0.8, 0, 0.6)],
)
def test_one_kernel_meets_each_tolerance(loadings, method, rng):
    loadings = np.array(loadings)
    d = len(loadings)
    H = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    lower, upper = np.sort(rng.multivariate_normal(np.zeros(d), 2 * H, (2, 200)), axis=0)
    lower[rng.random(lower.shape) < 0.3] = -np.inf
    upper[rng.random(upper.shape) < 0.1] = np.inf
    masses = one_factor_mass(loadings, lower, upper)
    below = one_factor_mass(loadings, -np.inf, upper)
    for rtol in (1e-2, 1e-6, 1e-10):
        kde = KDE(np.zeros((1, d)), H, rtol=rtol, backend="numba")
        with pinned(method):
            np.testing.assert_allclose(kde.mass(lower, upper), masses, rtol=0, atol=rtol)
            np.testing.assert_allclose(kde.cdf(upper), below, rtol=0, atol=rtol)


@pytest.mark.parametrize("method", ["box pairs", "box tree"])
@pytest.mark.parametrize("least_variance", [1, 1e-3, 1e-9])
def test_orthants_of_any_correlations(least_variance, method, rng):
    for _ in range(10):
        axes, _ = np.linalg.qr(rng.standard_normal((3, 3)))
        H = axes * [3, 2, least_variance] @ axes.T
        correlations = H / np.sqrt(np.outer(H.diagonal(), H.diagonal()))
        orthant = 1 / 8 + np.arcsin(correlations[np.triu_indices(3, 1)]).sum() / (4 * np.pi)
        with pinned(method):
            found = KDE(np.zeros((1, 3)), H, rtol=0, backend="numba").cdf(np.zeros(3))
        assert found == pytest.approx(orthant, abs=1e-10)


def test_a_correlation_too_weak_to_matter():
    with pinned("box tree"):
        found = KDE(np.zeros((1, 2)), [[1, 1e-300], [1e-300, 1]], backend="numba").cdf([0, 1])
    assert found == pytest.approx(ndtr(1) / 2, abs=1e-6)


@pytest.mark.parametrize("domain", [{}, {"periodic": [1]}])
def test_a_tree_between_walls(domain, rng):
    data = rng.random((300, 3))
    upper = rng.random((4, 3))
    lower = np.where(rng.random(upper.shape) < 0.5, -np.inf, upper / 2)
    options = {"method": "box tree", "bounds": [(0, 1)] * 3, **domain}
    assert_masses_match(data, random_matrix(rng, 3, 0.15), lower, upper, rtol=1e-6, **options)


@pytest.mark.parametrize("d", [2, 3])
def test_correlated_boxes_from_a_tree(d, rng):
    data = rng.standard_cauchy((400, d))
    data[0] = 1e200
    lower = rng.uniform(-2, 0, (30, d))
    upper = lower + rng.exponential(2, lower.shape)
    lower[1, 0] = -np.inf
    upper[2, 1] = np.inf
    options = {"weights": rng.random(400), "adaptive": rng.uniform(0.5, 3, 400)}
    H = random_matrix(rng, d, 0.3)
    assert_masses_match(data, H, lower, upper, rtol=0, method="box tree", **options)


def test_a_corner_on_a_very_far_sample(rng):
    data = np.vstack([[1e300, 1e300], rng.standard_normal((199, 2))])
    lower = np.full_like(data, -np.inf)
    H = [[1, 0.7], [0.7, 1]]
    assert_masses_match(data, H, lower, data, rtol=1e-9, method="box tree", checked=5)
