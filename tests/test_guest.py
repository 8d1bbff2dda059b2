"""Living inside other programs: memory, interrupts, threads, forks and start-up."""

import gc
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import METHODS, run_python

import fastkde
from fastkde import KDE
from fastkde._backends.cpu import threads
from fastkde._engine import pinned
from fastkde._util import limits

JOB = """
        import os, sys, threading, numpy as np, fastkde
        x = np.random.default_rng(0).standard_normal((20_000, 2))
        def job(points=x, **options):
            return fastkde.KDE(x, backend="numba", **options).pdf(points)
"""
posix_only = pytest.mark.skipif(
    sys.platform != "linux", reason="needs fork, signals and CPU affinity"
)


@pytest.mark.parametrize(
    ("backend", "method", "n"), [("numpy", None, 3000), *(("numba", m, 30_000) for m in METHODS)]
)
def test_memory_is_linear(backend, method, n, rng):
    data = rng.standard_normal((n, 2))
    with pinned(method):
        KDE(data, backend=backend).pdf(data[:2000])
        tracemalloc.start()
        KDE(data, backend=backend).pdf(data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20 * data.nbytes + 8 * 2**20 < n * n * 8 / 5


def test_data_larger_than_the_memory_go_in_parts(compiled, rng, monkeypatch):
    data, weights = (
        rng.standard_normal((700, 2)),
        rng.random(700) * np.repeat([0, 1e-300, 1e300], [240, 240, 220]),
    )
    reference, kde = (KDE(data, 0.3, weights=weights, backend=name) for name in ("numpy", compiled))
    backend = type(kde._estimate.summation().engine.compiled_backend())
    sizes, original = [], backend.sum_pairs
    monkeypatch.setattr(backend, "free_bytes", lambda _: 150_000)
    monkeypatch.setattr(
        backend, "sum_pairs", lambda *given: sizes.append(given[3].stop) or original(*given)
    )
    with pinned("all pairs"):
        np.testing.assert_allclose(kde.pdf(data), reference.pdf(data), rtol=1e-6)
        np.testing.assert_allclose(kde.logpdf_loo(), reference.logpdf_loo(), atol=1e-6)
    assert 0 < max(sizes) < 250


@posix_only
@pytest.mark.parametrize(
    ("backend", "d", "rtol"), [("numpy", 2, 0), ("numba", 2, 0), ("numba", 5, 1e-6)]
)
def test_ctrl_c_stops_a_long_call(backend, d, rtol):
    code = f"""
import signal, numpy as np, fastkde
signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.random.default_rng(0).standard_normal((10**6, {d}))
kde = fastkde.KDE(x, backend="{backend}", rtol={rtol})
kde.pdf(x[: 1 if "{backend}" == "numpy" else 4000])
try:
    print(flush=True)
    kde.pdf(x)
except KeyboardInterrupt:
    print("stopped", flush=True)
"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(0.7)
            process.send_signal(signal.SIGINT)
            # Undisturbed, each of these calls takes far longer. The benchmarks time the delay itself.
            assert process.communicate(timeout=15)[0] == "stopped\n"
        finally:
            process.kill()


@pytest.mark.parametrize("method", METHODS)
def test_progress(backend, method, rng, capsys):
    data = rng.standard_normal((200, 1))
    with pinned(method):
        KDE(data, backend=backend).pdf(data)
        assert capsys.readouterr() == ("", "")
        KDE(data, backend=backend, progress=True).pdf(data)
    assert capsys.readouterr().err.endswith("100%\n")


def test_one_estimator_serves_many_threads():
    run_python(
        JOB
        + """
        from concurrent.futures import ThreadPoolExecutor
        batches = [x[:size] for size in (1, 40, 20_000, 3000, 7) * 6]
        kde = fastkde.KDE(x, backend="numba")
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(kde.pdf, batches))
        assert all(np.array_equal(found, job(batch)) for found, batch in zip(results, batches))
    """
    )


@posix_only
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_children_work_after_the_parent_has_computed(start):
    run_python(
        JOB
        + f"""
        import multiprocessing
        kde = fastkde.KDE(x, backend="numba", rtol=0, threads=2)
        expected = kde.pdf(x[:2000])
        with multiprocessing.get_context("{start}").Pool(1) as pool:
            assert np.array_equal(pool.apply_async(kde.pdf, [x[:2000]]).get(60), expected)
    """
    )


@posix_only
@pytest.mark.parametrize(
    ("before", "options", "environment", "workers"),
    [
        ("pass", "threads=3", {}, 3),
        ("pass", "threads=1", {}, 0),
        ("pass", "", {"NUMBA_NUM_THREADS": "1"}, 0),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", "", {}, 0),
    ],
)
def test_thread_limits(before, options, environment, workers):
    code = (
        JOB
        + f"""
        {before}
        job(rtol=0, {options})
        print(threading.active_count() - 1)
    """
    )
    assert int(run_python(code, **environment)) == workers


@pytest.mark.parametrize("setting", ["", " ", "many", "1.5"])
def test_a_thread_count_that_is_no_number_is_ignored(setting, monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    cores = threads.usable_cores()
    monkeypatch.setenv("NUMBA_NUM_THREADS", setting)
    assert threads.usable_cores() == cores


@pytest.mark.parametrize(
    ("quota", "cores"), [(0.2, 1), (2.0, 2), (2.5, 3), (100.0, 64), (math.inf, 64)]
)
def test_a_cpu_quota_caps_the_threads(quota, cores, monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(limits, "cpu_quota", lambda: quota)
    assert threads.usable_cores() == cores


VERSION_1_GROUPS = "5:memory:/docker/abc\n4:cpuset:/\n3:cpu,cpuacct:/docker/abc\n0::/\n"


@pytest.mark.parametrize(
    ("groups", "files", "cores", "memory"),
    [
        pytest.param(
            "0::/\n", {"cpu.max": "150000 100000", "memory.max": "4096"}, 1.5, 4096, id="container"
        ),
        pytest.param(
            "0::/\n",
            {"cpu.max": "max 100000", "memory.max": "max"},
            math.inf,
            math.inf,
            id="no limits",
        ),
        pytest.param(
            "0::/job/step\n",
            {
                "job/cpu.max": "200000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "8192",
                "job/step/memory.max": "4096",
                "other/memory.max": "1024",
            },
            2,
            4096,
            id="nested groups",
        ),
        pytest.param(
            VERSION_1_GROUPS,
            {
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "64",
            },
            0.5,
            64,
            id="version 1, in a container",
        ),
        pytest.param(
            VERSION_1_GROUPS,
            {
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/docker/memory.limit_in_bytes": "64",
            },
            math.inf,
            64,
            id="version 1, on the host",
        ),
        pytest.param(None, {}, math.inf, math.inf, id="not Linux"),
    ],
)
def test_limits_are_read_from_control_groups(groups, files, cores, memory, tmp_path):
    contents = {f"sys/fs/cgroup/{name}": text + "\n" for name, text in files.items()}
    if groups:
        contents["proc/self/cgroup"] = groups
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits.cpu_quota(tmp_path) == cores
    assert limits.memory_limit(tmp_path) == memory


def test_a_grid_beyond_the_memory_limit_is_refused(rng, monkeypatch):
    kde = KDE(rng.standard_normal((10, 2)))
    monkeypatch.setattr(limits, "memory_limit", lambda: 2**22)
    kde.grid(64)
    with pytest.raises(ValueError, match="does not fit"):
        kde.grid(1024)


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
        print(sorted({"numba", "cupy", "torch", "scipy.stats", "duckdb", "matplotlib"} & set(sys.modules)))
    """
    assert run_python(code) == "[]\n"


