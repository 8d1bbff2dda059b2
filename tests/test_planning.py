"""`explain`, `verify`, and what the planner picks where the choice is plain."""

import functools
import itertools
import os
from unittest.mock import MagicMock

import numpy as np
import pytest
from helpers import needs_gpu, random_matrix, run_python

from fastkde import KDE, Kernel
from fastkde._backends import cpu
from fastkde._engine import Engine, devices, tracing
from fastkde._engine.allowance import NumpyAllowance
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import BoxesJob, PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import as_kernel
from fastkde._model.settings import Settings
from fastkde._util import cuda


@pytest.fixture
def nothing_compiled(monkeypatch):
    """The policy of "auto" as a new process has it."""
    monkeypatch.setattr(devices, "allowance", NumpyAllowance())


def engine_of(data, H, kernel="gaussian"):
    spec = as_kernel(kernel).spec(data.shape[1])
    return Engine(KernelSum(Coordinates(data), BandwidthMatrix.of_matrix(H), spec), Settings())


@pytest.mark.parametrize(
    ("n", "m", "d", "dtype", "options", "method", "arithmetic"),
    [
        (10**5, 10**5, 2, "f8", {}, "lattice", "f8"),
        (10**5, 10**5, 2, "f8", {"rtol": 0}, "all pairs", "f8"),
        (10**5, 10**5, 2, "f8", {"kernel": "epanechnikov"}, "pruned tiles", "f8"),
        (10**5, 10**5, 4, "f4", {}, "pruned tiles", "f4"),
        (10**5, 10**5, 2, "f8", {"bandwidth": 1e-4}, "pruned tiles", "f8"),
        (10**5, 3, 2, "f8", {}, "all pairs", "f8"),
        (10**4, 10**4, 30, "f4", {}, "all pairs", "f4"),
        (100, 10, 2, "f4", {}, "all pairs", "f8"),
    ],
)
def test_explain_sums_nothing(n, m, d, dtype, options, method, arithmetic, rng):
    data = rng.standard_normal((n, d)).astype(dtype)
    points = rng.standard_normal((m, d)).astype(dtype)
    with tracing() as steps:
        plan = KDE(data, backend="numba", **options).explain(points)
    assert steps == []
    assert (plan.backend, plan.method, plan.dtype) == ("numba", method, arithmetic)
    assert plan.reason in str(plan)


@pytest.mark.parametrize(("n", "m"), [(50, 5), (30_000, 3), (30_000, 30_000)])
def test_explain_tells_what_then_runs(n, m, rng):
    kde = KDE(rng.standard_normal((n, 2)), backend="numba")
    points = rng.standard_normal((m, 2))
    plan = kde.explain(points)
    with tracing() as steps:
        kde.pdf(points)
    first = steps[0]
    assert (plan.backend, plan.method, plan.dtype) == (first.backend, first.family, first.dtype)


def test_explain_names_the_variant_in_its_reason(rng):
    data = rng.standard_normal((10**5, 2))
    plan = KDE(data, adaptive=rng.uniform(1, 2, len(data)), backend="numba").explain(data)
    assert plan.method == "lattice"
    assert "estimated adaptive lattice" in plan.reason


@pytest.mark.parametrize(
    ("n", "size", "method"),
    [(100, 1024, "grid nodes"), (3000, 512, "bins"), (5000, 256, "bins"), (10**6, 1024, "bins")],
)
def test_bins_are_chosen_only_where_they_gain(n, size, method, rng):
    kde = KDE(rng.standard_normal(n), backend="numba")
    with tracing() as steps:
        kde.grid(size)
    assert steps[0].method == method


def test_explain_takes_atol_in_the_densitys_units(rng):
    kde = KDE(1e4 * rng.standard_normal((20_000, 2)), atol=1e-12, backend="numba")
    points = 3e5 * rng.standard_normal((20_000, 2))
    with tracing() as steps:
        kde.pdf(points)
    assert kde.explain(points).method == steps[0].family


def test_auto_compiles_only_once_numpy_has_cost_as_much():
    printed = run_python("""
        import sys, numpy as np, fastkde
        x = np.random.default_rng(0).standard_normal((1000, 2))
        kde = fastkde.KDE(x)
        for _ in range(200):
            told = kde.explain(x).backend
            kde.pdf(x)
            print(told, "numba" in sys.modules)
    """).splitlines()
    assert (printed[0], printed[-1]) == ("numpy False", "numba True")
    assert set(printed) == {printed[0], printed[-1]}


