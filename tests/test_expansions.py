"""The moment tree, local series and the outskirts: their values and their certificates."""

import itertools

import numpy as np
import pytest
from helpers import assert_meets_rules, random_matrix
from numpy.testing import assert_allclose, assert_array_equal

from fastkde import KDE, Kernel
from fastkde._engine import CannotRun, pinned, tracing

POLYNOMIALS = ["uniform", "epanechnikov", "biweight", "triweight"]
QUICK = [("uniform", 2, False), ("epanechnikov", 2, False), ("biweight", 2, True)]
TOO_MANY_MOMENTS = [("biweight", 3, True), ("triweight", 3, True)]


def polynomial_cases():
    for case in itertools.product(POLYNOMIALS, (1, 2, 3), (False, True)):
        if case not in TOO_MANY_MOMENTS:
            yield pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow)


def share_served(method, data, points, bandwidth, **options):
    with pinned(method), tracing() as steps:
        KDE(data, bandwidth, backend="numba", **options).logpdf(points)
    return len(steps[0].served) / len(points)


def disc(rng, count):
    angles = rng.uniform(0, 2 * np.pi, count)
    return np.sqrt(rng.random((count, 1))) * np.column_stack([np.cos(angles), np.sin(angles)])


@pytest.mark.parametrize(("name", "d", "product"), list(polynomial_cases()))
def test_moments_of_every_polynomial_kernel(name, d, product, rng):
    data = rng.standard_normal((3001, d))
    points = 1.5 * rng.standard_normal((803, d))
    H = random_matrix(rng, d, 1.5)
    options = {"kernel": Kernel(name, product=product), "weights": rng.exponential(size=len(data))}
    assert_meets_rules(data, points, H, "numba", ["moment tree"], [1e-6, 1e-10], **options)
    assert share_served("moment tree", data, points, H, **options) > 0.99


@pytest.mark.parametrize("n", [1, 16, 17, 33, 65, 129])
def test_moment_trees_of_every_depth(n, rng):
    data = rng.standard_normal((n, 2))
    points = rng.standard_normal((37, 2))
    for bandwidth in (1.0, 30.0):
        assert_meets_rules(data, points, bandwidth, "numba", ["moment tree"], kernel="epanechnikov")


@pytest.mark.parametrize("kernel", ["epanechnikov", Kernel("biweight", product=True)])
@pytest.mark.parametrize("gap", [1e-3, 1e-7, 1e-11])
def test_moments_that_cancel_at_the_edge_are_not_trusted(kernel, gap, rng):
    data = gap / 100 * rng.standard_normal((500, 2))
    points = np.tile([[1 - gap, 0.0]], (16, 1))
    with pinned("moment tree"), tracing() as steps:
        found = KDE(data, 1.0, kernel=kernel, backend="numba").pdf(points)
    exact = KDE(data, 1.0, kernel=kernel, backend="numpy").pdf(points)
    assert_allclose(found, exact, rtol=1e-6 + 1e-15 / gap)
    if gap < 1e-9:
        assert not len(steps[0].served)


def test_a_uniform_kernel_whose_edge_falls_on_samples(rng):
    data = rng.integers(0, 30, (4000, 2)).astype(float)
    points = np.vstack([data[:300], data[:300] + 0.37])
    assert_meets_rules(data, points, 5.0, "numba", ["moment tree"], kernel="uniform")
    many = np.tile(data, (25, 1))
    for bandwidth, method in [(10.0, "pruned tiles"), (10.01, "moment tree")]:
        plan = KDE(many, bandwidth, kernel="uniform", backend="numba").explain(many)
        assert f"estimated {method}" in plan.reason


@pytest.mark.parametrize(
    ("method", "kernel", "bandwidth"),
    [("moment tree", "epanechnikov", 0.5), ("local series", "gaussian", 0.05)],
)
@pytest.mark.parametrize("trouble", ["wild weights", "far clusters", "outliers", "ties", "times"])
def test_hard_data(method, kernel, bandwidth, trouble, rng):
    data = rng.random((2000, 2))
    points = rng.uniform(-1, 2, (1500, 2))
    weights = None
    if trouble == "wild weights":
        weights = np.exp(-700 * data[:, 0]) * rng.integers(2, size=len(data))
    elif trouble == "far clusters":
        data[::3] += 1e11
        points[::3] += 1e11
    elif trouble == "outliers":
        data[:3] *= [[1e200], [-1e9], [30]]
        points[:4] *= [[1e200], [-1e140], [1e9], [30]]
    elif trouble == "ties":
        data = data.round(1)
        points = points.round(1) + 0.003
    else:
        data = (1000 * data).astype(np.int64) + 2**60
        points = (1000 * points).astype(np.int64) + 2**60
        bandwidth *= 1000
    assert_meets_rules(data, points, bandwidth, "numba", [method], kernel=kernel, weights=weights)


