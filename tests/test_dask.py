import os
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import log_peak

import fastkde
from fastkde.dask import KDE

pytestmark = [pytest.mark.filterwarnings("ignore::ResourceWarning"), pytest.mark.xdist_group("cluster")]
CHUNKS = (700, 0, 1, 40, 0, 259)


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": 60,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def data(rng):
    return 1e6 + np.sort(rng.standard_normal((1000, 2)), axis=0) + rng.standard_normal((1000, 2))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
def test_uneven_and_empty_partitions(client, kernel, weighted, data, rng):
    weights = rng.random(1000) * np.repeat([1e-3, 1, 0, 1e3, 1, 1], CHUNKS) if weighted else None
    points = np.vstack([data[::50], [1e6 + 300, 1e6], [np.nan, 0]])
    local = fastkde.KDE(data, kernel=kernel, weights=weights, backend="numpy")
    kde = KDE(da.from_array(data, (CHUNKS, 1)), kernel=kernel, weights=weights)
    np.testing.assert_allclose(kde.H, local.H, rtol=1e-10)
    assert (kde.n, kde.n_eff) == (1000, pytest.approx(local.n_eff))
    np.testing.assert_allclose(kde.pdf(points).compute(), local.pdf(points), rtol=1e-6)
    np.testing.assert_allclose(
        kde.logpdf(da.from_array(points, ((5, 0, 17), 2))).compute(), local.logpdf(points), rtol=1e-9, atol=1e-6
    )
    (axes, density), (exact_axes, exact) = kde.grid([9, 12]), local.grid([9, 12])
    np.testing.assert_allclose(axes[1], exact_axes[1], rtol=1e-14)
    assert (abs(density.compute() - exact) <= 1e-6 * (exact + np.exp(log_peak(local, kernel)) / 1000)).all()


def test_frames(client, data, rng):
    frame = pd.DataFrame({"x": data[:, 0], "w": rng.random(1000), "y": data[:, 1]})
    lazy, expected = dd.from_pandas(frame, npartitions=3), fastkde.KDE(data, weights=frame["w"]).pdf(data)
    for kde in (KDE(lazy, weights="w"), KDE(lazy[["x", "y"]], weights=lazy["w"]), KDE(frame, weights="w")):
        np.testing.assert_allclose(kde.pdf(lazy[["y", "w", "x"]]).compute(), expected, rtol=2e-6)
    np.testing.assert_allclose(
        KDE(lazy["x"]).pdf(lazy["y"]).compute(), fastkde.KDE(data[:, 0]).pdf(data[:, 1]), rtol=2e-6
    )


def test_nothing_runs_until_asked(data):
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        kde = KDE(da.from_array(data.astype("f4"), 300), 0.5)
        assert kde.pdf(da.zeros((4, 5, 2), dtype="f4")).shape == (4, 5)
        assert kde.grid(8, [(0, 1)] * 2)[1].dtype == np.float32


def test_arrays_in_memory_are_copied(client, data):
    expected, lazy = fastkde.KDE(data, 0.5).pdf(data), KDE(data, 0.5).pdf(data)
    data[:] = 0
    np.testing.assert_allclose(lazy.compute(), expected, rtol=2e-6)


def test_errors_name_the_partition(client, data):
    data[750, 1] = np.nan
    with pytest.raises(ValueError, match="partition 2: data: row 150, column 1 is NaN"):
        KDE(da.from_array(data, 300))
    with pytest.raises(ValueError, match="weights are zero"):
        KDE(da.from_array(data[:9], 3), 1.0, weights=np.zeros(9)).pdf(data[:1]).compute()


def test_a_worker_killed_mid_job(client, data, tmp_path):
    def load(block, block_id=None):
        if block_id[0] == 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.01)
        return block

    kde = KDE(da.from_array(data, (100, 2)).map_blocks(load, meta=data[:0]), 0.5)
    np.testing.assert_allclose(kde.pdf(data[:30]).compute(), fastkde.KDE(data, 0.5).pdf(data[:30]), rtol=2e-6)
    assert (tmp_path / "killed").exists()
