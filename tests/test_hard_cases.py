"""Inputs of the kinds that break KDE tools: the stored cases, then each kind more widely."""

import numpy as np
import pytest
from helpers import (
    DIRECT,
    EXACT_RTOL,
    assert_logs_close,
    assert_meets_rules,
    emulated,
    log_peak,
    methods_for,
    stored,
)
from sweeps import sweep

from fastkde import KDE, Kernel
from fastkde._engine import pinned

CASES = stored("hard_cases")
REFUSED = [name for name, case in CASES.items() if "error" in case]
ANSWERED = [name for name, case in CASES.items() if "log_density" in case]


def estimate(case, repeats=1, **options):
    """Repeating the samples leaves the density as it is, unless a rule chooses the bandwidth."""
    data = np.tile(np.array(case["data"], case["dtype"]), (repeats, 1))
    weights = None if case["weights"] is None else np.tile(case["weights"], repeats)
    bandwidth = case["H"]
    if isinstance(bandwidth, float):  # a variance
        bandwidth = bandwidth**0.5 if "error" in case else bandwidth * np.eye(data.shape[1])
    return KDE(data, bandwidth, weights=weights, **options)


def points_of(case):
    return np.array(case["points"], case["dtype"])


def assert_answers(case, kde, rtol):
    found = kde.logpdf(points_of(case))
    assert_logs_close(found, np.array(case["log_density"]), rtol, log_peak(kde))


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(backend, name):
    case = CASES[name]
    with pytest.raises(ValueError, match="(?i)" + "|".join(case["error"])):
        estimate(case, backend=backend).pdf(points_of(case))


@pytest.mark.parametrize("name", ANSWERED)
def test_answers(backend, name):
    case = CASES[name]
    assert_answers(case, estimate(case, backend=backend, rtol=1e-6), 1e-6)


@pytest.mark.parametrize("rtol", [1e-4, 1e-6])
@pytest.mark.parametrize("name", ANSWERED)
def test_answers_by_every_method(compiled, name, rtol):
    case = CASES[name]
    n = 300 if emulated(compiled) else 9000
    repeats = 1 if isinstance(case["H"], str) else n // len(case["data"])
    d = len(case["data"][0])
    is_lattice_too_large = emulated(compiled) and d == 3
    methods = DIRECT if is_lattice_too_large else methods_for(d)
    for method in [None, *methods]:
        kde = estimate(case, repeats, backend=compiled, rtol=rtol)
        with pinned(method):
            assert_answers(case, kde, rtol)


@pytest.mark.parametrize("d", [1, 2, 20])
@pytest.mark.parametrize(
    ("dtype", "gap"), [(np.float32, 3e2), (np.float32, 1e6), (np.float64, 1e7), (np.float64, 1e14)]
)
def test_clusters_far_apart(compiled, dtype, gap, d, rng):
    def draw(count):
        offsets = rng.standard_normal((count, d))
        centres = gap * rng.integers(-1, 2, (count, 1))
        return (centres + offsets).astype(dtype)

    data = draw(400)
    points = draw(70)
    assert_meets_rules(data, points, 0.6, compiled, methods_for(d))
    assert_meets_rules(data, points, 0.6, compiled, ["all pairs"], rtols=[0])


@pytest.mark.parametrize("unit", [1e-150, 1e-30, 1e30, 1e150])
@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_no_threshold_depends_on_units(backend, kernel, unit, rng):
    data = rng.standard_normal((200, 2))
    points = rng.standard_normal((20, 2)) / 2
    units = np.array([unit**2, 1 / unit])
    expected = KDE(data, kernel=kernel, backend="numpy").logpdf(points) - np.log(unit)
    found = KDE(data * units, kernel=kernel, backend=backend).logpdf(points * units)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_clock_readings_over_years(backend, dtype, rng):
    starts = np.array([[10**18], [17 * 10**17], [9 * 10**18]], dtype)
    bursts = rng.integers(0, 50, (3, 40))
    probes = np.array([3, 27, 90])
    data = (starts + bursts.astype(dtype)).ravel()
    points = (starts + probes.astype(dtype)).ravel()
    each_alone = [KDE(burst, 4.0, backend="numpy").logpdf(probes) for burst in bursts]
    expected = np.concatenate(each_alone) - np.log(3)
    for method in ["reference"] if backend == "numpy" else methods_for(1):
        with pinned(method):
            found = KDE(data, 4.0, backend=backend).logpdf(points)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    sweep(
        [Kernel("gaussian"), Kernel("biweight"), Kernel("triweight", product=True)],
        [np.float32, np.float64],
        quick=lambda kernel, dtype: dtype == np.float64 or kernel == Kernel("gaussian"),
    ),
)
def test_weights_across_the_whole_float_range(compiled, dtype, kernel, rng):
    data = rng.uniform(0, 60, (500, 2)).astype(dtype)
    weights = 10.0 ** rng.uniform(-320, 307, 500)
    weights[::9] = 0
    points = data[:90] + dtype(0.3)
    methods = methods_for(2, kernel)
    assert_meets_rules(data, points, 1.0, compiled, methods, kernel=kernel, weights=weights)


def test_product_kernel_whose_terms_underflow(compiled, rng):
    kernel = Kernel("triweight", product=True)
    data = rng.uniform(0.97, 0.99, (30, 120))
    points = np.outer([0.0, 0.9, -0.5], np.ones(120))
    assert_meets_rules(data, points, 1.0, compiled, DIRECT, kernel=kernel)
    assert -1500 < KDE(data, 1.0, kernel=kernel, backend=compiled).logpdf(points[0]) < -1000


@pytest.mark.parametrize("d", [40, 250, 784])
def test_binary_features_whose_rounding_does_not_average_out(compiled, d, rng):
    n = 70 if emulated(compiled) else 400
    for share, h in [(0.2, 0.83), (0.5, 0.37), (0.5, 3.1)]:
        data = (rng.random((n, d)) < share).astype(np.float32)
        unseen = (rng.random((30, d)) < share).astype(np.float32)
        assert_meets_rules(data, np.vstack([data[:20], unseen]), h, compiled, ["all pairs"])


@pytest.mark.parametrize("d", [2, 12])
@pytest.mark.parametrize("far", [1e19, 1e38, 1e160, 1.7e308])
def test_outliers_whose_squares_overflow(compiled, far, d, rng):
    data = rng.standard_normal((200, d))
    data[0] = far * (-1) ** np.arange(d)
    data[1] = -data[0]
    points = np.vstack([data[:9], data[9:60] + 0.1])
    H = 0.01 * (np.eye(d) + 0.5)
    assert_meets_rules(data, points, H, compiled, methods_for(d), rtols=[1e-4, 1e-6])


@pytest.mark.parametrize(
    ("method", "rtol"),
    [("all pairs", 1e-4), ("all pairs", 0), ("pruned tiles", 1e-12), ("lattice", 1e-11)],
)
def test_a_million_equal_terms_add_without_drift(compiled, method, rtol):
    n = 3000 if emulated(compiled) else 10**6
    points = np.linspace(0, 3, 70)
    exact = np.exp(-((points - 0.3) ** 2) / 2) / np.sqrt(2 * np.pi)
    with pinned(method):
        found = KDE(np.full(n, 0.3), 1.0, backend=compiled, rtol=rtol).pdf(points)
    np.testing.assert_allclose(found, exact, rtol=rtol or EXACT_RTOL)
