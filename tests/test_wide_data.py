"""Wide data take no d x d matrix unless H is full, and no float64 copy if they are float32."""

import functools
import pickle
import tracemalloc

import numpy as np
import pytest
from helpers import FLOAT32_RTOL, needs_gpu
from scipy.special import logsumexp, softmax

import fastkde
from fastkde import KDE, Kernel
from fastkde._api.access import estimate_of
from fastkde._engine import pinned
from fastkde._util import cuda

HUGE_D = 20_000
FEW = 6  # samples
SMALL_BESIDE_A_MATRIX = HUGE_D**2 / 4  # bytes
BANDWIDTHS = {"scalar": 3.0, "diagonal": np.linspace(2, 4, HUGE_D)}


def with_peak(function, *arguments, **options):
    """The result, and the most bytes that were in use on the way."""
    tracemalloc.start()
    try:
        result = function(*arguments, **options)
        return result, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def lean(function, *arguments, **options):
    result, peak = with_peak(function, *arguments, **options)
    assert peak < SMALL_BESIDE_A_MATRIX
    return result


def log_terms(points, data, h):
    h = np.broadcast_to(h, data.shape[1])
    squares = np.square((points[:, None] - data) / h).sum(axis=2)
    return -squares / 2 - np.log(h * np.sqrt(2 * np.pi)).sum()


@pytest.fixture
def data(rng):
    return rng.standard_normal((FEW, HUGE_D))


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
@pytest.mark.parametrize("form", BANDWIDTHS)
def test_sums_build_no_matrix(form, backend, data):
    h = BANDWIDTHS[form]
    points = (data[:2] + data[2:4]) / 2
    terms = log_terms(points, data, h)
    kde = lean(KDE, data, h, backend=backend)
    np.testing.assert_allclose(lean(kde.logpdf, points), logsumexp(terms, axis=1) - np.log(FEW))
    np.testing.assert_array_equal(lean(kde.pdf, points), 0)

    others = log_terms(data, data, h)
    np.fill_diagonal(others, -np.inf)
    np.testing.assert_allclose(lean(kde.logpdf_loo), logsumexp(others, axis=1) - np.log(FEW - 1))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("form", BANDWIDTHS)
def test_gradients_build_no_matrix(form, backend, data):
    h = BANDWIDTHS[form]
    points = (data[:2] + data[2:4]) / 2
    terms = log_terms(points, data, h)
    kde = KDE(data, h, backend=backend)
    slopes = (softmax(terms, axis=1) @ data - points) / np.square(h)
    np.testing.assert_allclose(lean(kde.log_gradient, points), slopes, atol=1e-6)
    np.testing.assert_array_equal(lean(kde.gradient, points), 0)


@pytest.mark.parametrize(
    "options",
    [
        {"bandwidth": "scott", "form": "scalar"},
        {"bandwidth": "silverman", "form": "diagonal", "weights": np.arange(FEW)},
        {"bandwidth": 3.0, "adaptive": True},
        {"bandwidth": 300.0, "kernel": "epanechnikov"},
        {"bandwidth": 9.0, "kernel": Kernel("triangular", product=True)},
        {"bandwidth": 3.0, "kernel": "exponential"},
    ],
)
def test_other_estimates_build_no_matrix(options, data):
    kde = lean(KDE, data, backend="numpy", **options)
    assert np.isfinite(lean(kde.logpdf, data[1:3])).all()
    assert lean(kde.sample, 2, 0).shape == (2, HUGE_D)


@pytest.mark.parametrize("form", BANDWIDTHS)
def test_draws_and_copies_build_no_matrix(form, data, tmp_path):
    h = BANDWIDTHS[form]
    kde = KDE(data[:1], h, backend="numpy")
    assert np.std((lean(kde.sample, 2, 0) - data[0]) / h) == pytest.approx(1, abs=0.02)
    assert f"d={HUGE_D}" in lean(repr, kde)

    lean(kde.save, tmp_path / "model")
    loaded = lean(fastkde.load, tmp_path / "model")
    unpickled = lean(pickle.loads, lean(pickle.dumps, kde))
    for copy in loaded, unpickled:
        np.testing.assert_array_equal(lean(copy.logpdf, data), kde.logpdf(data))


@pytest.mark.parametrize("form", BANDWIDTHS)
def test_the_drop_in_builds_no_matrix(form, data):
    pytest.importorskip("sklearn")
    from fastkde.compat import KernelDensity

    h = BANDWIDTHS[form]
    model = lean(KernelDensity(bandwidth=h, backend="numpy").fit, data[:1])
    np.testing.assert_allclose(lean(model.score_samples, data), log_terms(data, data[:1], h)[:, 0])
    assert lean(model.sample, 2, 0).shape == (2, HUGE_D)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("form", BANDWIDTHS)
def test_pytorch_builds_no_matrix(form, backend, data):
    torch = pytest.importorskip("torch")
    from fastkde.torch import logpdf

    def gradients(function):
        given = [(data[:2] + data[2:4]) / 2, data, BANDWIDTHS[form]]
        tensors = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in given]
        return torch.autograd.grad(function(*tensors).sum(), tensors)

    def formula(points, samples, h):
        squares = ((points[:, None] - samples) / h).square().sum(2)
        return torch.logsumexp(-squares / 2, 1) - h.expand(HUGE_D).log().sum()

    expected = gradients(formula)
    found = lean(gradients, lambda *tensors: logpdf(*tensors, backend=backend))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)


