"""The default bandwidth."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.stats import norm

from fastkde import KDE, Kernel, select_bandwidth

AXES = pytest.mark.parametrize("d", [1, 2, 6])
MANY = 100_000  # more rows than are drawn


def chosen(data, **options):
    return KDE(data, backend="numpy", **options).H


def widths(data, **options):
    return np.sqrt(chosen(data, **options).diagonal())


def assert_alike(found, expected, factor):
    assert_allclose(np.log(found / expected), 0, atol=np.log(factor))


def lumpy(rng, n, d):
    return rng.standard_normal((n, d)) + 4 * rng.integers(3, size=(n, 1))


def misplaced(data, bandwidth, points, truth, **options):
    estimate = KDE(data, bandwidth, backend="numpy", **options).pdf(points)
    return np.clip(1 - estimate / truth, 0, None).mean()


# Closeness to the truth


def test_one_typing_error_leaves_the_estimate_alone(rng):
    data = np.append(rng.standard_normal(1000), 9999)
    assert_allclose(KDE(data).pdf(0.0), norm.pdf(0), rtol=0.15)


def test_skewed_data_keep_their_median(rng):
    data = np.exp(2 * rng.standard_normal(5000))
    assert_allclose(KDE(data).ppf(0.5), np.median(data), rtol=0.3)


def test_two_clear_modes_keep_their_height(rng):
    data = 0.5 * rng.standard_normal(1000) + np.tile([-2, 2], 500)
    assert_allclose(KDE(data).pdf(2.0), norm.pdf(0), rtol=0.15)


@pytest.mark.parametrize("d", [1, 2, 4])
@pytest.mark.parametrize(
    ("law", "bounds"),
    [(stats.t(2), None), (stats.dgamma(6), None), (stats.expon(), (0, None))],
    ids=["heavy tails", "modes", "wall"],
)
def test_no_other_size_is_much_closer(law, bounds, d, rng):
    data, points = law.rvs((2, 600, d), random_state=rng)
    truth = law.pdf(points).prod(axis=1)
    options = {} if bounds is None else {"bounds": [bounds] * d}
    H = chosen(data, **options)
    errors = [misplaced(data, H * 2.0**k, points, truth, **options) for k in range(-2, 3)]
    assert errors[2] < 1.25 * min(errors)


@pytest.mark.parametrize("d", [1, 2, 6, 50])
def test_normal_data_get_about_scotts_rule(d, rng):
    data = rng.standard_normal((1000, d)) + rng.standard_normal((1000, 1))
    ratios = np.linalg.eigvals(np.linalg.solve(chosen(data, bandwidth="scott"), chosen(data)))
    assert_alike(np.sqrt(ratios.real), 1.05, factor=1.3)


@AXES
@pytest.mark.parametrize("size", [1e4, 1e9, 1e300])
def test_outliers_change_little(size, d, rng):
    data = rng.standard_normal((1000, d))
    spoilt = np.vstack([data, np.full(d, size), -size * rng.random((5, d))])
    assert_alike(widths(spoilt), widths(data), factor=1.2)


@AXES
@pytest.mark.parametrize("distance", [30, 1e6])
def test_a_distant_copy_changes_little(distance, d, rng):
    near, far = rng.standard_normal((2, 1000, d))
    assert_alike(widths(np.vstack([near, far + distance])), widths(near), factor=1.3)


def test_many_small_clusters_are_each_resolved(rng):
    centres = rng.integers(10, size=(2000, 2))
    assert_alike(widths(centres + 0.05 * rng.standard_normal((2000, 2))), 0.03, factor=1.3)


@pytest.mark.parametrize(("n", "count"), [(2000, 100), (MANY, 500)])
def test_a_long_comb_is_resolved(n, count, rng):
    data = rng.integers(count, size=n) + 0.1 * rng.standard_normal(n)
    for_one_tooth = 1.06 * 0.1 * (n / count) ** -0.2
    assert_alike(widths(data), for_one_tooth, factor=1.5)


@pytest.mark.parametrize("d", [2, 3])
def test_it_does_not_close_in_on_a_spike_that_holds_a_minority(d, rng):
    slab = rng.standard_normal((1200, d))
    spike = 1e-3 * rng.standard_normal((800, d))
    assert_alike(widths(np.vstack([slab, spike])), widths(slab), factor=2.2)


def test_the_kernel_lies_along_the_clusters_and_not_across_them(rng):
    ridges = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 1000)
    H = chosen(ridges + np.outer(rng.integers(2, size=1000), [8, -8]))
    assert H[0, 1] / np.sqrt(H[0, 0] * H[1, 1]) == pytest.approx(0.9, abs=0.05)


@AXES
def test_it_shrinks_at_the_right_rate_beyond_the_rows_that_it_draws(d, rng):
    data = rng.standard_normal((4 * MANY, d))
    few = widths(data[:4000])
    assert_alike(widths(data), few * 100 ** (-1 / (d + 4)), factor=1.2)
    assert_alike(widths(data[:4000], n_eff=4e8), few * 1e5 ** (-1 / (d + 4)), factor=1.001)


# Ties


@pytest.mark.parametrize("n", [2000, MANY])
@pytest.mark.parametrize("d", [1, 2])
def test_coarse_rounding_is_hidden_and_fine_rounding_ignored(d, n, rng):
    data = rng.standard_normal((n, d))
    assert_alike(widths(data.round()), 0.55, factor=1.15)
    for decimals in (1, 3):
        assert_alike(widths(data.round(decimals)), widths(data), factor=1.2)


def test_a_tilted_kernel_need_only_span_the_steps_of_one_rounded_column(rng):
    data = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 2000)
    rounded = np.column_stack([(2 * data[:, 0]).round() / 2, data[:, 1]])
    assert_alike(widths(rounded), widths(data), factor=1.15)


def test_ratings_give_no_spikes(rng):
    ratings = rng.choice(5, 5000, p=[0.1, 0.2, 0.4, 0.2, 0.1]) + 1
    assert_allclose(KDE(ratings).pdf([2.5, 3]), [0.3, 0.35], rtol=0.15)


def test_rounded_values_tie_in_spite_of_arithmetic(rng):
    durations = rng.poisson(9, 2000) / 10
    starts = rng.integers(1000, size=2000) / 10
    assert_alike(widths((starts + durations) - starts), widths(durations), factor=1.1)


@pytest.mark.parametrize("copies", [5, 200])
@pytest.mark.parametrize("decimals", [2, 12])
@AXES
def test_repeated_rows_are_no_new_evidence(d, decimals, copies, rng):
    data = rng.standard_normal((1000, d)).round(decimals)
    assert_alike(widths(np.tile(data, (copies, 1))), widths(data), factor=1.2)


@AXES
def test_it_does_not_close_in_on_exact_zeros(d, rng):
    data = rng.standard_normal((2000, d))
    assert_alike(widths(data * rng.integers(2, size=data.shape)), widths(data), factor=2)


def test_an_outlier_among_mostly_zeros_changes_little(rng):
    data = np.append(np.zeros(2000), rng.standard_normal(1000))
    assert_alike(widths(np.append(data, 1e30)), widths(data), factor=1.1)


# Weights, counts and the effective size


@pytest.mark.parametrize("most", [4, 400])
@AXES
def test_counts_are_repeated_rows(d, most, rng):
    data = lumpy(rng, 500, d).round(1)
    counts = rng.integers(most, size=500)
    weights = rng.random(500)
    repeated = chosen(data.repeat(counts, axis=0), weights=weights.repeat(counts))
    assert_allclose(chosen(data, weights=weights, counts=counts), repeated, rtol=1e-8)


@pytest.mark.parametrize("n", [5000, MANY])
@pytest.mark.parametrize("d", [1, 2])
def test_weights_decide_the_shape_and_the_size(d, n, rng):
    data = 5 * rng.standard_normal((n, d))
    weights = norm.pdf(data).prod(axis=1) / norm.pdf(data, scale=5).prod(axis=1)
    scott = widths(data, bandwidth="scott", weights=weights)
    assert_alike(widths(data, weights=weights), scott, factor=1.25)


@AXES
def test_rows_with_no_weight_change_nothing(d, rng):
    data = lumpy(rng, 500, d)
    padded = np.vstack([data, 1e3 * rng.standard_normal((MANY, d))])
    assert_allclose(chosen(padded, weights=np.arange(len(padded)) < 500), chosen(data), rtol=1e-6)


@AXES
def test_a_smaller_effective_size_widens_it(d, rng):
    data = rng.standard_normal((5000, d))
    assert_alike(widths(data, n_eff=100), widths(data[:100]), factor=1.4)


# What it follows, and what it ignores


@pytest.mark.parametrize("n", [500, MANY])
@AXES
def test_it_follows_each_columns_units(d, n, rng):
    data = lumpy(rng, n, d)
    scales = np.array([-3.7e-90, 1e80, 0.3, 7, 1, 1e5])[:d]
    assert_allclose(chosen((data + 100) * scales), chosen(data) * np.outer(scales, scales), 1e-8)


@pytest.mark.parametrize("d", [1, 2])
def test_clock_readings_keep_every_digit(d, rng):
    ticks = (30 * lumpy(rng, 500, d)).astype(np.int64)
    assert_allclose(chosen(ticks + 1_700_000_000 * 10**9), chosen(ticks), rtol=1e-8)


@pytest.mark.parametrize("decimals", [0, 12])
@AXES
def test_the_order_of_the_rows_does_not_matter(d, decimals, rng):
    data = lumpy(rng, 10_000, d).round(decimals)
    assert_array_equal(chosen(rng.permutation(data)), chosen(data))


def test_sorting_very_many_rows_changes_little(rng):
    data = lumpy(rng, MANY, 2)
    assert_alike(widths(data[data[:, 0].argsort()]), widths(data), factor=1.1)


@AXES
def test_bounds_out_of_reach_change_nothing(d, rng):
    data = 170 + lumpy(rng, 1000, d)
    assert_allclose(chosen(data, bounds=[(0, None)] * d), chosen(data), rtol=1e-6)


@pytest.mark.parametrize("d", [1, 2])
def test_a_wall_is_no_feature_to_resolve(d, rng):
    data = rng.standard_normal((4000, d))
    folded = np.column_stack([abs(data[:, 0]), data[:, 1:]])
    walled = widths(folded, bounds=[(0, None)] + [None] * (d - 1))
    assert_alike(walled, widths(data), factor=1.4)
    assert widths(folded)[0] < 0.6 * walled[0]


@pytest.mark.parametrize("d", [1, 2])
def test_the_seam_of_a_period_does_not_matter(d, rng):
    data = rng.vonmises(0, 1, (1000, d))
    options = {"bounds": [(-np.pi, np.pi)] * d, "periodic": range(d)}
    turned = (data + 2 + np.pi) % (2 * np.pi) - np.pi
    assert_allclose(chosen(turned, **options), chosen(data, **options), rtol=1e-3)


# Forms and kernels


def test_a_diagonal_form_fits_the_width_of_a_ridge(rng):
    H = chosen(rng.multivariate_normal([0, 0], [[1, 0.99], [0.99, 1]], 2000), form="diagonal")
    assert H[0, 1] == 0
    assert_alike(np.sqrt(H.diagonal()), 0.06, factor=1.4)


@pytest.mark.parametrize("varying", [1, 3])
def test_a_scalar_form_ignores_constant_columns(varying, rng):
    data = lumpy(rng, 500, varying)
    H = chosen(np.column_stack([np.full(500, 1e30), data]), form="scalar")
    assert_allclose(H, chosen(data, form="scalar")[0, 0] * np.eye(varying + 1))


def test_a_scalar_form_ignores_a_column_of_negligible_scale(rng):
    data = rng.standard_cauchy((500, 3)) * [1, 1, 1e-20]
    assert_allclose(widths(data, form="scalar"), widths(data[:, :2], form="scalar")[0])


def test_a_scalar_form_sees_clusters_among_few_long_rows_in_little_memory(rng):
    d = 4000
    centres = 10 * rng.standard_normal((3, d))
    data = centres[np.arange(60) % 3] + rng.standard_normal((60, d))
    tracemalloc.start()
    kde = KDE(data, form="scalar", backend="numpy")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < data.itemsize * d**2 / 2
    assert_alike(np.sqrt(kde.H[0, 0]), 1.3, factor=1.5)


def test_another_kernel_gets_the_gaussians_variance(rng):
    data = lumpy(rng, 500, 1)
    assert_allclose(chosen(data, kernel="epanechnikov"), 5 * chosen(data))


@pytest.mark.parametrize("name", ["gaussian", "epanechnikov"])
def test_a_higher_order_kernel_beats_the_plain_one_on_a_smooth_density(name, rng):
    x = np.linspace(-4, 4, 41)
    samples = rng.standard_normal((6, 5000))

    def error(kernel):
        estimates = [KDE(data, kernel=kernel, backend="numpy").pdf(x) for data in samples]
        return np.square(estimates - norm.pdf(x)).sum()

    assert error(Kernel(name, vanishing_moments=3)) < 0.85 * error(Kernel(name))


# Awkward data


def awkward_column(rng, n):
    x = rng.standard_normal(n)
    sparse = np.where(rng.random(n) < 0.2, x, 0)
    far = 1e8 * rng.integers(2, size=n)
    kinds = [x, x.round(), x > 1, np.exp(20 * x), sparse, x + far, np.arange(n)]
    return kinds[rng.integers(len(kinds))] * 10.0 ** rng.choice([-100, 0, 100])


def test_it_serves_whatever_scotts_rule_does(rng):
    served = 0
    for _ in range(300):
        n = rng.choice([2, 3, 5, 9, 30, 200])
        data = np.column_stack([awkward_column(rng, n) for _ in range(rng.integers(1, 6))])
        options = {
            "weights": np.exp(rng.choice([0, 1, 30]) * rng.standard_normal(n)),
            "form": rng.choice(["full", "diagonal", "scalar"]).item(),
        }
        try:
            select_bandwidth(data, "scott", **options)
        except ValueError:
            continue
        served += 1
        assert np.isfinite(KDE(data, backend="numpy", **options).logpdf(data[:1])).all()
    assert served > 100


def test_a_column_that_the_draws_find_constant_gets_scotts_width(rng):
    data = np.column_stack([rng.standard_normal(4 * MANY), np.zeros(4 * MANY)])
    data[0, 1] = 1
    assert_allclose(chosen(data)[1, 1], chosen(data, bandwidth="scott")[1, 1])


@pytest.mark.parametrize(("factor", "cause"), [(0, "constant"), (2, "collinear")])
def test_singular_data_are_refused(factor, cause, rng):
    with pytest.raises(ValueError, match=cause):
        KDE(np.outer(rng.standard_normal(100), [1, factor]))


def test_it_imports_nothing_heavy():
    script = """
import sys, numpy as np, fastkde
before = set(sys.modules)
for d in (1, 2, 50):
    fastkde.KDE(np.sin(np.arange(1000.0 * d) ** 2).reshape(-1, d))
print(*(set(sys.modules) - before))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not [name for name in run.stdout.split() if name.startswith(("numba", "scipy"))]


@pytest.mark.gpu
@pytest.mark.parametrize("n", [500, MANY])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_device_gives_the_hosts_answer(weighted, n, rng):
    cupy = pytest.importorskip("cupy")
    data = lumpy(rng, n, 2)
    options = {"weights": rng.random(n), "counts": rng.integers(3, size=n)} if weighted else {}
    on_device = {name: cupy.asarray(values) for name, values in options.items()}
    assert_allclose(KDE(cupy.asarray(data), **on_device).H, chosen(data, **options), rtol=1e-6)
