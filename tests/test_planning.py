"""`explain`, `verify`, and what the planner picks where the choice is plain."""

import numpy as np
import pytest
from helpers import run_python

from fastkde import KDE, Kernel, cuda
from fastkde.summation.engine import Engine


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
def test_explain_sums_nothing(n, m, d, dtype, options, method, arithmetic, rng, monkeypatch):
    monkeypatch.setattr(Engine, "run", None)
    data, points = (rng.standard_normal((count, d)).astype(dtype) for count in (n, m))
    plan = KDE(data, backend="numba", **options).explain(points)
    assert (plan.backend, plan.method, plan.dtype) == ("numba", method, arithmetic)
    assert plan.reason in str(plan)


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


def test_cupy_falls_back_with_one_warning(rng, monkeypatch):
    monkeypatch.setattr(cuda, "installed", lambda: False)
    monkeypatch.setattr(cuda, "fault", cuda.fault.__wrapped__)
    data = rng.standard_normal((50, 2))
    with pytest.warns(RuntimeWarning, match=r"CuPy is not installed.*fastkde-engine\[cuda12\]") as caught:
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
    data, points = (rng.standard_normal((30_000, 2)), np.vstack([2 * rng.standard_normal((9000, 2)), [np.nan, 0]]))
    loose, tight = (KDE(data, kernel=kernel, backend="numba", rtol=rtol).verify(points) for rtol in (1e-2, 1e-9))
    assert tight <= 1e-9 < loose <= 1e-2
