"""Labelled values go by their labels, wherever they are passed."""

from collections import deque, namedtuple

import dask.dataframe as dd
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from fastkde import KDE, KDEBatch, select_bandwidth
from fastkde.compat import KernelDensity

VALUES = np.random.default_rng(0).standard_normal((40, 3)) @ [[1, 2, 0], [0, 10, 30], [0, 0, 100]]
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"], index=np.arange(40) * 7 % 41)
ROTATED = FRAME[["b", "c", "a"]]
WEIGHTS = pd.Series(np.arange(40.0) + 1, FRAME.index)
YEARS = FRAME.set_axis([2019, 2020, 2021], axis=1)
Point = namedtuple("Point", "x y z")
Interval = namedtuple("Interval", "low high")
TABLES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "record batch": lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
    "polars struct": lambda frame: pl.from_pandas(frame).to_struct(),
    "arrow with its index": pa.Table.from_pandas,
    "arrow with a named index": lambda frame: pa.Table.from_pandas(frame.rename_axis("id")),
    "record batch with its index": pa.RecordBatch.from_pandas,
    "polars with a stored index": lambda frame: pl.from_arrow(pa.Table.from_pandas(frame)),
    "list of series": lambda frame: [row for _, row in frame.iterrows()],
    "list of named tuples": lambda frame: list(frame.itertuples(index=False)),
    "xarray": xr.DataArray,
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3, sort=False),
}


def estimate(data=FRAME, bandwidth=(1, 10, 100), **options):
    return KDE(data, bandwidth, backend="numpy", **options)


def record(frame, row):
    return list(frame.itertuples(index=False))[row]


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
        (record(ROTATED, 3), VALUES[3]),
        (list(ROTATED.itertuples())[3], VALUES[3]),
        ([record(ROTATED, 3), record(FRAME, 4)], VALUES[3:5]),
        ([ROTATED.iloc[:2], FRAME.iloc[2:4]], VALUES[:4].reshape(2, 2, 3)),
        ([ROTATED.iloc[3], VALUES[4].tolist()], VALUES[3:5]),
        ([VALUES[3], ROTATED.iloc[4]], VALUES[3:5]),
        ([[ROTATED.iloc[3]], [record(ROTATED, 4)]], VALUES[3:5, None]),
        (deque([ROTATED.iloc[3]]), VALUES[3:4]),
        # These have no labels that could be names.
        (pd.Series(VALUES[3]), VALUES[3]),
        (pd.Series(VALUES[3], index=[7, 5, 9]), VALUES[3]),
        (Point(*VALUES[3]), VALUES[3]),
        ([Point(*VALUES[3])], VALUES[3:4]),
    ],
)
def test_points(method, points, expected):
    evaluate = getattr(estimate(), method)
    assert_array_equal(evaluate(points), evaluate(expected), strict=True)


def test_integer_labels_that_are_the_datas_names():
    frame = pd.DataFrame(VALUES)
    assert estimate(frame).pdf(frame[[2, 0, 1]].iloc[3]) == estimate(frame).pdf(VALUES[3])


@pytest.mark.parametrize("table", [pd.DataFrame, xr.DataArray])
def test_years_as_names(table):
    kde = estimate(YEARS)
    expected = kde.pdf(VALUES)
    assert_array_equal(kde.pdf(table(YEARS[[2021, 2019, 2020]])), expected)
    assert_array_equal(kde.pdf(table(pd.DataFrame(VALUES))), expected)
    with pytest.raises(ValueError, match="points: lacks"):
        kde.pdf(table(YEARS.set_axis([2022, 2023, 2024], axis=1)))


def test_a_field_that_lost_its_name_stands_for_the_column_in_its_place():
    frame = FRAME.rename(columns={"b": "not an identifier"})
    kde = estimate(frame)
    assert kde.pdf(record(frame, 3)) == kde.pdf(VALUES[3])
    assert kde.pdf(record(frame.iloc[:, ::-1], 3)) == kde.pdf(VALUES[3])
    with pytest.raises(ValueError, match="points: lacks"):
        kde.pdf(record(frame.iloc[:, [1, 0, 2]], 3))


@pytest.mark.parametrize(("frame", "names"), [(FRAME, ("a", "b", "c")), (YEARS, None)])
def test_samples_as_series_in_different_orders(frame, names):
    rows = [frame.iloc[0], frame.iloc[1, ::-1], VALUES[2].tolist(), frame.iloc[3, [1, 2, 0]]]
    kde = estimate(rows)
    assert kde.names == names
    assert_array_equal(kde.pdf(VALUES), estimate(VALUES[:4]).pdf(VALUES))