def test_auto_counts_the_time_that_numpy_really_takes(rng, monkeypatch):
    ticks = itertools.count(step=0.2)
    monkeypatch.setattr(devices, "allowance", NumpyAllowance(clock=lambda: next(ticks)))
    data = rng.standard_normal((10, 2))
    kde = KDE(data)
    for _ in range(3):
        KDE(data, backend="numpy").pdf(data)  # was asked for, so it is no reason to compile
        assert kde.explain(data).backend == "numpy"
        kde.pdf(data)
    assert kde.explain(data).backend == "numba"
    assert KDE(data, kernel="epanechnikov").explain(data).backend == "numpy"


@pytest.mark.usefixtures("nothing_compiled")
@pytest.mark.parametrize(
    ("n", "d", "kernel", "orders"),
    [
        (2000, 64, "gaussian", ()),
        (400, 768, "gaussian", ()),
        (2000, 16, Kernel("triweight", product=True), ()),
        (3000, 2, "gaussian", (0, 1)),
        (100, 64, "gaussian", (0, 1, 2)),
        (500, 8, "gaussian", (4,)),
    ],
)
def test_auto_sends_a_long_first_call_to_numba(n, d, kernel, orders, rng):
    """Each of these takes a second or more on NumPy."""
    data = rng.standard_normal((n, d))
    engine = engine_of(data, random_matrix(rng, d), kernel)
    job = PointsJob(Coordinates(data), 1e-6, derivatives=orders)
    assert engine.explain(job).backend == "numba"
    assert engine.explain(job[:2]).backend == "numpy"


@pytest.mark.usefixtures("nothing_compiled")
@pytest.mark.parametrize(("n", "d", "correlation"), [(6000, 1, 0), (1500, 2, 0.5), (700, 3, 0.5)])
def test_auto_sends_a_long_first_cdf_to_numba(n, d, correlation, rng):
    data = rng.standard_normal((n, d))
    engine = engine_of(data, np.eye(d) + correlation)
    assert engine.explain(BoxesJob(data.T - 1, data.T, 1e-6, images_per_axis=1)).backend == "numba"
    assert (
        engine.explain(BoxesJob(data[:2].T - 1, data[:2].T, 1e-6, images_per_axis=1)).backend
        == "numpy"
    )


@pytest.mark.usefixtures("nothing_compiled")
def test_auto_counts_the_images_of_a_box(rng):
    data = rng.random((1000, 2))
    with tracing() as steps:
        KDE(data, 0.5).cdf(data)
        KDE(data, 0.5, bounds=[(0, 1), (0, 1)]).cdf(data)
    assert [step.backend for step in steps if step.depth == 0] == ["numpy", "numba"]


def test_without_a_compiler_every_method_runs_on_numpy():
    code = """
        import warnings, numpy as np
        from fastkde import KDE
        from fastkde import select_bandwidth
        from fastkde._engine import allowance, devices
        warnings.simplefilter("error")
        devices.allowance = allowance.NumpyAllowance(seconds=0)  # even these jobs want Numba
        x = np.random.default_rng(0).random((150, 2))

        def answers(backend):
            plane = KDE(x, 0.1, kernel="biweight", backend=backend)
            line = KDE(x[:, 0], "plugin", backend=backend)
            square = [(0, 1), (0, 1)]
            walled = KDE(x, 0.2, kernel="epanechnikov", bounds=square, backend=backend)
            adaptive = KDE(x, "lscv", adaptive=True, backend=backend)
            return [
                plane.pdf(x),
                plane.gradient(x),
                plane.grid(20)[-1],
                line.logpdf(x[:, 0]),
                line.grid(200)[-1],
                line.cdf(x[:, 0]),
                line.ppf([0.3]),
                walled.stderr(x),
                adaptive.logpdf_loo(),
                adaptive.cdf(x),
            ]

        for found, exact in zip(answers("auto"), answers("numpy")):
            np.testing.assert_allclose(found, exact, rtol=1e-6)
        print(KDE(x).explain(x))
    """
    printed = run_python(code, NUMBA_DISABLE_JIT="1", NUMBA_NUM_THREADS="")
    assert printed.startswith("all pairs on numpy")
    assert "NUMBA_DISABLE_JIT" in printed


def test_numba_falls_back_with_one_warning(rng, monkeypatch):
    monkeypatch.setattr(cpu, "fault", lambda: "Numba is broken.")
    data = rng.standard_normal((50, 2))
    with pytest.warns(RuntimeWarning, match="falls back to NumPy: Numba is broken") as caught:
        kde = KDE(data, backend="numba")
    assert [warning.filename for warning in caught] == [__file__]
    np.testing.assert_array_equal(kde.pdf(data), KDE(data, backend="numpy").pdf(data))
    assert kde.explain(data).backend == "numpy"


