"""`debiased`: closer to the truth, and still an estimate like any other."""

import pickle

import numpy as np
import pytest
from helpers import needs_gpu
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastkde
from fastkde import KDE, Kernel

NORMAL = stats.norm()
LINE = np.linspace(-4, 4, 161)


def estimate(data, bandwidth="auto", **options):
    return KDE(data, bandwidth, backend="numpy", **options)


def misplaced(kde, points, truth):
    """The share of the mass that is in the wrong place, from draws of the truth."""
    return np.clip(1 - kde.pdf(points) / truth, 0, None).mean()


def misplaced_from(law, kde):
    points = law.ppf((np.arange(300) + 0.5) / 300)
    return misplaced(kde, points, law.pdf(points))


def correlated(rho):
    return stats.multivariate_normal([0, 0], [[1, rho], [rho, 1]])


def cut_at_zero(law, n, rng):
    draws = law.rvs(n, random_state=rng)
    return draws * np.sign(draws[:, :1])


@pytest.fixture(scope="module")
def walled():
    data = cut_at_zero(correlated(0.8), 300, np.random.default_rng(0))
    return estimate(data, bounds=[(0, None), None]).debiased()


def test_a_peak_gets_its_height_back(rng):
    kde = estimate(rng.standard_normal(4000), 0.5)
    assert kde.pdf(0) < 0.92 * NORMAL.pdf(0)
    assert_allclose(kde.debiased().pdf(0), NORMAL.pdf(0), rtol=0.04)


def test_clusters_of_different_sizes_get_their_own_widths(rng):
    laws = [stats.multivariate_normal([4 * k, 0], 0.1**k) for k in range(3)]
    data, points = (np.vstack([law.rvs(n, random_state=rng) for law in laws]) for n in (400, 200))
    truth = np.mean([law.pdf(points) for law in laws], axis=0)
    kde = estimate(data)
    assert misplaced(kde.debiased(), points, truth) < misplaced(kde, points, truth) / 2


def test_a_density_meets_its_wall_at_a_slope(rng):
    law = stats.truncnorm(1, np.inf)
    kde = estimate(law.rvs(40_000, random_state=rng), 0.3, bounds=(1, None))
    assert kde.pdf(1) < 0.85 * law.pdf(1)
    assert_allclose(kde.debiased().pdf(1), law.pdf(1), rtol=0.07)


def test_a_ridge_is_not_bent_at_a_wall(rng):
    law = correlated(0.97)
    kde = estimate(cut_at_zero(law, 1500, rng), "scott", bounds=[(0, None), None])
    points = cut_at_zero(law, 300, rng)
    truth = 2 * law.pdf(points)
    assert misplaced(kde.debiased(), points, truth) < 0.7 * misplaced(kde, points, truth)


def test_a_flat_density_stays_flat_into_the_corners(rng):
    _, density = estimate(rng.random((600, 2)), bounds=[(0, 1)] * 2).debiased().grid(3)
    assert_allclose(density, 1, atol=0.25)


def test_a_mode_across_the_seam(rng):
    law = stats.vonmises(3, loc=3.1)
    kde = estimate(law.rvs(2000, random_state=rng), 0.3, bounds=(-np.pi, np.pi), periodic=[0])
    assert misplaced_from(law, kde.debiased()) < 0.7 * misplaced_from(law, kde)


def test_weights_are_honoured(rng):
    data = 1.5 * rng.standard_normal(2000)
    weights = NORMAL.pdf(data) / NORMAL.pdf(data / 1.5)
    assert misplaced_from(NORMAL, estimate(data, weights=weights).debiased()) < 0.03


def test_samples_of_no_weight_have_no_say(rng):
    data = rng.standard_normal(300)
    padded = estimate(np.append(data, [50, 60]), 0.3, weights=np.append(np.ones(300), [0, 0]))
    assert_allclose(padded.debiased().pdf(LINE), estimate(data, 0.3).debiased().pdf(LINE), 1e-5)


