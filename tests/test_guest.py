"""Living inside other programs: memory, interrupts, threads, forks and start-up."""

import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import METHODS, run_python

import fastkde
from fastkde import KDE
from fastkde.summation.planner import forcing

JOB = """
        import os, sys, threading, numpy as np, fastkde
        x = np.random.default_rng(0).standard_normal((20_000, 2))
        def job(points=x, **options):
            return fastkde.KDE(x, backend="numba", **options).pdf(points)
"""
posix_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and CPU affinity")


@pytest.mark.parametrize(("backend", "method", "n"), [("numpy", None, 3000), *(("numba", m, 30_000) for m in METHODS)])
def test_memory_is_linear(backend, method, n, rng):
    data = rng.standard_normal((n, 2))
    with forcing(method):
        KDE(data, backend=backend).pdf(data[:2000])
        tracemalloc.start()
        KDE(data, backend=backend).pdf(data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20 * data.nbytes + 8 * 2**20 < n * n * 8 / 5


def test_data_larger_than_the_memory_go_in_parts(compiled, rng, monkeypatch):
    data, weights = (rng.standard_normal((700, 2)), rng.random(700) * np.repeat([0, 1e-300, 1e300], [240, 240, 220]))
    reference, kde = (KDE(data, 0.3, weights=weights, backend=name) for name in ("numpy", compiled))
    backend = type(kde._estimate.summation().engine.compiled_backend())
    sizes, original = [], backend.sum_pairs
    monkeypatch.setattr(backend, "free_bytes", lambda _: 150_000)
    monkeypatch.setattr(backend, "sum_pairs", lambda *given: sizes.append(given[3].stop) or original(*given))
    with forcing("all pairs"):
        np.testing.assert_allclose(kde.pdf(data), reference.pdf(data), rtol=1e-6)
        np.testing.assert_allclose(kde.logpdf_loo(), reference.logpdf_loo(), atol=1e-6)
    assert 0 < max(sizes) < 250


@posix_only
@pytest.mark.parametrize(("backend", "d", "rtol"), [("numpy", 2, 0), ("numba", 2, 0), ("numba", 5, 1e-6)])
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
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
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
    with forcing(method):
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
    assert ("data saved" in first, "data saved" in second, "data loaded" in second) == (True, False, True)


def test_an_install_with_nowhere_to_write(tmp_path):
    """Files stand where the cache folders would go, which stops even a user whom permissions do not."""
    shutil.copytree(Path(fastkde.__file__).parent, tmp_path / "fastkde", ignore=shutil.ignore_patterns("__pycache__"))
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
        from fastkde.summation.planner import forcing
        wide = np.random.default_rng(1).standard_normal((999, 12)).astype("f4")
        for method, data in [("lattice", x), ("pruned tiles", x), ("all pairs", wide)]:
            with forcing(method):
                assert fastkde.KDE(data, backend="numba").verify(data[:500] * 1.5) < (1e-6 if data is x else 1e-4)
    """
    )
    run_python(code, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+sse4.2")