def test_auto_warns_before_a_long_job_that_numba_cannot_take(rng, monkeypatch):
    monkeypatch.setattr(cpu, "fault", lambda: "Numba is broken.")
    data = rng.standard_normal(50_000)
    # Warnings are errors here, so the job never starts.
    with pytest.raises(RuntimeWarning, match="Numba is broken"):
        KDE(data).pdf(data)


def test_a_numba_that_cannot_be_imported_is_named_as_the_cause():
    code = """
        import fastkde
        kde = fastkde.KDE([0, 1], backend="numba")
        kde.pdf([0])
        print(kde.explain([0]))
    """
    assert "Numba cannot be imported (ValueError" in run_python(code, NUMBA_NUM_THREADS="0")


@pytest.mark.parametrize(
    ("capability", "nvrtc", "cause"),
    [
        ("52", 12, "5.2, and fastkde needs 6.0"),
        ("52", 13, "5.2, and fastkde needs 6.0"),
        ("61", 13, "fastkde-engine[cuda12]"),
        ("70", 13, "CUDA 13 cannot compile"),
        ("60", 12, None),
        ("70", 12, None),
        ("75", 13, None),
        ("120", 13, None),
    ],
)
def test_a_gpu_that_is_too_old_is_named_as_the_cause(capability, nvrtc, cause, monkeypatch):
    cupy = MagicMock()
    cupy.cuda.Device().compute_capability = capability
    cupy.cuda.nvrtc.getVersion.return_value = (nvrtc, 0)
    monkeypatch.setattr(cuda, "cupy", lambda: cupy)
    monkeypatch.setattr(cuda, "installed", lambda: True)
    monkeypatch.setattr(cuda, "fault", functools.cache(cuda.fault.__wrapped__))
    if cause is None:
        assert cuda.fault() is None
        return
    with pytest.warns(RuntimeWarning, match="falls back to the CPU"):
        plan = KDE([0.0, 1.0], backend="cupy").explain([0.5])
    assert plan.backend == "numba"
    assert cause in plan.reason


def test_cupy_falls_back_with_one_warning(rng, monkeypatch):
    monkeypatch.setattr(cuda, "installed", lambda: False)
    monkeypatch.setattr(cuda, "fault", functools.cache(cuda.fault.__wrapped__))
    data = rng.standard_normal((50, 2))
    with pytest.warns(
        RuntimeWarning, match=r"CuPy is not installed.*fastkde-engine\[cuda12\]"
    ) as caught:
        kde = KDE(data, backend="cupy")
    assert [warning.filename for warning in caught] == [__file__]
    assert kde.verify(data) <= 1e-6
    assert kde.explain(data).backend == "numba"
    assert "not installed" in kde.explain(data).reason


def test_a_broken_cupy_is_named_as_the_cause(tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('libcuda.so.1 is missing')")
    code = "import fastkde; print(fastkde.KDE([0, 1], backend='cupy').explain([0]))"
    assert "libcuda.so.1 is missing" in run_python(code, PYTHONPATH=str(tmp_path))


@pytest.mark.parametrize("kernel", ["gaussian", Kernel("gaussian", vanishing_moments=3)])
def test_verify_measures_the_error(kernel, rng):
    data = rng.standard_normal((30_000, 2))
    points = np.vstack([2 * rng.standard_normal((9000, 2)), [np.nan, 0]])
    loose = KDE(data, kernel=kernel, backend="numba", rtol=1e-2).verify(points)
    tight = KDE(data, kernel=kernel, backend="numba", rtol=1e-9).verify(points)
    assert tight <= 1e-9 < loose <= 1e-2


@needs_gpu
@pytest.mark.gpu
def test_auto_moves_a_host_job_to_the_gpu_once_cuda_is_running():
    code = """
        import numpy as np
        from fastkde import KDE
        data = np.random.default_rng(0).standard_normal((10**6, 2))
        KDE(data[:10], backend="numba").pdf(data[:10])
        kde = KDE(data, threads=16)
        print(kde.explain(data).backend)
        KDE(data[:10], backend="cupy")
        print(kde.explain(data).backend, KDE(data[:1000]).explain(data[:1000]).backend)
    """
    printed = run_python(code, CUDA_ON_CPU_MULTIPROCESSORS="132")  # as on an H200
    assert printed.split() == ["numba", "cupy", "numba"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_take_cuda_for_running():
    printed = run_python("""
        import os
        from unittest.mock import MagicMock
        from fastkde._util import cuda
        cupy = MagicMock()
        cupy.cuda.Device().compute_capability = "90"
        cuda.cupy = lambda: cupy
        cuda.installed = lambda: True
        assert cuda.fault() is None
        if os.fork():
            os.wait()
        print(cuda.running(), flush=True)
    """)
    assert printed.split() == ["False", "True"]
