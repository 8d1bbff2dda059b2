import os
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from helpers import log_peak

import fastkde
from fastkde.dask import KDE

pytestmark = [
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
    pytest.mark.xdist_group("cluster"),
]
UNEVEN_CHUNKS = (700, 0, 1, 40, 0, 259)
POINTS = [[-1.0, 0.0], [1.0, 0.3]]
XY = ["x", "y"]


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=60,
    )
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def local_threads():
    """Shuffles then go by way of the disk."""
    with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "disk"}):
        yield


@pytest.fixture
def data(rng):
    """Far from 0, and with a trend, so that no partition is like the whole."""
    trend = np.sort(rng.standard_normal((1000, 2)), axis=0)
    return 1e6 + trend + rng.standard_normal((1000, 2))


@pytest.fixture
def table(rng):
    """The weights depend on x, so that any wrong pairing shows."""
    x, y = rng.standard_normal((2, 600))
    weights = np.where(x > 0, 1.0, 0.01)
    return pd.DataFrame({"x": x, "y": y, "w": weights, "group": np.arange(600) % 20})


def assert_computes_to(lazy, expected):
    """Each of the two may be off by the default rtol."""
    np.testing.assert_allclose(lazy.compute(), expected, rtol=2e-6)


def assert_weighted_like(table, data, weights):
    kde = KDE(data, 0.3, weights=weights, backend="numpy")
    local = fastkde.KDE(table[XY], 0.3, weights=table.w, backend="numpy")
    assert_computes_to(kde.pdf(POINTS), local.pdf(POINTS))


def merged(frame):
    groups = dd.from_pandas(pd.DataFrame({"group": range(20)}), 2)
    return frame.merge(groups, on="group", broadcast=False)


def through_parquet(frame, folder):
    frame.to_parquet(folder, write_index=False)
    return dd.read_parquet(folder)


# Sums over partitions


@pytest.mark.parametrize(
    ("kernel", "weighted"),
    [
        ("gaussian", False),
        ("gaussian", True),
        ("biweight", True),
        pytest.param("biweight", False, marks=pytest.mark.slow),
    ],
)
def test_uneven_and_empty_partitions(client, kernel, weighted, data, rng):
    weights = None
    if weighted:
        weights = rng.random(1000) * np.repeat([1e-3, 1, 0, 1e3, 1, 1], UNEVEN_CHUNKS)
    local = fastkde.KDE(data, kernel=kernel, weights=weights, backend="numpy")
    kde = KDE(da.from_array(data, (UNEVEN_CHUNKS, 1)), kernel=kernel, weights=weights)
    np.testing.assert_allclose(kde.H, local.H, rtol=1e-10)
    assert kde.n == 1000
    assert kde.n_eff == pytest.approx(local.n_eff)

    points = np.vstack([data[::50], [1e6 + 300, 1e6], [np.nan, 0]])
    np.testing.assert_allclose(kde.pdf(points).compute(), local.pdf(points), rtol=1e-6)
    logs = kde.logpdf(da.from_array(points, ((5, 0, 17), 2)))
    np.testing.assert_allclose(logs.compute(), local.logpdf(points), rtol=1e-9, atol=1e-6)

    axes, density = kde.grid([9, 12])
    exact_axes, exact = local.grid([9, 12])
    np.testing.assert_allclose(axes[1], exact_axes[1], rtol=1e-14)
    one_samples_peak = np.exp(log_peak(local, kernel)) / 1000
    assert (abs(density.compute() - exact) <= 1e-6 * (exact + one_samples_peak)).all()


def test_partitions_weights_may_add_up_to_more_than_float64_holds(table, local_threads):
    heavy = table.assign(w=1e308 * table.w)
    assert_weighted_like(table, dd.from_pandas(heavy[["x", "y", "w"]], 5), "w")


def test_frames(client, data, rng):
    frame = pd.DataFrame({"x": data[:, 0], "w": rng.random(1000), "y": data[:, 1]})
    lazy = dd.from_pandas(frame, npartitions=3)
    expected = fastkde.KDE(data, weights=frame["w"]).pdf(data)
    for samples, weights in [(lazy, "w"), (lazy[XY], lazy["w"]), (frame, "w")]:
        kde = KDE(samples, weights=weights)
        assert_computes_to(kde.pdf(lazy[["y", "w", "x"]]), expected)

    of_series = KDE(lazy["x"]).pdf(lazy["y"])
    assert_computes_to(of_series, fastkde.KDE(frame["x"]).pdf(data[:, 1]))


# Bandwidths


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("d", [1, 2])
def test_the_default_draws_the_rows_that_it_would_in_memory(d, weighted, rng, local_threads):
    chunks = (30_000, 0, 1, 45_000, 24_999)
    data = np.sort(rng.standard_cauchy((100_000, d)), axis=0) + rng.standard_normal((100_000, d))
    weights = None
    if weighted:
        weights = rng.random(100_000) * np.repeat([1e-2, 1, 0, 1, 3], chunks)
    kde = KDE(da.from_array(data, (chunks, d)), weights=weights)
    np.testing.assert_allclose(kde.H, fastkde.KDE(data, weights=weights).H, rtol=1e-6)


