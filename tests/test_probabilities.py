"""`cdf`, `mass` and `ppf`, against references."""

import itertools

import naive
import numpy as np
import pytest
from box_helpers import domains, products
from helpers import stored
from scipy.integrate import quad
from scipy.special import ndtr

from fastkde import KDE
from fastkde._engine import pinned

KS = stored("ks_values")


@pytest.mark.parametrize("name", KS)
def test_cdf_against_ks(name):
    case = KS[name]
    with pinned("box pairs"):
        found = KDE(case["data"], case["H"], rtol=0).cdf(case["points"])
    np.testing.assert_allclose(found, case["cdf"], rtol=0, atol=1e-10)


@pytest.mark.parametrize("kernel", products(naive.PROFILES, 1, 5))
@pytest.mark.parametrize("domain", domains(0, 2))
def test_mass_is_the_integral_of_the_density(domain, kernel):
    options = {"kernel": kernel, "weights": [1, 3], "adaptive": [1, 2], **domain}
    kde = KDE([0.2, 1.5], 0.5, rtol=0, backend="numpy", **options)
    integral, _ = quad(kde.pdf, 0.1, 1.8, points=[0.2, 0.3, 0.5, 0.7, 1.5, 1.7])  # the kinks
    assert kde.mass(0.1, 1.8) == pytest.approx(integral, abs=1e-9)
    np.testing.assert_allclose(kde.cdf([-np.inf, np.inf, np.nan]), [0, 1, np.nan], atol=1e-10)
    if kernel.vanishing_moments == 1:
        probabilities = np.array([1e-4, 0.1, 0.5, 0.99])
        quantiles = kde.ppf(probabilities)
        np.testing.assert_allclose(kde.cdf(quantiles), probabilities, rtol=0, atol=1e-9)


def test_the_ends_of_ppf():
    np.testing.assert_array_equal(KDE([0, 1], 0.5).ppf([0, 1]), [-np.inf, np.inf])
    compact = KDE([0, 1], 0.5, kernel="biweight", bounds=(-0.25, None))
    np.testing.assert_array_equal(compact.ppf([0, 1]), [-0.25, 1.5])
    with pytest.raises(ValueError, match="from 0 to 1"):
        KDE([0, 1]).ppf(50)


def test_boxes_in_many_dimensions_broadcast(rng):
    data = rng.standard_normal((9, 25)) / 3
    h = rng.uniform(0.2, 0.5, 25)
    lower = -rng.uniform(1, 2, (3, 1, 25))
    upper = np.outer([1, 2], np.append(np.inf, np.ones(24)))
    per_axis = ndtr((upper[..., None, :] - data) / h) - ndtr((lower[..., None, :] - data) / h)
    exact = per_axis.prod(axis=-1).mean(axis=-1)
    np.testing.assert_allclose(KDE(data, h).mass(lower, upper), exact, atol=1e-12)
    with pytest.raises(ValueError, match="exceeds high"):
        KDE(data, h).mass(upper, lower)


def test_an_interval_may_cross_a_periodic_seam():
    kde = KDE([5, 200, 350], 15, bounds=(0, 360), periodic=[0])
    across = kde.mass(340, 360) + kde.mass(0, 30)
    found = kde.mass([340, -20, 0], [390, 30, 1000])
    np.testing.assert_allclose(found, [across, across, 1], atol=1e-9)


def test_a_folded_correlated_box(rng):
    kde = KDE(rng.random((7, 2)), [[0.2, 0.1], [0.1, 0.1]], bounds=[(0, 1)] * 2, periodic=[1])
    nodes, weights = np.polynomial.legendre.leggauss(20)
    mesh = np.meshgrid(0.3 + 0.3 * nodes, 0.5 + 0.2 * nodes, indexing="ij")
    integral = 0.3 * 0.2 * weights @ kde.pdf(np.stack(mesh, axis=-1)) @ weights
    assert kde.mass([-5, 0.3], [0.6, 0.7]) == pytest.approx(integral, abs=1e-6)


@pytest.mark.parametrize("upper_wall", [1, None])
@pytest.mark.parametrize("lower_wall", [0, None])
@pytest.mark.parametrize("h", [0.05, 0.3, 0.8])
def test_boxes_against_walls(h, lower_wall, upper_wall, rng):
    data = rng.uniform(0, 0.6, (5, 2))
    H = h * h * np.array([[1, 0.6], [0.6, 1]])
    kde = KDE(data, H, bounds=[(lower_wall, upper_wall), (0, 1)], backend="numpy", rtol=0)
    ends = np.array([[0, 0.4], [0.3, 1], [0, 1], [0.2, 0.7]])
    boxes = np.array(list(itertools.product(ends, repeat=2)))
    lower = boxes[..., 0]
    upper = boxes[..., 1]
    hair = 1e-13  # a box so far from a wall has all of its images apart
    expected = kde.mass(lower + hair, upper - hair)
    np.testing.assert_allclose(kde.mass(lower, upper), expected, rtol=0, atol=1e-10)
    assert kde.cdf([np.inf, np.inf]) == pytest.approx(1, abs=1e-10)
