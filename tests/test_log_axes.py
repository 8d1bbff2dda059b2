"""`log`: the samples are smoothed in log space, and every answer is in the data's units."""

import math
from decimal import Decimal

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastkde import KDE, Kernel, load, select_bandwidth

H = np.array([[0.3, 0.1, 0.05], [0.1, 0.4, 0.0], [0.05, 0.0, 0.2]])
IN_LOGS = np.array([True, False, True])


def logged(points):
    return np.where(IN_LOGS, np.log(abs(points)), points)


def jacobians(points):
    return points[:, IN_LOGS].prod(axis=1)


@pytest.fixture
def data(rng):
    normal = rng.standard_normal((40, 3))
    return np.where(IN_LOGS, 3 * np.exp(normal), normal)


@pytest.fixture
def kde(data):
    return KDE(data, H, log=[0, 2], backend="numpy")


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
def test_the_density_is_that_of_the_logs_over_the_jacobian(kernel, data, rng):
    weights = rng.random(40)
    points = 1.1 * data[:9]
    kde = KDE(data, H, kernel=kernel, weights=weights, log=[2, 0], backend="numpy")
    expected = naive.pdf(logged(data), logged(points), H, kernel, weights=weights)
    expected /= jacobians(points)
    assert_allclose(kde.pdf(points), expected, rtol=1e-11)
    assert_allclose(kde.logpdf(points), np.log(expected), rtol=1e-11)


@pytest.mark.parametrize("atol", [0.0, 1e-3])
def test_compiled_sums_keep_both_tolerances_in_the_datas_units(atol, backend, rng):
    data = 1e-4 * np.exp(rng.standard_normal(3000))
    points = 1e-4 * np.exp(np.linspace(-6, 6, 2000))
    exact = KDE(np.log(data), 0.2, backend="numpy").pdf(np.log(points)) / points
    kde = KDE(data, 0.2, log=0, atol=atol, backend=backend)
    for some in (slice(None), slice(1000, 1002)):  # a few points take the shortcut
        assert_allclose(kde.pdf(points[some]), exact[some], rtol=1e-6, atol=atol)
    assert kde.verify(points) <= 1e-6
    assert kde.explain(points).backend == backend


def test_one_kernel_is_a_lognormal():
    kde = KDE([5.0], 0.8, log=0, backend="numpy")
    law = stats.lognorm(0.8, scale=5.0)
    x = np.array([-1.0, 0.0, 0.5, 5.0, 40.0, np.inf, np.nan])
    assert_allclose(kde.pdf(x), law.pdf(x), rtol=1e-12)
    assert_allclose(kde.logpdf(x), law.logpdf(x), rtol=1e-12)
    assert_allclose(kde.cdf(x), law.cdf(x), atol=1e-6)
    assert_allclose(kde.mass([-3, None, 2], [5, 0, None]), [0.5, 0, law.sf(2)], atol=1e-6)
    assert_allclose(kde.ppf([0, 0.1, 0.9, 1]), law.ppf([0, 0.1, 0.9, 1]), rtol=1e-7)
    assert_allclose(kde.modes(), [[5 * math.exp(-0.64)]], rtol=1e-3)
    assert stats.kstest(kde.sample(2000, rng=0)[:, 0], law.cdf).pvalue > 0.01

    # The density is level at equal distances in log x on the two sides of its mode.
    ends = 5 * np.exp(-0.64 + np.array([-1.0, 1.0]))
    mass = law.cdf(ends[1]) - law.cdf(ends[0])
    assert_allclose(kde.interval(mass), [ends], rtol=1e-3)
    assert_allclose(kde.levels([mass]), law.pdf(ends[0]), rtol=0.01)


def test_the_density_survives_where_that_of_the_logs_underflows():
    kde = KDE([1e-200], 1.0, log=0, backend="numpy")
    x = 1e-200 * math.exp(40)
    expected = math.exp(-800 - math.log(x)) / math.sqrt(math.tau)
    assert_allclose(kde.pdf(x), expected, rtol=1e-9)
    assert_allclose(kde.gradient(x), [-41 * expected / x], rtol=1e-9)


