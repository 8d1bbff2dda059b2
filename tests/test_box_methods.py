"""What every method for the mass in boxes must do, and the tree's kernels."""

import naive
import numpy as np
import pytest
from box_helpers import BOX_METHODS, assert_masses_match, domains, products
from helpers import needs_gpu
from scipy.special import ndtr

from fastkde import KDE
from fastkde._engine import pinned, tracing
from fastkde._util import cuda


@pytest.mark.parametrize("method", BOX_METHODS)
@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("outlier_weight", [0, 1e-300, 1e300])
def test_weights_across_the_whole_float_range(compiled, outlier_weight, kernel, method, rng):
    data = np.append(rng.standard_normal(299), 1e9)
    weights = np.append(10.0 ** rng.uniform(-320, -20, 299), outlier_weight)
    weights[:299:9] = 0
    lower = np.append(data[np.argsort(weights)[-5:]] - 0.1, -np.inf)[:, None]
    upper = np.nan_to_num(lower, neginf=0) + 0.3
    options = {"kernel": kernel, "weights": weights, "backend": compiled}
    assert_masses_match(data, 0.3, lower, upper, rtol=1e-6, method=method, **options)


@pytest.mark.parametrize("method", ["box pairs", "box tree"])
def test_local_scales_whose_volumes_leave_the_float_range(method, rng):
    data = rng.standard_normal((50, 200))
    local_scales = np.exp(3 * rng.standard_normal(50))
    half_sides = np.array([3.0, 10.0, 100.0])[:, None, None]
    widths = 0.5 * local_scales[:, None]
    per_axis = ndtr((half_sides - data) / widths) - ndtr((-half_sides - data) / widths)
    upper = half_sides[:, 0] * np.ones(200)
    with pinned(method):
        found = KDE(data, 0.5, adaptive=local_scales, backend="numba").mass(-upper, upper)
    np.testing.assert_allclose(found, per_axis.prod(axis=2).mean(axis=1), rtol=0, atol=1e-6)


@pytest.mark.parametrize("method", BOX_METHODS)
@pytest.mark.parametrize("kernel", ["gaussian", "exponential"])
@pytest.mark.parametrize("domain", domains(-1, 1))
def test_many_boxes_of_a_wide_kernel(domain, kernel, method, rng):
    lower = rng.uniform(-1, 0, (100, 1))
    data = rng.uniform(-1, 1, 500)
    options = {"method": method, "checked": 20, "kernel": kernel, **domain}
    assert_masses_match(data, 3, lower, lower + 0.7, rtol=1e-6, **options)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_the_same_bits_whatever_the_threads_and_earlier_calls(kernel, rng):
    data = np.append(rng.standard_normal(20_000), 1e9)
    points = rng.standard_normal(5000)
    calls = [points[:3], points[:300], points]
    expected = [KDE(data, 0.2, kernel=kernel, backend="numba", threads=1).cdf(x) for x in calls]
    kde = KDE(data, 0.2, kernel=kernel, backend="numba", threads=3)
    with tracing() as steps:
        for call in [2, 0, 1, 2, 1, 0]:
            np.testing.assert_array_equal(kde.cdf(calls[call]), expected[call])
            kde.pdf(points[:100])
        kde.ppf([0.1, 0.5])
        np.testing.assert_array_equal(kde.cdf(points), expected[2])
    assert {"box tree", "cdf table"} <= {step.method for step in steps}


@pytest.mark.parametrize("method", BOX_METHODS)
def test_boxes_that_are_empty_far_or_missing(method, rng):
    kde = KDE(rng.standard_normal((50, 2)), [[1, 0.5], [0.5, 1]], backend="numba")
    lower = [[0.3, -1], [1e9, 0], [-np.inf, 0], [np.nan, 0], [0, 0], [-np.inf, -np.inf]]
    upper = [[0.3, 1], [np.inf, 1], [-1e9, 1], [1, 1], [1, np.nan], [np.inf, np.inf]]
    with pinned(method):
        masses = kde.mass(lower, upper)
        below = kde.cdf([[-np.inf, 0], [0, -1e9], [0, np.nan]])
        assert kde.cdf(np.zeros((0, 2))).shape == (0,)
    np.testing.assert_array_equal(masses[:-1], [0, 0, 0, np.nan, np.nan])
    assert masses[-1] == pytest.approx(1, abs=1e-6)
    np.testing.assert_array_equal(below, [0, 0, np.nan])


@needs_gpu
@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["auto", "numba"])
@pytest.mark.parametrize("method", BOX_METHODS)
@pytest.mark.parametrize("domain", domains(1e9 - 1, 1e9 + 1))
def test_corners_on_a_gpu(domain, method, backend, rng):
    cupy = cuda.cupy()
    data = 1e9 + rng.uniform(-1, 1, 200)
    lower = np.append(1e9 + rng.uniform(-1.2, 1, 30), [-np.inf, np.nan, 2e9])
    upper = np.append(lower[:30] + 0.5, [1e9, 1e9, np.inf])
    reference = KDE(data, 0.2, backend="numpy", rtol=0, **domain)
    kde = KDE(cupy.asarray(data), 0.2, backend=backend, **domain)
    with pinned(method):
        masses = kde.mass(cupy.asarray(lower), cupy.asarray(upper))
        below = kde.cdf(cupy.asarray(lower))
    np.testing.assert_allclose(masses.get(), reference.mass(lower, upper), rtol=0, atol=1e-6)
    np.testing.assert_allclose(below.get(), reference.cdf(lower), rtol=0, atol=1e-6)


@pytest.mark.parametrize("rtol", [1e-4, 0])
@pytest.mark.parametrize("kernel", products(naive.PROFILES, 1, 15))
def test_boxes_from_a_tree(kernel, rtol, rng):
    data = 1e9 + rng.standard_t(2, (900, 4))
    lower = 1e9 - rng.exponential(3, (20, 4))
    is_open = rng.random(lower.shape) < 0.2
    upper = np.where(is_open, np.inf, lower + rng.exponential(9, lower.shape))
    lower[0] = -np.inf
    options = {
        "kernel": kernel,
        "weights": rng.random(900).round(1),
        "adaptive": rng.uniform(0.1, 2, 900),
    }
    h = [0.1, 0.3, 1, 0.02]
    assert_masses_match(data, h, lower, upper, rtol=rtol, method="box tree", **options)


@pytest.mark.parametrize("d", [1, 2])
def test_a_narrow_kernel_s_tree_is_priced_by_the_samples_near_a_face(d, rng):
    data = rng.standard_normal((50_000, d))

    def expected_seconds(h):
        with pinned("box tree"), tracing() as steps:
            KDE(data, h, backend="numba").cdf(data[:2000])
        return steps[0].estimates["box tree"]

    assert expected_seconds(1e-5) < expected_seconds(0.5) / 4


@pytest.mark.slow
def test_more_images_than_one_call_takes(rng):
    data = rng.random((50, 2))
    points = rng.random((300_000, 2))
    options = {"bounds": [(0, 1)] * 2, "periodic": [0, 1]}
    found = KDE(data, 0.1, backend="numba", **options).cdf(points)
    exact = KDE(data, 0.1, backend="numpy", **options).cdf(points[::1000])
    np.testing.assert_allclose(found[::1000], exact, rtol=0, atol=1e-6)
