"""Small jobs, start-up, PyTorch, Dask, plots and the command line."""

import contextlib
import functools
import io
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from peers import scipy_call
from race import Entry, Job, Race, normal, racing

from fastkde import KDE, compat

NOTHING = Job(normal(1), 1, 1)
SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)


def untested(name, set_up, **keywords):
    return Entry(name, set_up, error=None, **keywords)


def small_jobs():
    def warm(make):
        def set_up(job):
            KDE(job.data, backend="numba").pdf(job.points)
            return make(job.data, job.points)

        return set_up

    mine = untested(
        "fastkde", warm(lambda data, points: functools.partial(KDE(data).logpdf, points[0]))
    )
    theirs = untested(
        "SciPy",
        lambda job: functools.partial(scipy.stats.gaussian_kde(job.data.T).logpdf, job.points[0]),
    )
    yield Race(
        "logpdf of one point, n = 1,000, d = 4",
        Job(normal(4), 1000, 1),
        [mine, theirs],
        {("SciPy",): 10},
    )
    plain = Entry("fastkde", warm(lambda data, points: lambda: KDE(data).pdf(points)))
    drop_in = Entry(
        "fastkde", warm(lambda data, points: lambda: compat.gaussian_kde(data.T)(points.T))
    )
    for (kind, entry), n in itertools.product(
        {"KDE": plain, "compat.gaussian_kde": drop_in}.items(), (10, 30, 100, 1000)
    ):
        yield Race(
            f"{kind}, n = m = {n}, d = 2",
            Job(normal(2), n, n),
            [entry, Entry("SciPy", scipy_call)],
            {("SciPy",): 1},
        )


def process(name, code, prelude="", cached=True):
    """Times `code` in a new interpreter that has run `prelude`."""

    def set_up(_):
        script = f"import numpy as np\nrng = np.random.default_rng(0)\n{prelude}\n"
        script += f"print(flush=True)\ninput()\n{code}\nprint(flush=True)"
        environment = os.environ | {
            "NUMBA_CACHE_DIR": str(FOLDER / "cache" if cached else tempfile.mkdtemp(dir=FOLDER))
        }
        for _ in range(1 + cached):
            child = subprocess.Popen(
                [sys.executable, "-c", script],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                bufsize=0,
            )
            child.stdout.readline()
            if cached and not _:
                child.communicate(b"\n")
        return lambda: (child.stdin.write(b"\n"), child.stdout.readline())

    return untested(name, set_up, once=True)


def seconds(count):
    return untested(f"{count} s", lambda _: lambda: time.sleep(count), once=True)


def interrupted(_):
    code = "import numpy as np, fastkde, signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    code += "x = np.random.rand(10**6, 5)\n"
    code += "kde = fastkde.KDE(x)\nkde.pdf(x[:4000])\ntry:\n print(flush=True)\n kde.pdf(x)\nfinally:\n print(flush=True)"
    child = subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    child.stdout.readline()
    time.sleep(2)
    return lambda: (child.send_signal(signal.SIGINT), child.stdout.readline(), child.wait())


def start_up():
    yield Race(
        "import",
        NOTHING,
        [process("fastkde", "import fastkde"), process("scipy.stats", "import scipy.stats")],
        {("scipy.stats",): 1},
    )
    for n in (100, 1000):
        prelude = f"import fastkde, scipy.stats\nx = rng.standard_normal(({n}, 2))"
        entries = [
            process("fastkde", "fastkde.KDE(x).pdf(x)", prelude),
            process("SciPy", "scipy.stats.gaussian_kde(x.T)(x.T)", prelude),
        ]
        yield Race(f"first job, n = m = {n}", NOTHING, entries, {("SciPy",): 1 / 4})
    large = "fastkde.KDE(x).pdf(y)", "import fastkde\nx, y = rng.standard_t(3, (2, 10**6, 2))"
    yield Race(
        "first large job on a machine",
        NOTHING,
        [process("fastkde", *large, cached=False), seconds(10)],
        {("10 s",): 1},
    )
    yield Race(
        "first large job in a later process",
        NOTHING,
        [process("fastkde", *large), seconds(1.5)],
        {("1.5 s",): 1},
    )
    yield Race(
        "Ctrl-C until the process has gone",
        NOTHING,
        [untested("fastkde", interrupted, once=True), seconds(1)],
        {("1 s",): 1},
    )


