"""Intervals, the entropy and the default grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fastkde import KDE, Kernel


def two_modes(rng, n=2000):
    return np.concatenate([rng.normal(-3, 0.5, n // 2), rng.normal(2, 1, n // 2)])


@pytest.mark.parametrize("prob", [1e-3, 0.5, 0.95, 0.999999])
def test_the_interval_of_one_gaussian(prob):
    half_length = 2 * stats.norm.ppf((1 + prob) / 2)
    assert_allclose(KDE([5.0], 2.0).interval(prob), [[5 - half_length, 5 + half_length]], atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"adaptive": True},
        {"kernel": "biweight"},
        {"kernel": "exponential"},
        {"weights": np.linspace(0, 1, 2000)},
        {"bounds": (-10, None)},
    ],
)
def test_an_interval_holds_its_mass_above_one_level(options, rng, backend):
    kde = KDE(two_modes(rng), "scott", backend=backend, **options)
    ends = kde.interval(0.9)
    assert ends.shape == (2, 2)
    assert kde.mass(*ends.T).sum() == pytest.approx(0.9, abs=2e-6)
    level = kde.pdf(ends[0, 0])
    assert_allclose(kde.pdf(ends.ravel()), level, rtol=1e-5)
    x = np.linspace(-6, 6, 500)
    is_inside = ((x[:, None] >= ends[:, 0]) & (x[:, None] <= ends[:, 1])).any(axis=1)
    np.testing.assert_array_equal(is_inside, kde.pdf(x) >= level)


@pytest.mark.parametrize(("kernel", "bandwidth"), [("gaussian", 1.0), ("biweight", 2.5)])
def test_an_interval_holds_its_mass_where_its_level_grazes_a_trough(kernel, bandwidth):
    kde = KDE([0.0, 3.0], bandwidth, kernel=kernel, backend="numpy")
    x = np.linspace(-3, 1.4, 10_000)
    as_high_as_trough = x[np.argmax(kde.pdf(x) >= kde.pdf(1.5))]
    probs = kde.mass(as_high_as_trough, 3 - as_high_as_trough) + np.array([-0.03, -0.01, 0.01])
    masses = [kde.mass(*kde.interval(prob).T).sum() for prob in probs]
    assert_allclose(masses, probs, atol=1e-5)


def test_an_interval_starts_at_a_wall():
    assert_allclose(KDE([0.0], 1.0, bounds=(0, None)).interval(0.95), [[0, 1.959964]], atol=1e-6)


def test_an_interval_crosses_a_seam():
    kde = KDE([355.0], 10.0, bounds=(0, 360), periodic=[0])
    assert_allclose(kde.interval(0.95), [[355 - 19.59964, 355 + 19.59964]])


def test_an_interval_is_densest_in_the_datas_units():
    kde = KDE([1.0], 1.0, log=[0])
    ((lower, upper),) = kde.interval(0.9)
    law = stats.lognorm(1.0)
    assert law.cdf(upper) - law.cdf(lower) == pytest.approx(0.9, abs=1e-6)
    assert law.pdf(lower) == pytest.approx(law.pdf(upper), rel=1e-5)


def test_an_interval_keeps_its_digits_at_an_offset():
    ends = KDE([1.7e9], 1e-2).interval(0.95) - 1.7e9
    assert_allclose(ends, [[-0.0196, 0.0196]], atol=1e-6)


def test_an_interval_takes_a_plateau_whole():
    assert_allclose(KDE([0.0], 1.0, kernel="uniform").interval(0.5), [[-1, 1]], atol=1e-6)
    assert_allclose(KDE([0.3], 50.0, bounds=(0, 1)).interval(0.5), [[0, 1]])


@pytest.mark.parametrize(
    ("kde", "prob", "words"),
    [
        (KDE([0.0], 1.0), 1.0, "between 0 and 1"),
        (KDE([0.0], 1.0), np.nan, "prob"),
        (KDE([[0.0, 1.0]], 1.0), 0.5, "one dimension"),
        (KDE([0.0], 1.0, kernel=Kernel("gaussian", vanishing_moments=3)), 0.5, "negative"),
        (KDE(np.arange(10.0**5), 1e-3), 0.5, "wider bandwidth"),
    ],
)
def test_an_interval_is_refused(kde, prob, words):
    with pytest.raises(ValueError, match=words):
        kde.interval(prob)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("law", [stats.lognorm(1.0), stats.t(2), stats.cauchy(), stats.norm()])
def test_lone_samples_do_not_blow_up_the_entropy(law, kernel, rng):
    found = KDE(law.rvs(size=4000, random_state=rng), kernel=kernel).entropy()
    assert found == pytest.approx(law.entropy(), abs=0.1)


def test_the_entropy_of_heavy_tails_in_two_dimensions(rng):
    found = KDE(rng.standard_t(2, (4000, 2))).entropy()
    assert found == pytest.approx(2 * stats.t(2).entropy(), abs=0.15)


def test_the_entropy_of_crowded_samples_is_their_mean_score(rng):
    kde = KDE(rng.random(500), 0.1)
    assert kde.entropy() == pytest.approx(-kde.logpdf_loo().mean())


def test_the_entropy_is_finite_where_a_score_overflows(rng):
    data = np.append(rng.standard_normal(1000), 1e200)
    assert 1.3 < KDE(data, 0.3, backend="numpy").entropy() < 2.0


def test_a_typing_error_barely_moves_the_entropy(rng):
    data = rng.standard_normal(1000)
    with_error = KDE(np.append(data, 9999), 0.3).entropy()
    assert with_error == pytest.approx(KDE(data, 0.3).entropy(), abs=0.03)


HEAVY_TAILED = {
    "Cauchy": lambda rng: rng.standard_cauchy(5000),
    "log-normal": lambda rng: rng.lognormal(0, 1.5, 5000),
    "Pareto": lambda rng: rng.pareto(1.0, 5000),
    "typing error": lambda rng: np.append(rng.standard_normal(1000), 9999),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", HEAVY_TAILED)
def test_the_default_grid_shows_the_bulk(kind, weighted, rng):
    data = HEAVY_TAILED[kind](rng)
    kde = KDE(data, weights=rng.random(len(data)) if weighted else None)
    (x,), density = kde.grid()
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.1)
    assert density.max() > 0.8 * kde.pdf(data).max()


def test_the_default_grid_trims_only_the_axis_with_long_tails(rng):
    data = np.column_stack([rng.standard_cauchy(5000), rng.standard_normal(5000)])
    (x, y), density = KDE(data).grid()
    assert np.ptp(x) < 100
    assert y[0] < data[:, 1].min()
    assert y[-1] > data[:, 1].max()
    assert np.trapezoid(np.trapezoid(density, y), x) == pytest.approx(1, abs=0.05)


def test_the_default_grid_keeps_a_far_cluster(rng):
    data = np.concatenate([rng.standard_normal(900), 200 + rng.standard_normal(100)])
    (x,), _ = KDE(data).grid()
    assert x[-1] > data.max()


def test_the_default_grid_stops_short_of_a_far_bound(rng):
    data = rng.exponential(0.5, 2000)
    (x,), density = KDE(data, bounds=(0, 1000)).grid()
    assert x[0] == 0
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.01)
    (x,), _ = KDE(data, bounds=(0, 10)).grid()
    assert x[-1] == 10
