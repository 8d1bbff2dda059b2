"""No digit is lost to an offset, and no weight to the range of float64."""

import pickle
from decimal import Decimal
from fractions import Fraction

import mpmath
import naive
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_logs_close
from numpy.testing import assert_allclose

from fastkde import KDE, Kernel, load

START = 1_700_000_000_000_000_123  # a clock reading in nanoseconds; float64 steps by 256 here
LOG_PEAK = -np.log(2 * np.pi) / 2
TICKS = np.array([0, 3, 40, 41, 300, 990, 999])

HOLDERS = {
    "pandas Int64": lambda ticks: pd.Series(ticks, dtype="Int64"),
    "pandas arrow": lambda ticks: pd.Series(ticks, dtype="uint64[pyarrow]"),
    "pandas objects": lambda ticks: pd.Series(ticks, dtype=object),
    "pandas array": lambda ticks: pd.array(ticks, dtype="Int64"),
    "pandas frame": lambda ticks: pd.DataFrame({"t": pd.array(ticks, dtype="Int64")}),
    "polars series": pl.Series,
    "polars frame": lambda ticks: pl.DataFrame({"t": ticks}),
    "arrow array": pa.array,
    "arrow table": lambda ticks: pa.table({"t": ticks}),
    "list": list,
    "list with NaN": lambda ticks: [np.nan if tick is None else tick for tick in ticks],
    "decimals": lambda ticks: [None if tick is None else Decimal(tick) for tick in ticks],
    "masked array": lambda ticks: np.ma.masked_equal([tick or 0 for tick in ticks], 0),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_missing_integer_rounds_no_other(holder):
    points = HOLDERS[holder]([START + 1, None, START + 42])
    found = KDE(START + TICKS, 2.0, backend="numpy").pdf(points)
    assert_allclose(found, KDE(TICKS, 2.0, backend="numpy").pdf([1, np.nan, 42]))


@pytest.mark.parametrize("start", [START, -START, 10**25 + 7])
def test_large_integers_beside_floats_in_a_list(start):
    def results(origin):
        kde = KDE([[origin + tick, tick / 100] for tick in TICKS.tolist()], 2.0, backend="numpy")
        return [
            kde.pdf([origin + 1, 0.5]),
            kde.mass([origin + 1, None], [origin + 42, 0.5]),
            kde.conditional({0: origin + 2}).pdf(0.5),
        ]

    assert_allclose(results(start), results(0))


def test_a_box_that_is_inside_out_by_one_tick_is_refused():
    with pytest.raises(ValueError, match="exceeds"):
        KDE(START + TICKS, 2.0).mass(START + 2, START + 1)


@pytest.mark.parametrize("kernel", ["gaussian", pytest.param("biweight", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("ends", "periodic"),
    [((0, None), ()), ((None, 999), ()), ((-1, 1001), ()), ((0, 1001), [0])],
    ids=str,
)
def test_integer_bounds(backend, kernel, ends, periodic, tmp_path):
    offsets = np.array([-2500, -2, -1, 0, 1, 39, 995, 999, 1000, 1001, 1002, 10**15 + 3])

    def results(origin, backend):
        bounds = [None if end is None else origin + end for end in ends]
        options = {"kernel": kernel, "bounds": bounds, "periodic": periodic, "backend": backend}
        KDE(origin + TICKS, 7.0, **options).save(tmp_path / "model")
        kde = load(tmp_path / "model")
        points = origin + offsets
        return np.concatenate(
            [
                kde.pdf(points),
                kde.gradient(points)[:, 0],
                kde.stderr(points),
                kde.cdf(points),
                kde.mass(points, points + 20),
                np.exp(kde.logpdf_loo()),
            ]
        )

    assert_allclose(results(START, backend), results(0, "numpy"), rtol=2e-6, atol=1e-12)


def test_a_sample_one_tick_outside_is_refused():
    with pytest.raises(ValueError, match=r"row 0.* 1 outside"):
        KDE(START + TICKS, 7.0, bounds=(START + 1, None))


def test_float_samples_may_sit_on_a_rounded_integer_bound():
    kde = KDE([float(START)], 1e4, bounds=(START, None))
    assert kde.pdf(float(START)) == pytest.approx(2e-4 * np.exp(LOG_PEAK))


def test_floats_that_come_back_are_within_integer_bounds():
    end = START + 999_017
    kde = KDE(START + 1000 * TICKS, 500.0, bounds=(START, end), backend="numpy")
    (nodes,), density = kde.grid(8)
    assert density[0] > 0
    assert density[-1] > 0
    floats = [*nodes, *kde.sample(200, 0)[:, 0], *kde.ppf([0, 1])]
    assert all(START <= int(x) <= end for x in floats)


def test_a_rule_on_a_periodic_axis_of_integers():
    def bandwidth(origin):
        return KDE(origin + TICKS, bounds=(origin, origin + 1001), periodic=[0]).H

    assert_allclose(bandwidth(START), bandwidth(0))


@pytest.mark.parametrize(
    ("data", "h", "extent"),
    [
        ([1.7e308], 1e307, None),
        ([-1.7e308], 1e307, None),
        ([-1e308, 1e308], 1.0, None),
        ([0.0], 1.0, (-1e308, 1e308)),
    ],
)
def test_a_grid_too_wide_for_float64_is_refused(data, h, extent):
    kde = KDE(data, h, backend="numpy")
    with pytest.raises(ValueError, match=r"^extent: axis 0 .* float64"):
        kde.grid(5, extent)


FAR_BOUNDS = [(0.0, 9e6), (0.1, 3e5 + 0.3), (-1e9 / 3, 1e9 / 7)]


def assert_unit_gaussians(found, distances):
    """For each point, exact distances from the images of one sample."""
    exponents = [[float(-r * r / 2) for r in each] for each in distances]
    exact = np.logaddexp.reduce(exponents, axis=1) + LOG_PEAK
    assert_logs_close(found, exact, 1e-6, LOG_PEAK)


@pytest.mark.parametrize(("lower", "upper"), FAR_BOUNDS)
@pytest.mark.parametrize("turns", [0, -1, 1000])
def test_deep_tails_across_a_seam(backend, rng, lower, upper, turns):
    period = Fraction(upper) - Fraction(lower)
    sample = upper - 1.3 - turns * float(period)
    points = lower + 10 ** rng.uniform(0, 4.4, 30) + turns * float(period)
    kde = KDE([sample], 1.0, bounds=(lower, upper), periodic=[0], backend=backend)
    distances = [[(Fraction(x) - Fraction(sample)) % period] for x in points]
    assert_unit_gaussians(kde.logpdf(points), distances)


@pytest.mark.parametrize(("lower", "upper"), FAR_BOUNDS)
def test_deep_tails_beside_a_wall(backend, rng, lower, upper):
    sample = upper - 1.3
    points = upper - 3e4 + 10 ** rng.uniform(0, 4.4, 30)
    kde = KDE([sample], 1.0, bounds=(lower, upper), backend=backend)
    images = [Fraction(sample), 2 * Fraction(upper) - Fraction(sample)]
    distances = [[Fraction(x) - image for image in images] for x in points]
    assert_unit_gaussians(kde.logpdf(points), distances)


@pytest.mark.parametrize("offset", [10**12, START])
@pytest.mark.parametrize("periodic", [(), [1]])
def test_a_conditionals_centres(backend, offset, periodic):
    def results(origin, backend):
        data = np.column_stack([TICKS % 7, origin + TICKS])
        bounds = [None, (origin, origin + 1000) if periodic else None]
        H = [[4, 0.7], [0.7, 0.25]]
        kde = KDE(data, H, bounds=bounds, periodic=periodic, backend=backend).conditional({0: 0.3})
        return np.concatenate([kde.logpdf(origin + TICKS + 1), kde.cdf(origin + TICKS)])

    assert_allclose(results(offset, backend), results(0, "numpy"), rtol=0, atol=2e-6)


@pytest.mark.parametrize("copy", ["itself", "saved", "pickled", "marginal"])
def test_a_conditional_keeps_samples_whose_weights_underflow(backend, copy, tmp_path):
    data = np.array([[0, 0, 0], [40, 100, 0], [60, -200, 0], [60, -201, 0]])
    kde = KDE(data, 1.0, backend=backend).conditional({0: 0})
    if copy == "saved":
        kde.save(tmp_path / "model")
        kde = load(tmp_path / "model")
    elif copy == "pickled":
        kde = pickle.loads(pickle.dumps(kde))
    kde = kde.marginal([0]) if copy == "marginal" else kde.conditional({1: 0})

    assert_allclose(LOG_PEAK - kde.logpdf([0, 100]), [0, 800], rtol=0, atol=1e-6)
    assert_allclose(kde.log_gradient(102), [-2])
    assert_allclose(LOG_PEAK - kde.logpdf_loo()[[0, 2]], [5000, 1800.5], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "method"),
    [
        ("biweight", "log_gradient"),
        ("biweight", "logpdf"),
        *(
            pytest.param("biweight", method, marks=pytest.mark.slow)
            for method in ("gradient", "hessian", "stderr", "logpdf_loo")
        ),
        *(
            pytest.param(Kernel("triweight", product=True), method, marks=pytest.mark.slow)
            for method in ("log_gradient", "gradient", "hessian", "stderr", "logpdf_loo")
        ),
        (Kernel("triweight", product=True), "logpdf"),
    ],
)
@pytest.mark.parametrize("heavy", [(0.0, 0.0), (10.25, 0.0)], ids=["far", "on the point"])
@pytest.mark.parametrize("light", [1e-80, 1e-200, 1e-280])
def test_a_compact_kernels_derivatives_under_wild_weights(compiled, kernel, method, heavy, light):
    data = np.array([heavy, (10, 0.1), (10.5, -0.1), (20, 0)])
    points = np.array([(10.25, 0), (10.2, 0.3), (20.3, 0.2), (50, 0)])
    weights = [1, light, 3 * light, 1e-20 * light]
    kde = KDE(data, 1.0, kernel=kernel, weights=weights, backend=compiled)
    reference = KDE(data, 1.0, kernel=kernel, weights=weights, backend="numpy")
    if method == "logpdf_loo":
        assert_allclose(kde.logpdf_loo(), reference.logpdf_loo(), rtol=1e-9)
    else:
        assert_allclose(getattr(kde, method)(points), getattr(reference, method)(points), rtol=1e-6)


def exact_stderr(kernels, weights):
    """From each sample's kernel at each point, with digits to spare for any cancellation."""
    with mpmath.workdps(500):
        shares = np.array([mpmath.mpf(weight) for weight in weights]) / mpmath.fsum(weights)
        scatters = [sum((shares * (each - shares @ each)) ** 2) for each in kernels]
        return [float(mpmath.sqrt(scatter / (1 - shares @ shares))) for scatter in scatters]


@pytest.mark.parametrize("heaviest", [0.9, 2.0, 1e8, 1e16, 1e200])
@pytest.mark.parametrize(
    "kernel", ["gaussian", pytest.param("epanechnikov", marks=pytest.mark.slow)]
)
def test_stderr_beside_one_dominant_weight(backend, heaviest, kernel):
    data = np.array([[0.0], [0.7], [50], [50.5]])
    weights = [heaviest, 0.2, 1.3, 1e-30]
    points = np.array([[0.1], [1.4], [50.2], [51.2]])
    exact = exact_stderr(naive.terms(data, points, np.eye(1), kernel), weights)
    kde = KDE(data, 1.0, kernel=kernel, weights=weights, backend=backend)
    assert_allclose(kde.stderr(points), exact, rtol=1e-5)


def test_stderr_keeps_twelve_digits_where_the_textbook_divisor_loses_them(rng):
    data = 1000 + rng.standard_normal((200, 24))
    weights = np.append(1e12, np.ones(199))
    points = data[:4] + 0.5 * rng.standard_normal((4, 24))
    exact = exact_stderr(naive.terms(data, points, np.eye(24)), weights)
    kde = KDE(data, 1.0, weights=weights, rtol=0, backend="numpy")
    assert_allclose(kde.stderr(points), exact, rtol=1e-12)


@pytest.mark.parametrize("far", [1e5, 1e9, 1e16, 9.97e36, 1e140])
@pytest.mark.parametrize(
    ("kernel", "adaptive"),
    [
        ("gaussian", [1, 3, 0.5]),
        ("exponential", False),
        pytest.param("gaussian", False, marks=pytest.mark.slow),
        pytest.param("exponential", [1, 3, 0.5], marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_log_gradient_at_a_sentinel(backend, far, kernel, adaptive):
    data = [-1.0, 0.0, -2.0]
    kde = KDE(data, 0.5, kernel=kernel, adaptive=adaptive, bounds=(-5, None), backend=backend)
    widest = 1.5 if adaptive else 0.5
    expected = -far / widest**2 if kernel == "gaussian" else -1 / widest
    assert_allclose(kde.log_gradient([0.0, far])[1], [expected], rtol=1e-6)
