"""Every compiled backend against the reference, at sizes that straddle the edges of blocks, groups and tiles."""

import itertools

import naive
import numpy as np
import pytest
from helpers import assert_logs_close, assert_meets_rules, emulated, log_peak, random_matrix

from fastkde import KDE, Kernel
from fastkde._engine import pinned

SIZES = [(1, 1), (7, 9), (63, 65), (385, 17), (257, 129), (1030, 50)]
DIRECT = ["all pairs", "pruned tiles"]


def bandwidths(rng, d, h):
    return [h, h * rng.uniform(0.7, 1.4, d), random_matrix(rng, d, h), "scott", "silverman"]


@pytest.mark.parametrize("d", [1, 2, 5, 17])
@pytest.mark.parametrize("product", [False, True])
@pytest.mark.parametrize("name", naive.PROFILES)
def test_every_kernel_dimension_dtype_and_bandwidth(compiled, name, product, d, rng):
    h = 1.0 if name not in naive.COMPACT else 2.5 if product else 1.3 * d**0.5
    forms = itertools.product([np.float64, np.float32], bandwidths(rng, d, h))
    for (dtype, bandwidth), (n, m), weighted in zip(
        forms, itertools.cycle(SIZES), itertools.cycle([0, 1, 1])
    ):
        n = max(n, 3 * d) if isinstance(bandwidth, str) else n
        data, points = (
            rng.standard_normal((n, d)).astype(dtype),
            (1.3 * rng.standard_normal((m, d))).astype(dtype),
        )
        options = {"kernel": Kernel(name, product), "weights": rng.random(n) if weighted else None}
        assert_meets_rules(
            data, points, bandwidth, compiled, DIRECT if d in (2, 5) else DIRECT[:1], **options
        )


@pytest.mark.parametrize("d", [1, 3, 4, 8, 9, 16, 33, 100, 300])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_gaussian_in_every_loop(compiled, dtype, d, rng):
    for n, m in SIZES[1:3] if emulated(compiled) and d > 30 else SIZES:
        data = rng.standard_normal((n, d)).astype(dtype)
        points = np.vstack([data[: m // 2], 2 * rng.standard_normal((m - m // 2, d))]).astype(dtype)
        assert_meets_rules(
            data, points, random_matrix(rng, d, 0.7), compiled, ["all pairs", None], [None, 0]
        )


@pytest.mark.parametrize("name", ["gaussian", "biweight"])
@pytest.mark.parametrize("product", [False, True])
def test_higher_orders(compiled, product, name, rng):
    for d, count in [(1, 7), (2, 3), (3, 5)]:
        data, points = rng.standard_normal((300, d)), 2 * rng.standard_normal((70, d))
        data[0] = 1e40
        kernel = Kernel(name, product, count)
        assert_meets_rules(data, points, random_matrix(rng, d), compiled, DIRECT, kernel=kernel)


@pytest.mark.parametrize(
    "kernel", [Kernel("gaussian"), Kernel("exponential"), Kernel("epanechnikov", True)]
)
def test_adaptive_factors(compiled, kernel, rng):
    data, points = rng.standard_t(2, (900, 2)), 5 * rng.standard_normal((130, 2))
    factors = np.exp(1.5 * rng.standard_normal(900))
    assert_meets_rules(
        data, points, random_matrix(rng, 2, 0.2), compiled, DIRECT, kernel=kernel, adaptive=factors
    )


@pytest.mark.parametrize(("d", "dtype"), [(2, np.float64), (2, np.float32), (20, np.float32)])
@pytest.mark.parametrize("method", [*DIRECT, "lattice"])
def test_leave_one_out_with_isolated_samples(compiled, method, d, dtype, rng):
    data = rng.standard_normal((500, d)).astype(dtype)
    data[:4, 0] += [4, 9, 30, -400]
    data[5] = data[6]
    for weights in (None, rng.random(500) * (np.arange(500) % 7 > 0)):
        reference = KDE(data.astype(float), 0.5, weights=weights, backend="numpy")
        with pinned(method):
            found = KDE(data, 0.5, weights=weights, backend=compiled).logpdf_loo()
        assert found.dtype == dtype
        assert_logs_close(
            found,
            reference.logpdf_loo(),
            1e-4 if dtype == np.float32 else 1e-6,
            log_peak(reference),
        )


def test_leave_one_out_of_a_sample_with_nearly_all_the_weight(backend):
    found = KDE([0.0, 1.0, 3.0], 1.0, weights=[1e300, 1e-300, 3e-300], backend=backend).logpdf_loo()
    phi = np.exp(-np.array([1, 9]) / 2) / np.sqrt(2 * np.pi)
    np.testing.assert_allclose(np.exp(found), [phi @ [0.25, 0.75], *phi], rtol=1e-6)


def test_many_samples_in_several_spans(compiled, rng):
    if emulated(compiled):
        pytest.skip("too large to emulate")
    data = rng.standard_normal((600_001, 2))
    assert_meets_rules(
        data, 3 * rng.standard_normal((5, 2)), "scott", compiled, ["all pairs", None], [0, 1e-4]
    )


def test_the_same_bits_whatever_the_threads_and_earlier_calls(rng):
    data, points = rng.standard_t(4, (150_000, 2)), rng.standard_t(3, (20_000, 2))
    for method, kernel, m in [
        ("lattice", "gaussian", None),
        ("pruned tiles", "biweight", None),
        ("all pairs", "gaussian", 700),
    ]:
        results = []
        for threads in (1, 2, 5):
            kde = KDE(data, kernel=kernel, backend="numba", threads=threads)
            for earlier in range(threads - 1):
                kde.pdf(points[: 7 * 10**earlier])
            with pinned(method):
                results.append(kde.logpdf(points[:m]).tobytes())
        assert len(set(results)) == 1