@pytest.mark.parametrize("data", [1e12 + np.arange(5.0), 17 * 10**17 + np.arange(5)])
def test_data_that_differ_in_their_last_digits_keep_them(data):
    unit = Decimal(data[0].item())
    logs = np.array([float((Decimal(x) / unit).ln()) for x in data.tolist()])
    h = logs[1] / 2
    expected = KDE(logs, h, backend="numpy").pdf(logs) / data
    assert_allclose(KDE(data, h, log=0, backend="numpy").pdf(data), expected, rtol=1e-9)


def test_scores_and_errors(kde, data):
    of_logs = KDE(logged(data), H, backend="numpy")
    log_jacobians = np.log(jacobians(data))
    assert_allclose(kde.logpdf_loo(), of_logs.logpdf_loo() - log_jacobians)
    assert_allclose(kde.entropy(), of_logs.entropy() + log_jacobians.mean())
    assert_allclose(kde.stderr(data), of_logs.stderr(logged(data)) / jacobians(data))


def differences(function, points, step=1e-5):
    shifts = step * np.eye(points.shape[1])
    columns = [function(points + shift) - function(points - shift) for shift in shifts]
    return np.stack(columns, axis=-1) / (2 * step)


@pytest.mark.parametrize(
    "options", [{}, {"adaptive": True}, {"bounds": [(0.1, 90), (-4, None), None]}], ids=str
)
def test_derivatives(options, data):
    kde = KDE(data, H, log=[0, 2], backend="numpy", rtol=0, **options)
    points = 1.1 * data[:5]
    assert_allclose(kde.gradient(points), differences(kde.pdf, points), rtol=1e-5)
    assert_allclose(kde.hessian(points), differences(kde.gradient, points), rtol=1e-5)
    assert_allclose(kde.log_gradient(points), differences(kde.logpdf, points), rtol=1e-5)


def test_derivatives_outside_the_support(kde):
    points = [[0, 1, 1], [1, 1, -2], [np.inf, 1, 1]]
    assert not kde.gradient(points).any()
    assert not kde.hessian(points).any()
    assert not kde.stderr(points).any()
    assert np.isnan(kde.log_gradient(points)).all()


def test_pytorch_differentiates_in_the_datas_units(kde, data):
    torch = pytest.importorskip("torch")
    points = torch.tensor(data[:5], requires_grad=True)
    logs = kde.logpdf(points)
    logs.sum().backward()
    assert_allclose(logs.detach(), kde.logpdf(data[:5]))
    assert_allclose(points.grad, kde.log_gradient(data[:5]))


def test_grids(kde):
    pair = kde.marginal([0, 1])
    (x, y), density = pair.grid(60)
    assert_allclose(x, np.geomspace(x[0], x[-1], 60))
    assert_allclose(density, pair.pdf(np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1)))
    assert_allclose(np.trapezoid(np.trapezoid(density, y), x), 1, atol=0.01)

    (x,), density = kde.marginal(0).grid(5, extent=(0, 8))
    assert_array_equal(x, [0, 2, 4, 6, 8])
    assert_allclose(density, kde.marginal(0).pdf(x))


@pytest.mark.parametrize(("given", "kept"), [([0], [1, 2]), ([1], [0, 2]), ([2, 0], [1])])
def test_a_marginal_times_a_conditional_is_the_whole(given, kept, kde, data):
    point = 1.1 * data[0]
    conditional = kde.conditional({axis: point[axis] for axis in given})
    product = kde.marginal(given).pdf([point[given]]) * conditional.pdf([point[kept]])
    assert_allclose(product, kde.pdf([point]))


def test_bounds_are_in_the_datas_units_and_exact(rng):
    lower = 0.3
    upper = 700.0
    data = np.append(np.exp(rng.uniform(-1, 6, 30)), [lower, upper])
    kde = KDE(data, 0.5, log=0, bounds=(lower, upper), backend="numpy")
    of_logs = KDE(np.log(data), 0.5, bounds=np.log([lower, upper]), backend="numpy")
    assert_allclose(kde.pdf(data), of_logs.pdf(np.log(data)) / data)
    assert not kde.pdf([np.nextafter(lower, 0), np.nextafter(upper, np.inf)]).any()
    assert_array_equal(kde.ppf([0, 1]), [lower, upper])
    assert_allclose(kde.cdf([0.1, lower, upper, 800]), [0, 0, 1, 1], atol=1e-6)
    assert_allclose(kde.modes()[0], lower, rtol=1e-6)
    (x,), _ = kde.grid(9)
    assert_array_equal(x[[0, -1]], [lower, upper])
    draws = kde.sample(500, rng=0)
    assert lower <= draws.min() < draws.max() <= upper


