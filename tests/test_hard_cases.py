"""Inputs of the kinds that break KDE tools: the stored cases, then each kind more widely."""

import numpy as np
import pytest
from helpers import METHODS, assert_logs_close, assert_meets_rules, emulated, log_peak, stored

from fastkde import KDE, Kernel
from fastkde._engine import pinned

CASES = stored("hard_cases")
DIRECT = METHODS[:2]


def arguments(case, repeats=1):
    data, points = (np.array(case[key], case["dtype"]) for key in ("data", "points"))
    H = case["H"] * np.eye(data.shape[1]) if isinstance(case["H"], float) else case["H"]
    H = case["H"] ** 0.5 if "error" in case and isinstance(case["H"], float) else H
    return (
        np.tile(data, (repeats, 1)),
        points,
        H,
        case["weights"] and np.tile(case["weights"], repeats),
    )


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "error" in case])
def test_refusals(backend, name):
    data, points, H, weights = arguments(CASES[name])
    with pytest.raises(ValueError, match="(?i)" + "|".join(CASES[name]["error"])):
        KDE(data, H, weights=weights, backend=backend).pdf(points)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "log_density" in case])
def test_answers(backend, name):
    case = CASES[name]
    many = (
        1
        if isinstance(case["H"], str)
        else (300 if emulated(backend) else 9000) // len(case["data"])
    )
    for repeats, method, rtol in [
        (1, None, 1e-6),
        *((many, m, r) for m in [None, *METHODS] for r in (1e-4, 1e-6)),
    ]:
        data, points, H, weights = arguments(case, repeats)
        kde = KDE(data, H, weights=weights, backend=backend, rtol=rtol)
        with pinned(method):
            assert_logs_close(
                kde.logpdf(points), np.array(case["log_density"]), rtol, log_peak(kde)
            )
        if backend == "numpy":
            break


@pytest.mark.parametrize("d", [1, 2, 20])
@pytest.mark.parametrize(
    ("dtype", "gap"), [(np.float32, 3e2), (np.float32, 1e6), (np.float64, 1e7), (np.float64, 1e14)]
)
def test_clusters_far_apart(compiled, dtype, gap, d, rng):
    def draw(count):
        return (rng.standard_normal((count, d)) + gap * rng.integers(-1, 2, (count, 1))).astype(
            dtype
        )

    assert_meets_rules(draw(400), draw(70), 0.6, compiled, METHODS, [None, 0])


@pytest.mark.parametrize("unit", [1e-150, 1e-30, 1e30, 1e150])
@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_no_threshold_depends_on_units(backend, kernel, unit, rng):
    data, points, units = (
        rng.standard_normal((200, 2)),
        rng.standard_normal((20, 2)) / 2,
        np.array([unit**2, 1 / unit]),
    )
    expected = KDE(data, kernel=kernel, backend="numpy").logpdf(points) - np.log(unit)
    found = KDE(data * units, kernel=kernel, backend=backend).logpdf(points * units)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_clock_readings_over_years(backend, dtype, rng):
    starts = np.array([10**18, 17 * 10**17, 9 * 10**18], dtype)
    jitter, probes = rng.integers(0, 50, (3, 40)), np.array([3, 27, 90])
    data, points = ((starts[:, None] + part.astype(dtype)).ravel() for part in (jitter, probes))
    expected = np.concatenate(
        [KDE(row, 4.0, backend="numpy").logpdf(probes) - np.log(3) for row in jitter]
    )
    for method in METHODS:
        with pinned(method):
            np.testing.assert_allclose(
                KDE(data, 4.0, backend=backend).logpdf(points), expected, rtol=0, atol=1e-6
            )


@pytest.mark.parametrize(
    "kernel", [Kernel("gaussian"), Kernel("biweight"), Kernel("triweight", True)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_weights_across_the_whole_float_range(compiled, dtype, kernel, rng):
    data, weights = rng.uniform(0, 60, (500, 2)).astype(dtype), 10.0 ** rng.uniform(-320, 307, 500)
    weights[::9] = 0
    assert_meets_rules(
        data, data[:90] + dtype(0.3), 1.0, compiled, METHODS, kernel=kernel, weights=weights
    )


def test_product_kernel_whose_terms_underflow(compiled, rng):
    data = rng.uniform(0.97, 0.99, (30, 120))
    points = np.array([0.0, 0.9, -0.5])[:, None] * np.ones(120)
    assert_meets_rules(data, points, 1.0, compiled, DIRECT, kernel=Kernel("triweight", True))
    assert (
        -1500
        < KDE(data, 1.0, kernel=Kernel("triweight", True), backend=compiled).logpdf(points[0])
        < -1000
    )


@pytest.mark.parametrize("d", [40, 250, 784])
def test_binary_features_whose_rounding_does_not_average_out(compiled, d, rng):
    n = 70 if emulated(compiled) else 400
    for share, h in [(0.2, 0.83), (0.5, 0.37), (0.5, 3.1)]:
        data = (rng.random((n, d)) < share).astype(np.float32)
        points = np.vstack([data[:20], rng.random((30, d)) < share]).astype(np.float32)
        assert_meets_rules(data, points, h, compiled, ["all pairs"])


@pytest.mark.parametrize("far", [1e19, 1e38, 1e160, 1.7e308])
def test_outliers_whose_squares_overflow(compiled, far, rng):
    for d in (2, 12):
        data = rng.standard_normal((200, d))
        data[:2] = far * np.array([[1], [-1]]) * (-1) ** np.arange(d)
        H = 0.01 * (np.eye(d) + 0.5)
        assert_meets_rules(
            data, np.vstack([data[:9], data[9:60] + 0.1]), H, compiled, METHODS, [1e-4, 1e-6]
        )


def test_a_million_equal_terms_add_without_drift(compiled):
    n = 3000 if emulated(compiled) else 10**6
    points, exact = (
        np.linspace(0, 3, 70),
        np.exp(-(np.linspace(-0.3, 2.7, 70) ** 2) / 2) / np.sqrt(2 * np.pi),
    )
    for method, rtol in [
        ("all pairs", 1e-4),
        ("all pairs", 0),
        ("pruned tiles", 1e-12),
        ("lattice", 1e-11),
    ]:
        with pinned(method):
            found = KDE(np.full(n, 0.3), 1.0, backend=compiled, rtol=rtol).pdf(points)
        np.testing.assert_allclose(found, exact, rtol=rtol or 1e-12)
