"""Levels against closed forms, quadrature and R's ks."""

import tracemalloc

import naive
import numpy as np
import pytest
from helpers import stored
from scipy import optimize, special, stats

from fastkde import KDE, Kernel
from fastkde._engine import tracing

KS = stored("ks_values")
BOTH_ENDS = np.array([0, 1e-9, 1e-4, 0.5, 0.997, 0.9999, 1 - 1e-6, 1 - 1e-12])


def normal_levels(probs, d):
    return np.exp(-stats.chi2.ppf(probs, d) / 2) / (2 * np.pi) ** (d / 2)


def by_quadrature(densities, probs):
    densities = np.sort(densities, axis=None)
    below = np.cumsum(densities)
    return densities[below.searchsorted((1 - np.asarray(probs)) * below[-1])]


def points_summed(steps):
    return sum(len(step.given) for step in steps if step.depth == 0)


def midpoints(box, count):
    axes = [lower + (upper - lower) * (np.arange(count) + 0.5) / count for lower, upper in box]
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(box))


@pytest.mark.parametrize("name", ["precip", "faithful", "spiral"])
def test_levels_against_ks(name):
    expected = KS[name]["levels"]
    found = KDE(KS[name]["data"], KS[name]["H"]).levels(expected["probs"])
    np.testing.assert_allclose(found, expected["heights_mass"], rtol=0.01)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
@pytest.mark.parametrize("d", [1, 2, 3, 5])
@pytest.mark.parametrize(("gap", "peaks"), [(0, 1), (1e9, 2)])
def test_levels_of_normal_kernels(gap, peaks, d, backend):
    probs = np.array([0, 0.1, 0.5, 0.9, 1])
    found = KDE(np.outer([0, gap], np.ones(d)), 1.0, backend=backend).levels(probs)
    np.testing.assert_allclose(found, normal_levels(probs, d) / peaks, rtol=0.01)


def test_levels_within_bounds():
    found = KDE([0.0], 1.0, bounds=(0, None)).levels([0.5, 0.9])
    exact = 2 * stats.norm.pdf(stats.norm.ppf([0.75, 0.95]))
    np.testing.assert_allclose(found, exact, rtol=1e-3)


@pytest.mark.parametrize("periodic", [[], [0]])
def test_mass_at_the_bounds_costs_no_second_grid(periodic):
    kde = KDE([[0, 0]], 1.0, bounds=[(0, 20), (0, None)], periodic=periodic, backend="numpy")
    probs = np.array([0.25, 0.5, 0.75, 0.95])
    with tracing() as steps:
        found = kde.levels(probs)
    folds = 2 if periodic else 4
    np.testing.assert_allclose(found, folds * normal_levels(probs, 2), rtol=2e-3)
    # One grid has half a million nodes, and each has a few images.
    assert points_summed(steps) < 2.5e6


@pytest.mark.parametrize("d", [1, 2, 4, 30])
def test_levels_near_zero_and_one(d):
    found = KDE(np.zeros((1, d)), 1.0, backend="numpy").levels(BOTH_ENDS)
    np.testing.assert_allclose(found, normal_levels(BOTH_ENDS, d), rtol=0.01)


@pytest.mark.parametrize("d", [1, 6])
@pytest.mark.parametrize("name", ["epanechnikov", "triangular", "uniform", "exponential"])
def test_levels_of_one_radial_kernel(name, d):
    if name == "exponential":
        radii = stats.gamma.ppf(BOTH_ENDS, d)
    elif name == "triangular":
        radii = stats.beta.ppf(BOTH_ENDS, d, 2)
    else:
        power = {"uniform": 0, "epanechnikov": 1}[name]
        radii = np.sqrt(1 - stats.beta.isf(BOTH_ENDS, power + 1, d / 2))
    exact = naive.kernel(name, np.outer(radii, np.eye(d)[0]))
    found = KDE(np.zeros((1, d)), 1.0, kernel=name, backend="numpy").levels(BOTH_ENDS)
    np.testing.assert_allclose(found, exact, rtol=0.01)


def test_levels_of_a_product_kernel():
    probs = [0.01, 0.5, 0.95]
    kernel = Kernel("exponential", product=True)
    found = KDE(np.zeros((1, 4)), 1.0, kernel=kernel, backend="numpy").levels(probs)
    np.testing.assert_allclose(found, np.exp(-stats.gamma.ppf(probs, 4)) / 2**4, rtol=0.01)


@pytest.mark.parametrize("d", [2, 12])
def test_levels_of_unequal_kernels_far_apart(d):
    weights = np.array([0.7, 0.3 - 1e-5, 1e-5, 0.0])
    local_scales = np.array([1.0, 0.5, 3.0, 1e-3])
    log_peaks = np.log(weights[:3]) - d * np.log(local_scales[:3] * np.sqrt(2 * np.pi))

    def excess_below(log_height, tail):
        return weights[:3] @ stats.chi2.sf(2 * (log_peaks - log_height), d) - tail

    probs = np.array([0.05, 0.5, 0.997, 1 - 1e-6])
    exact = np.exp([optimize.brentq(excess_below, -200, 50, args=(1 - prob,)) for prob in probs])
    data = np.outer([0, 1e17, -1e6, 5], np.ones(d))
    found = KDE(data, 1.0, weights=weights, adaptive=local_scales, backend="numpy").levels(probs)
    np.testing.assert_allclose(found, exact, rtol=0.01)


