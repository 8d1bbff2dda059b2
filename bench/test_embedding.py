"""Small jobs, start-up, PyTorch, Dask, plots and the command line."""

import contextlib
import functools
import io
import itertools
from dataclasses import replace

import duckdb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import peers
import pytest
import scipy.stats
from processes import FOLDER, INTERRUPTED, in_new_process, limit_of
from race import Entry, Race, Workload, duel, normal, racing
from test_training import our_logpdf, plain_logpdf

from fastkde import KDE, compat, plot
from fastkde.cli import main

NOTHING = Workload(normal(1), n=1, m=1)
CLUSTER = contextlib.ExitStack()


def warm(make_call):
    """A set-up after which "auto" has compiled its loops."""

    def set_up(workload):
        KDE(workload.data, "scott", backend="numba").pdf(workload.points)
        return make_call(workload.data, workload.points)

    return set_up


def small_jobs():
    def one_point(data, points):
        return functools.partial(KDE(data, "scott").logpdf, points[0])

    def scipys_one_point(data, points):
        return functools.partial(scipy.stats.gaussian_kde(data.T).logpdf, points[0])

    entries = [
        Entry("fastkde", warm(one_point), error=None),
        Entry("SciPy", warm(scipys_one_point), error=None),
    ]
    yield duel("logpdf of one point, n = 1,000, d = 4", Workload(normal(4), 1000, 1), entries, 10)

    interfaces = {
        "KDE": lambda data, points: lambda: KDE(data, "scott").pdf(points),
        "compat.gaussian_kde": lambda data, points: lambda: compat.gaussian_kde(data.T)(points.T),
    }
    for (name, make_call), n in itertools.product(interfaces.items(), (10, 30, 100, 1000)):
        entries = [Entry("fastkde", warm(make_call)), replace(peers.SCIPY, points=None)]
        yield duel(f"{name}, n = m = {n}, d = 2", Workload(normal(2), n, n), entries, 1)

    by_default = warm(lambda data, points: lambda: KDE(data).pdf(points))
    for n in (10, 100, 1000):
        entries = [Entry("fastkde", by_default, error=None), replace(peers.SCIPY, points=None)]
        yield Race(f"KDE by default, n = m = {n}, d = 2", Workload(normal(2), n, n), entries)


def start_up():
    entries = [
        in_new_process("fastkde", "import fastkde"),
        in_new_process("scipy.stats", "import scipy.stats"),
    ]
    yield duel("import", NOTHING, entries, 1)
    for n in (100, 1000):
        prelude = f"import fastkde, scipy.stats\nx = rng.standard_normal(({n}, 2))"
        entries = [
            in_new_process("fastkde", "fastkde.KDE(x, 'scott').pdf(x)", prelude),
            in_new_process("SciPy", "scipy.stats.gaussian_kde(x.T)(x.T)", prelude),
        ]
        yield duel(f"first job, n = m = {n}", NOTHING, entries, 1 / 4)

    prelude = "import fastkde\nx, y = rng.standard_t(3, (2, 10**6, 2))"
    large_job = functools.partial(in_new_process, "fastkde", "fastkde.KDE(x).pdf(y)", prelude)
    yield duel("first large job on a machine", NOTHING, [large_job(cached=False), limit_of(10)], 1)
    yield duel("first large job in a later process", NOTHING, [large_job(), limit_of(1.5)], 1)
    yield duel("Ctrl-C until the process has gone", NOTHING, [INTERRUPTED, limit_of(1)], 1)


def keops_logpdf(points, data, h):
    lazy = pytest.importorskip("pykeops.torch").LazyTensor
    squares = lazy((points / h)[:, None]).sqdist(lazy((data / h)[None]))
    return (-0.5 * squares).logsumexp(1)


def backward(name, logpdf, device):
    def set_up(workload):
        torch = pytest.importorskip("torch")
        h = np.float32(workload.options.get("bandwidth", 0.5))
        arrays = (workload.points, workload.data, h)
        tensors = [torch.tensor(array, device=device, requires_grad=True) for array in arrays]

        def call():
            *_, by_bandwidth = torch.autograd.grad(logpdf(*tensors).sum(), tensors)
            return by_bandwidth.item()  # waits for a GPU

        return call

    return Entry(name, set_up, error=None)


