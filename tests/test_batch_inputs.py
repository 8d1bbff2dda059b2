"""The forms in which a `KDEBatch` takes its groups, its labels and its points."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastkde import KDE, KDEBatch

RNG = np.random.default_rng(0)
TABLE = RNG.standard_normal((30, 2))
CODES = RNG.permutation(30) % 3
WEIGHTS = RNG.uniform(0.5, 2, 30)
POINTS = RNG.standard_normal((4, 2))
PARTS = [TABLE[code == CODES] for code in range(3)]
PART_WEIGHTS = [WEIGHTS[code == CODES] for code in range(3)]
FRAME = pd.DataFrame(
    {"x": TABLE[:, 0], "kind": np.array(list("abc"))[CODES], "y": TABLE[:, 1], "w": WEIGHTS},
    index=RNG.permutation(30),
)
DAYS = np.datetime64("2020-01-01") + CODES


def expected():
    pairs = zip(PARTS, PART_WEIGHTS, strict=True)
    return [KDE(part, "scott", weights=weights).logpdf(POINTS) for part, weights in pairs]


@pytest.mark.parametrize(
    ("data", "by", "weights"),
    [
        (np.array(PARTS), None, np.array(PART_WEIGHTS)),
        (PARTS, None, PART_WEIGHTS),
        ([part.tolist() for part in PARTS], None, np.concatenate(PART_WEIGHTS)),
        (dict(zip("cba", PARTS[::-1], strict=True)), None, PART_WEIGHTS),
        ([part.drop(columns="kind") for _, part in FRAME.groupby("kind")], None, "w"),
        (TABLE, CODES, WEIGHTS),
        (FRAME, "kind", "w"),
        (FRAME[["x", "y"]], FRAME.kind.sort_index(), FRAME.w.sort_values()),
        (pl.DataFrame(FRAME.to_dict("list")), "kind", "w"),
        (pa.Table.from_pandas(FRAME), "kind", "w"),
    ],
)
def test_every_form_of_data_gives_the_same_groups(data, by, weights):
    batch = KDEBatch(data, "scott", by=by, weights=weights)
    assert (len(batch), batch.d) == (3, 2)
    assert_allclose(batch.logpdf(POINTS), expected(), atol=1e-6)
    assert_allclose([kde.logpdf(POINTS) for kde in batch], expected(), atol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(batch)).logpdf(POINTS), expected(), atol=1e-6)


@pytest.mark.parametrize(
    ("by", "label"),
    [
        (CODES.tolist(), 1),
        (CODES / 2, 0.5),
        (CODES + 2**62, 2**62 + 1),
        (FRAME.kind.tolist(), "b"),
        (FRAME.kind.to_numpy(), "b"),
        ([(0, code) for code in CODES.tolist()], (0, 1)),
        (pd.Categorical.from_codes(CODES + 1, list("zabc")), "b"),
        (pd.Categorical.from_codes(CODES, ["low", "mid", "high"], ordered=True), "mid"),
        (pl.Series(np.array(list("zyx"))[CODES], dtype=pl.Enum(list("zyx"))), "y"),
        (pl.Series(FRAME.kind.tolist(), dtype=pl.Categorical), "b"),
        (pa.array(FRAME.kind.tolist()).dictionary_encode(), "b"),
        (DAYS, datetime.date(2020, 1, 2)),
        (DAYS.tolist(), np.datetime64("2020-01-02")),
        (pd.Series(DAYS), pd.Timestamp("2020-01-02")),
        (pd.Series(DAYS).dt.tz_localize("Asia/Tokyo"), pd.Timestamp("2020-01-01 15:00Z")),
    ],
)
def test_labels_of_any_kind_are_sorted_and_found(by, label):
    batch = KDEBatch(TABLE, "scott", by=by, weights=WEIGHTS)
    assert_allclose(batch.logpdf(POINTS), expected(), atol=1e-6)
    assert label in batch
    assert_array_equal(batch[label].data, PARTS[1])
    assert_array_equal(batch[batch.labels[2]].data, PARTS[2])
    with pytest.raises(KeyError, match="no group 'other'"):
        batch["other"]


@pytest.mark.parametrize(
    "holder", [list, pl.Series, pa.array, lambda labels: pd.Series(labels, dtype="Int64")]
)
def test_dropna_leaves_out_missing_labels_and_values(holder):
    by = holder([1, 2, None, 1, 2, 1, 2])
    data = [0.0, 5.0, 9.0, 1.0, 7.0, np.nan, 6.0]
    with pytest.raises(ValueError, match="by: row 2 has a missing label"):
        KDEBatch(data, 1.0, by=by)
    batch = KDEBatch(data, 1.0, by=by, dropna=True)
    assert batch.labels.tolist() == [1, 2]
    scores = np.full(7, np.nan)
    scores[[0, 3]] = KDE([0.0, 1.0], 1.0).logpdf_loo()
    scores[[1, 4, 6]] = KDE([5.0, 7.0, 6.0], 1.0).logpdf_loo()
    assert_allclose(batch.logpdf_loo(), scores, atol=1e-6)


def test_points_are_shared_or_each_groups_own():
    line = KDEBatch([part[:, 0] for part in PARTS], "scott")
    own = RNG.standard_normal((3, 5))
    values = [kde.pdf(points) for kde, points in zip(line, own, strict=True)]
    assert_allclose(line.pdf(own), values, rtol=1e-6)
    assert_allclose(line.pdf(own[..., None]), values, rtol=1e-6)
    assert line.pdf(own[:, :1]).shape == (3, 3)
    assert line.pdf(0.5).shape == (3,)
    assert line.pdf([]).shape == (3, 0)

    named = KDEBatch(FRAME, "scott", by="kind", weights="w")
    swapped = pd.DataFrame({"y": POINTS[:, 1], "x": POINTS[:, 0]})
    assert_allclose(named.logpdf(swapped), expected(), atol=1e-6)
    for shape in [(2, 4, 2), (4, 3), (3, 2, 4, 2)]:
        with pytest.raises(ValueError, match=r"points: .*shape"):
            named.pdf(np.zeros(shape))


def test_series_of_one_name_keep_it():
    columns = [part.x for _, part in FRAME.groupby("kind")]
    batch = KDEBatch(columns, bounds={"x": (-9, 9)})
    assert batch.names == batch[0].names == ("x",)


def test_a_grid_of_dates_spans_every_groups_own():
    dates = np.datetime64("2020-01-01", "s") + (TABLE[:, 0] * 1e5 + CODES * 1e6).astype(int)
    batch = KDEBatch(dates, np.timedelta64(1, "D"), by=CODES)
    (axis,), density = batch.grid(16)
    assert axis[0] == batch[0].grid(16)[0][0][0]
    assert axis[-1] == batch[2].grid(16)[0][0][-1]
    assert_allclose(density, batch.pdf(axis), rtol=1e-5, atol=1e-12)


def test_tensors_come_back_as_tensors():
    torch = pytest.importorskip("torch")
    batch = KDEBatch(torch.tensor(TABLE).float(), "scott", by=torch.tensor(CODES))
    assert batch.pdf(torch.zeros(4, 2)).dtype == torch.float32
    assert isinstance(batch.pdf(POINTS), np.ndarray)
    assert isinstance(batch.logpdf_loo(), torch.Tensor)
    assert batch[torch.tensor(1)].n == 10
    with pytest.raises(ValueError, match="points: require a gradient"):
        batch.logpdf(torch.zeros(4, 2, requires_grad=True))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TABLE, {}, r"data: expected shape \(B, n, d\).*\(30, 2\) and no by"),
        (np.array(PARTS), {"by": [0, 1, 2]}, r"data: with by.*\(3, 10, 2\)"),
        (TABLE, {"by": CODES[1:]}, r"by: expected shape \(30,\).*\(29,\)"),
        (FRAME, {"by": "sort"}, "by: there is no column 'sort'"),
        ([], {}, "data: is empty"),
        (np.zeros((2, 0, 1)), {}, "data: group 0 is empty"),
        ({"a": TABLE, "b": []}, {}, "data: group 'b' is empty"),
        ([[0, 1, 2], [None]], {"dropna": True}, "data: group 1 is empty"),
        ([TABLE, TABLE[:, 0]], {}, "data: group 1 has 1 columns"),
        ([[0, 1, 2], [0, np.inf]], {}, "data: in group 1, row 1, column 0 is infinite"),
        (PARTS, {"weights": [WEIGHTS] * 3}, r"weights: in group 0, expected shape \(10,\)"),
        (PARTS, {"weights": WEIGHTS[1:]}, r"weights: expected .*\(29,\)"),
        (TABLE, {"by": CODES, "weights": CODES != 1}, "weights: in group 1, no row"),
        ({"a": [0, 1, 3], "b": [2, 2]}, {}, "data: in group 'b', column 0 is constant"),
        (PARTS, {"bandwidth": "scot"}, "bandwidth: unknown rule"),
        (PARTS, {"bandwidth": np.ones((2, 2, 2))}, r"bandwidth: expected shape \(3, 2, 2\)"),
    ],
)
def test_errors_name_the_argument_and_the_group(data, options, message):
    with pytest.raises(ValueError, match=message):
        KDEBatch(data, **options)


@pytest.mark.parametrize("as_mapping", [False, True])
def test_a_group_keeps_its_index_and_its_dropped_rows(rng, as_mapping):
    frame = pd.DataFrame({"x": rng.normal(size=12)}, index=list("abcdefghijkl"))
    frame.iloc[3] = np.nan
    by = np.array([np.nan, 1, 0, 1, 1, 0, 0, 1, 0, 1, 0, 1])
    if as_mapping:
        batch = KDEBatch(dict(iter(frame.groupby(by))), 0.5, dropna=True)
    else:
        batch = KDEBatch(frame, 0.5, by=by, dropna=True)
    for label in (0, 1):
        alone = KDE(frame[by == label], 0.5, dropna=True)
        values = frame.x[by == label].iloc[::-1]
        assert_allclose(batch[label].regress(values, [0.3]), alone.regress(values, [0.3]))
        assert_allclose(batch[label].logpdf_loo(), alone.logpdf_loo())


@pytest.mark.parametrize("widths", [[0.1, 0.2, 0.3], {0: 0.1, 1: 0.2, 2: 0.3}])
def test_a_width_for_each_group_is_told_its_shape(widths):
    with pytest.raises((TypeError, ValueError), match=r"each group its own.*\(3, 1, 1\)"):
        KDEBatch([[0.0, 1.0]] * 3, widths)


def test_a_list_of_columns_is_not_taken_for_labels():
    frame = pd.DataFrame({"x": [0.0, 1.0, 2.0], "a": [0, 0, 1], "b": [0, 1, 1]})
    with pytest.raises(ValueError, match=r"by: expected one column's name.*several columns"):
        KDEBatch(frame, 1.0, by=["a", "b"])


def test_a_group_of_one_row_is_not_told_to_transpose():
    with pytest.raises(ValueError, match=r"in group 1, .*Add samples, or pass a numeric"):
        KDEBatch([[[0, 0], [1, 0], [0, 2]], [[1, 1]]])


def test_one_groups_huge_weights_leave_anothers_tiny_ones_alone(rng):
    data = rng.normal(size=9)
    weights = rng.uniform(1, 2, 9)
    counts = rng.integers(1, 4, 9)
    options = {"weights": [weights * 1e300, weights * 1e-305], "counts": [counts, counts]}
    heavy, light = KDEBatch([data, data], "scott", **options).pdf([0.0, 1.0])
    assert_allclose(light, heavy, rtol=1e-9)
