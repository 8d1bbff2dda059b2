"""Living inside other programs: memory, interrupts, threads, forks and start-up."""

import gc
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import methods_for, run_python

import fastkde
from fastkde import KDE
from fastkde._backends.cpu import threads
from fastkde._engine import pinned

PRELUDE = """
import os, sys, threading, numpy as np, fastkde
x = np.random.default_rng(0).standard_normal((20_000, 2))
def job(points=x, **options):
    return fastkde.KDE(x, backend="numba", **options).pdf(points)
"""
IS_LINUX = sys.platform == "linux"
posix_only = pytest.mark.skipif(not IS_LINUX, reason="needs fork, signals and CPU affinity")
needs_avx2 = pytest.mark.skipif(
    not IS_LINUX or "avx2" not in Path("/proc/cpuinfo").read_text(),
    reason="needs an x86 CPU with AVX2",
)


def run_with_job(code, **environment):
    return run_python(PRELUDE + textwrap.dedent(code), **environment)


@pytest.mark.parametrize(
    ("backend", "method", "n"),
    [("numpy", "reference", 3000), *(("numba", method, 30_000) for method in methods_for(2))],
)
def test_memory_is_linear(backend, method, n, rng):
    data = rng.standard_normal((n, 2))
    with pinned(method):
        KDE(data, backend=backend).pdf(data[:2000])
        tracemalloc.start()
        KDE(data, backend=backend).pdf(data)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    allowed = 20 * data.nbytes + 8 * 2**20
    all_pairs = n * n * data.itemsize
    assert peak < allowed < all_pairs / 5


