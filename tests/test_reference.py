"""The reference against independent formulas."""

import mpmath
import naive
import numpy as np
import pytest
from helpers import random_matrix
from scipy.stats import gaussian_kde

from fastkde import KDE, Kernel


@pytest.mark.parametrize("d", [1, 2, 5])
@pytest.mark.parametrize("product", [False, True])
@pytest.mark.parametrize("name", naive.PROFILES)
def test_against_the_naive_formula(name, product, d, rng):
    data = rng.standard_normal((90, d))
    points = rng.standard_normal((40, d))
    H = random_matrix(rng, d, 1.6)
    weights = rng.random(90)
    scales = rng.uniform(0.5, 2, 90)
    kernel = Kernel(name, product)
    kde = KDE(data, H, kernel=kernel, weights=weights, adaptive=scales, backend="numpy")
    expected = naive.pdf(data, points, H, name, product, weights, scales)
    np.testing.assert_allclose(kde.pdf(points), expected, rtol=1e-10)

    others = naive.terms(data, data, H, name, product, scales) * (1 - np.eye(90))
    left_out = others @ weights / (weights.sum() - weights)
    np.testing.assert_allclose(np.exp(kde.logpdf_loo()), left_out, rtol=1e-10)


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("n", [200, 40_000])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_against_scipy(rule, weighted, n, d, rng):
    data = rng.standard_normal((n, d)) @ random_matrix(rng, d) + 5
    points = 5 + 4 * rng.standard_normal((20, d))
    weights = rng.exponential(size=n) if weighted else None
    kde = KDE(data, rule, weights=weights, backend="numpy")
    theirs = gaussian_kde(data.T, rule, weights)
    np.testing.assert_allclose(kde.H, theirs.covariance, rtol=1e-11)
    assert kde.n_eff == pytest.approx(theirs.neff)
    np.testing.assert_allclose(kde.logpdf(points), theirs.logpdf(points.T), rtol=1e-10)


def test_symmetric_root_of_columns_in_very_different_units(rng):
    units = np.array([1e-9, 1e9, 1.0, 1e-12])
    H = random_matrix(rng, 4) * np.outer(units, units)
    data = rng.standard_normal((6, 4)) * units
    with mpmath.workdps(150):
        variances, axes = mpmath.eigsy(mpmath.matrix(H))
        whitening = axes * mpmath.diag([v**-0.5 for v in variances]) * axes.T
        u = np.array((mpmath.matrix(data) * whitening).tolist(), float)
        volume = float(mpmath.sqrt(mpmath.fprod(variances)))
    kde = KDE(data, H, kernel=Kernel("exponential", product=True), backend="numpy")
    expected = naive.kernel("exponential", u, product=True).mean() / volume
    assert kde.pdf(np.zeros(4)) == pytest.approx(expected, rel=1e-11)
