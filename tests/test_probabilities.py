import naive
import numpy as np
import pytest
from helpers import emulated, random_matrix, stored
from scipy.integrate import quad
from scipy.special import ndtr
from scipy.stats import multivariate_normal

from fastkde import KDE, Kernel
from fastkde.distribution.cdf_table import CdfTable

KS = stored("ks_values")


@pytest.mark.parametrize("name", KS)
def test_cdf_against_ks(name):
    found = KDE(KS[name]["data"], KS[name]["H"], rtol=0).cdf(KS[name]["points"])
    np.testing.assert_allclose(found, KS[name]["cdf"], rtol=0, atol=1e-10)


@pytest.mark.parametrize("correlation", [-0.999999, -0.7, 0.3, 0.99, 0.9999])
def test_strong_correlations(correlation, rng):
    H, points = (
        np.array([[1, correlation], [correlation, 1]]),
        rng.standard_normal((30, 1)) * [1, np.sign(correlation)],
    )
    points += 3 * np.sqrt(1 - correlation**2) * rng.standard_normal((30, 2))
    exact = multivariate_normal(cov=H, abseps=1e-13, releps=0, allow_singular=True).cdf(points)
    np.testing.assert_allclose(KDE(np.zeros((1, 2)), H, rtol=0).cdf(points), exact, rtol=0, atol=1e-10)
    H = np.array([[1, correlation, 0.001], [correlation, 1, 0.001 * correlation], [0.001, 0.001 * correlation, 1]])
    orthant = 1 / 8 + np.arcsin(H[np.triu_indices(3, 1)]).sum() / (4 * np.pi)
    assert KDE(np.zeros((1, 3)), H, rtol=0).cdf(np.zeros(3)) == pytest.approx(orthant, abs=1e-10)


@pytest.mark.parametrize("kernel", [Kernel(name, True, moments) for name in naive.PROFILES for moments in (1, 5)])
@pytest.mark.parametrize(
    "options", [{}, {"bounds": (0, 2)}, {"bounds": (0, 2), "periodic": [0]}], ids=["open", "hard", "periodic"]
)
def test_mass_is_the_integral_of_the_density(options, kernel):
    kde = KDE([0.2, 1.5], 0.5, kernel=kernel, weights=[1, 3], adaptive=[1, 2], rtol=0, backend="numpy", **options)
    kinks = [0.2, 0.3, 0.5, 0.7, 1.5, 1.7]
    assert kde.mass(0.1, 1.8) == pytest.approx(quad(kde.pdf, 0.1, 1.8, points=kinks)[0], abs=1e-9)
    np.testing.assert_allclose(kde.cdf([-np.inf, np.inf, np.nan]), [0, 1, np.nan], atol=1e-10)
    if kernel.vanishing_moments == 1:
        probs = np.array([1e-4, 0.1, 0.5, 0.99])
        np.testing.assert_allclose(kde.cdf(kde.ppf(probs)), probs, rtol=0, atol=1e-9)


def test_the_ends_of_ppf():
    np.testing.assert_array_equal(KDE([0, 1], 0.5).ppf([0, 1]), [-np.inf, np.inf])
    np.testing.assert_array_equal(KDE([0, 1], 0.5, kernel="biweight", bounds=(-0.25, None)).ppf([0, 1]), [-0.25, 1.5])
    with pytest.raises(ValueError, match="from 0 to 1"):
        KDE([0, 1]).ppf(50)


def test_boxes_in_many_dimensions_broadcast(rng):
    data, h, low = rng.standard_normal((9, 25)) / 3, rng.uniform(0.2, 0.5, 25), -rng.uniform(1, 2, (3, 1, 25))
    high = np.append(np.inf, np.ones(24)) * np.array([[1], [2]])
    exact = (ndtr((high[..., None, :] - data) / h) - ndtr((low[..., None, :] - data) / h)).prod(axis=-1).mean(axis=-1)
    np.testing.assert_allclose(KDE(data, h).mass(low, high), exact, atol=1e-12)
    with pytest.raises(ValueError, match="exceeds high"):
        KDE(data, h).mass(high, low)


def test_an_interval_may_cross_a_periodic_seam():
    kde = KDE([5, 200, 350], 15, bounds=(0, 360), periodic=[0])
    across = kde.mass(340, 360) + kde.mass(0, 30)
    np.testing.assert_allclose(kde.mass([340, -20, 0], [390, 30, 1000]), [across, across, 1], atol=1e-9)


def test_a_folded_correlated_box(rng):
    kde = KDE(rng.random((7, 2)), [[0.2, 0.1], [0.1, 0.1]], bounds=[(0, 1)] * 2, periodic=[1])
    nodes, weights = np.polynomial.legendre.leggauss(20)
    density = kde.pdf(np.stack(np.meshgrid(0.3 * (nodes + 1), 0.5 + 0.2 * nodes, indexing="ij"), axis=-1))
    assert kde.mass([-5, 0.3], [0.6, 0.7]) == pytest.approx(0.06 * weights @ density @ weights, abs=1e-6)


@pytest.mark.parametrize(("d", "rtol"), [(1, 1e-9), (1, 1e-3), (2, 1e-6), (3, 1e-4)])
def test_large_jobs_use_a_table(compiled, d, rtol, rng, monkeypatch):
    if emulated(compiled) and d > 1:
        pytest.skip("too large to emulate")
    n = 2000 if emulated(compiled) else 20_000
    data, weights, H = rng.standard_normal((n, d)), rng.random(n), random_matrix(rng, d, 0.5)
    data[0], weights[0] = 1e9, 50
    low = 2 * rng.standard_normal((20_000, d))
    high = low + rng.exponential(2, low.shape)
    low[0], high[0] = 0, np.inf
    built, build = [], CdfTable.build
    monkeypatch.setattr(CdfTable, "build", lambda *given: built.append(1) or build(*given))
    found = KDE(data, H, weights=weights, backend=compiled, rtol=rtol).mass(low, high)
    assert built
    few = slice(3 if d == 3 else 20)
    np.testing.assert_allclose(
        found[few], KDE(data, H, weights=weights, backend="numpy").mass(low[few], high[few]), rtol=0, atol=rtol
    )
