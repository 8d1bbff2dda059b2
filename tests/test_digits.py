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


@pytest.mark.parametrize(
    "holder",
    [
        lambda ticks: pd.Series(ticks, dtype="Int64"),
        lambda ticks: pd.Series(ticks, dtype="uint64[pyarrow]"),
        lambda ticks: pd.Series(ticks, dtype=object),
        lambda ticks: pd.array(ticks, dtype="Int64"),
        lambda ticks: pd.DataFrame({"t": pd.array(ticks, dtype="Int64")}),
        pl.Series,
        lambda ticks: pl.DataFrame({"t": ticks}),
        pa.array,
        lambda ticks: pa.table({"t": ticks}),
        list,
        lambda ticks: [np.nan if tick is None else tick for tick in ticks],
        lambda ticks: [tick and Decimal(tick) for tick in ticks],
        lambda ticks: np.ma.masked_equal([tick or 0 for tick in ticks], 0),
    ],
)
def test_a_missing_integer_rounds_no_other(holder):
    found = KDE(START + TICKS, 2.0, backend="numpy").pdf(holder([START + 1, None, START + 42]))
    assert_allclose(found, KDE(TICKS, 2.0, backend="numpy").pdf([1, np.nan, 42]))


@pytest.mark.parametrize("start", [START, -START, 10**25 + 7])
def test_large_integers_beside_floats_in_a_list(start):
    def results(origin):
        kde = KDE([[origin + int(tick), tick / 100] for tick in TICKS], 2.0, backend="numpy")
        mass = kde.mass([origin + 1, None], [origin + 42, 0.5])
        return kde.pdf([origin + 1, 0.5]), mass, kde.conditional({0: origin + 2}).pdf(0.5)

    assert_allclose(results(start), results(0))


def test_a_box_that_is_inside_out_by_one_tick_is_refused():
    with pytest.raises(ValueError, match="exceeds"):
        KDE(START + TICKS, 2.0).mass(START + 2, START + 1)


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
@pytest.mark.parametrize(
    ("ends", "periodic"),
    [((0, None), ()), ((None, 999), ()), ((-1, 1001), ()), ((0, 1001), [0])],
    ids=str,
)
def test_integer_bounds(backend, kernel, ends, periodic, tmp_path):
    points = np.array([-2500, -2, -1, 0, 1, 39, 995, 999, 1000, 1001, 1002, 10**15 + 3])

    def results(origin):
        bounds = [None if end is None else origin + end for end in ends]
        KDE(
            origin + TICKS, 7.0, kernel=kernel, bounds=bounds, periodic=periodic, backend=backend
        ).save(tmp_path / "m")
        kde = load(tmp_path / "m")
        at = origin + points
        values = [
            kde.pdf(at),
            kde.gradient(at)[:, 0],
            kde.stderr(at),
            kde.cdf(at),
            kde.mass(at, at + 20),
        ]
        return np.concatenate([*values, np.exp(kde.logpdf_loo())])

    assert_allclose(results(START), results(0), rtol=2e-6, atol=1e-12)


def test_a_sample_one_tick_outside_is_refused():
    with pytest.raises(ValueError, match=r"row 0.* 1 outside"):
        KDE(START + TICKS, 7.0, bounds=(START + 1, None))


def test_float_samples_may_sit_on_a_rounded_integer_bound():
    assert KDE([float(START)], 1e4, bounds=(START, None)).pdf(float(START)) == pytest.approx(
        2e-4 * np.exp(LOG_PEAK)
    )


def test_floats_that_come_back_are_within_integer_bounds():
    kde = KDE(START + 1000 * TICKS, 500.0, bounds=(START, START + 999_017), backend="numpy")
    (nodes,), density = kde.grid(8)
    assert density[0] > 0
    assert density[-1] > 0
    assert all(
        START <= int(x) <= START + 999_017
        for x in [*nodes, *kde.sample(200, 0)[:, 0], *kde.ppf([0, 1])]
    )


def test_a_rule_on_a_periodic_axis_of_integers():
    late, early = (
        KDE(origin + TICKS, bounds=(origin, origin + 1001), periodic=[0]).H for origin in (START, 0)
    )
    assert_allclose(late, early)


@pytest.mark.parametrize(("low", "high"), [(0.0, 9e6), (0.1, 3e5 + 0.3), (-1e9 / 3, 1e9 / 7)])
@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("turns", [0, -1, 1000])
def test_deep_tails_across_a_seam_or_wall(backend, rng, low, high, periodic, turns):
    period = Fraction(high) - Fraction(low)
    turns *= periodic
    sample = high - 1.3 - turns * float(period)
    points = (
        (low if periodic else high - 3e4) + 10 ** rng.uniform(0, 4.4, 30) + turns * float(period)
    )
    found = KDE([sample], 1.0, bounds=(low, high), periodic=[0] * periodic, backend=backend).logpdf(
        points
    )
    if periodic:
        distances = [[(Fraction(x) - Fraction(sample)) % period] for x in points]
    else:
        distances = [
            [Fraction(x) - Fraction(sample), 2 * Fraction(high) - Fraction(x) - Fraction(sample)]
            for x in points
        ]
    exact = (
        np.logaddexp.reduce([[float(-r * r / 2) for r in row] for row in distances], axis=1)
        + LOG_PEAK
    )
    assert_logs_close(found, exact, 1e-6, LOG_PEAK)


