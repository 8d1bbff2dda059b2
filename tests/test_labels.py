"""Labelled values go by their labels, wherever they are passed."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from fastkde import KDE, select_bandwidth
from fastkde.compat import KernelDensity

VALUES = np.random.default_rng(0).standard_normal((40, 3)) @ [[1, 2, 0], [0, 10, 30], [0, 0, 100]]
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"], index=np.arange(40) * 7 % 41)
ROTATED = FRAME[["b", "c", "a"]]
WEIGHTS = pd.Series(np.arange(40.0) + 1, FRAME.index)
TABLES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.ParsedArray.from_pandas(frame, preserve_index=False),
    "record batch": lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
    "xarray": xr.DataArray,
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3, sort=False),
}


def estimate(data=FRAME, bandwidth=(1, 10, 100), **options):
    return KDE(data, bandwidth, backend="numpy", **options)


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_tables_of_each_library(table):
    kde = estimate(table(FRAME))
    assert kde.names == ("a", "b", "c")
    assert_array_equal(kde.pdf(table(ROTATED)), estimate(VALUES).pdf(VALUES))
    assert_array_equal(estimate(VALUES).pdf(table(FRAME)), kde.pdf(VALUES))


@pytest.mark.parametrize("method", ["pdf", "logpdf", "gradient", "stderr", "cdf"])
@pytest.mark.parametrize(
    ("points", "expected"),
    [
        (ROTATED.iloc[3], VALUES[3]),
        (ROTATED.assign(note="text").iloc[3], VALUES[3]),
        ([ROTATED.iloc[3], FRAME.iloc[4]], VALUES[3:5]),
        (xr.DataArray(ROTATED)[3], VALUES[3]),
        (xr.DataArray(ROTATED).expand_dims("batch"), VALUES[None]),
        (pd.Series(VALUES[3]), VALUES[3]),
    ],
)
def test_points(method, points, expected):
    evaluate = getattr(estimate(), method)
    assert_array_equal(evaluate(points), evaluate(expected), strict=True)


def test_integer_labels_that_are_the_datas_names():
    frame = pd.DataFrame(VALUES)
    assert estimate(frame).pdf(frame[[2, 0, 1]].iloc[3]) == estimate(frame).pdf(VALUES[3])


def test_in_one_dimension_a_series_is_a_column_unless_it_is_a_row():
    kde = estimate(FRAME["b"], 5.0)
    expected = kde.pdf(VALUES[:, 1])
    assert_array_equal(kde.pdf(FRAME["b"].rename("other")), expected)
    assert_array_equal(kde.pdf(FRAME["b"].iloc[:3].set_axis(["a", "b", "c"])), expected[:3])
    assert_array_equal(kde.pdf(ROTATED.iloc[3]), expected[3], strict=True)
    unnamed = estimate(pd.DataFrame(VALUES[:, 1]), 5.0)
    assert_array_equal(unnamed.pdf(pd.Series(VALUES[:, 1])), expected)


def test_corners_and_conditions():
    kde = estimate()
    assert kde.mass(ROTATED.min(), ROTATED.median()) == kde.mass(
        VALUES.min(axis=0), np.median(VALUES, axis=0)
    )
    given = kde.conditional(pd.Series({"c": 5.0, "a": 1.0}))
    assert given.pdf(2.0) == pytest.approx(kde.conditional({0: 1.0, 2: 5.0}).pdf(2.0))


@pytest.mark.parametrize(
    "H",
    [
        ROTATED.cov(),
        FRAME.cov().loc[["c", "a", "b"], ["b", "a", "c"]],
        ROTATED.assign(extra=WEIGHTS).cov(),
        pl.from_pandas(ROTATED.cov()),
        xr.DataArray(ROTATED.cov()),
        pd.DataFrame(ROTATED.cov().to_numpy(), index=ROTATED.columns),
        pd.DataFrame(FRAME.cov().to_numpy()),
    ],
)
def test_a_bandwidth_matrix(H):
    assert_allclose(estimate(bandwidth=H).H, np.cov(VALUES.T))


def test_per_axis_bandwidths():
    assert_allclose(estimate(bandwidth=ROTATED.std()).H, np.diag(VALUES.var(axis=0, ddof=1)))


@pytest.mark.parametrize("columns", [["b", "c", "a"], ["b", "a"]])
@pytest.mark.parametrize(
    "ends",
    [
        lambda frame: frame.agg(["min", "max"]),
        lambda frame: frame.agg(["min", "max"]).T,
        lambda frame: (frame.min(), frame.max()),
        lambda frame: pd.Series(
            {name: (column.min(), column.max()) for name, column in frame.items()}
        ),
    ],
)
def test_bounds_extent_and_size(ends, columns):
    data = FRAME[sorted(columns)]
    plain = np.column_stack([data.min(), data.max()])
    kde = estimate(data, data.std() / 3, bounds=ends(FRAME[columns]))
    assert_array_equal(kde.pdf(data), estimate(data, data.std() / 3, bounds=plain).pdf(data))
    axes, _ = kde.grid(pd.Series({"c": 4, "b": 3, "a": 2}), ends(FRAME[columns]))
    assert_array_equal([axis[[0, -1]] for axis in axes], plain)
    assert [len(axis) for axis in axes] == [2, 3, 4][: len(columns)]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: estimate().pdf(pd.Series({"a": 0, "b": 0, "z": 0})), r"points: lacks .*\['c'\]"),
        (lambda: estimate().pdf(pd.Series([0, 1, 2, 3], ["a", "b", "c", "a"])), "more than once"),
        (lambda: estimate(bandwidth=pd.Series(1.0, ["x", "y", "z"])), "bandwidth: lacks"),
        (lambda: estimate(bandwidth=FRAME.cov().rename(columns={"c": "z"})), "bandwidth: lacks"),
        (lambda: estimate(FRAME[["a", "b", "a"]]), "data: each column needs a name of its own"),
    ],
)
def test_labels_that_do_not_match_are_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("argument", ["weights", "adaptive"])
@pytest.mark.parametrize("shuffled", [WEIGHTS.sort_index(), xr.DataArray(WEIGHTS[::-1])])
def test_values_for_each_sample_are_aligned(argument, shuffled):
    expected = estimate(**{argument: WEIGHTS.to_numpy()}).pdf(VALUES)
    assert_array_equal(estimate(**{argument: shuffled}).pdf(VALUES), expected)


def test_a_rule_sees_aligned_weights():
    found = select_bandwidth(FRAME["a"], "scott", weights=WEIGHTS[::-1], backend="numpy")
    assert_array_equal(found, select_bandwidth(VALUES[:, 0], "scott", weights=WEIGHTS.to_numpy()))


def test_equal_indices_may_repeat():
    twice = pd.concat([FRAME, FRAME])
    assert estimate(twice, weights=pd.concat([WEIGHTS, WEIGHTS])).n_eff == pytest.approx(
        2 * estimate(weights=WEIGHTS).n_eff
    )


@pytest.mark.parametrize(
    ("data", "weights"),
    [
        (FRAME, WEIGHTS.reset_index(drop=True)),
        (FRAME, WEIGHTS.set_axis(np.arange(40) // 2)),
        (FRAME.set_axis(np.arange(40) // 2), WEIGHTS.reset_index(drop=True)),
        (FRAME, dd.from_pandas(WEIGHTS, npartitions=2)),
    ],
)
def test_weights_that_cannot_be_aligned_are_refused(data, weights):
    with pytest.raises(ValueError, match=r"weights: .*(index|order)"):
        estimate(data, weights=weights)


def test_only_a_single_column_takes_an_arrays_name():
    assert estimate(xr.DataArray(VALUES, name="v")).marginal([1]).names is None
    assert estimate(xr.DataArray(VALUES[:, 0], name="v"), 1.0).names == ("v",)


def test_the_scikit_learn_drop_in_matches_a_bandwidth_by_name(rng):
    frame = pd.DataFrame(rng.standard_normal((20, 2)), columns=["a", "b"])
    fitted = KernelDensity(bandwidth=pd.Series({"b": 2.0, "a": 0.5})).fit(frame)
    np.testing.assert_array_equal(fitted.bandwidth_, np.diag([0.25, 4.0]))