def test_the_default_keeps_every_digit_of_a_clock(rng, local_threads):
    ticks = rng.integers(1000, size=500)
    kde = KDE(da.from_array(ticks + 1_700_000_000 * 10**9, 200))
    np.testing.assert_allclose(kde.H, fastkde.KDE(ticks).H, rtol=1e-6)


@pytest.mark.parametrize("rule", ["auto", "scott"])
@pytest.mark.parametrize(
    "options",
    [
        {"form": "diagonal", "adjust": 2},
        {"form": "scalar", "n_eff": 50},
        {"counts": "group"},
        {"counts": "many", "weights": "w"},
    ],
)
def test_options_mean_what_they_do_in_memory(rule, options, table, local_threads):
    named = [options[name] for name in ("counts", "weights") if name in options]
    table = table.sort_values("group", ignore_index=True)  # so that a partition counts for nothing
    frame = table.assign(many=1000 * table.group)[XY + named]
    local = fastkde.KDE(frame, rule, backend="numpy", **options)
    kde = KDE(dd.from_pandas(frame, 20), rule, backend="numpy", **options)
    np.testing.assert_allclose(kde.H, local.H, rtol=1e-6)
    assert kde.n_eff == pytest.approx(local.n_eff)
    assert_computes_to(kde.pdf(POINTS), local.pdf(POINTS))


def test_a_constant_column_needs_a_scalar_form(data, local_threads):
    data[:, 1] = 3
    lazy = da.from_array(data, 300)
    np.testing.assert_allclose(KDE(lazy, form="scalar").H, fastkde.KDE(data, form="scalar").H)
    with pytest.raises(ValueError, match="column 1 is constant"):
        KDE(lazy)


@pytest.mark.parametrize(
    "option", [{"counts": np.ones(1000)}, {"n_eff": "chain"}, {"log": [0]}, {"form": "round"}]
)
def test_an_option_that_cannot_be_honoured_is_named(option, data):
    (name,) = option
    with pytest.raises((TypeError, ValueError), match=name):
        KDE(da.from_array(data, 300), **option)


def test_the_default_grid_shows_a_heavy_tailed_peak(rng, local_threads):
    (x,), density = KDE(da.from_array(rng.standard_cauchy(40_000), 15_000), backend="numpy").grid()
    density = density.compute()
    assert density.max() == pytest.approx(1 / np.pi, rel=0.1)
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.1)


# Weights


@pytest.mark.parametrize("step", ["shuffle", "merge", "sort", "set_index", "parquet"])
def test_weights_from_the_frame_stay_with_their_rows(step, table, local_threads, tmp_path):
    lazy = dd.from_pandas(table, 4)
    steps = {
        "shuffle": lambda: lazy.shuffle("group").repartition(npartitions=2).reset_index(drop=True),
        "merge": lambda: merged(lazy),
        "sort": lambda: lazy.sort_values("group"),
        "set_index": lambda: lazy.set_index("group"),
        "parquet": lambda: through_parquet(lazy, tmp_path),
    }
    frame = steps[step]()
    assert_weighted_like(table, frame[["x", "w", "y"]], "w")
    assert_weighted_like(table, frame[XY], frame.w)

    kept = frame.y > 0
    shares = frame.w / frame.w.sum()
    assert_weighted_like(table[table.y > 0], frame[XY][kept], shares[kept])


def test_weights_stay_with_their_rows_through_a_shuffle_between_workers(client, table):
    frame = merged(dd.from_pandas(table, 4))
    assert_weighted_like(table, frame[XY], 2 * frame.w)
    assert_weighted_like(table, dd.from_pandas(table[XY], 2), table.w[::-1])
    with pytest.raises(ValueError, match=r"weights: .*by position"):
        KDE(frame[XY].values, 0.3, weights=frame.w.values)


@pytest.mark.parametrize("label", [0, 2.5, ("w", 1)])
def test_the_weights_column_may_have_any_label(label, table, local_threads):
    columns = pd.Index(["x", label, "y"], tupleize_cols=False)
    frame = table[["x", "w", "y"]].set_axis(columns, axis=1)
    assert_weighted_like(table, frame, label)
    assert_weighted_like(table, dd.from_pandas(frame, 2), label)
    with pytest.raises(ValueError, match="no column 7"):
        KDE(frame, weights=7)


@pytest.mark.parametrize("make_frame", [pa.table, pa.record_batch, pl.DataFrame])
def test_the_weights_column_of_other_libraries_frames(make_frame, table, local_threads):
    columns = table[["x", "w", "y"]].to_dict("list")
    assert_weighted_like(table, make_frame(columns), "w")


