"""All pairs on a GPU in many dimensions, by blocks of CuPy's matrix product."""

import numpy as np
import pytest
from helpers import FLOAT32_RTOL, assert_logs_close, assert_meets_rules, log_peak, needs_gpu

from fastkde import KDE
from fastkde._engine import pinned, tracing
from fastkde._util import cuda

pytestmark = [needs_gpu, pytest.mark.gpu]
D = 260  # too many axes for the tensor cores


def loops_of(steps):
    """Those that were prepared, in order, each as its distance and its dtype's name."""
    slots = [slot for step in steps for slot in step.built if slot[0] == "sources"]
    return [(distance, dtype.name) for _, distance, dtype in slots]


@pytest.mark.parametrize(
    ("d", "dtype", "n", "m"),
    [(17, "float64", 1, 130), (D, "float32", 700, 130), (768, "float64", 513, 40)],
)
def test_it_serves_a_wide_kernel(d, dtype, n, m, rng):
    data = rng.standard_normal((n, d)).astype(dtype)
    points = rng.standard_normal((m, d)).astype(dtype)
    with tracing() as steps:
        assert_meets_rules(data, points, 8.0, "cupy", ["all pairs"], weights=rng.random(n) ** 30)
    assert loops_of(steps) == [("library", dtype)]


def test_several_blocks_whose_sums_differ_widely(rng):
    """A block holds 65,536 samples at most."""
    data = rng.standard_normal((140_000, 17))
    data[:, 0] += np.linspace(-60, 60, len(data))
    points = data[[0, 70_000, -1]] + 0.3
    reference = KDE(data, 1.0, backend="numpy")
    with pinned("all pairs"), tracing() as steps:
        kde = KDE(data, 1.0, backend="cupy", rtol=1e-9)
        logs = kde.logpdf(points)
        slopes = kde.log_gradient(points)
    assert set(loops_of(steps)) == {("library", "float64")}
    assert_logs_close(logs, reference.logpdf(points), 1e-9, log_peak(reference))
    np.testing.assert_allclose(slopes, reference.log_gradient(points), rtol=0, atol=1e-9)


def test_leaving_a_sample_out(rng):
    data = rng.standard_normal((300, 20))
    reference = KDE(data, 0.5, backend="numpy")
    with pinned("all pairs"), tracing() as steps:
        found = KDE(data, 0.5, backend="cupy").logpdf_loo()
    assert loops_of(steps) == [("library", "float64")]
    assert_logs_close(found, reference.logpdf_loo(), 1e-6, log_peak(reference))


def test_near_twins_with_binary_features_are_not_left_to_float32(rng):
    data = rng.integers(2, size=(300, D)).astype(np.float32)
    points = np.where(rng.random((140, D)) < 0.01, 1 - data[:140], data[:140])
    with tracing() as steps:
        assert_meets_rules(data, points, 0.7, "cupy", ["all pairs"])
    assert ("library", "float32") not in loops_of(steps)


def in_tf32(operand):
    """With 10 bits of mantissa."""
    cupy = cuda.cupy()
    bits = cupy.asnumpy(operand).view(np.uint32)
    return cupy.asarray(((bits + 0x1000) & 0xFFFFE000).view(np.float32))


@pytest.mark.parametrize("rounded_ndim", [2, 3], ids=["first product", "second product"])
def test_a_product_in_tf32_is_noticed(rounded_ndim, rng, monkeypatch):
    cupy = cuda.cupy()
    matmul = cupy.matmul

    def matmul_with_tf32_on(left, right, out):
        if left.dtype == np.float32 and left.ndim == rounded_ndim:
            return matmul(in_tf32(left), in_tf32(right), out=out)
        return matmul(left, right, out=out)

    data = rng.standard_normal((3, D)).astype(np.float32)
    points = rng.standard_normal((130, D)).astype(np.float32)
    exact = KDE(data, 9.0, backend="numpy").log_gradient(points.astype(np.float64))

    def loops_for_right_slopes():
        with pinned("all pairs"), tracing() as steps:
            found = KDE(data, 9.0, backend="cupy").log_gradient(points)
        assert abs(found - exact).max() < FLOAT32_RTOL * abs(exact).max()
        return loops_of(steps)

    assert loops_for_right_slopes() == [("library", "float32")]
    monkeypatch.setattr(cupy, "matmul", matmul_with_tf32_on)
    assert len(loops_for_right_slopes()) > 1