@pytest.mark.parametrize("offset", [10**12, START])
@pytest.mark.parametrize("periodic", [(), [1]])
def test_a_conditionals_centres(backend, offset, periodic):
    def results(origin):
        data = np.column_stack([TICKS % 7, origin + TICKS])
        bounds = [None, (origin, origin + 1000) if periodic else None]
        kde = KDE(data, [[4, 0.7], [0.7, 0.25]], bounds=bounds, periodic=periodic, backend=backend)
        given = kde.conditional({0: 0.3})
        return np.concatenate([given.logpdf(origin + TICKS + 1), given.cdf(origin + TICKS)])

    assert_allclose(results(offset), results(0), rtol=0, atol=2e-6)


@pytest.mark.parametrize("copy", ["itself", "saved", "pickled", "marginal"])
def test_a_conditional_keeps_samples_whose_weights_underflow(backend, copy, tmp_path):
    data = np.array([[0, 0, 0], [40, 100, 0], [60, -200, 0], [60, -201, 0]])
    kde = KDE(data, 1.0, backend=backend).conditional({0: 0})
    kde.save(tmp_path / "model")
    kde = {"saved": load(tmp_path / "model"), "pickled": pickle.loads(pickle.dumps(kde))}.get(
        copy, kde
    )
    kde = kde.marginal([0]) if copy == "marginal" else kde.conditional({1: 0})
    assert_allclose(kde.logpdf([0, 100]), LOG_PEAK - np.array([0, 800]), rtol=0, atol=1e-6)
    assert_allclose(kde.log_gradient(102), [-2])
    assert_allclose(
        kde.logpdf_loo()[[0, 2]], LOG_PEAK - np.array([5000, 1800.5]), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("kernel", ["biweight", Kernel("triweight", product=True)])
@pytest.mark.parametrize("heavy", [(0.0, 0.0), (10.25, 0.0)], ids=["far", "on the point"])
@pytest.mark.parametrize("light", [1e-80, 1e-200, 1e-280])
def test_a_compact_kernels_derivatives_under_wild_weights(compiled, kernel, heavy, light):
    data = np.array([heavy, (10, 0.1), (10.5, -0.1), (20, 0)])
    points = np.array([(10.25, 0), (10.2, 0.3), (20.3, 0.2), (50, 0)])
    weights = [1, light, 3 * light, 1e-20 * light]
    kde, reference = (
        KDE(data, 1.0, kernel=kernel, weights=weights, backend=name) for name in (compiled, "numpy")
    )
    for method in ("gradient", "log_gradient", "hessian", "logpdf", "stderr"):
        assert_allclose(
            getattr(kde, method)(points),
            getattr(reference, method)(points),
            rtol=1e-6,
            err_msg=method,
        )
    assert_allclose(kde.logpdf_loo(), reference.logpdf_loo(), rtol=1e-9)


@pytest.mark.parametrize("heaviest", [0.9, 2.0, 1e8, 1e16, 1e200])
@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_stderr_beside_one_dominant_weight(backend, heaviest, kernel):
    data = np.array([0.0, 0.7, 50, 50.5])
    weights = [heaviest, 0.2, 1.3, 1e-30]
    points = np.array([0.1, 1.4, 50.2, 51.2])
    exact = []
    with mpmath.workdps(500):
        shares = np.array([mpmath.mpf(weight) for weight in weights]) / mpmath.fsum(weights)
        for terms in naive.terms(data[:, None], points[:, None], np.eye(1), kernel):
            scatter = sum((shares * (terms - shares @ terms)) ** 2)
            exact.append(float(mpmath.sqrt(scatter / (1 - shares @ shares))))
    assert_allclose(
        KDE(data, 1.0, kernel=kernel, weights=weights, backend=backend).stderr(points),
        exact,
        rtol=1e-5,
    )


@pytest.mark.parametrize("far", [1e5, 1e9, 1e16, 9.97e36, 1e140])
@pytest.mark.parametrize("factors", [False, [1, 3, 0.5]])
@pytest.mark.parametrize("kernel", ["gaussian", "exponential"])
def test_log_gradient_at_a_sentinel(backend, far, factors, kernel):
    kde = KDE(
        [-1.0, 0.0, -2.0], 0.5, kernel=kernel, adaptive=factors, bounds=(-5, None), backend=backend
    )
    width = 1.5 if factors else 0.5
    expected = -far / width**2 if kernel == "gaussian" else -1 / width
    assert_allclose(kde.log_gradient([0.0, far])[1], [expected], rtol=1e-6)