def test_windows_on_a_series_go_by_position():
    windows = [FRAME["a"].iloc[start : start + 3] for start in range(9)]
    kde = estimate(windows)
    assert kde.names is None
    assert_array_equal(kde.pdf(windows), estimate(np.array(windows)).pdf(np.array(windows)))


def test_in_one_dimension_a_series_is_a_column_unless_it_is_a_row():
    kde = estimate(FRAME["b"], 5.0)
    expected = kde.pdf(VALUES[:, 1])
    assert_array_equal(kde.pdf(FRAME["b"].rename("other")), expected)
    assert_array_equal(kde.pdf(FRAME["b"].iloc[:3].set_axis(["a", "b", "c"])), expected[:3])
    assert_array_equal(kde.pdf(ROTATED.iloc[3]), expected[3], strict=True)
    unnamed = estimate(pd.DataFrame(VALUES[:, 1]), 5.0)
    assert_array_equal(unnamed.pdf(pd.Series(VALUES[:, 1])), expected)


def test_in_one_dimension_a_summary_of_the_right_column_is_taken():
    column = FRAME["b"]
    for bandwidth in (
        FRAME[["b"]].std(),
        FRAME.std(),
        column.agg(["std"]),
        pd.Series(column.std()),
    ):
        assert_allclose(estimate(column, bandwidth).H, [[column.var()]])

    kde = estimate(column, 5.0)
    expected = kde.mass(None, [column.max()])
    for corner in (FRAME[["b"]].max(), column.agg(["max"]), column.agg(["max"]).rename("other")):
        assert_array_equal(kde.mass(None, corner), expected, strict=True)

    expected = estimate(column, 5.0, bounds=(column.min(), column.max())).pdf(column)
    for bounds in (column.agg(["min", "max"]), Interval(column.min(), column.max())):
        assert_array_equal(estimate(column, 5.0, bounds=bounds).pdf(column), expected)


def test_corners_and_conditions():
    kde = estimate()
    expected = kde.mass(VALUES.min(axis=0), np.median(VALUES, axis=0))
    assert kde.mass(ROTATED.min(), ROTATED.median()) == expected
    open_corner = record(ROTATED, 3)._replace(a=None)
    assert kde.mass(None, open_corner) == kde.mass(None, [None, VALUES[3, 1], VALUES[3, 2]])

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
        pa.Table.from_pandas(ROTATED.cov()),
        [row for _, row in ROTATED.cov().iterrows()],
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
        lambda frame: [column.agg(["min", "max"]) for _, column in frame.items()],
        lambda frame: [Interval(frame[name].min(), frame[name].max()) for name in sorted(frame)],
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
        (lambda: estimate().pdf(record(FRAME.rename(columns={"c": "z"}), 0)), "points: lacks"),
        (lambda: estimate().pdf([VALUES[0], FRAME.iloc[0].rename({"c": "z"})]), "points: lacks"),
        (lambda: estimate().pdf([FRAME.iloc[0], [0, 0]]), "points: the rows differ in length"),
        (lambda: estimate().pdf(YEARS), "points: lacks"),
        (lambda: estimate([FRAME.iloc[0], FRAME.iloc[1].rename({"c": "z"})]), "data: one row has"),
        (lambda: estimate(FRAME["b"], FRAME[["a"]].std()), "bandwidth: lacks"),
        (lambda: estimate(FRAME["b"], FRAME[["a"]].describe().loc["std"]), "bandwidth: lacks"),
        (lambda: estimate(YEARS[2019], YEARS[[2020]].std()), "bandwidth: lacks"),
        (lambda: estimate(FRAME[["b"]], 1.0).mass(None, FRAME[["a"]].max()), "high: lacks"),
        (lambda: estimate(bandwidth=pd.DataFrame(np.eye(3), list("xyz"))), "bandwidth: lacks"),
        (lambda: estimate().grid(2, pd.DataFrame([[0, 1]] * 3, list("xyz"))), "extent: lacks"),
        (lambda: estimate(bounds=(FRAME.min(), None)), "bounds: .*each needs a value"),
        (lambda: estimate().conditional(pd.Series([0, 1], ["a", "a"])), "names an axis twice"),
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


@pytest.mark.parametrize(
    "sort",
    [
        lambda frame: dd.from_pandas(frame, npartitions=2).sort_values("a"),
        lambda frame: dd.from_pandas(frame, npartitions=2).sort_values("a")["a"],
        lambda frame: nw.from_native(frame).sort("a"),
        lambda frame: pa.Table.from_pandas(frame).sort_by("a"),
        lambda frame: pa.RecordBatch.from_pandas(frame.sort_values("a")),
    ],
)
def test_weights_follow_the_index_of_any_table_that_has_one(sort):
    found = estimate(sort(FRAME[["a"]]), 0.1, weights=WEIGHTS).pdf(VALUES[:, 0])
    assert_allclose(found, estimate(FRAME[["a"]], 0.1, weights=WEIGHTS).pdf(VALUES[:, 0]))