@pytest.mark.parametrize("outlier", [9999.0, 1e15])
def test_an_outlier_keeps_only_its_own_mass(outlier, rng):
    kde = estimate(np.append(rng.standard_normal(1000), outlier), 0.3).debiased()
    assert misplaced_from(NORMAL, kde) < 0.04
    assert kde.mass(outlier / 2, None) == pytest.approx(1 / 1001, rel=0.01)


@pytest.mark.parametrize("as_counts", [False, True])
def test_rounding_gives_no_comb(as_counts, rng):
    data = np.round(2 * rng.standard_normal(5000)) / 2
    counts = None
    if as_counts:
        data, counts = np.unique(data, return_counts=True)
    kde = estimate(data, 0.25, counts=counts).debiased()
    assert len(kde.modes()) == 1
    assert misplaced_from(NORMAL, kde) < 0.025


@pytest.mark.parametrize("copied", [np.repeat, np.tile])
@pytest.mark.parametrize("n_eff", [None, 300])
def test_copies_of_a_row_give_no_spikes(n_eff, copied, rng):
    kde = estimate(copied(rng.standard_normal(300), 10), 0.1, n_eff=n_eff)
    assert len(kde.debiased().modes()) <= 2 < len(kde.modes())


@pytest.mark.parametrize("most", [2, 5])
@pytest.mark.parametrize("decimals", [1, 9])
def test_counts_are_repeated_rows(decimals, most, rng):
    data = rng.standard_normal(600).round(decimals)
    counts = rng.integers(0, most + 1, 600)
    counted = estimate(data, 0.3, counts=counts).debiased()
    assert_allclose(
        counted.pdf(LINE), estimate(data.repeat(counts), 0.3).debiased().pdf(LINE), 1e-5
    )


def test_a_point_mass_stays_sharp(rng):
    kde = estimate(np.append(rng.standard_normal(1000), np.full(1000, 0.5)), 0.1).debiased()
    assert kde.mass(0.2, 0.8) == pytest.approx(0.5 + 0.21 / 2, abs=0.02)


def test_sorted_rows_are_no_chain(rng):
    data = np.sort(0.3 * rng.standard_normal(2000) + np.tile([-1, 1], 1000))
    assert_allclose(estimate(data).debiased().pdf([-1, 1]), NORMAL.pdf(0) / 0.6, rtol=0.06)


def test_clusters_in_many_dimensions(rng):
    laws = [stats.multivariate_normal(np.full(12, mean)) for mean in (-2, 2)]
    data, points = (np.vstack([law.rvs(n, random_state=rng) for law in laws]) for n in (400, 100))
    truth = np.mean([law.pdf(points) for law in laws], axis=0)
    kde = estimate(data)
    assert misplaced(kde.debiased(), points, truth) < misplaced(kde, points, truth) / 2


@pytest.mark.parametrize("kernel", ["epanechnikov", Kernel("biweight", product=True)])
def test_a_compact_kernel_is_kept(kernel, rng):
    kde = estimate(rng.standard_normal(2000), 1.5, kernel=kernel)
    debiased = kde.debiased()
    assert debiased.pdf(50) == 0
    assert misplaced_from(NORMAL, debiased) < misplaced_from(NORMAL, kde) / 2


def test_an_adaptive_estimate_starts_from_its_typical_width(rng):
    data = rng.standard_normal(500)
    scaled = estimate(data, 0.003, adaptive=np.full(500, 100))
    assert_allclose(scaled.debiased().pdf(LINE), estimate(data, 0.3).debiased().pdf(LINE), 1e-2)


def test_logarithms(rng):
    law = stats.lognorm(2)
    kde = estimate(law.rvs(2000, random_state=rng), 1.0, log=[0])
    assert misplaced_from(law, kde.debiased()) < misplaced_from(law, kde) / 2


@pytest.mark.parametrize("seed", range(3))
def test_logarithms_get_no_spike_at_zero(seed):
    data = np.random.default_rng(seed).lognormal(size=600)
    assert estimate(data, log=[0]).debiased().pdf(1e-6) < 1e-6