def pytorch_race(d, on_gpu):
    if on_gpu:
        n = 2**17
        entries = [backward("fastkde", our_logpdf, "cuda"), backward("KeOps", keops_logpdf, "cuda")]
    else:
        n = 10**4
        entries = [
            backward("fastkde", our_logpdf, "cpu"),
            backward("plain PyTorch", plain_logpdf, "cpu"),
        ]
    work = f"torch.logpdf and backward, n = m = {n:,}, d = {d}"
    return duel(work, Workload(normal(d, "float32"), n, n), entries, 2 if on_gpu else 10, on_gpu)


@functools.cache
def parquet_folder():
    folder = FOLDER / "samples"
    folder.mkdir()
    for seed in range(100):
        samples = np.random.default_rng(seed).standard_normal((10**6, 2))
        frame = pd.DataFrame(samples, columns=["x", "y"])
        frame.to_parquet(folder / f"{seed}.parquet", use_dictionary=False)
    return folder


def dask_workers(name, count):
    def set_up(_workload):
        distributed = pytest.importorskip("distributed")
        frames = pytest.importorskip("dask.dataframe")
        estimator = pytest.importorskip("fastkde.dask").KDE
        client = distributed.Client(
            n_workers=count,
            threads_per_worker=1,
            memory_limit="700MB",
            host="127.0.0.1",
            dashboard_address=None,
        )
        CLUSTER.enter_context(client)

        def call():
            kde = estimator(frames.read_parquet(parquet_folder()), "scott", backend="numba")
            _axes, density = kde.grid(256)
            return density.compute()

        return call

    return Entry(name, set_up, error=None)


@pytest.fixture(autouse=True)
def _no_cluster_outlives_its_timing():
    yield
    CLUSTER.close()


def dask_race():
    work = "Dask, 10^8 samples (1.6 GB) from Parquet onto a grid, 700 MB a worker"
    return duel(work, NOTHING, [dask_workers("2 workers", 2), dask_workers("1 worker", 1)], 1.7)


def corner_race():
    workload = Workload(normal(10), n=10**6, m=1)
    weights = np.random.default_rng(0).random(workload.n)

    def corner(workload):
        def call():
            plot.corner(workload.data, weights=weights)
            plt.close("all")

        return call

    def plain_grids(workload):
        pairs = itertools.combinations_with_replacement(range(10), 2)
        panels = [workload.data[:, sorted(set(pair))].copy() for pair in pairs]
        return lambda: [KDE(panel, weights=weights).grid() for panel in panels]

    entries = [Entry("fastkde", corner, error=None), Entry("55 grids", plain_grids, error=None)]
    return duel("corner plot, n = 10^6, d = 10, weighted", workload, entries, 1 / 2)


def command_line_race(suffix):
    source = FOLDER / f"table.{suffix}"
    output = FOLDER / f"out.{suffix}"

    def write_source(workload):
        duckdb.from_df(pd.DataFrame(workload.data, columns=["x", "y"])).create_view("samples")
        duckdb.sql(f"COPY samples TO '{source}'")

    def command(workload):
        def call():
            with contextlib.redirect_stderr(io.StringIO()):
                assert main(["eval", str(source), "-o", str(output)]) == 0

        write_source(workload)
        return call

    def bare_duckdb(workload):
        def call():
            columns = duckdb.sql(f"FROM '{source}'").fetchnumpy()
            data = np.column_stack(list(columns.values()))
            duckdb.register("result", columns | {"density": KDE(data).pdf(data)})
            duckdb.sql(f"COPY result TO '{output}'")

        write_source(workload)
        return call

    entries = [
        Entry("fastkde", command, error=None),
        Entry("bare DuckDB around KDE", bare_duckdb, error=None),
    ]
    workload = Workload(normal(2), n=10**6, m=1)
    return duel(f"fastkde eval, 10^6 rows of {suffix}", workload, entries, 1 / 1.5)


test_embedding = racing(
    [
        *small_jobs(),
        *start_up(),
        *(pytorch_race(d, on_gpu) for d in (2, 16) for on_gpu in (False, True)),
        dask_race(),
        corner_race(),
        command_line_race("csv"),
        command_line_race("parquet"),
    ]
)