def test_a_separate_series_is_aligned_by_its_index(table, local_threads):
    lazy = dd.from_pandas(table, 3)
    backwards = table.w[::-1]
    assert_weighted_like(table, lazy[XY], backwards)
    assert_weighted_like(table, lazy[XY], dd.from_pandas(table.w, 2))
    assert_weighted_like(table, lazy.shuffle("group")[XY], lazy.w)
    assert_weighted_like(table, table[XY], lazy.shuffle("group").w)
    assert_weighted_like(table, table[XY], backwards)

    of_series = KDE(lazy.x, 0.3, weights=backwards, backend="numpy")
    assert_computes_to(of_series.pdf(0.5), fastkde.KDE(table.x, 0.3, weights=table.w).pdf(0.5))


def test_arrays_from_one_run_of_a_shuffle_are_paired(table, local_threads):
    array = dd.from_pandas(table, 3).shuffle("group").to_dask_array(lengths=True)
    assert_weighted_like(table, array[:, :2], array[:, 2])


def test_weights_that_cannot_be_paired_are_refused(table, local_threads):
    lazy = dd.from_pandas(table, 3)
    shuffled = lazy.shuffle("group")
    renumbered = shuffled.repartition(npartitions=1).reset_index(drop=True)
    for data, weights in [
        (shuffled[XY], shuffled.w.values),
        (shuffled[XY].values, shuffled.w),
        (merged(lazy)[XY], lazy.w),
        (renumbered[XY], table.w),
        (lazy[XY], table.w.set_axis(table.index + 1)),
        (lazy[XY][lazy.y > 0], lazy.w),
        (lazy[XY], table.w.to_numpy()),
        (lazy[XY], lazy[["w"]]),
    ]:
        with pytest.raises(ValueError, match="weights: "):
            KDE(data, 0.3, weights=weights, backend="numpy").pdf(POINTS).compute()


# Points and labels


def test_results_at_a_frame_follow_its_rows_and_partitions(table, local_threads, tmp_path):
    kde = KDE(table[XY], 0.3, backend="numpy")
    expected = fastkde.KDE(table[XY], 0.3, backend="numpy").pdf(table)
    points = through_parquet(dd.from_pandas(table, 6), tmp_path)[["y", "x"]]
    found = kde.pdf(points)
    assert found.npartitions == points.npartitions
    assert_computes_to(found, expected)

    ordered = dd.from_pandas(table, 3).sort_values("x")
    assert_computes_to(kde.pdf(ordered), expected[np.argsort(table.x)])
    with pytest.raises(ValueError, match="points: a series is one column"):
        kde.pdf(points.x)


def test_labelled_values_are_matched_by_name(table, local_threads):
    lazy = dd.from_pandas(table[XY], 2)
    kde = KDE(lazy, pd.Series({"y": 2.0, "x": 0.5}), backend="numpy")
    np.testing.assert_allclose(kde.H, np.diag([0.25, 4]))
    np.testing.assert_allclose(KDE(lazy, table[["y", "x"]].cov()).H, table[XY].cov())

    expected = fastkde.KDE(table[XY], [0.5, 2.0]).pdf([0.0, 1.0])
    assert_computes_to(kde.pdf(pd.Series({"y": 1.0, "x": 0.0})), expected)
    axes, _ = kde.grid(2, pd.DataFrame({"y": [2, 3], "x": [0, 1]}))
    np.testing.assert_array_equal(axes, [[0, 1], [2, 3]])

    # Its blocks have their columns in another order than it declares.
    swapped = lazy.map_partitions(
        lambda block: block[["y", "x"]], meta=table[XY][:0], enforce_metadata=False
    )
    assert_computes_to(KDE(swapped, [0.5, 2.0]).pdf([0.0, 1.0]), expected)


# Laziness and failures


def test_nothing_runs_until_asked(data):
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        kde = KDE(da.from_array(data.astype("f4"), 300), 0.5)
        assert kde.pdf(da.zeros((4, 5, 2), dtype="f4")).shape == (4, 5)
        _, density = kde.grid(8, [(0, 1), (0, 1)])
        assert density.dtype == np.float32


def test_arrays_in_memory_are_copied(client, data):
    expected = fastkde.KDE(data, 0.5).pdf(data)
    lazy = KDE(data, 0.5).pdf(data)
    data[:] = 0
    assert_computes_to(lazy, expected)


def test_errors_name_the_partition(client, data):
    data[750, 1] = np.nan
    with pytest.raises(ValueError, match="partition 2: data: row 150, column 1 is NaN"):
        KDE(da.from_array(data, 300))

    weightless = KDE(da.from_array(data[:9], 3), 1.0, weights=np.zeros(9))
    with pytest.raises(ValueError, match="weights are zero"):
        weightless.pdf(data[:1]).compute()


def test_a_worker_killed_mid_job(client, data, tmp_path):
    killed = tmp_path / "killed"

    def load(block, block_id=None):
        if block_id[0] == 3 and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.01)
        return block

    kde = KDE(da.from_array(data, (100, 2)).map_blocks(load, meta=data[:0]), 0.5)
    points = data[:30]
    assert_computes_to(kde.pdf(points), fastkde.KDE(data, 0.5).pdf(points))
    assert killed.exists()