@pytest.mark.parametrize("unit", [2.0**-300, 2.0**300])
def test_it_follows_the_data_s_units(unit, rng):
    data = correlated(0.5).rvs(200, random_state=rng)
    plain = estimate(data, "scott").debiased()
    scaled = estimate(data * [1, unit], "scott").debiased()
    assert_allclose(scaled.pdf(data[:9] * [1, unit]) * unit, plain.pdf(data[:9]), rtol=1e-4)


def test_clock_readings_keep_their_digits(rng):
    ticks = rng.permutation(1000)[:300]
    late = estimate(2**62 + ticks, 30, bounds=(2**62, None)).debiased()
    early = estimate(ticks, 30, bounds=(0, None)).debiased()
    assert_allclose(late.pdf(2**62 + ticks[:9]), early.pdf(ticks[:9]), rtol=0.01)


@pytest.mark.parametrize("n", [1, 2, 3, 10])
def test_a_few_samples_give_a_density(n, rng):
    kde = estimate(rng.random(n), 0.2, bounds=(0, None)).debiased()
    x = np.linspace(0, 30, 3001)
    assert np.trapezoid(kde.pdf(x), x) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("bandwidth", [0.3, [[0.1, 0.05], [0.05, 0.1]]])
@pytest.mark.parametrize("spread", [0, 1])
def test_constant_columns_do_not_collapse(spread, bandwidth, rng):
    data = np.column_stack([spread * rng.standard_normal(200), np.ones(200)])
    kde = estimate(data, bandwidth).debiased()
    assert 0.1 < kde.pdf([0, 1]) < 10


def test_the_form_of_h_is_kept(rng):
    data = correlated(0.8).rvs(300, random_state=rng) * [1, 2]
    assert estimate(data, form="diagonal").debiased().H[0, 1] == 0
    H = estimate(data, form="scalar").debiased().H
    assert_allclose(H, H[0, 0] * np.eye(2))


def test_float32_stays_float32(rng):
    data = rng.standard_normal(1000).astype(np.float32)
    kde = estimate(data).debiased()
    assert kde.pdf(data[:3]).dtype == np.float32
    assert misplaced_from(NORMAL, kde) < 0.04


def test_it_is_repeatable(rng):
    kde = estimate(rng.standard_t(3, 300))
    assert_array_equal(kde.debiased().pdf(LINE), kde.debiased().pdf(LINE))


def test_its_draws_masses_and_marginals_agree(walled):
    draws = walled.sample(20_000, rng=0)
    assert draws[:, 0].min() >= 0
    assert walled.cdf([1, 0.5]) == pytest.approx((draws <= [1, 0.5]).all(axis=1).mean(), abs=0.015)
    assert_allclose(walled.marginal(0).cdf([1, np.inf]), [walled.cdf([1, np.inf]), 1], atol=2e-6)


def test_it_survives_saving(walled, tmp_path):
    walled.save(tmp_path / "model")
    points = [[0, 0], [1, 2]]
    assert_allclose(fastkde.load(tmp_path / "model").pdf(points), walled.pdf(points), rtol=1e-12)


@pytest.mark.parametrize("method", ["stderr", "logpdf_loo", "entropy", "debiased"])
def test_what_needs_the_observations_is_refused(method, walled, tmp_path):
    walled.save(tmp_path / "model")
    copies = [fastkde.load(tmp_path / "model"), pickle.loads(pickle.dumps(walled))]
    for kde in [walled, walled.marginal(0), walled.conditional({0: 1}), *copies]:
        arguments = [np.ones(kde.d)] if method == "stderr" else []
        with pytest.raises(ValueError, match="centred on the observations"):
            getattr(kde, method)(*arguments)


@needs_gpu
@pytest.mark.gpu
def test_data_on_a_gpu_stay_there(rng):
    import cupy

    data = rng.exponential(size=200)
    weights = rng.random(200)
    on_host = estimate(data, 0.2, weights=weights, bounds=(0, None)).debiased()
    kde = KDE(cupy.asarray(data), 0.2, weights=cupy.asarray(weights), bounds=(0, None)).debiased()
    assert isinstance(kde.sample(2, rng=0), cupy.ndarray)
    assert_allclose(kde.pdf(cupy.asarray(data[:9])).get(), on_host.pdf(data[:9]), rtol=1e-2)