def test_moments_leave_a_sample_out(rng):
    data = rng.standard_t(2, (2000, 2))
    with pinned("moment tree"):
        found = KDE(data, 0.7, kernel="epanechnikov", backend="numba").logpdf_loo()
    exact = KDE(data, 0.7, kernel="epanechnikov", backend="numpy").logpdf_loo()
    assert np.isinf(exact).any()
    assert_allclose(found, exact, atol=1e-6, rtol=0)


def test_a_light_sample_is_left_out_beside_a_far_lighter_one(rng):
    data = np.array([[0, 0], [0.1, 0], [50, 50], [50.1, 50]])
    for light in np.exp(-rng.uniform(130, 160, 100)):
        weights = [light, 1e-8 * light, 1, 1]
        kde = KDE(data, 1.0, kernel="uniform", weights=weights, backend="numba")
        with pinned("moment tree"):
            found = kde.logpdf_loo()[0]
        assert found == pytest.approx(np.log(weights[1] / (2 * np.pi)), abs=1e-6)


@pytest.mark.parametrize(
    "kernel", ["cosine", "triangular", Kernel("biweight", vanishing_moments=3)]
)
def test_moments_serve_no_other_kernel(kernel, rng):
    data = rng.standard_normal((100, 2))
    with pinned("moment tree"), pytest.raises(CannotRun):
        KDE(data, 1.0, kernel=kernel, backend="numba").pdf(data)


@pytest.mark.parametrize("d", [2, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("rtol", [1e-2, 1e-6, pytest.param(1e-9, marks=pytest.mark.slow)])
def test_series_around_a_disc(d, rtol, rng):
    data = disc(rng, 3000)[:, :d]
    points = rng.uniform(-2, 2, (3000, d))
    H = random_matrix(rng, d, 0.1)
    weights = rng.exponential(size=len(data))
    assert_meets_rules(data, points, H, "numba", ["local series"], [rtol], weights=weights)
    share = share_served("local series", data, points, H, rtol=rtol, weights=weights)
    assert share > (0.95 if rtol >= 1e-6 else 0.8)  # a series has only so many terms


def test_a_series_between_two_far_samples_is_not_trusted(rng):
    data = np.array([[0.0, -40.0], [0.0, 42.0]])
    points = rng.uniform(0.1, 1.9, (50, 2))
    assert share_served("local series", data, points, 1.0) < 1
    assert_meets_rules(data, points, 1.0, "numba", ["local series"])


@pytest.mark.parametrize("use", [KDE.logpdf, KDE.log_gradient])
def test_the_outskirts_of_heavy_tails(use, rng):
    data = rng.standard_t(3, (6000, 2))
    points = data[np.hypot(*data.T) > 9] + 0.1
    weights = rng.exponential(size=len(data))
    with pinned("outskirts"), tracing() as steps:
        found = use(KDE(data, 0.3, weights=weights, backend="numba"), points)
    assert len(steps[0].served) > 0.9 * len(points)
    exact = use(KDE(data, 0.3, weights=weights, backend="numpy"), points)
    assert_allclose(found, exact, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("far_samples", [0, 5])
def test_the_core_is_summed_where_it_matters(far_samples, rng):
    data = rng.standard_normal((3000, 2))
    data[:far_samples] += [0, 500]
    points = np.array([[40.0, 0.0], [0.0, -60.0]])
    assert share_served("outskirts", data, points, 1.0) == 0
    assert_meets_rules(data, points, 1.0, "numba", ["outskirts"])


@pytest.mark.parametrize(
    ("method", "kernel"), [("moment tree", "epanechnikov"), ("local series", "gaussian")]
)
def test_large_jobs_choose_them_and_no_thread_count_changes_a_bit(method, kernel, rng):
    data = rng.random((200_000, 2))
    points = rng.uniform(-1, 2, (200_000, 2))
    bandwidth = 0.04 if kernel == "gaussian" else 0.4
    with tracing() as steps:
        alone = KDE(data, bandwidth, kernel=kernel, backend="numba", threads=1).logpdf(points)
    assert sum(len(step.served) for step in steps if step.method == method) > len(points) / 2
    kde = KDE(data, bandwidth, kernel=kernel, backend="numba", threads=3)
    assert_array_equal(kde.logpdf(points), alone)
    exact = KDE(data, bandwidth, kernel=kernel, backend="numpy").logpdf(points[:40])
    assert_allclose(alone[:40], exact, atol=1e-6, rtol=0)