@pytest.mark.parametrize("by_draws", [False, True])
def test_levels_of_overlapping_kernels_against_quadrature(by_draws, rng):
    data = rng.standard_normal((5, 2))
    probs = [1e-3, 0.5, 0.9999]
    nodes = midpoints([(-7, 7), (-7.3, 7.1)], 500)
    exact = by_quadrature(naive.pdf(data, nodes, np.eye(2) / 2), probs)
    if by_draws:  # a distant copy leaves no grid that could serve
        data = np.vstack([data, data + 1e5])
        exact /= 2
    np.testing.assert_allclose(KDE(data, 0.5**0.5, backend="numpy").levels(probs), exact, rtol=0.01)


@pytest.mark.parametrize("d", [1, 4])
def test_levels_at_a_wall_with_a_large_offset(d):
    start = 1_700_000_000_000_000_001
    bounds = [(start, None)] + [None] * (d - 1)
    kde = KDE(np.full((1, d), start), 3.0, bounds=bounds, backend="numpy")
    exact = 2 * normal_levels(BOTH_ENDS, d) / 3**d
    np.testing.assert_allclose(kde.levels(BOTH_ENDS), exact, rtol=0.01)


def test_levels_on_a_circle():
    probs = [0, 0.5, 1 - 1e-10]
    angles = midpoints([(0, 360)], 20_000)
    exact = stats.norm.pdf(angles + 360 * np.arange(-2, 3), 350, 60).sum(axis=1)
    found = KDE([350.0], 60.0, bounds=(0, 360), periodic=[0], backend="numpy").levels(probs)
    np.testing.assert_allclose(found, [exact.max(), *by_quadrature(exact, probs[1:])], rtol=0.01)


def test_the_level_for_no_mass_is_the_peak_between_the_samples():
    kde = KDE(np.eye(8), 1.0, backend="numpy")
    assert kde.levels(0.0) == pytest.approx(kde.pdf(np.full(8, 1 / 8)), rel=0.01)


def test_the_level_for_no_mass_is_a_peak_to_which_no_sample_leads():
    # Each sample is a peak of its own, but the four kernels add up to more in the middle.
    corners = 0.8 * np.vstack([np.eye(2), -np.eye(2)])
    kde = KDE(corners, 1.0, kernel="epanechnikov", backend="numpy")
    assert kde.levels(0.0) == pytest.approx(kde.pdf([0, 0]), rel=0.01)


def test_many_dimensions_take_little_memory_and_few_sums(rng):
    probs = [0.5, 0.95, 0.997]
    kde = KDE(10 * rng.standard_normal((3, 100)), 1.0, backend="numpy")
    tracemalloc.start()
    with tracing() as steps:
        found = kde.levels(probs)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_allclose(found, normal_levels(probs, 100) / 3, rtol=0.01)
    assert peak_bytes < 200e6
    assert 0 < points_summed(steps) < 2**17


def test_where_the_budget_is_short_an_ordinary_level_holds_its_mass_and_an_extreme_one_is_refused(
    monkeypatch, rng
):
    monkeypatch.setattr("fastkde._margins.levels.MOST_DRAWS", 2**14)
    kde = KDE(rng.standard_normal((4, 20)), 2.5, backend="numpy")
    probs = np.array([0.5, 0.997])
    held = (kde.pdf(kde.sample(200_000, rng))[:, None] >= kde.levels(probs)).mean(axis=0)
    assert (abs(held - probs) < 0.01 * np.sqrt(probs * (1 - probs))).all()
    with pytest.raises(ValueError, match=r"^probs: the level for 0\.999999 "):
        kde.levels([0.5, 0.999999])


@pytest.mark.parametrize("d", [2, 5])
@pytest.mark.parametrize("decades", [-300, 300])
def test_levels_near_the_ends_of_float64(decades, d):
    def median_level(decades):
        """Of a kernel that is so many decades higher than the standard normal."""
        h = special.exp10(-decades / d)
        return KDE(np.zeros((1, d)), h, backend="numpy").levels(0.5)

    exact = np.log(normal_levels(0.5, d)) + decades * np.log(10)
    assert np.log(median_level(decades)) == pytest.approx(exact, abs=0.01)
    with pytest.raises(ValueError, match=r"^probs: .* float64 cannot hold"):
        median_level(1.2 * decades)


def test_levels_keep_the_shape_and_order_of_their_probabilities():
    kde = KDE(np.zeros((1, 4)), 1.0, backend="numpy")
    probs = np.array([[0.9, 1.0], [0.2, 0.9]])
    np.testing.assert_allclose(kde.levels(probs), normal_levels(probs, 4), rtol=0.01)
    assert kde.levels([]).shape == (0,)
    assert kde.levels(1.0) == 0


@pytest.mark.parametrize("periodic", [(), (0, 1, 2)], ids=["walls", "periods"])
def test_levels_in_a_cube_need_few_nodes(periodic, rng):
    data = rng.random((300, 3))
    kde = KDE(data, 0.15, bounds=[(0, 1)] * 3, periodic=periodic, backend="numba")
    with tracing() as steps:
        found = kde.levels([0.5, 0.95])
    assert max(len(step.served) for step in steps) < 100_000
    densities = kde.pdf(rng.random((200_000, 3)))
    expected = np.quantile(densities, [0.5, 0.05], weights=densities, method="inverted_cdf")
    np.testing.assert_allclose(found, expected, rtol=0.01)


def test_an_interval_ends_inside_walls_that_float64_cannot_hold():
    times = np.datetime64("2024-01-01", "ms") + np.array([100, 5000, 9000, 20_100])
    kde = KDE(times, bounds=(times.min(), times.max()))
    assert (kde.pdf(kde.interval(0.99).ravel()) > 0).all()