@pytest.fixture(scope="module")
def embeddings():
    """Large beside the fixed blocks that the sums work in."""
    return np.random.default_rng(0).standard_normal((40_000, 200), np.float32)


@pytest.mark.parametrize(
    "options",
    [{"bandwidth": 0.5}, {"bandwidth": "scott"}, {"bandwidth": "scott", "form": "scalar"}],
)
def test_construction_makes_one_float32_copy(options, embeddings):
    _, peak = with_peak(KDE, embeddings, threads=1, **options)
    assert peak < 1.5 * embeddings.nbytes


def test_a_saved_model_stays_float32(embeddings, tmp_path):
    kde = KDE(embeddings[:500], 0.5)
    kde.save(tmp_path / "model")
    for copy in kde, fastkde.load(tmp_path / "model"):
        assert len(pickle.dumps(copy)) < 1.1 * embeddings[:500].nbytes


@pytest.mark.parametrize(("method", "m"), [(None, 1), ("screen", 50)])
def test_float32_samples_are_summed_without_a_float64_copy(method, m, embeddings):
    points = embeddings[:m] + np.float32(0.25)
    options = {"backend": "numba", "threads": 1, "rtol": 1e-9}
    with pinned(method):
        KDE(embeddings, 0.5, **options).logpdf(points)  # compiles
        found, peak = with_peak(KDE(embeddings, 0.5, **options).logpdf, points)
    assert peak < 1.5 * embeddings.nbytes
    terms = log_terms(points[:1].astype("f8"), embeddings, 0.5)
    assert found[0] == pytest.approx(logsumexp(terms) - np.log(len(embeddings)), rel=1e-6)


def test_float32_points_are_summed_without_a_float64_copy(embeddings):
    kde = KDE(embeddings[:50], 20.0, backend="numba", threads=1)
    kde.logpdf(embeddings[:5000])  # compiles
    _, peak = with_peak(kde.logpdf, embeddings)
    assert peak < 1.5 * embeddings.nbytes


WALLS = [(999.0, 1002.0)] + [(None, None)] * 16
STATISTICS = {
    "H": lambda make, _: make("scott", weights=np.arange(60)).H,
    "default H": lambda make, _: make().H,
    "selected H": lambda make, _: make("mlcv", form="scalar").H,
    "bounds": lambda make, at: make(0.7, bounds=WALLS).logpdf(at),
    "periodic": lambda make, at: make(0.7, bounds=WALLS, periodic=[0]).logpdf(at + 3),
    "log": lambda make, at: make(0.001, log=range(17)).logpdf(at),
    "adaptive": lambda make, at: make(0.7, adaptive=True).logpdf(at),
    "gradient": lambda make, at: make("scott").log_gradient(at),
    "stderr": lambda make, at: make(0.7).stderr(at),
    "cdf": lambda make, at: make(0.7).cdf(at + 2),
    "marginal": lambda make, at: make("scott").marginal([3, 5]).pdf(at[:, :2]),
    "conditional": lambda make, at: make("scott").conditional({0: 1000.1}).logpdf(at[:, 1:]),
}


@pytest.mark.parametrize("statistic", STATISTICS)
def test_no_statistic_computes_in_float32(statistic, rng):
    """So far from 0, one rounding to float32 would show in the fifth digit."""
    singles = (1000 + rng.random((60, 17))).astype("f4")
    points = 1000 + rng.random((3, 17))
    found, expected = (
        STATISTICS[statistic](functools.partial(KDE, data, rtol=1e-10, backend="numpy"), points)
        for data in (singles, singles.astype("f8"))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", ">f4"])
def test_smaller_numbers_are_held_exactly(dtype, rng):
    data = rng.integers(0, 200, (50, 17)).astype(dtype)
    data[0] = 0
    expected = KDE(data.astype("f8"), 40.0, backend="numpy").logpdf(data[:3].astype("f8"))
    found = KDE(data, 40.0, backend="numpy").logpdf(data[:3])
    np.testing.assert_allclose(found, expected, rtol=1e-14)


@needs_gpu
@pytest.mark.gpu
@pytest.mark.parametrize("method", [None, "all pairs", "screen"])
@pytest.mark.parametrize("bandwidth", [0.5, "scott"])
def test_a_gpu_keeps_no_float64_copy(bandwidth, method, rng):
    data = 1000 + rng.standard_normal((300, 40), np.float32)
    points = data[:9] + np.float32(0.25)
    cupy = cuda.cupy()
    kde = KDE(cupy.asarray(data), bandwidth)
    with pinned(method):
        found = kde.logpdf(cupy.asarray(points)).get()
    expected = KDE(data.astype("f8"), bandwidth, backend="numpy").logpdf(points)
    np.testing.assert_allclose(found, expected, rtol=0, atol=FLOAT32_RTOL)
    samples = estimate_of(kde).samples
    assert samples.table.dtype == np.float32
    assert "value" not in vars(samples)
