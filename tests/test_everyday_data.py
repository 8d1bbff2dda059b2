"""`dropna`, bounds by name, and what an estimate shows of its data."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastkde
from fastkde import KDE, select_bandwidth

GAPPY = pd.DataFrame(
    {
        "bill": [39.1, None, 40.3, 36.7, 39.3, 38.9, 42.0, 37.8],
        "mass": pd.array([3750, 3800, 3250, None, 3650, 3625, 4250, 3300], "Int64"),
        "seen": pd.to_datetime([1, 5, 9, 2, None, 7, 3, 8], unit="D"),
    },
    index=list("abcdefgh"),
)
IS_KEPT = GAPPY.notna().all(axis=1).to_numpy()


def without_index(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, without_index, np.asarray])
def test_dropna_is_the_estimate_of_the_complete_rows(convert):
    kde = KDE(convert(GAPPY), dropna=True)
    expected = KDE(GAPPY.dropna())
    assert kde.n == IS_KEPT.sum()
    assert_array_equal(kde.data, expected.data)
    assert_array_equal(kde.H, expected.H)
    scores = kde.logpdf_loo()
    assert_array_equal(scores[IS_KEPT], expected.logpdf_loo())
    assert np.isnan(scores[~IS_KEPT]).all()
    assert_array_equal(np.isnan(kde.pdf(convert(GAPPY))), ~IS_KEPT)


@pytest.mark.parametrize(
    "column",
    [
        [1, None, 4],
        [1, pd.NA, 4],
        np.ma.array([1, 2, 4], mask=[0, 1, 0]),
        pd.Series([1, pd.NA, 4]),
        pl.Series([1.0, np.nan, 4.0]),
        pa.array([1, None, 4]),
    ],
)
def test_each_mark_of_a_missing_value(column):
    assert KDE(column, 1.0, dropna=True).data.tolist() == [[1], [4]]
    with pytest.raises(ValueError, match=r"row 1, column 0 is NaN or missing.*dropna=True"):
        KDE(column, 1.0)


def test_values_for_each_row_follow_the_rows_that_are_kept():
    weights = pd.Series([1, 9, np.nan, 9, 9, 2, 3, 4], GAPPY.index)
    factors = np.where(IS_KEPT, np.arange(1.0, 9.0), np.nan)
    counts = [1, 1, 1, 1, 1, 2, 1, 3]
    kde = KDE(GAPPY, 1.0, weights=weights[::-1], counts=counts, adaptive=factors, dropna=True)
    rows = [0, 5, 6, 7]
    expected = KDE(
        GAPPY.iloc[rows], 1.0, weights=[1, 2, 3, 4], counts=[1, 2, 1, 3], adaptive=factors[rows]
    )
    assert_array_equal(kde.logpdf_loo()[rows], expected.logpdf_loo())
    assert_allclose(kde.weights, np.array([1, 4, 3, 12]) / 20)


def test_the_rows_that_were_dropped_are_remembered(tmp_path):
    kde = KDE(GAPPY, dropna=True)
    kde.save(tmp_path / "model")
    assert_array_equal(fastkde.load(tmp_path / "model").logpdf_loo(), kde.logpdf_loo())
    assert_array_equal(np.isnan(kde.marginal("bill").logpdf_loo()), ~IS_KEPT)
    assert_array_equal(select_bandwidth(GAPPY, dropna=True), kde.H)


def test_integers_beside_a_gap_keep_their_digits():
    ticks = [2**60 + 1, None, 2**60 + 4]
    kde = KDE(pd.Series(ticks, dtype="Int64"), 1.0, dropna=True)
    assert_allclose(kde.pdf(2**60 + 2), KDE([1, 4], 1.0).pdf(2))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([None, 1.0, np.inf], {}, "row 2, column 0 is infinite"),
        ([None, 1.0, -1.0], {"bounds": (0, None)}, "row 2, column 0 is -1"),
        ([None, 1.0, -1.0], {"log": 0}, "row 2, column 0 is -1"),
        ([None, 1.0, 2.0], {"weights": [1, 1, -1]}, "row 2 is negative"),
        ([None, 1.0, 2.0], {"counts": [1, 1, 0.5]}, "row 2 is 0.5"),
        ([None, 1.0, 2.0], {"weights": [1, 1]}, r"expected shape \(3,\)"),
        ([None, np.nan], {}, "all 2 rows"),
        ([], {}, "is empty"),
    ],
)
def test_errors_count_the_rows_as_they_were_given(data, options, message):
    with pytest.raises(ValueError, match=message):
        KDE(data, 1.0, dropna=True, **options)


def test_a_missing_weight_names_the_option():
    with pytest.raises(ValueError, match=r"weights: row 1 .*dropna=True"):
        KDE([0.0, 1.0], weights=[1, None])


def test_bounds_by_name():
    frame = GAPPY.dropna()[["bill", "mass"]]
    expected = KDE(frame, bounds=[None, (3250, None)]).pdf(frame)
    assert_array_equal(KDE(frame, bounds={"mass": (3250, None)}).pdf(frame), expected)
    assert_array_equal(KDE(frame.to_numpy(float), bounds={1: (3250, None)}).pdf(frame), expected)
    with pytest.raises(ValueError, match="bounds: 'weight' is neither"):
        KDE(frame, bounds={"weight": (0, None)})


@pytest.mark.parametrize(
    "data",
    [
        np.array([[1.5, 2.0], [3.0, 5.0]]),
        np.array([[1.5], [3.0]], np.float32),
        np.array([[2**60 + 1], [-(2**62) - 3]]),
    ],
)
def test_data_are_shown_whole_and_cannot_be_changed(data):
    kde = KDE(data, 1.0)
    assert kde.data.dtype == data.dtype
    assert_array_equal(kde.data, data)
    assert kde.weights.tolist() == [0.5, 0.5]
    for array in (kde.data, kde.weights):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    with pytest.raises(AttributeError):
        kde.data = data


def test_data_are_in_their_own_units():
    assert_allclose(KDE([1.0, 10.0, 300.0], log=0).data[:, 0], [1, 10, 300], rtol=1e-14)


def test_changing_a_tensor_of_the_data_leaves_the_estimate_alone():
    torch = pytest.importorskip("torch")
    kde = KDE(torch.tensor([0.0, 1.0], dtype=torch.float64), 1.0)
    kde.data.zero_()
    assert kde.data.tolist() == [[0.0], [1.0]]
