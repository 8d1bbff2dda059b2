import numpy as np
import pandas as pd
import polars as pl
import pytest

from fastkde import KDE

GOOD = np.random.default_rng(0).standard_normal((30, 3))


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
        (np.arange(5).astype("M8[s]"), {}, TypeError, "int64"),
        (changed(slice(None), 1, 0.1), {}, ValueError, "column 1 is constant.*numeric bandwidth"),
        (
            changed(slice(None), 1, np.resize([0.1 + 0.2, 0.3], 30)),
            {},
            ValueError,
            "column 1 is constant",
        ),
        (
            changed(slice(None), 2, 1e9 * GOOD[:, 0] + 7),
            {},
            ValueError,
            "columns 0, 2 are collinear",
        ),
        (
            changed(slice(None), 2, GOOD[:, 0] / 3 + 99).astype("f4"),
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
    assert KDE(np.ones((2, 5)), 1.0, backend=backend).pdf(np.ones(5)) == pytest.approx(
        (2 * np.pi) ** -2.5
    )


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_odd_points_affect_only_themselves(backend, kernel):
    kde = KDE(GOOD, 3.0, kernel=kernel, backend=backend)
    points = np.array(
        [[0, 0, 0], [np.nan, 0, 0], [0, -np.inf, 0], [np.inf, np.nan, 0], [1e200, 0, 0]]
    )
    np.testing.assert_allclose(kde.pdf(points), [kde.pdf(points[0]), np.nan, 0, np.nan, 0])
    np.testing.assert_array_equal(kde.logpdf(points[1:]), [np.nan, -np.inf, np.nan, -np.inf])
    np.testing.assert_array_equal(kde.gradient(points[1:3]), [[np.nan] * 3, [0] * 3])


@pytest.mark.parametrize(
    "method", ["pdf", "logpdf", "stderr", "cdf", "gradient", "log_gradient", "hessian"]
)
def test_shapes(backend, method):
    extra = {"gradient": 1, "log_gradient": 1, "hessian": 2}.get(method, 0)
    many, one = (getattr(KDE(data, backend=backend), method) for data in (GOOD, GOOD[:, 0]))
    for given, leading in [((3,), ()), ((2, 4, 3), (2, 4)), ((0, 3), (0,)), ((0,), (0,))]:
        assert many(np.zeros(given)).shape == (*leading, *[3] * extra)
    for given, leading in [((), ()), ((1,), (1,)), ((5,), (5,)), ((5, 1), (5,)), ((0,), (0,))]:
        assert one(np.zeros(given)).shape == (*leading, *[1] * extra)


@pytest.mark.parametrize(("data", "points", "result"), ["fff", "fdd", "dfd", "lfd", "eed", "??d"])
def test_results_are_float32_only_if_data_and_points_are(data, points, result):
    assert KDE(GOOD.astype(data), 1.0).pdf(GOOD.astype(points)).dtype == result


def test_the_estimator_and_the_callers_arrays_are_independent(backend):
    data, weights, H, points = GOOD.copy(), np.arange(30.0), np.eye(3), GOOD[:4].copy()
    kde = KDE(data, H, weights=weights, backend=backend)
    expected = KDE(data, H, weights=weights, backend="numpy").pdf(points)
    np.testing.assert_array_equal(data, GOOD)
    data[:], weights[:], H[:], kde.H[:] = 0, 1, 5, 7
    np.testing.assert_allclose(kde.pdf(points), expected, rtol=1e-6)
    np.testing.assert_array_equal(points, GOOD[:4])


def test_any_strides_and_read_only_arrays(backend):
    expected, frozen = KDE(GOOD, backend="numpy").pdf(GOOD), GOOD.copy()
    frozen.flags.writeable = False
    for odd in (
        np.asfortranarray(GOOD),
        GOOD.repeat(2, axis=1)[:, ::2],
        GOOD.astype(">f8"),
        GOOD.tolist(),
        frozen,
    ):
        np.testing.assert_allclose(KDE(odd, backend=backend).pdf(odd), expected, rtol=1e-6)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_name(frame):
    columns = dict(zip("xyz", GOOD.T, strict=True))
    kde = KDE(frame(columns))
    np.testing.assert_allclose(
        kde.pdf(frame({"id": ["a"] * 30, **dict(reversed(columns.items()))})), kde.pdf(GOOD)
    )
    assert kde.marginal(["z", 0]).names == ("z", "x")
    with pytest.raises(ValueError, match=r"lacks the data's columns \['z'\]"):
        kde.pdf(frame({"x": [0.0], "y": [0.0], "w": [0.0]}))


def test_a_frame_keeps_large_integers_beside_floats():
    ticks, values = np.array([0, 3, 8]), np.array([0.5, 0.1, 0.9])
    late, early = (pd.DataFrame({"t": start + ticks, "v": values}) for start in (17 * 10**17, 0))
    np.testing.assert_allclose(KDE(late).pdf(late), KDE(early).pdf(early), rtol=1e-9)
