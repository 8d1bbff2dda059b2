"""Arrays on a GPU go in, and results come back where the arguments live."""

import pickle

import numpy as np
import pytest
from helpers import methods_for, needs_gpu, sizes_fetched_from_now
from numpy.testing import assert_allclose

from fastkde import KDE, select_bandwidth
from fastkde._backends.gpu import lattice_programs
from fastkde._engine import pinned
from fastkde._util import cuda

pytestmark = [needs_gpu, pytest.mark.gpu]


@pytest.fixture
def cupy():
    return cuda.cupy()


@pytest.mark.parametrize("method", methods_for(1))
def test_arrays_stay_on_the_device(method, cupy, rng, monkeypatch):
    data = rng.standard_normal((5000, 1))
    weights = rng.random(5000)
    expected = KDE(data, "scott", weights=weights, backend="numpy").pdf(data[:3000:2])
    fetched_sizes = sizes_fetched_from_now(monkeypatch)
    kde = KDE(cupy.asarray(data), "scott", weights=cupy.asarray(weights))
    with pinned(method):
        found = kde.pdf(cupy.asarray(data)[:3000:2])
        assert kde.explain(found).backend == "cupy"
    assert max(fetched_sizes, default=0) <= 1100  # a survey's record
    assert_allclose(found.get(), expected, rtol=1e-6)


@pytest.mark.parametrize("backend", ["auto", "numpy", "numba"])
@pytest.mark.parametrize(
    "options",
    [{}, {"bounds": [(-4, 4), None], "periodic": [0], "adaptive": True}],
    ids=["plain", "all"],
)
def test_every_method_answers_where_its_arguments_live(backend, options, cupy, rng):
    data = rng.standard_normal((40, 2)) * [2, 1]
    weights = rng.random(40)
    host = KDE(data, weights=weights, backend=backend, **options)
    device = KDE(cupy.asarray(data), weights=weights, backend=backend, **options)

    points = data[:6]
    for name in ("pdf", "logpdf", "gradient", "hessian", "log_gradient", "stderr", "cdf"):
        expected = getattr(host, name)(points)
        for kde in (host, device):
            found = getattr(kde, name)(cupy.asarray(points))
            assert_allclose(found.get(), expected, rtol=1e-4, atol=1e-7)
        assert_allclose(getattr(device, name)(points), expected, rtol=1e-4, atol=1e-7)

    for call in (
        lambda kde: kde.logpdf_loo(),
        lambda kde: kde.grid(6)[1],
        lambda kde: kde.modes(),
        lambda kde: kde.marginal([1]).ppf([0.3]),
        lambda kde: kde.conditional({0: 0.2}).ppf([0.3]),
    ):
        assert_allclose(call(device).get(), call(host), rtol=1e-4, atol=1e-4)
    assert device.sample(5, 0).get().shape == (5, 2)
    assert device.conditional({0: 0.2}).sample(3, 0).get().shape == (3, 1)
    assert device.verify(cupy.asarray(data)) <= 1e-6
    assert isinstance(pickle.loads(pickle.dumps(device)).logpdf_loo(), np.ndarray)


@pytest.mark.parametrize(
    ("method", "d"), [("plugin", 2), ("mlcv", 2), ("lscv", 1), ("sj", 1), ("isj", 1)]
)
def test_selectors(method, d, cupy, rng):
    data = rng.standard_normal((80, d))
    on_device = select_bandwidth(cupy.asarray(data), method)
    assert_allclose(on_device, select_bandwidth(data, method), rtol=0.01)


def launch_filter(**changes):
    from fastkde._backends.gpu.launcher import launch  # which imports CuPy

    array = cuda.cupy().zeros(8)
    arguments = {
        "source": array,
        "length": 8,
        "inner": 1,
        "taps": array,
        "table_width": 0,
        "radius": 0,
        "first": 0,
        "step": 1,
        "outputs": 8,
        "size": 8,
        "target": array,
    }
    launch(lattice_programs.lattice(1), "filter", (1,), **arguments | changes)


def test_the_launcher_refuses_wrong_arrays(cupy):
    for wrong in (cupy.zeros(8, np.float32), cupy.zeros(16)[::2], np.zeros(8)):
        with pytest.raises(TypeError, match="source must be a contiguous device array of float64"):
            launch_filter(source=wrong)


def test_the_launcher_refuses_wrong_names():
    with pytest.raises(TypeError, match=r"unknown arguments \['half'\]"):
        launch_filter(half=0)
