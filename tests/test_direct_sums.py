"""What surrounds a direct sum's loop: the shortcut on a GPU, merging, and the check of rounding."""

import math

import numpy as np
import pytest
from helpers import (
    FLOAT32_RTOL,
    assert_logs_close,
    assert_meets_rules,
    log_peak,
    needs_gpu,
    random_matrix,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from fastkde import KDE, Kernel
from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.pair_loops import PairLoopSpec, Sources, Targets
from fastkde._engine import pinned, timing_tasks, tracing
from fastkde._methods.direct import operands, precision
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import LogSum
from fastkde._tuning import backends as tuning
from fastkde._util import cuda


def on_a_gpu(test):
    return needs_gpu(pytest.mark.gpu(test))


@pytest.fixture
def cupy():
    return cuda.cupy()


@pytest.fixture
def gpu(cupy):
    from fastkde._backends.gpu.backend import CupyBackend  # which imports CuPy

    return CupyBackend(cupy.cuda.Device().id)


def loop_for(kernel, d, distance, dtype):
    return PairLoopSpec(
        kernel=Kernel(kernel).spec(d), d=d, distance=distance, dtype=np.dtype(dtype), exp_error=1e-8
    )


@on_a_gpu
@pytest.mark.parametrize(
    ("kernel", "d", "n", "m"),
    [("gaussian", 2, 1500, 150), ("exponential", 1, 9000, 3), ("gaussian", 17, 70, 60)],
)
def test_device_arrays_take_the_shortcut(kernel, d, n, m, cupy, rng):
    data = 1e6 + rng.standard_normal((n, d))
    points = 1e6 + 30 * rng.standard_normal((m, d)) * rng.random((m, 1)) ** 4
    options = {"kernel": kernel, "weights": rng.random(n) ** 50, "rtol": 0}
    H = random_matrix(rng, d, 0.3)
    reference = KDE(data, H, backend="numpy", **options)
    kde = KDE(cupy.asarray(data), H, **options)
    with tracing() as steps:
        logs = kde.logpdf(cupy.asarray(points))
        values = kde.pdf(cupy.asarray(points))
    assert [(step.method, step.backend) for step in steps] == 2 * [("shortcut", "cupy")]
    assert kde.explain(cupy.asarray(points)).backend == "cupy"
    assert_logs_close(logs.get(), reference.logpdf(points), 0, log_peak(reference, kernel))
    assert_allclose(values.get(), np.exp(logs.get()), atol=1e-300)


@on_a_gpu
@pytest.mark.parametrize("bandwidth", [0.5, [[1, 0.5], [0.5, 1]]], ids=["diagonal", "full"])
@pytest.mark.parametrize("special", [np.nan, -np.nan, np.inf, -np.inf, 1e200])
def test_the_shortcut_leaves_special_points_to_the_planner(special, bandwidth, cupy, rng):
    data = rng.standard_normal((100, 2))
    points = rng.standard_normal((60, 2))
    points[37, 1] = special
    with tracing() as steps:
        found = KDE(cupy.asarray(data), bandwidth).logpdf(cupy.asarray(points))
    assert "shortcut" not in [step.method for step in steps]
    assert_allclose(found.get(), KDE(data, bandwidth, backend="numpy").logpdf(points), rtol=1e-6)


@on_a_gpu
def test_the_shortcut_leaves_long_sums_to_the_fast_loops(cupy, rng):
    data = cupy.asarray(rng.standard_normal((20_000, 16)).astype(np.float32))
    assert KDE(data, "scott").explain(data).dtype == np.float32


@on_a_gpu
@pytest.mark.parametrize(("count", "m"), [(1, 130), (9, 70), (100, 11), (3000, 2)])
@pytest.mark.parametrize("moments", [0, 3])
def test_partial_sums_merge(count, m, moments, cupy, rng):
    from fastkde._backends.gpu.finishing import merged_sums  # which imports CuPy

    partials = rng.random((count, 2 + moments, m))
    partials[:, 0] = rng.integers(-5010, -5000, (count, m))
    partials[1::3] = 0
    partials[1::3, 0] = -1.79e308  # they met no sample
    points = rng.standard_normal((m, 3))
    targets = Targets(cupy.asarray(points), cupy.empty(0), cupy.empty(0), log_per_norm=-0.5)
    found = merged_sums(cupy.asarray(partials), targets).log().get()

    totals = partials[:, 2:] if moments else partials[:, 1:]
    expected = logsumexp(partials[:, :1] * math.log(2), b=totals, axis=0)
    expected -= 0.5 * (points**2).sum(axis=1)
    assert_allclose(found.reshape(m, -1), expected.T, rtol=1e-15)


@on_a_gpu
@pytest.mark.parametrize(
    "loop",
    [
        loop_for("gaussian", 2, "difference", "f4"),
        loop_for("gaussian", 20, "tensor", "f4"),
        loop_for("gaussian", 9, "expanded", "f8"),
        loop_for("exponential", 3, "difference", "f8"),
        loop_for("biweight", 2, "difference", "f8"),
    ],
    ids=lambda loop: f"{loop.distance}-{loop.d}-{loop.dtype}",
)
def test_both_devices_fail_the_same_points(loop, gpu, cupy, rng):
    m = 1000
    samples = Coordinates(rng.standard_normal((50, loop.d)))
    kernel_sum = KernelSum(samples, BandwidthMatrix(np.ones(loop.d)), loop.kernel)
    bound = precision.rounding_bound(loop, kernel_sum, FLOAT32_RTOL)
    distances = 10 ** rng.uniform(-1, 13, (m, 1))
    points = operands.point_unit(loop) * distances * rng.standard_normal((m, loop.d))
    points = points.astype(loop.dtype)
    sums = LogSum(-(10 ** rng.uniform(0, 13, m)), rng.random(m))
    sums.total[:20] = [0, np.nan] * 10

    for known in (None, sums):
        for log_atol in (-math.inf, -50.0, -100 * rng.random(m)):
            with np.errstate(all="ignore"):
                expected = NumbaBackend(1).inaccurate(bound, points, known, log_atol)
            found = gpu.inaccurate(
                bound,
                cupy.asarray(points),
                None if known is None else known.to_device(cupy),
                log_atol if isinstance(log_atol, float) else cupy.asarray(log_atol),
            )
            assert 0 < len(expected) < m
            assert_array_equal(found.get(), expected)


@on_a_gpu
@pytest.mark.parametrize(
    ("distance", "d", "is_weighted"),
    [
        ("difference", 2, False),
        ("difference", 2, True),
        ("expanded", 6, True),
        ("tensor", 16, True),
    ],
)
def test_a_tile_far_above_the_settled_offsets(
    distance, d, is_weighted, gpu, cupy, rng, monkeypatch
):
    """Runs of samples lie ever nearer, by steps that a tile may keep and steps that it may not."""
    if distance == "tensor" and gpu.capability < 80:
        pytest.skip("this GPU has no tensor cores that fastkde uses")
    monkeypatch.setattr(tuning, "BLOCKS_PER_MULTIPROCESSOR", 0)  # one block takes every tile
    squared_distances = np.repeat([500, 450, 290, 230, 160, 50, 0, 300], 800)[:-7]
    samples = 0.02 * rng.standard_normal((len(squared_distances), d))
    samples[:, 0] += np.sqrt(squared_distances)
    points = 0.02 * rng.standard_normal((50, d))
    log2_weights = -rng.random(len(samples)) if is_weighted else np.zeros(1)
    exponents = log2_weights - ((points[:, None] - samples) ** 2).sum(axis=2)

    loop = loop_for("gaussian", d, distance, "f4")
    if loop.expanded:
        log2_weights = log2_weights - (samples**2).sum(axis=1)
        points = -2 * points
    sources = Sources(
        loop=loop,
        coordinates=cupy.asarray(samples, np.float32),
        weights=cupy.asarray(log2_weights, np.float32),
        inverse_scales=cupy.ones(1, np.float32),
        matrix=cupy.ones((d, 1), np.float32),
        polynomials=cupy.ones((1, 1), np.float32),
        moments=np.empty((0, 1), np.int32),
    )
    targets = Targets(
        coordinates=cupy.asarray(points, np.float32),
        leave_out=cupy.empty(0, np.int64),
        log2_atol=cupy.empty(0, np.float32),
        log_per_norm=-math.log(2) / 4 if loop.expanded else 0.0,
    )
    for stop in (1536, 3072, len(samples)):
        found = gpu.sum_pairs(gpu.arranged(sources), targets, slice(0, stop), None).log().get()
        expected = logsumexp(exponents[:, :stop] * math.log(2), axis=1)
        assert_allclose(found, expected, rtol=8 * np.finfo(np.float32).eps, atol=1e-5)


@pytest.mark.parametrize("far_points", [1, 40, 130], ids=["tolerated", "set apart", "all"])
@pytest.mark.parametrize(("kernel", "dtype"), [("gaussian", "f4"), ("biweight", "f8")])
def test_points_too_far_out_for_the_first_loop(compiled, far_points, kernel, dtype, rng):
    far = 3e3 if dtype == "f4" else 1e12
    data = rng.standard_normal((300, 2))
    data[:100] += far
    points = rng.standard_normal((130, 2))
    points[rng.permutation(130)[:far_points]] += far
    data = data.astype(dtype)
    points = points.astype(dtype)
    assert_meets_rules(data, points, 0.7, compiled, ["all pairs", "pruned tiles"], kernel=kernel)


def test_a_few_points_against_many_samples_make_many_tasks_and_the_same_bits(rng):
    data = rng.standard_normal((2_000_000, 2))
    points = rng.standard_normal((9, 2))
    kde = KDE(data, 0.1, backend="numba", threads=16)
    with pinned("all pairs"):
        expected = KDE(data, 0.1, backend="numba", threads=1).logpdf(points)
        kde.logpdf(points)
        with timing_tasks() as times:
            found = kde.logpdf(points)
    assert max(len(stage.task_seconds) for stage in times.stages) >= 12
    assert found.tobytes() == expected.tobytes()


def test_spans_merge_for_derivatives_and_far_tails(rng):
    data = np.sort(rng.standard_normal((600_000, 2)), axis=0)  # so spans differ widely in scale
    points = np.array([[0, 0], [-4, -4], [3, 3.1], [9, 9]])
    reference = KDE(data, 0.05, backend="numpy")
    kde = KDE(data, 0.05, backend="numba")
    with pinned("all pairs"):
        logs = kde.logpdf(points)
        slopes = kde.log_gradient(points)
    assert_logs_close(logs, reference.logpdf(points), 1e-6, log_peak(reference))
    assert_allclose(slopes, reference.log_gradient(points), rtol=1e-6, atol=1e-4)
