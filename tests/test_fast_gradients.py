"""A Gaussian's gradient in float32 and by a second product, against the formula in float64."""

import numpy as np
import pytest
from helpers import FLOAT32_RTOL, allowed_error, emulated
from scipy.special import logsumexp

from fastkde import KDE
from fastkde._engine import Engine, pinned, tracing
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import Kernel
from fastkde._model.settings import Settings

slow = pytest.mark.slow


def excess_error(data, points, backend, rtol, method="all pairs", log_weights=None, leave_out=None):
    """The worst error of the sums and their slopes, over what rules 1 and 3 allow, for h = 1.

    Also the loops that were prepared, in order, each as its distance and its dtype.
    """
    n, d = data.shape
    kernel = Kernel("gaussian").spec(d)
    kernel_sum = KernelSum(Coordinates(data), BandwidthMatrix(np.ones(d)), kernel, log_weights)
    job = PointsJob(Coordinates(points), rtol, leave_out=leave_out, derivatives=(0, 1))
    with pinned(method), tracing() as steps:
        found = Engine(kernel_sum, Settings(backend=backend)).solve(job)

    u = data - points[:, None]
    exponents = -(u**2).sum(axis=2) / 2 + (0 if log_weights is None else log_weights)
    if leave_out is not None:
        exponents[np.arange(len(points)), leave_out] = -np.inf
    logs = logsumexp(exponents, axis=1, keepdims=True)
    shares = np.exp(exponents - logs)[..., None]
    magnitudes = (shares * abs(u)).max(axis=2).sum(axis=1)
    relative = found.total * np.exp(found.scale - logs)

    depths = np.log(n) - logs[:, 0]
    value_errors = abs(relative[:, 0] - 1) / allowed_error(rtol, depths)
    slope_errors = abs(relative[:, 1:] + (shares * u).sum(axis=1)).max(axis=1) / magnitudes
    slope_errors /= allowed_error(rtol, depths - np.log(magnitudes))
    loops = [slot[1:] for step in steps for slot in step.built if slot[0] == "sources"]
    return max(value_errors.max(), slope_errors.max()), loops


def sizes(backend):
    return (301, 53) if emulated(backend) else (1003, 131)


@pytest.mark.parametrize(
    ("d", "rtol", "method"),
    [
        (3, 1e-4, "pruned tiles"),
        (13, 1e-4, "all pairs"),
        (70, 1e-6, "all pairs"),
        pytest.param(5, 1e-4, "all pairs", marks=slow),
        pytest.param(16, 1e-6, "all pairs", marks=slow),
        pytest.param(33, 1e-4, "all pairs", marks=slow),
        pytest.param(130, 0, "all pairs", marks=slow),
    ],
)
def test_the_first_loop_serves_ordinary_points(compiled, d, rtol, method, rng):
    n, m = sizes(compiled)
    data = rng.standard_normal((n, d)) * 2 / np.sqrt(d)
    points = rng.choice([-2.0, 2.0], (m, d)) / np.sqrt(d)
    options = {"log_weights": np.log(rng.random(n)), "leave_out": rng.integers(n, size=m)}
    excess, loops = excess_error(data, points, compiled, rtol, method, **options)
    assert excess <= 1
    ((distance, dtype),) = loops
    assert dtype == (np.float32 if rtol >= FLOAT32_RTOL else np.float64)
    assert (distance == "difference") == (d < 9)


def near_twins(rng, n, m, d):
    data = 2 * rng.standard_normal((n, d))
    return data, data[:m] + 10 ** rng.uniform(-3, 0, (m, 1)) * rng.standard_normal((m, d))


def on_the_samples(rng, n, m, d):
    data = 2 * rng.standard_normal((n, d))
    return data, data[:m]


