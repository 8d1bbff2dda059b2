"""Bounds on many axes: sums that are folded axis by axis, and the search for images that matter."""

import itertools

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from fastkde import KDE, Kernel
from fastkde._engine import pinned, tracing

# Two walls at three distances, a period, one wall on each side, and an open axis.
BOUNDS = [(0, 1), (0, 1), (0, 1), (0, 1), (0, None), (None, 1), (None, None), (0, 1)]
PERIODIC = [3]
WIDTHS = np.array([0.15, 0.7, 0.03, 0.3, 0.2, 0.25, 0.4, 0.2])
OPTIONS = {"bounds": BOUNDS, "periodic": PERIODIC}


def along_axes(data, points, scales=1.0):
    """(d, m, n) each: the log of each axis's folded kernel, and its derivatives over it."""
    found = []
    for axis, width in enumerate(WIDTHS):
        signs, shifts = np.array(naive._moves(*BOUNDS[axis], axis in PERIODIC, reach=12)).T
        widths = width * np.reshape(scales, (-1, 1))
        u = (points[:, axis, None, None] * signs + shifts - data[:, axis, None]) / widths
        logs = -(u**2) / 2 - np.log(widths * np.sqrt(2 * np.pi))
        shares = softmax(logs, axis=2)
        slopes = (shares * -signs * u / widths).sum(axis=2)
        found.append(
            [logsumexp(logs, axis=2), slopes, (shares * (u**2 - 1) / widths**2).sum(axis=2)]
        )
    return np.swapaxes(found, 0, 1)


@pytest.fixture
def data(rng):
    data = rng.random((43, 8))
    data[:2, :3] = [[0, 1, 0], [1, 1, 0]]
    return data


@pytest.fixture
def points(rng):
    points = rng.random((11, 8))
    points[:2, :4] = [[1, 0, 1, 0], [0, 0, 0, 0.999]]
    points[2, 4:7] = [40, -25, 300]
    return points


