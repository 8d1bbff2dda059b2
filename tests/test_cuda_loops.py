"""A small job for each branch of the CUDA sources: few enough to run under the stand-in for CuPy.

On a GPU they run as they are.
"""

import math

import numpy as np
import pytest
from helpers import assert_meets_rules, needs_gpu, random_matrix
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from fastkde import KDE, Kernel
from fastkde._backends.pair_loops import PairLoopSpec, Sources, Targets
from fastkde._engine import pinned, tracing
from fastkde._util import cuda

pytestmark = [needs_gpu, pytest.mark.gpu]


def log_sums_on_the_gpu(loop, samples, log2_weights, points, leave_out):
    """Of 2^(log2 weight - |sample - point|^2). A planner would give so small a job no fast loop."""
    from fastkde._backends.gpu.backend import CupyBackend  # which imports CuPy

    cupy = cuda.cupy()
    backend = CupyBackend(cupy.cuda.Device().id)
    point_norms = np.zeros(len(points))
    if loop.expanded:  # the loop then finds only the dot product's part of each exponent
        log2_weights = log2_weights - (samples**2).sum(axis=1)
        point_norms = (points**2).sum(axis=1)
        points = -2 * points
    sources = Sources(
        loop=loop,
        coordinates=cupy.asarray(samples, loop.dtype),
        weights=cupy.asarray(log2_weights, loop.dtype),
        inverse_scales=cupy.ones(1, loop.dtype),
        matrix=cupy.ones((loop.d, 1), loop.dtype),
        polynomials=cupy.ones((1, 1), loop.dtype),
        moments=cupy.empty((0, 1), np.int32),
    )
    targets = Targets(
        coordinates=cupy.asarray(points, loop.dtype),
        leave_out=cupy.asarray(leave_out),
        log2_atol=cupy.empty(0, loop.dtype),
    )
    sums = backend.sum_pairs(backend.arranged(sources), targets, slice(0, len(samples)), None)
    return sums.log().get() - point_norms * math.log(2)


@pytest.mark.parametrize(
    ("distance", "dtype", "d", "m"),
    [
        ("difference", "f4", 2, 70),
        ("difference", "f8", 3, 5),  # so few points that a warp divides the samples
        ("subtract_first", "f8", 2, 70),
        ("expanded", "f4", 8, 70),
        ("expanded", "f8", 40, 50),  # too many axes to hold, in two runs
        ("tensor", "f4", 16, 150),
        ("tensor", "f4", 70, 70),  # the residuals have their own accumulator
    ],
)
def test_each_distance(distance, dtype, d, m, rng):
    if distance == "tensor" and int(cuda.cupy().cuda.Device().compute_capability) < 80:
        pytest.skip("this GPU has no tensor cores that fastkde uses")
    samples = rng.standard_normal((1100, d)) / math.sqrt(d)
    points = rng.standard_normal((m, d)) / math.sqrt(d)
    log2_weights = -rng.random(len(samples))
    leave_out = rng.integers(len(samples), size=m)
    exponents = log2_weights - ((points[:, None] - samples) ** 2).sum(axis=2)
    exponents[np.arange(m), leave_out] = -np.inf

    loop = PairLoopSpec(
        kernel=Kernel("gaussian").spec(d),
        d=d,
        distance=distance,
        dtype=np.dtype(dtype),
        exp_error=2e-14,
    )
    found = log_sums_on_the_gpu(loop, samples, log2_weights, points, leave_out)
    expected = logsumexp(exponents * math.log(2), axis=1)
    assert_allclose(found, expected, rtol=0, atol=1e-5 if dtype == "f4" else 1e-12)


@pytest.mark.parametrize(
    ("method", "d", "options"),
    [
        ("all pairs", 3, {"kernel": Kernel("gaussian", True, 3)}),
        ("pruned tiles", 2, {}),
        ("pruned tiles", 2, {"kernel": "epanechnikov"}),
        ("pruned tiles", 2, {"kernel": Kernel("biweight", True)}),
        ("pruned tiles", 2, {"kernel": "exponential", "adaptive": True}),
        ("lattice", 1, {}),
        ("lattice", 2, {}),
    ],
)
def test_each_kind_of_kernel_and_method(method, d, options, rng):
    data = rng.standard_normal((700, d))
    points = 1.5 * rng.standard_normal((70, d))
    bandwidth = random_matrix(rng, d, 0.3)
    weights = rng.random(len(data))
    with tracing() as steps:
        assert_meets_rules(data, points, bandwidth, "cupy", [method], weights=weights, **options)
    served = [len(step.served) for step in steps if (step.method, step.backend) == (method, "cupy")]
    assert max(served) > len(points) / 2


def test_a_lattice_in_three_dimensions(rng):
    data = rng.random((50, 3))
    assert_meets_rules(data, data[:20], 0.5, "cupy", ["lattice"], rtols=[1e-2])


@pytest.mark.parametrize(
    ("method", "kernel", "derivative"),
    [
        ("pruned tiles", "gaussian", "hessian"),
        ("all pairs", "exponential", "gradient"),
        ("all pairs", Kernel("triweight", True), "hessian"),
    ],
)
def test_derivatives(method, kernel, derivative, rng):
    data = rng.standard_normal((300, 2))
    points = rng.standard_normal((50, 2))
    expected = getattr(KDE(data, 0.4, kernel=kernel, backend="numpy"), derivative)(points)
    kde = KDE(data, 0.4, kernel=kernel, backend="cupy")
    with pinned(method):
        found = getattr(kde, derivative)(points)
    assert_allclose(found, expected, rtol=0, atol=1e-6 * abs(expected).max())