@posix_only
@pytest.mark.parametrize(
    ("backend", "d", "rtol", "warm_up_points"),
    [("numpy", 2, 0, 1), ("numba", 2, 0, 4000), ("numba", 5, 1e-6, 4000)],
)
def test_ctrl_c_stops_a_long_call(backend, d, rtol, warm_up_points, monkeypatch):
    monkeypatch.setenv("FASTKDE_MAX_HOURS", "inf")
    code = f"""
        import signal, numpy as np, fastkde
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = np.random.default_rng(0).standard_normal((10**6, {d}))
        kde = fastkde.KDE(x, backend="{backend}", rtol={rtol})
        kde.pdf(x[:{warm_up_points}])
        try:
            print(flush=True)
            kde.pdf(x)
        except KeyboardInterrupt:
            print("stopped", flush=True)
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            time.sleep(0.7)
            process.send_signal(signal.SIGINT)
            # Undisturbed, each of these calls takes far longer. The benchmarks time the delay.
            printed, _ = process.communicate(timeout=15)
            assert printed == "stopped\n"
        finally:
            process.kill()


def assert_shows_progress(backend, method, capsys):
    data = np.linspace(0, 1, 200)
    with pinned(method):
        KDE(data, backend=backend).pdf(data)
        assert capsys.readouterr() == ("", "")
        KDE(data, backend=backend, progress=True).pdf(data)
    assert re.search(r"fastkde: .*100%.*<00:00\]\n$", capsys.readouterr().err)


@pytest.mark.parametrize("method", methods_for(1))
def test_progress(compiled, method, capsys):
    assert_shows_progress(compiled, method, capsys)


def test_progress_of_the_reference(capsys):
    assert_shows_progress("numpy", "reference", capsys)


def test_one_estimator_serves_many_threads():
    run_with_job("""
        from concurrent.futures import ThreadPoolExecutor
        batches = [x[:size] for size in (1, 40, 20_000, 3000, 7) * 6]
        kde = fastkde.KDE(x, backend="numba")
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(kde.pdf, batches))
        assert all(np.array_equal(found, job(batch)) for found, batch in zip(results, batches))
    """)


@posix_only
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_children_work_after_the_parent_has_computed(start):
    run_with_job(f"""
        import multiprocessing
        kde = fastkde.KDE(x, backend="numba", rtol=0, threads=2)
        expected = kde.pdf(x[:2000])
        with multiprocessing.get_context("{start}").Pool(1) as pool:
            assert np.array_equal(pool.apply_async(kde.pdf, [x[:2000]]).get(60), expected)
    """)


@posix_only
@pytest.mark.parametrize(
    ("before", "options", "environment", "workers"),
    [
        ("pass", "threads=3", {}, 2),
        ("pass", "threads=1", {}, 0),
        ("pass", "", {"NUMBA_NUM_THREADS": "1"}, 0),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", "", {}, 0),
    ],
)
def test_thread_limits(before, options, environment, workers):
    code = f"""
        {before}
        job(rtol=0, {options})
        print(threading.active_count() - 1)
    """
    assert int(run_with_job(code, **environment)) == workers


@pytest.mark.parametrize("startable", [0, 1])
def test_each_task_runs_once_where_threads_cannot_be_started(startable, monkeypatch):
    started = []
    refused = threading.Event()
    start = threading.Thread.start

    def limited_start(thread):
        if len(started) == startable:
            refused.set()
            raise RuntimeError("can't start new thread")
        started.append(thread)
        start(thread)

    def square(task):
        assert refused.wait(30)  # a busy worker makes the pool try for another
        ran.append(task)
        return task**2

    ran = []
    threads._pool.cache_clear()
    monkeypatch.setattr(threading.Thread, "start", limited_start)
    assert list(threads.map_in_order(square, range(20), 4)) == [task**2 for task in range(20)]
    for worker in started:
        worker.join(30)  # it empties the pool's queue first
    assert sorted(ran) == list(range(20))


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(threads.map_in_order(lambda task: 1 / task, [2, 1, 0, 3], 2))


@pytest.mark.parametrize("before", ["", "work()"], ids=["first", "later"])
def test_large_jobs_run_while_the_interpreter_exits(before):
    code = f"""
        import atexit, threading, numpy as np
        x = np.random.default_rng(0).standard_normal((5000, 2))
        def work():
            import fastkde
            print(fastkde.KDE(x, backend="numba", rtol=0, threads=2).pdf(x).sum())
        def outlive_the_main_thread():
            threading.main_thread().join()
            work()
        {before}
        atexit.register(work)
        threading.Thread(target=outlive_the_main_thread).start()
    """
    x = np.random.default_rng(0).standard_normal((5000, 2))
    expected = KDE(x, backend="numba", rtol=0).pdf(x).sum()
    assert [float(line) for line in run_python(code).split()] == [expected] * (3 if before else 2)


def test_import_and_a_small_job_load_no_compiler():
    code = """
        import sys, fastkde
        fastkde.KDE([0.0, 1.0, 3.0]).pdf([0.5])
        heavy = {"numba", "cupy", "torch", "scipy.stats", "duckdb", "matplotlib"}
        print(sorted(heavy & set(sys.modules)))
    """
    assert run_python(code) == "[]\n"


def test_public_modules_load_on_first_use():
    code = """
        import fastkde
        print(fastkde.plot.contours.__name__, fastkde.datasets.__name__, hasattr(fastkde, "plots"))
    """
    assert run_python(code) == "contours fastkde.datasets False\n"


def test_a_missing_library_names_its_extra():
    code = """
        import operator, sys
        sys.modules.update(dict.fromkeys(["sklearn", "matplotlib", "dask", "torch", "jax"]))
        import fastkde
        for feature in ["compat.KDEClassifier", "plot", "dask", "torch", "jax"]:
            try:
                operator.attrgetter(feature)(fastkde)
            except ModuleNotFoundError as error:
                print(str(error).split()[-1])
    """
    extras = ["sklearn", "plot", "dask", "torch", "jax"]
    assert run_python(code).split() == [f"fastkde-engine[{extra}]." for extra in extras]


def test_a_second_process_loads_compiled_loops_from_disk(tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    assert "data saved" in run_with_job("job(x[:3])", **environment)
    second = run_with_job("job(x[:3])", **environment)
    assert "data loaded" in second
    assert "data saved" not in second


def test_an_install_with_nowhere_to_write(tmp_path):
    """Files stand where the cache folders would go, which stops even the superuser."""
    package = tmp_path / "fastkde"
    without_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(fastkde.__file__).parent, package, ignore=without_caches)
    blocked = package / "_backends/cpu/__pycache__"
    blocked.touch()
    printed = run_python(
        f"import sys; sys.path.insert(0, {str(tmp_path)!r})"
        f"{PRELUDE}print(fastkde.__file__, job(x[:3]).min() > 0)",
        HOME=str(blocked),
        XDG_CACHE_HOME=str(blocked),
        NUMBA_CACHE_DIR="",
    )
    assert printed.split() == [str(package / "__init__.py"), "True"]


@needs_avx2
def test_cpus_without_avx512():
    code = """
        from fastkde._engine import pinned
        wide = np.random.default_rng(1).standard_normal((999, 12)).astype("f4")
        cases = [("lattice", x, 1e-6), ("pruned tiles", x, 1e-6), ("all pairs", wide, 1e-4)]
        for method, data, rtol in cases:
            with pinned(method):
                assert fastkde.KDE(data, backend="numba").verify(data[:500] * 1.5) < rtol
    """
    features = "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+sse4.2"
    run_with_job(code, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=features)


def test_numba_with_avx_switched_off():
    """Numba does this by itself on some virtual machines, whatever features the CPU reports."""
    code = "assert fastkde.KDE(x[:999], backend='numba').verify(x[:50]) < 1e-6"
    run_with_job(code, NUMBA_ENABLE_AVX="0")


@pytest.mark.parametrize("options", [{}, {"bounds": (0, 1)}, {"bounds": (0, 1), "adaptive": True}])
def test_an_estimator_is_freed_without_the_garbage_collector(options, rng):
    data = rng.random(50_000)

    def work():
        kde = KDE(data, 0.01, backend="numba", **options)
        kde.pdf(data)
        kde.cdf(data)
        kde.grid()

    work()
    gc.disable()
    tracemalloc.start()
    try:
        work()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < data.nbytes / 2
