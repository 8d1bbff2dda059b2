"""Every compiled backend against the reference, at sizes that straddle blocks, groups and tiles."""

import itertools

import naive
import numpy as np
import pytest
from helpers import (
    DEFAULT_RTOL,
    DIRECT,
    FLOAT32_RTOL,
    assert_logs_close,
    assert_meets_rules,
    emulated,
    log_peak,
    methods_for,
    random_matrix,
)
from sweeps import sweep

from fastkde import KDE, Kernel
from fastkde._engine import pinned

SIZES = [(1, 1), (7, 9), (63, 65), (385, 17), (257, 129), (1030, 50)]
DTYPES = [np.float64, np.float32]


def bandwidths(rng, d, h):
    return [h, h * rng.uniform(0.7, 1.4, d), random_matrix(rng, d, h), "scott", "silverman"]


def wide_enough(name, product, d):
    """A bandwidth at which a kernel reaches some samples of a standard normal law."""
    if name not in naive.COMPACT:
        return 1.0
    return 2.5 if product else 1.3 * d**0.5


def is_a_new_kind_of_loop(name, product, d):
    """Every profile, then each kind of product, and long rows with and without an exponential."""
    if product:
        return d == 2 and name in ("exponential", "epanechnikov")
    return d == 2 or name in ("gaussian", "epanechnikov")


@pytest.mark.parametrize(
    ("name", "product", "d"),
    sweep(naive.PROFILES, [False, True], [1, 2, 5, 17], quick=is_a_new_kind_of_loop),
)
def test_every_kernel_dimension_dtype_and_bandwidth(compiled, name, product, d, rng):
    forms = itertools.product(DTYPES, bandwidths(rng, d, wide_enough(name, product, d)))
    sizes = itertools.cycle(SIZES)
    are_weighted = itertools.cycle([False, True, True])
    methods = DIRECT if d in (2, 5) else ["all pairs"]
    for dtype, bandwidth in forms:
        n, m = next(sizes)
        if isinstance(bandwidth, str):  # a rule needs a covariance
            n = max(n, 3 * d)
        data = rng.standard_normal((n, d)).astype(dtype)
        points = (1.3 * rng.standard_normal((m, d))).astype(dtype)
        weights = rng.random(n) if next(are_weighted) else None
        kernel = Kernel(name, product)
        assert_meets_rules(
            data, points, bandwidth, compiled, methods, kernel=kernel, weights=weights
        )


@pytest.mark.parametrize(
    ("dtype", "d"),
    sweep(DTYPES, [1, 3, 4, 8, 9, 16, 33, 100, 300], quick=lambda _, d: d in (1, 8, 9, 33)),
)
def test_gaussian_in_every_loop(compiled, dtype, d, rng):
    for n, m in SIZES[1:3] if emulated(compiled) and d > 30 else SIZES:
        data = rng.standard_normal((n, d)).astype(dtype)
        elsewhere = 2 * rng.standard_normal((m - m // 2, d))
        points = np.vstack([data[: m // 2], elsewhere]).astype(dtype)
        H = random_matrix(rng, d, 0.7)
        assert_meets_rules(data, points, H, compiled, ["all pairs", None], rtols=[None, 0])


@pytest.mark.parametrize(
    ("name", "product"),
    [
        ("gaussian", False),
        ("biweight", True),
        pytest.param("gaussian", True, marks=pytest.mark.slow),
        pytest.param("biweight", False, marks=pytest.mark.slow),
    ],
)
def test_higher_orders(compiled, product, name, rng):
    for d, vanishing_moments in [(1, 7), (2, 3), (3, 5)]:
        data = rng.standard_normal((300, d))
        data[0] = 1e40
        points = 2 * rng.standard_normal((70, d))
        kernel = Kernel(name, product, vanishing_moments)
        assert_meets_rules(data, points, random_matrix(rng, d), compiled, DIRECT, kernel=kernel)


@pytest.mark.parametrize(
    "kernel",
    [
        Kernel("gaussian"),
        Kernel("epanechnikov", product=True),
        pytest.param(Kernel("exponential"), marks=pytest.mark.slow),
    ],
)
def test_adaptive_factors(compiled, kernel, rng):
    data = rng.standard_t(2, (900, 2))
    points = 5 * rng.standard_normal((130, 2))
    local_scales = np.exp(1.5 * rng.standard_normal(900))
    H = random_matrix(rng, 2, 0.2)
    assert_meets_rules(data, points, H, compiled, DIRECT, kernel=kernel, adaptive=local_scales)


@pytest.mark.parametrize(
    ("method", "d", "dtype"),
    [
        (method, d, dtype)
        for d, dtype in [(2, np.float64), (2, np.float32), (20, np.float32)]
        for method in methods_for(d)
    ],
)
def test_leave_one_out_with_isolated_samples(compiled, method, d, dtype, rng):
    data = rng.standard_normal((500, d)).astype(dtype)
    data[:4, 0] += [4, 9, 30, -400]
    data[5] = data[6]
    some_weightless = rng.random(500)
    some_weightless[::7] = 0
    rtol = FLOAT32_RTOL if dtype == np.float32 else DEFAULT_RTOL
    for weights in (None, some_weightless):
        reference = KDE(data.astype(np.float64), 0.5, weights=weights, backend="numpy")
        with pinned(method):
            found = KDE(data, 0.5, weights=weights, backend=compiled).logpdf_loo()
        assert found.dtype == dtype
        assert_logs_close(found, reference.logpdf_loo(), rtol, log_peak(reference))


def test_leave_one_out_of_a_sample_with_nearly_all_the_weight(backend):
    kde = KDE([0.0, 1.0, 3.0], 1.0, weights=[1e300, 1e-300, 3e-300], backend=backend)
    at_one, at_three = naive.kernel("gaussian", np.array([[1.0], [3.0]]))
    expected = [0.25 * at_one + 0.75 * at_three, at_one, at_three]
    np.testing.assert_allclose(np.exp(kde.logpdf_loo()), expected, rtol=1e-6)


def test_many_samples_in_several_spans(compiled, rng):
    if emulated(compiled):
        pytest.skip("too large to emulate")
    data = rng.standard_normal((600_001, 2))
    points = 3 * rng.standard_normal((5, 2))
    assert_meets_rules(data, points, "scott", compiled, ["all pairs", None], rtols=[0, 1e-4])


@pytest.mark.parametrize(
    ("method", "kernel", "m"),
    [
        ("lattice", "gaussian", 20_000),
        ("pruned tiles", "biweight", 20_000),
        ("all pairs", "gaussian", 700),
    ],
)
def test_the_same_bits_whatever_the_threads_and_earlier_calls(method, kernel, m, rng):
    data = rng.standard_t(4, (150_000, 2))
    points = rng.standard_t(3, (20_000, 2))
    results = set()
    for threads, earlier_sizes in [(1, []), (2, [7]), (5, [7, 70, 700, 7000])]:
        kde = KDE(data, kernel=kernel, backend="numba", threads=threads)
        for size in earlier_sizes:
            kde.pdf(points[:size])
        with pinned(method):
            results.add(kde.logpdf(points[:m]).tobytes())
    assert len(results) == 1
