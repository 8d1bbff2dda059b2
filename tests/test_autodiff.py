"""The passes that PyTorch and JAX share, on plain arrays and on every backend."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import emulated, run_python

from fastkde import KDE
from fastkde._engine import pinned, tracing
from fastkde._inputs import buffers
from fastkde._model.settings import Settings
from fastkde._statistics.autodiff.gaussian import GaussianPasses
from fastkde._statistics.autodiff.passes import Arguments, Operands
from fastkde._util import cuda
from fastkde._util.arrays import on_device, to_host

slow = pytest.mark.slow
NO_TANGENTS = Arguments()
EVERYTHING = (True,) * 4
THE_POINTS = (True, False, False, False)


def passes_on(backend, bandwidth_ndim=0, rtol=0.0, threads=None):
    settings = Settings(backend=backend, threads=threads)
    return GaussianPasses(
        bandwidth_ndim=bandwidth_ndim, dtype=np.dtype(float), rtol=rtol, settings=settings
    )


def drawn(rng, count, m, n, d, bandwidth_ndim=0):
    root = np.eye(d) + 0.2 * rng.random((count, d, d))
    bandwidths = [root[:, :1, :1], root.diagonal(0, 1, 2)[:, None], root @ root.swapaxes(1, 2)]
    return Arguments(
        points=1e6 + rng.standard_normal((count, m, d)),
        data=1e6 + rng.standard_normal((count, n, d)),
        bandwidth=bandwidths[bandwidth_ndim],
        weights=rng.random((count, n, 1)),
    )


@np.errstate(all="ignore")
def derivatives(passes, given, by_logs, tangents=NO_TANGENTS, is_wanted=EVERYTHING):
    values = passes.values(given, with_slopes=True)
    found = passes.derivative(Operands(given, values, by_logs, tangents), is_wanted)
    return [values, *(each for each in found if each is not None)]


def assert_all_close(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        assert abs(to_host(ours) - theirs).max() <= tolerance * abs(theirs).max()


@pytest.mark.parametrize(
    ("m", "n", "d", "bandwidth_ndim"),
    [
        (21, 35, 37, 0),
        (1, 3, 5, 0),
        pytest.param(17, 9, 1, 0, marks=slow),
        pytest.param(17, 9, 3, 1, marks=slow),
        pytest.param(17, 9, 6, 1, marks=slow),
        pytest.param(17, 9, 2, 2, marks=slow),
        pytest.param(17, 9, 7, 2, marks=slow),
    ],
)
def test_small_problems_agree_with_the_engine(backend, m, n, d, bandwidth_ndim, rng):
    given = drawn(rng, 3, m, n, d, bandwidth_ndim)
    given.weights[:, 0] = 0
    by_logs = rng.standard_normal((3, m, 1))
    by_logs[0] = 0
    with tracing() as steps:
        found = derivatives(passes_on(backend, bandwidth_ndim), given, by_logs)
    assert not steps
    with pinned("reference"):
        expected = derivatives(passes_on("numpy", bandwidth_ndim), given, by_logs)
    assert_all_close(found, expected, 1e-12)


def test_a_slope_on_a_sample_keeps_its_digits(backend, rng):
    data = 3 * rng.standard_normal((1, 20, 16))
    given = Arguments(points=data, data=data, bandwidth=np.full((1, 1, 1), 0.7))
    slopes = passes_on(backend).values(given, with_slopes=True)[0, :, 1:]
    expected = KDE(data[0], 0.7, backend="numpy").log_gradient(data[0])
    np.testing.assert_allclose(slopes, expected, rtol=1e-10)


def test_only_an_unusual_problem_goes_to_the_engine(rng):
    given = drawn(rng, 4, 5, 9, 4)
    given.points[2, 0] = 1e12
    by_logs = np.ones((4, 5, 1))
    with tracing() as steps:
        found = derivatives(passes_on("numpy"), given, by_logs)
    assert sum(len(step.served) for step in steps) == 5 + 9
    with pinned("reference"):
        expected = derivatives(passes_on("numpy"), given, by_logs)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8)


def test_the_bits_do_not_depend_on_the_threads(rng):
    given = drawn(rng, 40, 300, 300, 8)
    by_logs = rng.standard_normal((40, 300, 1))
    alone = derivatives(passes_on("numba", threads=1), given, by_logs)
    shared = derivatives(passes_on("numba", threads=3), given, by_logs)
    assert [each.tobytes() for each in alone] == [each.tobytes() for each in shared]


@slow
def test_only_a_step_that_is_not_tiny_loads_numba_at_once():
    pytest.importorskip("torch")
    run_python("""
        import sys
        import torch
        from fastkde.torch import logpdf

        for n, loads in [(50, False), (512, True)]:
            data = torch.randn(n, 32, requires_grad=True)
            logpdf(data, data, 1.0).sum().backward()
            assert ("numba" in sys.modules) == loads
    """)


def test_a_batch_of_several_chunks_with_shared_data(rng):
    given = drawn(rng, 1, 1, 4000, 8)._replace(bandwidth=rng.uniform(1, 2, (70, 1, 1)))
    found = derivatives(passes_on("numba"), given, np.ones((70, 1, 1)))
    each = [
        derivatives(passes_on("numba"), given._replace(bandwidth=h[None]), np.ones((1, 1, 1)))
        for h in given.bandwidth
    ]
    values, by_points, by_data, by_h, by_weights = map(np.concatenate, zip(*each, strict=True))
    expected = [values, by_points.sum(0), by_data.sum(0), by_h, by_weights.sum(0)]
    assert_all_close(found, expected, 1e-12)


@pytest.mark.parametrize("gap", [0.0, 1e3, 1e7])
def test_second_derivatives_in_clusters_far_apart(gap, rng):
    given = drawn(rng, 1, 40, 2000, 2, bandwidth_ndim=2)
    given.points[:, ::2] += gap
    given.data[:, ::2] += gap
    steps = rng.standard_normal(given.points.shape)
    _, found = derivatives(
        passes_on("numpy", 2), given, np.ones((1, 40, 1)), Arguments(steps), THE_POINTS
    )
    kde = KDE(given.data[0], given.bandwidth[0], weights=given.weights[0, :, 0], backend="numpy")
    points = given.points[0]
    slopes = kde.log_gradient(points)
    hessians = kde.hessian(points) / kde.pdf(points)[:, None, None]
    hessians -= slopes[:, None] * slopes[:, :, None]
    assert_all_close([found], [np.einsum("jkl,jl->jk", hessians, steps[0])], 1e-10)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="no wider float for the oracle")
@pytest.mark.parametrize("distance", [1.0, 1e2, 1e4, 1e6])
def test_hessians_between_two_walls_of_samples_meet_the_stated_tolerance(distance, rng):
    # Both walls count, so the Hessian grows with the distance and rests on tiny differences.
    data = np.column_stack([distance * np.resize([1, -1], 200), rng.standard_normal(200)])
    points = rng.standard_normal((50, 2)) / [distance, 1]
    given = Arguments(points, data, np.ones((1, 1)))
    steps = Arguments(np.tile([1.0, 0.0], (50, 1)))
    _, found = derivatives(passes_on("numpy"), given, np.ones((50, 1)), steps, THE_POINTS)

    offsets = data.astype(np.longdouble) - points[:, None]
    exponents = -np.square(offsets).sum(axis=2, keepdims=True) / 2
    shares = np.exp(exponents - exponents.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    centred = offsets - (shares * offsets).sum(axis=1, keepdims=True)
    expected = (shares * centred * centred[:, :, :1]).sum(axis=1) - steps.points
    sizes = 1 + abs(expected).max(axis=1, keepdims=True)
    assert (abs(found - expected) <= (1e-10 + 1e-15 * distance**2) * sizes).all()


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=slow)])
def test_a_large_problem_takes_its_hessians_from_the_engine(backend, rng):
    given = drawn(rng, 1, 30, 5000, 2)
    given.points[0, :4, 0] += [12, 300, 1e5, 1e12]
    vectors = (rng.standard_normal((1, 30, 1)), Arguments(rng.standard_normal((1, 30, 2))))
    _, found = derivatives(passes_on(backend, rtol=1e-6), given, *vectors, THE_POINTS)
    _, expected = derivatives(passes_on("numpy"), given, *vectors, THE_POINTS)
    assert_all_close([found], [expected], 1e-5)


needs_gpu = pytest.mark.skipif(cuda.fault() is not None, reason="no GPU")


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("bandwidth_ndim", [0, 1, 2])
@pytest.mark.parametrize("method", [None, "all pairs"])
def test_arrays_on_a_gpu_stay_there(bandwidth_ndim, method, rng):
    count = 2 if emulated("cupy") else 20
    given = drawn(rng, count, 5, 9, 2, bandwidth_ndim)
    given = given._replace(points=np.stack([given.points, given.points + 1]))
    given = given._replace(data=np.stack([given.data[:1], given.data[1:2]]))
    tangents = Arguments._make(rng.standard_normal(each.shape) for each in given)
    by_logs = rng.standard_normal((2, count, 5, 1))

    def every_derivative(backend, moved):
        passes = passes_on(backend, bandwidth_ndim)
        arguments = Arguments._make(map(moved, given))
        steps = Arguments._make(map(moved, tangents))
        return [
            *derivatives(passes, arguments, moved(by_logs)),
            *derivatives(passes, arguments, None, steps),
            *derivatives(passes, arguments, moved(by_logs), steps),
        ]

    with pinned(method):
        found = every_derivative("auto", cuda.cupy().asarray)
    assert all(map(on_device, found))
    assert_all_close(found, every_derivative("numpy", np.asarray), 1e-9)


@pytest.mark.gpu
@needs_gpu
def test_a_callback_writes_into_the_buffers_of_a_gpu():
    cupy = cuda.cupy()
    memory = cupy.zeros(3)
    stream = cupy.cuda.Stream()
    buffer = SimpleNamespace(
        __dlpack_device__=memory.__dlpack_device__,
        __cuda_array_interface__=memory.__cuda_array_interface__,
    )
    with buffers.borrowed(SimpleNamespace(stream=stream.ptr), [buffer]) as (array,):
        array[...] = 2
    stream.synchronize()
    assert memory.tolist() == [2, 2, 2]