@pytest.mark.parametrize("rtol", [1e-6, pytest.param(0, marks=pytest.mark.slow)])
@pytest.mark.parametrize("adaptive", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_sums_against_the_product_over_axes(adaptive, rtol, data, points, backend, rng):
    n = len(data)
    shares = rng.dirichlet(np.ones(n))
    scales = rng.uniform(0.5, 3, n) if adaptive else 1.0
    options = {"weights": shares, "adaptive": adaptive and scales, "rtol": rtol, **OPTIONS}
    kde = KDE(data, WIDTHS, backend=backend, **options)
    tolerance = rtol or 1e-12

    logs = along_axes(data, points, scales)[0].sum(axis=0)
    with tracing() as steps:
        found = kde.logpdf(points)
    assert len(steps) == 1
    assert_allclose(found, logsumexp(logs, b=shares, axis=1), rtol=4e-15, atol=tolerance)

    values = rng.uniform(-1, 1, (n, 2))
    means = softmax(logs + np.log(shares), axis=1) @ values
    assert_allclose(kde.regress(values, points), means, atol=max(tolerance, 1e-9))

    among = along_axes(data, data, scales)[0].sum(axis=0)
    others = logsumexp(among, b=shares * (1 - np.eye(n)), axis=1) - np.log1p(-shares)
    assert_allclose(kde.logpdf_loo(), others, atol=tolerance)


@pytest.mark.parametrize("adaptive", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_derivatives_and_errors_against_the_product_over_axes(adaptive, data, points, backend, rng):
    scales = rng.uniform(0.5, 3, len(data)) if adaptive else 1.0
    kde = KDE(data, WIDTHS, adaptive=adaptive and scales, backend=backend, **OPTIONS)
    logs, slopes, curvatures = along_axes(data, points, scales)
    kernels = np.exp(logs.sum(axis=0))
    density = kernels.mean(axis=1)
    near = density > 0

    shares = softmax(logs.sum(axis=0), axis=1)
    assert_allclose(kde.log_gradient(points), (shares * slopes).sum(axis=2).T, rtol=1e-6, atol=1e-5)
    hessians = np.einsum("mn,jmn,kmn->mjk", shares, slopes, slopes)
    hessians[:, range(8), range(8)] = (shares * curvatures).sum(axis=2).T
    found = kde.hessian(points)[near] / density[near, None, None]
    assert_allclose(found, hessians[near], rtol=1e-6, atol=1e-4)
    assert_allclose(kde.stderr(points), kernels.std(axis=1, ddof=1) / len(data) ** 0.5, rtol=2e-6)


def test_the_thread_count_changes_no_bit(rng):
    data = rng.random((2500, 8))
    logs = [
        KDE(data, WIDTHS, backend="numba", threads=threads, **OPTIONS).logpdf_loo()
        for threads in (1, 3)
    ]
    assert_array_equal(*logs)
    others = KDE(data[:-1], WIDTHS, backend="numpy", **OPTIONS)
    assert logs[0][-1] == pytest.approx(others.logpdf(data[-1]), abs=1e-6)


def test_walls_far_from_zero(backend, rng):
    ticks = rng.integers(0, 65, (30, 5))

    def logs(start):
        kde = KDE(start + ticks, 9, bounds=[(start, start + 64)] * 5, backend=backend)
        return kde.logpdf(start + ticks[:5] // 2)

    assert_allclose(logs(2**60), logs(0), atol=2e-6)
    assert_allclose(logs(2**50), logs(0), atol=2e-6)


def correlated(d, rho, coupled):
    H = np.eye(d)
    H[:coupled, :coupled] += rho * (1 - np.eye(coupled))
    return H


@pytest.mark.parametrize("coupled", [2, 5])
@pytest.mark.parametrize(
    ("kernel", "width", "adaptive"),
    [
        (Kernel("gaussian"), 0.3, False),
        (Kernel("gaussian"), 0.3, True),
        (Kernel("epanechnikov"), 0.9, True),
        (Kernel("exponential"), 0.1, False),
        (Kernel("biweight", product=True), 0.6, False),
    ],
)
def test_correlated_axes_against_every_image(kernel, width, adaptive, coupled, rng):
    data = rng.exponential(0.4, (300, 5))
    points = rng.exponential(0.3, (4, 5))
    H = width**2 * correlated(5, 0.6, coupled)
    scales = rng.uniform(0.7, 2, 300) if adaptive else 1.0
    options = {"kernel": kernel, "adaptive": adaptive and scales, "backend": "numpy"}
    kde = KDE(data, H, bounds=[(0, None)] * 5, **options)
    images = np.vstack([points * signs for signs in itertools.product([1, -1], repeat=5)])
    terms = naive.terms(data, images, H, kernel.name_or_function, kernel.product, scales)
    kernels = terms.reshape(32, 4, 300).sum(axis=0)
    assert_allclose(kde.pdf(points), kernels.mean(axis=1), rtol=1e-6)
    assert_allclose(kde.stderr(points), kernels.std(axis=1, ddof=1) / 300**0.5, rtol=2e-6)


def test_folded_axes_beside_correlated_ones(compiled, rng):
    data = rng.random((40, 6))
    options = {
        "bandwidth": 0.04 * correlated(6, 0.6, 3),
        "bounds": [(0, 1), None, None, *[(0, 1)] * 3],
    }
    reference = KDE(data, backend="numpy", **options)
    with pinned("folded pairs"):
        found = KDE(data, backend=compiled, **options).logpdf_loo()
    assert_allclose(found, reference.logpdf_loo(), atol=1e-6)


def test_few_of_a_million_images_are_summed(rng):
    H = 0.3 * correlated(20, 0.5, 20)
    data = np.abs(rng.multivariate_normal(np.full(20, 3.5), H / 0.3, 100))
    kde = KDE(data, H, bounds=[(0, None)] * 20, backend="numpy")
    with tracing() as steps:
        logs = kde.logpdf(data[:5])
    assert sum(len(step.given) for step in steps) < 2000
    assert (logs >= KDE(data, H, backend="numpy").logpdf(data[:5]) - 1e-6).all()


def test_a_job_of_hours_is_refused(rng):
    data = rng.random((20_000, 12))
    kde = KDE(data, 0.04 * correlated(12, 0.3, 12), bounds=[(0, 1)] * 12, backend="numpy")
    with pytest.raises(ValueError, match=r"images.*(hours|days).*diagonal.*FASTKDE_MAX_HOURS"):
        kde.logpdf_loo()


@pytest.mark.parametrize("diagonal", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "kernel",
    [
        Kernel("epanechnikov"),
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in [*map(Kernel, naive.COMPACT[1:]), Kernel("biweight", vanishing_moments=3)]
        ),
    ],
)
def test_a_compact_kernel_s_stderr_in_compiled_loops(kernel, diagonal, compiled, rng):
    data = rng.random((1100, 2))
    points = rng.random((12, 2)) ** 3
    options = {
        "bandwidth": 0.04 * correlated(2, 0.5, 1 if diagonal else 2),
        "kernel": kernel,
        "weights": rng.random(1100),
        "adaptive": diagonal and rng.uniform(0.6, 1.2, 1100),
        "bounds": [(0, 1)] * 2,
        "periodic": [1],
    }
    exact = KDE(data, backend="numpy", **options).stderr(points)
    assert_allclose(KDE(data, backend=compiled, **options).stderr(points), exact, rtol=2e-6)


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_conditional_has_one_slice_of_each_kernel(adaptive, data, points, rng):
    scales = rng.uniform(0.5, 3, len(data)) if adaptive else 1.0
    kde = KDE(data, WIDTHS, adaptive=adaptive and scales, backend="numpy", **OPTIONS)
    points[:, 1:] = points[3, 1:]
    values = dict(enumerate(points[0, 1:], start=1))
    values[3] += 2  # whole periods
    sliced = kde.conditional(values)
    logs = along_axes(data, points, scales)[0]
    exact = logsumexp(logs.sum(axis=0), axis=1) - logsumexp(logs[1:].sum(axis=0), axis=1)
    assert sliced.n == len(data)
    assert_allclose(sliced.logpdf(points[:, 0]), exact, atol=1e-6)


@pytest.mark.parametrize("axis", [4, 6], ids=["from a wall", "on the open axis"])
def test_the_gradient_at_one_very_far_point(axis, data, points):
    point = points[3:4]
    point[0, axis] = 1e9
    found = KDE(data, WIDTHS, backend="numpy", **OPTIONS).log_gradient(point)[0]
    nearest = data[[data[:, axis].argmax()]]
    _, slopes, _ = along_axes(nearest, point)
    assert_allclose(np.delete(found, 4), np.delete(slopes.ravel(), 4), rtol=1e-6)


def test_one_wide_kernel_does_not_get_a_job_refused(rng):
    data = rng.random((20_000, 3))
    scales = np.append(np.ones(19_999), 300)
    kde = KDE(
        data, 1e-4 * correlated(3, 0.3, 3), adaptive=scales, bounds=[(0, 1)] * 3, backend="numpy"
    )
    assert kde.explain(data[:2000]).method == "all pairs"


def test_points_at_the_end_of_float64(data, points, backend):
    points[:3, 6] = [1e100, 1e153, 1e300]
    with np.errstate(over="ignore"):
        exact = -((points[:3, 6] / WIDTHS[6]) ** 2) / 2
    kde = KDE(data, WIDTHS, backend=backend, **OPTIONS)
    assert_allclose(kde.logpdf(points)[:3], exact, rtol=1e-14)
    assert_allclose(kde.logpdf(points[:1]), exact[:1], rtol=1e-14)


@pytest.mark.parametrize("kernel", ["gaussian", Kernel("biweight", product=True)])
def test_masses_in_twenty_dimensions(kernel, backend, rng):
    data = rng.random((5, 20))
    bounds = [*[(0, 1)] * 18, (0, None), None]
    scales = rng.uniform(1, 2, 5)
    shares = rng.dirichlet(np.ones(5))
    lower = rng.uniform(-0.1, 0.2, (3, 20))
    upper = rng.uniform(0.7, 1.1, (3, 20))
    lower[0, 18:] = -np.inf

    def along(row, axis):
        options = {"bounds": [bounds[axis]], "periodic": [0] if axis == 3 else [], "rtol": 1e-9}
        one = KDE(data[[row], axis], 0.3 * scales[row], kernel=kernel, backend="numpy", **options)
        return one.mass(lower[:, axis], upper[:, axis])

    exact = shares @ np.prod([[along(row, axis) for row in range(5)] for axis in range(20)], axis=0)
    options = {"kernel": kernel, "weights": shares, "adaptive": scales, "backend": backend}
    kde = KDE(data, 0.3, bounds=bounds, periodic=[3], **options)
    assert_allclose(kde.mass(lower, upper), exact, rtol=1e-5)
