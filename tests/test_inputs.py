"""What is accepted as data, points and options, and what is said of the rest."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import needs_gpu

from fastkde import KDE

GOOD = np.random.default_rng(0).standard_normal((30, 3))
EVERY_ROW = slice(None)
NEARLY_CONSTANT = np.resize([0.1 + 0.2, 0.3], len(GOOD))


def changed(row, column, value):
    data = GOOD.copy()
    data[row, column] = value
    return data


@pytest.mark.parametrize(
    ("data", "options", "error", "words"),
    [
        (changed(7, 1, np.nan), {}, ValueError, "data: row 7, column 1 is NaN"),
        (changed(4, 2, -np.inf), {}, ValueError, "row 4, column 2 is infinite"),
        (np.ma.masked_greater([1.0, 9.0, 2.0], 5), {}, ValueError, "row 1"),
        (pd.DataFrame({"a": pd.array([1, None, 3], "Int64")}), {}, ValueError, "row 1, column 'a'"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), {}, TypeError, "column 'b'.*text"),
        (GOOD.T, {}, ValueError, "transpose"),
        (GOOD[None], {}, ValueError, r"\(n, d\)"),
        (GOOD[:0], {}, ValueError, "empty"),
        ([[1, 2], [3]], {}, ValueError, "rectangular"),
        (GOOD + 0j, {}, TypeError, "complex"),
        (changed(EVERY_ROW, 1, 0.1), {}, ValueError, "column 1 is constant.*numeric bandwidth"),
        (changed(EVERY_ROW, 1, NEARLY_CONSTANT), {}, ValueError, "column 1 is constant"),
        (changed(EVERY_ROW, 2, 1e9 * GOOD[:, 0] + 7), {}, ValueError, "columns 0, 2 are collinear"),
        (
            changed(EVERY_ROW, 2, GOOD[:, 0] / 3 + 99).astype(np.float32),
            {},
            ValueError,
            "columns 0, 2 are collinear",
        ),
        (GOOD, {"weights": -np.ones(30)}, ValueError, "weights: row 0 is negative"),
        (GOOD, {"weights": np.zeros(30)}, ValueError, "all are zero"),
        (GOOD, {"weights": np.full(30, np.inf)}, ValueError, "not finite"),
        (GOOD, {"weights": np.ones((30, 1))}, ValueError, r"weights: expected shape \(30,\)"),
        (GOOD, {"bandwidth": 0}, ValueError, "positive"),
        (GOOD, {"bandwidth": True}, TypeError, "boolean"),
        (GOOD, {"bandwidth": np.nan}, ValueError, "NaN"),
        (GOOD, {"bandwidth": [1, 2]}, ValueError, "does not match"),
        (GOOD, {"bandwidth": "scot"}, ValueError, "silverman"),
        (GOOD, {"bandwidth": 1e-20 * np.tri(3)}, ValueError, "not symmetric"),
        (GOOD, {"bandwidth": 1e20 * np.ones((3, 3))}, ValueError, "positive definite"),
        (GOOD, {"rtol": -1}, ValueError, "rtol"),
        (GOOD, {"rtol": 1e-20}, ValueError, "0 to sum every pair"),
        (GOOD, {"atol": "small"}, TypeError, "atol"),
        (GOOD, {"backend": "cuda"}, ValueError, "cupy"),
        (GOOD, {"threads": 0}, ValueError, "threads"),
        (GOOD, {"adaptive": np.zeros(30)}, ValueError, "adaptive: factors must be positive"),
        (GOOD, {"bounds": [(0, None), None, None]}, ValueError, "outside the bounds"),
        (GOOD, {"bounds": (0, 1)}, ValueError, "each of the 3 axes"),
        (GOOD, {"bounds": [(9, -9), None, None]}, ValueError, "low < high"),
        (GOOD[:, :2], {"bounds": (0, None)}, ValueError, "one pair for each column"),
        (GOOD[:1, 0], {}, ValueError, "only 1 sample .* too few for a rule in 1 dimension,"),
        (np.arange(5).astype("M8[D]"), {"bandwidth": "7D"}, ValueError, "pass a timedelta"),
        ({"t": [1, 2]}, {"bounds": (3, 0)}, ValueError, "column 't' needs low < high"),
        (GOOD, {"periodic": [0]}, ValueError, "finite bounds"),
        (GOOD, {"periodic": [True, False, False]}, TypeError, "boolean"),
        (GOOD, {"periodic": True}, TypeError, "boolean"),
    ],
)
def test_refusals_name_the_cause(data, options, error, words):
    with pytest.raises(error, match=words):
        KDE(data, **options)


def test_points_that_do_not_match():
    with pytest.raises(ValueError, match="transpose the points"):
        KDE(GOOD).pdf(GOOD.T)


def test_a_numeric_bandwidth_needs_no_covariance(backend):
    kde = KDE(np.ones((2, 5)), 1.0, backend=backend)
    assert kde.pdf(np.ones(5)) == pytest.approx((2 * np.pi) ** -2.5)


@pytest.mark.parametrize(
    "kernel", ["gaussian", pytest.param("epanechnikov", marks=pytest.mark.slow)]
)
def test_odd_points_affect_only_themselves(backend, kernel):
    kde = KDE(GOOD, 3.0, kernel=kernel, backend=backend)
    points = np.array(
        [[0, 0, 0], [np.nan, 0, 0], [0, -np.inf, 0], [np.inf, np.nan, 0], [1e200, 0, 0]]
    )
    np.testing.assert_allclose(kde.pdf(points), [kde.pdf(points[0]), np.nan, 0, np.nan, 0])
    np.testing.assert_array_equal(kde.logpdf(points[1:]), [np.nan, -np.inf, np.nan, -np.inf])
    np.testing.assert_array_equal(kde.gradient(points[1:3]), [[np.nan] * 3, [0] * 3])


@pytest.mark.parametrize(
    ("method", "rank"),
    [
        ("pdf", 0),
        ("logpdf", 0),
        ("stderr", 0),
        ("cdf", 0),
        ("gradient", 1),
        ("log_gradient", 1),
        ("hessian", 2),
    ],
)
@pytest.mark.parametrize(
    "backend",
    [
        "numpy",
        pytest.param("numba", marks=pytest.mark.slow),
        pytest.param("cupy", marks=[needs_gpu, pytest.mark.gpu]),
    ],
)
def test_shapes(backend, method, rank):
    in_space = getattr(KDE(GOOD, backend=backend), method)
    for given, leading in [((3,), ()), ((2, 4, 3), (2, 4)), ((0, 3), (0,)), ((0,), (0,))]:
        assert in_space(np.zeros(given)).shape == leading + (3,) * rank

    on_a_line = getattr(KDE(GOOD[:, 0], backend=backend), method)
    for given, leading in [((), ()), ((1,), (1,)), ((5,), (5,)), ((5, 1), (5,)), ((0,), (0,))]:
        assert on_a_line(np.zeros(given)).shape == leading + (1,) * rank


def test_shapes_of_small_compiled_jobs():
    kde = KDE(GOOD, backend="numba")
    for given, leading in [((3,), ()), ((2, 4, 3), (2, 4)), ((0, 3), (0,)), ((0,), (0,))]:
        assert kde.pdf(np.zeros(given)).shape == leading
        assert kde.logpdf(np.zeros(given)).shape == leading


@pytest.mark.parametrize(
    ("data", "points", "result"),
    [
        ("float32", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("float64", "float32", "float64"),
        ("int64", "float32", "float64"),
        ("float16", "float16", "float64"),
        ("bool", "bool", "float64"),
    ],
)
def test_results_are_float32_only_if_data_and_points_are(data, points, result):
    kde = KDE(GOOD.astype(data), 1.0, backend="numpy")
    assert kde.pdf(GOOD.astype(points)).dtype == result


def test_the_estimator_and_the_callers_arrays_are_independent(backend):
    data = GOOD.copy()
    weights = np.arange(30.0)
    H = np.eye(3)
    points = GOOD[:4].copy()
    kde = KDE(data, H, weights=weights, backend=backend)
    expected = KDE(data, H, weights=weights, backend="numpy").pdf(points)
    np.testing.assert_array_equal(data, GOOD)

    data[:] = 0
    weights[:] = 1
    H[:] = 5
    kde.H[:] = 7
    np.testing.assert_allclose(kde.pdf(points), expected, rtol=1e-6)
    np.testing.assert_array_equal(points, GOOD[:4])


def test_any_strides_and_read_only_arrays(backend):
    expected = KDE(GOOD, backend="numpy").pdf(GOOD)
    read_only = GOOD.copy()
    read_only.flags.writeable = False
    strided = GOOD.repeat(2, axis=1)[:, ::2]
    big_endian = GOOD.astype(">f8")
    for odd in (np.asfortranarray(GOOD), strided, big_endian, GOOD.tolist(), read_only):
        np.testing.assert_allclose(KDE(odd, backend=backend).pdf(odd), expected, rtol=1e-6)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_name(frame):
    x, y, z = GOOD.T
    kde = KDE(frame({"x": x, "y": y, "z": z}))
    points = frame({"id": ["a"] * 30, "z": z, "y": y, "x": x})
    np.testing.assert_allclose(kde.pdf(points), kde.pdf(GOOD))
    assert kde.marginal(["z", 0]).names == ("z", "x")
    with pytest.raises(ValueError, match=r"lacks the data's columns \['z'\]"):
        kde.pdf(frame({"x": [0.0], "y": [0.0], "w": [0.0]}))


def test_a_frame_keeps_large_integers_beside_floats():
    early = pd.DataFrame({"t": [0, 3, 8], "v": [0.5, 0.1, 0.9]})
    late = early.assign(t=early.t + 17 * 10**17)
    expected = KDE(early, backend="numpy").pdf(early)
    kde = KDE(late, backend="numpy")
    np.testing.assert_allclose(kde.pdf(late), expected, rtol=1e-9)
    np.testing.assert_allclose(kde.pdf([late[["v", "t"]]]), [expected], rtol=1e-9)
    np.testing.assert_allclose(kde.pdf(list(late.itertuples())), expected, rtol=1e-9)
