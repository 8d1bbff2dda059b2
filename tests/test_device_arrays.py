import pickle

import numpy as np
import pytest
from helpers import METHODS, needs_gpu

from fastkde import KDE, select_bandwidth
from fastkde._engine import pinned
from fastkde._util import cuda

pytestmark = [needs_gpu, pytest.mark.gpu]


@pytest.mark.parametrize("method", METHODS)
def test_arrays_stay_on_the_device(method, rng, monkeypatch):
    cupy, data, weights = cuda.cupy(), rng.standard_normal((5000, 1)), rng.random(5000)
    expected = KDE(data, weights=weights, backend="numpy").pdf(data[:3000:2])
    fetched, get = [0], cupy.ndarray.get
    if getattr(cupy, "ON_CPU", False):  # the real class cannot be patched
        monkeypatch.setattr(
            cupy.ndarray,
            "get",
            lambda array, *rest: fetched.append(array.size) or get(array, *rest),
        )
    with pinned(method):
        kde = KDE(cupy.asarray(data), weights=cupy.asarray(weights))
        found = kde.pdf(cupy.asarray(data)[:3000:2])
        assert kde.explain(found).backend == "cupy"
    assert max(fetched) <= 1024
    np.testing.assert_allclose(found.get(), expected, rtol=1e-6)


@pytest.mark.parametrize("backend", ["auto", "numpy", "numba"])
@pytest.mark.parametrize(
    "options",
    [{}, {"bounds": [(-4, 4), None], "periodic": [0], "adaptive": True}],
    ids=["plain", "all"],
)
def test_every_method_answers_where_its_arguments_live(backend, options, rng):
    cupy, data, weights = cuda.cupy(), rng.standard_normal((40, 2)) * [2, 1], rng.random(40)
    host, device = (
        KDE(xp.asarray(data), weights=weights, backend=backend, **options) for xp in (np, cupy)
    )
    for name in ("pdf", "logpdf", "gradient", "hessian", "log_gradient", "stderr", "cdf"):
        expected = getattr(host, name)(data[:6])
        for kde in (host, device):
            np.testing.assert_allclose(
                getattr(kde, name)(cupy.asarray(data[:6])).get(), expected, rtol=1e-4, atol=1e-7
            )
        np.testing.assert_allclose(getattr(device, name)(data[:6]), expected, rtol=1e-4, atol=1e-7)
    for call in (
        lambda kde: kde.logpdf_loo(),
        lambda kde: kde.grid(6)[1],
        lambda kde: kde.sample(5, 0),
        lambda kde: kde.modes(),
        lambda kde: kde.marginal([1]).ppf([0.3]),
        lambda kde: kde.conditional({0: 0.2}).sample(3, 0),
    ):
        np.testing.assert_allclose(call(device).get(), call(host), rtol=1e-4, atol=1e-4)
    assert device.verify(cupy.asarray(data)) <= 1e-6
    assert isinstance(pickle.loads(pickle.dumps(device)).logpdf_loo(), np.ndarray)


@pytest.mark.parametrize(
    ("method", "d"), [("plugin", 2), ("mlcv", 2), ("lscv", 1), ("sj", 1), ("isj", 1)]
)
def test_selectors(method, d, rng):
    data = rng.standard_normal((80, d))
    np.testing.assert_allclose(
        select_bandwidth(cuda.cupy().asarray(data), method),
        select_bandwidth(data, method),
        rtol=0.01,
    )


def test_the_launcher_refuses_wrong_arrays():
    from fastkde._backends.gpu import programs
    from fastkde._backends.gpu.launcher import launch

    good = cuda.cupy().zeros(8)
    for bad in (good.astype(np.float32), cuda.cupy().zeros(16)[::2], np.zeros(8)):
        with pytest.raises(
            TypeError, match="argument 0 must be a contiguous device array of float64"
        ):
            launch(programs.lattice(1), "filter", (1,), bad, 8, 1, good, 0, 0, 1, 8, 8, good)