def test_a_bound_at_zero_is_no_wall(kde, data):
    bounded = KDE(data, H, log=[0, 2], bounds=[(0, None), None, (-1, None)], backend="numpy")
    assert_array_equal(bounded.pdf(data), kde.pdf(data))


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
def test_modes_are_those_of_the_density_in_the_datas_units(kernel):
    # In logs the peak at 100 is the higher, and each is at its sample.
    kde = KDE([1.0, 100, 100], 0.7, kernel=kernel, log=0, backend="numpy")
    x = np.geomspace(0.1, 1000, 20_001)
    density = kde.pdf(x)
    is_peak = (density[1:-1] > density[:-2]) & (density[1:-1] > density[2:])
    assert_allclose(kde.modes()[:, 0], x[1:-1][is_peak], rtol=2e-3)


@pytest.mark.parametrize("d", [2, pytest.param(4, marks=pytest.mark.slow)])  # a grid, and draws
def test_levels_hold_their_mass(d, rng):
    kde = KDE(1e3 * np.exp(rng.standard_normal((6, d))), 0.6, log=[0, d - 1], backend="numpy")
    probs = [0.2, 0.9]
    heights = kde.pdf(kde.sample(40_000, rng=0))
    assert_allclose((heights[:, None] >= kde.levels(probs)).mean(axis=0), probs, atol=0.01)


def test_rules_see_the_logs_and_columns_are_named(data):
    frame = pd.DataFrame(data, columns=["mass", "spin", "age"])
    expected = select_bandwidth(logged(data), "scott")
    assert_allclose(KDE(frame, "scott", log=["age", "mass"]).H, expected)
    assert_allclose(select_bandwidth(frame, "scott", log=["mass", "age"]), expected)


def test_debiasing_works_on_the_logs(rng, tmp_path):
    data = np.exp(rng.standard_normal(100) / 4)
    expected = KDE(np.log(data), 0.1, backend="numpy").debiased().pdf(np.log(data)) / data
    KDE(data, 0.1, log=0, backend="numpy").debiased().save(tmp_path / "model")
    debiased = load(tmp_path / "model")
    assert_allclose(debiased.pdf(data), expected)
    with pytest.raises(ValueError, match="stderr needs kernels that are centred"):
        debiased.stderr(data)


def test_float32_stays_so():
    kde = KDE(np.float32([1, 2, 4]), 0.5, log=0, backend="numpy")
    assert kde.pdf(np.float32([3])).dtype == kde.sample(2).dtype == np.float32


def test_a_higher_order_kernel_keeps_its_sign():
    kernel = Kernel("gaussian", vanishing_moments=3)
    expected = KDE([0.0], 1.0, kernel=kernel, backend="numpy").pdf(2.5) / math.exp(2.5)
    kde = KDE([1.0], 1.0, kernel=kernel, log=0, backend="numpy")
    assert expected < 0
    assert_allclose(kde.pdf(math.exp(2.5)), expected)
    with pytest.raises(ValueError, match="logpdf is not defined"):
        kde.logpdf(1.0)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: KDE([[1, 2], [3, 0]], 1.0, log=1), "log: needs positive data.*row 1, column 1"),
        (lambda: KDE([1, 2], 1.0, log=1), "log: there is no axis 1"),
        (lambda: KDE([1, 2], 1.0, log=0, bounds=(1, 3), periodic=0), "log: .* periodic"),
        (lambda: KDE([1, 9], 1.0, log=0, bounds=(1, 3)), r"is 9.0, 6 outside the bounds \[1.0"),
        (lambda: KDE([[1, 2]], 1.0, log=0).conditional({0: 0}), "values: .* log axis"),
        (lambda: KDE([1], 1.5, log=0, kernel="exponential").modes(), "log: .* modes"),
        (lambda: KDE([1], 1.5, log=0, kernel="exponential").levels(0.5), "log: .* levels"),
        (lambda: KDE([1], 1e4, log=0).grid(), "with log, the grid's axis 0"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call()
