"""What walls do to a rule's H: nothing, but at a corner that the data reach."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

from fastkde import KDE, Kernel

RULES = ["scott", "silverman", "plugin"]
QUADRANT = [(0, None), (0, None)]


def normal(rho, d=2):
    return multivariate_normal(np.zeros(d), rho + (1 - rho) * np.eye(d))


def in_quadrant(rho, n, rng):
    draws = normal(rho).rvs(5 * n, random_state=rng)
    return draws[(draws > 0).all(axis=1)][:n]


def correlation(kde):
    widths = np.sqrt(kde.H.diagonal())
    return kde.H / np.outer(widths, widths)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kernel", ["gaussian", Kernel("biweight", product=True)])
@pytest.mark.parametrize("ends", [(-20, None), (-20, 20)])
def test_bounds_out_of_reach_leave_the_bandwidth_alone(ends, kernel, rule, rng):
    data = normal(0.99).rvs(300, random_state=rng)
    options = {"kernel": kernel, "backend": "numpy"}
    assert_allclose(KDE(data, rule, bounds=[ends] * 2, **options).H, KDE(data, rule, **options).H)


@pytest.mark.parametrize("bounds", [[(-20, 20)] * 2, [(-1e12, 1e12), (-20, 20)]])
def test_bounds_out_of_reach_leave_the_distribution_alone(bounds, rng):
    data = normal(0.95).rvs(100, random_state=rng)
    free = KDE(data, "scott", backend="numpy")
    walled = KDE(data, "scott", bounds=bounds, backend="numpy")
    points = data[:5] + 0.1

    assert_allclose(walled.pdf(points), free.pdf(points), rtol=1e-6)
    assert_allclose(walled.cdf(points), free.cdf(points), atol=2e-6)
    assert_allclose(walled.mass(points, [30, 3]), free.mass(points, [30, 3]), atol=2e-6)
    assert_allclose(walled.sample(5, rng=0), free.sample(5, rng=0))
    assert_allclose(walled.levels([0.5]), free.levels([0.5]), rtol=0.02)
    assert_allclose(walled.marginal(1).pdf(0.2), free.marginal(1).pdf(0.2), rtol=1e-6)
    sliced = walled.conditional({0: 0.3})
    assert sliced.n == len(data)
    assert_allclose(sliced.pdf(0.2), free.conditional({0: 0.3}).pdf(0.2), rtol=1e-6)


@pytest.mark.parametrize(
    "domain",
    [
        {"bounds": [(0, None), None]},
        {"bounds": [(0, 1), None]},
        {"bounds": [(0, 1), (-20, 20)]},
        {"bounds": [(0, 1), (-2, 3)], "periodic": [1]},
    ],
)
def test_the_walls_of_one_axis_keep_the_correlation(domain, rng):
    x = rng.random(500)
    data = np.column_stack([x, x + 0.3 * rng.standard_normal(500)])
    assert_allclose(KDE(data, "scott", **domain).H, KDE(data, "scott").H)


def test_two_walls_that_the_data_reach_apart_keep_the_correlation(rng):
    x = rng.random(500)
    data = np.column_stack([x, (1 - x) * rng.uniform(0.6, 1, 500)])
    assert_allclose(KDE(data, "scott", bounds=QUADRANT).H, KDE(data, "scott").H)


@pytest.mark.parametrize("rule", RULES)
def test_a_corner_that_the_data_reach_is_not_skewed(rule, rng):
    kde = KDE(in_quadrant(0.8, 500, rng), rule, bounds=QUADRANT, backend="numpy")
    assert kde.H[0, 1] == 0


def test_the_height_in_a_corner(rng):
    kde = KDE(in_quadrant(0.8, 20_000, rng), "scott", bounds=QUADRANT, backend="numpy")
    quadrant_mass = 1 / 4 + np.arcsin(0.8) / (2 * np.pi)
    assert_allclose(kde.pdf([0, 0]), normal(0.8).pdf([0, 0]) / quadrant_mass, rtol=0.12)


def test_a_corner_keeps_the_kernel_s_volume(rng):
    data = in_quadrant(0.8, 500, rng)
    walled = KDE(data, "scott", bounds=QUADRANT)
    assert_allclose(np.linalg.det(walled.H), np.linalg.det(KDE(data, "scott").H))


def test_a_thin_ridge_into_a_corner_keeps_its_kernel(rng):
    data = in_quadrant(0.995, 500, rng)
    assert_allclose(KDE(data, "scott", bounds=QUADRANT).H, KDE(data, "scott").H)


def test_a_corner_leaves_a_ridge_along_other_axes_alone(rng):
    data = rng.random((500, 3))
    data[:, 2] = data[:, 0] + 0.05 * rng.standard_normal(500)
    found = correlation(KDE(data, "scott", bounds=[(0, 1), (0, 1), None]))
    assert_allclose(found[1], [0, 1, 0])
    assert found[0, 2] > 0.95


@pytest.mark.parametrize("n", [500, 10_000])
def test_samples_of_no_weight_reach_no_corner(n, rng):
    data = np.vstack([10 + normal(0.5).rvs(n, random_state=rng), np.zeros((n, 2))])
    options = {"bandwidth": "scott", "weights": np.repeat([1, 0], n)}
    assert_allclose(KDE(data, bounds=QUADRANT, **options).H, KDE(data, **options).H)


def test_a_cube_has_masses_in_any_dimension(rng):
    kde = KDE(rng.random((300, 5)), "scott", bounds=[(0, 1)] * 5, backend="numpy")
    assert kde.cdf([1, 1, 1, 1, 0.5]) == pytest.approx(0.5, abs=0.08)


def test_a_product_kernel_at_a_wall_has_masses_and_marginals(rng):
    data = normal(0.8).rvs(200, random_state=rng)
    data *= np.sign(data[:, :1])
    kernel = Kernel("biweight", product=True)
    kde = KDE(data, "scott", kernel=kernel, bounds=[(0, None), None], backend="numpy")
    assert_allclose(kde.cdf([1, np.inf]), kde.marginal(0).cdf(1), atol=2e-6)


def test_shares_of_a_whole_get_a_bandwidth(rng):
    kde = KDE(rng.dirichlet([2, 3, 4], 200), "scott", bounds=[(0, 1)] * 3)
    assert_array_equal(correlation(kde) != 0, np.eye(3))