def test_an_arrow_tables_range_is_checked_but_moves_nothing():
    table = pa.Table.from_pandas(pd.DataFrame(VALUES, columns=FRAME.columns)[::-1])
    weights = WEIGHTS.reset_index(drop=True)
    found = estimate(table, weights=weights[::-1]).pdf(VALUES)
    assert_allclose(found, estimate(weights=WEIGHTS).pdf(VALUES))
    with pytest.raises(ValueError, match="weights: its index differs"):
        estimate(table, weights=weights)


def test_a_rule_sees_aligned_weights():
    found = select_bandwidth(FRAME["a"], "scott", weights=WEIGHTS[::-1], backend="numpy")
    assert_array_equal(found, select_bandwidth(VALUES[:, 0], "scott", weights=WEIGHTS.to_numpy()))


def test_equal_indices_may_repeat():
    twice = estimate(pd.concat([FRAME, FRAME]), weights=pd.concat([WEIGHTS, WEIGHTS]))
    assert twice.n_eff == pytest.approx(2 * estimate(weights=WEIGHTS).n_eff)


@pytest.mark.parametrize(
    ("data", "weights"),
    [
        (FRAME, WEIGHTS.reset_index(drop=True)),
        (FRAME, WEIGHTS.set_axis(np.arange(40) // 2)),
        (FRAME.set_axis(np.arange(40) // 2), WEIGHTS.reset_index(drop=True)),
        (dd.from_pandas(FRAME, npartitions=2), WEIGHTS.reset_index(drop=True)),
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
    assert_array_equal(fitted.bandwidth_, np.diag([0.25, 4.0]))


@pytest.mark.parametrize("convert", [pd.Series, xr.DataArray])
def test_a_whole_column_is_aligned_with_a_selection_of_rows(convert):
    mask = WEIGHTS > 10
    data = FRAME["a"][mask]
    kinds = (WEIGHTS - 1) // 10  # the first has no row in the selection

    def results(weights, by):
        return [
            KDE(data, 1.0, weights=weights, counts=weights, adaptive=weights).pdf([0.0]),
            KDE(data, 1.0, weights=weights, dropna=True).regress(weights, [0.0]),
            KDEBatch(data, 1.0, by=by, weights=weights).pdf([0.0]),
            KDEBatch([data], 1.0, weights=[weights]).pdf([0.0]),
        ]

    found = results(convert(WEIGHTS.where(mask)), convert(kinds))
    expected = results(WEIGHTS[mask].to_numpy(), kinds[mask].to_numpy())
    for one, other in zip(found, expected, strict=True):
        assert_array_equal(one, other)


def test_an_index_that_cannot_say_which_rows_is_refused():
    with pytest.raises(ValueError, match=r"weights: has 40 rows.*reset_index"):
        KDE(FRAME[10:].reset_index(drop=True), 1.0, weights=WEIGHTS)
    with pytest.raises(ValueError, match="weights: its index differs"):
        KDE(FRAME, 1.0, weights=WEIGHTS[10:])


def test_a_mapping_of_columns_is_a_frame():
    kde = KDE(dict(FRAME) | {"w": WEIGHTS.to_numpy()}, [1, 2, 3], weights="w", backend="numpy")
    framed = KDE(FRAME, [1, 2, 3], weights=WEIGHTS, backend="numpy")
    assert kde.names == framed.names
    assert_array_equal(kde.pdf(ROTATED.to_dict("list")), framed.pdf(FRAME))
    assert_array_equal(kde.pdf(ROTATED.to_dict("records")), framed.pdf(FRAME))
    assert_array_equal(kde.pdf({"c": 3, "b": 2, "a": 1}), framed.pdf([1, 2, 3]), strict=True)
    assert kde.mass({"c": 0, "b": None, "a": None}, None) == framed.mass([None, None, 0], None)
    assert_array_equal(kde.regress(WEIGHTS[::-1], VALUES), framed.regress(WEIGHTS, VALUES))
    assert len(KDEBatch(dict(FRAME) | {"kind": WEIGHTS > 20}, 1.0, by="kind")) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KDE({"a": FRAME["a"], "b": FRAME["b"][::-1]}), "differ in their index"),
        (lambda: KDE({0: [1, 2], 1: [3, 5]}), "got a dict.*text for its keys"),
        (lambda: KDE({1.0, 2.0}), "got a set"),
        (lambda: KDE(FRAME, 1.0).pdf({"a": 1, "b": 2}), r"lacks the data's columns \['c'\]"),
        (lambda: KDE(VALUES, 1.0).pdf({"a": 1, "b": 2, "c": 3}), "no column names"),
    ],
)
def test_a_mapping_that_is_no_table_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