def backward(name, device):
    def set_up(job):
        torch = pytest.importorskip("torch")
        tensors = [
            torch.tensor(each, device=device, requires_grad=True)
            for each in (job.points, job.data, np.float32(0.5))
        ]
        if name == "fastkde":
            logpdf = pytest.importorskip("fastkde.torch").logpdf
        elif name == "KeOps":
            lazy = pytest.importorskip("pykeops.torch").LazyTensor

            def logpdf(points, data, h):
                return (
                    -0.5 * lazy((points / h)[:, None]).sqdist(lazy((data / h)[None]))
                ).logsumexp(1)
        else:

            def logpdf(points, data, h):
                return (-0.5 * torch.cdist(points / h, data / h).square()).logsumexp(1)

        return lambda: torch.autograd.grad(logpdf(*tensors).sum(), tensors)[-1].item()

    return untested(name, set_up)


def pytorch():
    for d in (2, 16):
        for rival, device, n, target in (
            ("plain PyTorch", "cpu", 10**4, 10),
            ("KeOps", "cuda", 2**17, 2),
        ):
            entries = [backward(name, device) for name in ("fastkde", rival)]
            yield Race(
                f"torch.logpdf and backward, n = m = {n:,}, d = {d}",
                Job(normal(d, "float32"), n, n),
                entries,
                {(rival,): target},
                device == "cuda",
            )


@functools.cache
def parquet_folder():
    (folder := FOLDER / "samples").mkdir()
    for k in range(100):
        pd.DataFrame(
            np.random.default_rng(k).standard_normal((10**6, 2)), columns=["x", "y"]
        ).to_parquet(folder / f"{k}.parquet", use_dictionary=False)
    return folder


CLUSTER = contextlib.ExitStack()


def dask_workers(count):
    def set_up(_):
        distributed, frames = (
            pytest.importorskip("distributed"),
            pytest.importorskip("dask.dataframe"),
        )
        from fastkde.dask import KDE as DaskKDE

        CLUSTER.close()
        options = {
            "threads_per_worker": 1,
            "memory_limit": "700MB",
            "host": "127.0.0.1",
            "dashboard_address": None,
        }
        CLUSTER.enter_context(distributed.Client(n_workers=count, **options))
        return lambda: (
            DaskKDE(frames.read_parquet(parquet_folder()), backend="numba").grid(256)[1].compute()
        )

    return untested(f"{count} worker{'s' * (count > 1)}", set_up)


@pytest.fixture(autouse=True)
def _no_cluster_outlives_its_timing():
    yield
    CLUSTER.close()


def corner(job):
    import matplotlib.pyplot as plt

    from fastkde import plot

    weights = np.random.default_rng(0).random(job.n)
    return lambda: (plot.corner(job.data, weights=weights), plt.close("all"))


def plain_grids(job):
    weights, pairs = (
        np.random.default_rng(0).random(job.n),
        itertools.combinations_with_replacement(range(10), 2),
    )
    columns = [job.data[:, sorted({*pair})].copy() for pair in pairs]
    return lambda: [KDE(each, weights=weights).grid() for each in columns]


def table_file(job, suffix):
    duckdb.from_df(pd.DataFrame(job.data, columns=["x", "y"])).create_view("samples")
    duckdb.sql(f"COPY samples TO '{FOLDER / f'table.{suffix}'}'")
    return str(FOLDER / f"table.{suffix}")


def command_line(suffix):
    def mine(job):
        from fastkde.cli import main

        arguments = ["eval", table_file(job, suffix), "-o", str(FOLDER / f"out.{suffix}")]

        def call():
            with contextlib.redirect_stderr(io.StringIO()):
                assert main(arguments) == 0

        return call

    def theirs(job):
        path = table_file(job, suffix)

        def call():
            columns = duckdb.sql(f"FROM '{path}'").fetchnumpy()
            data = np.column_stack(list(columns.values()))
            duckdb.register("result", columns | {"density": KDE(data).pdf(data)})
            duckdb.sql(f"COPY result TO '{FOLDER / f'out.{suffix}'}'")

        return call

    entries = [untested("fastkde", mine), untested("bare DuckDB around KDE", theirs)]
    return Race(
        f"fastkde eval, 10^6 rows of {suffix}",
        Job(normal(2), 10**6, 1),
        entries,
        {("bare DuckDB around KDE",): 1 / 1.5},
    )


test_embedding = racing(
    [
        *small_jobs(),
        *start_up(),
        *pytorch(),
        Race(
            "Dask, 10^8 samples (1.6 GB) from Parquet onto a grid, 700 MB a worker",
            NOTHING,
            [dask_workers(2), dask_workers(1)],
            {("1 worker",): 1.7},
        ),
        Race(
            "corner plot, n = 10^6, d = 10, weighted",
            Job(normal(10), 10**6, 1),
            [untested("fastkde", corner), untested("55 grids", plain_grids)],
            {("55 grids",): 1 / 2},
        ),
        *map(command_line, ("csv", "parquet")),
    ]
)