def binary_features(rng, n, m, d):
    """Many samples are the same, so rounding does not average out."""
    patterns = rng.choice([-0.7, 0.7], (4, d))
    return np.repeat(patterns, n // 4, axis=0), rng.choice([-0.7, 0.7], (m, d))


def tight_clusters(rng, n, m, d):
    centres = rng.standard_normal((3, d))
    spread = 1e-3 * rng.standard_normal((n + m, d))
    rows = centres[rng.integers(3, size=n + m)] + spread
    return rows[:n], rows[n:]


def far_outliers(rng, n, m, d):
    data = rng.standard_normal((n, d))
    data[:3, 0] = [1e5, 1e20, -1e100]
    return data, rng.standard_normal((m, d)) * 10 ** rng.uniform(0, 2, (m, 1))


@pytest.mark.parametrize(
    "draw", [near_twins, on_the_samples, binary_features, tight_clusters, far_outliers]
)
@pytest.mark.parametrize(
    ("d", "rtol"),
    [
        (13, 1e-4),
        pytest.param(3, 1e-4, marks=slow),
        pytest.param(70, 1e-4, marks=slow),
        pytest.param(70, 1e-6, marks=slow),
        pytest.param(16, 1e-10, marks=slow),
    ],
)
def test_hard_data(compiled, draw, d, rtol, rng):
    data, points = draw(rng, *sizes(compiled), d)
    if draw is on_the_samples and d > 16:
        data = data / 2  # keeps the magnitudes in range
        points = points / 2
    excess, _ = excess_error(data, points, compiled, rtol)
    assert excess <= 1


def test_points_on_their_samples_keep_the_second_product(compiled, rng):
    data = rng.standard_normal((sizes(compiled)[0], 70))
    log_weights = -rng.random(len(data))
    log_weights[3] = -np.inf
    points = np.vstack([data[:200], rng.standard_normal((5, 70))])
    excess, loops = excess_error(data, points, compiled, 1e-6, log_weights=log_weights)
    assert excess <= 1
    assert len(loops) == 1


def test_weights_that_keep_raising_the_offsets(compiled, rng):
    n, m = sizes(compiled)
    data = rng.standard_normal((n, 13))
    points = rng.standard_normal((m, 13))
    log_weights = np.linspace(-600, 0, n)
    log_weights[::7] = -np.inf
    excess, _ = excess_error(data, points, compiled, FLOAT32_RTOL, log_weights=log_weights)
    assert excess <= 1


@pytest.mark.parametrize("d", [pytest.param(3, marks=slow), 13])
def test_many_equal_terms_add_without_drift(d, rng):
    data = np.repeat(rng.standard_normal((2, d)) / 3, 150_000, axis=0)
    excess, loops = excess_error(data, rng.standard_normal((2, d)), "numba", FLOAT32_RTOL)
    assert excess <= 0.1
    assert loops[0][1] == np.float32


@pytest.mark.parametrize("n", [1, 5, 49])
def test_fewer_samples_than_a_run(compiled, n, rng):
    data = rng.standard_normal((n, 13))
    excess, _ = excess_error(data, rng.standard_normal((50, 13)), compiled, FLOAT32_RTOL)
    assert excess <= 1


@pytest.mark.parametrize("adaptive", [False, pytest.param(True, marks=slow)])
def test_float32_data_get_float32_gradients(compiled, adaptive, rng):
    n, m = sizes(compiled)
    data = rng.standard_normal((n, 13)).astype(np.float32)
    points = rng.standard_normal((m, 13)).astype(np.float32)
    options = {"adaptive": rng.uniform(0.8, 1.2, n)} if adaptive else {}
    H = np.eye(13) + 0.1
    reference = KDE(data, H, backend="numpy", **options)
    kde = KDE(data, H, backend=compiled, **options)
    for name in ("gradient", "log_gradient"):
        with pinned("all pairs"), tracing() as steps:
            found = getattr(kde, name)(points)
        exact = getattr(reference, name)(points.astype(np.float64))
        assert {step.dtype for step in steps} == {np.dtype(np.float32)}
        assert (abs(found - exact).max(axis=1) <= FLOAT32_RTOL * abs(exact).max(axis=1)).all()


def test_the_bits_do_not_depend_on_the_threads(rng):
    data = rng.standard_normal((9000, 70))
    points = rng.standard_normal((700, 70))
    with pinned("all pairs"):
        alone = KDE(data, 3.0, backend="numba", threads=1).log_gradient(points)
        shared = KDE(data, 3.0, backend="numba", threads=7).log_gradient(points)
    assert alone.tobytes() == shared.tobytes()


@pytest.mark.parametrize(("d", "rtol"), [(13, FLOAT32_RTOL), (70, 1e-6)])
@pytest.mark.parametrize("shape", ["h", "each axis"])
def test_the_backward_pass_against_plain_pytorch(d, rtol, shape, rng):
    torch = pytest.importorskip("torch")
    from fastkde.torch import logpdf  # which imports PyTorch

    h = np.array(1.2) if shape == "h" else rng.uniform(1, 1.5, d)
    arrays = (rng.standard_normal((400, d)), rng.standard_normal((700, d)), h, rng.random(700))
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    points, data, h, weights = tensors
    by_logs = torch.tensor(rng.standard_normal(len(points)))

    exponents = -torch.cdist(points / h, data / h).square() / 2 + (weights / weights.sum()).log()
    plain = exponents.logsumexp(1) - h.expand(d).log().sum()
    with pinned("all pairs"):
        ours = logpdf(*tensors, rtol=rtol, backend="numba")
        found = torch.autograd.grad(ours, tensors, by_logs)
    for gradient, exact in zip(found, torch.autograd.grad(plain, tensors, by_logs), strict=True):
        assert (gradient - exact).abs().max() <= rtol * exact.abs().max()