def test_a_second_process_loads_compiled_loops_from_disk(tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    first, second = (run_python(JOB + "        job(x[:3])", **environment) for _ in range(2))
    assert ("data saved" in first, "data saved" in second, "data loaded" in second) == (
        True,
        False,
        True,
    )


def test_an_install_with_nowhere_to_write(tmp_path):
    """Files stand where the cache folders would go, which stops even a user whom permissions do not."""
    shutil.copytree(
        Path(fastkde.__file__).parent,
        tmp_path / "fastkde",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    (blocked := tmp_path / "fastkde/backends/cpu/__pycache__").touch()
    code = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r})"
        + JOB.replace("\n        ", "\n")
        + "print(fastkde.__file__, job(x[:3]).min() > 0)"
    )
    printed = run_python(code, HOME=str(blocked), XDG_CACHE_HOME=str(blocked), NUMBA_CACHE_DIR="")
    assert printed.split() == [str(tmp_path / "fastkde/__init__.py"), "True"]


def test_cpus_without_avx512():
    if "avx2" not in Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else True:
        pytest.skip("needs an x86 CPU with AVX2")
    code = (
        JOB
        + """
        from fastkde._engine import pinned
        wide = np.random.default_rng(1).standard_normal((999, 12)).astype("f4")
        for method, data in [("lattice", x), ("pruned tiles", x), ("all pairs", wide)]:
            with pinned(method):
                assert fastkde.KDE(data, backend="numba").verify(data[:500] * 1.5) < (1e-6 if data is x else 1e-4)
    """
    )
    run_python(
        code,
        NUMBA_CPU_NAME="haswell",
        NUMBA_CPU_FEATURES="+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+sse4.2",
    )


def test_numba_with_avx_switched_off():
    """Numba does this by itself on some virtual machines, whatever features the CPU reports."""
    run_python(
        JOB + "        assert fastkde.KDE(x[:999], backend='numba').verify(x[:50]) < 1e-6",
        NUMBA_ENABLE_AVX="0",
    )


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
