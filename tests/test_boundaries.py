"""Walls and periods, and adaptive estimates near them."""

import naive
import numpy as np
import pytest
from helpers import assert_logs_close, emulated, log_peak, methods_for
from numpy.testing import assert_allclose

from fastkde import KDE, Kernel
from fastkde._engine import pinned

DOMAINS = {
    "box": {"bounds": [(0, 1), (0, 2)], "periodic": ()},
    "half planes": {"bounds": [(0, None), (None, 2)], "periodic": ()},
    "cylinder": {"bounds": [(0, 1), (None, None)], "periodic": (0,)},
    "mixed": {"bounds": [(0, 1), (0, 2)], "periodic": (1,)},
}
WIDTHS = [0.3, 1, 6]
OTHER_KERNELS = [Kernel("biweight", product=True), Kernel("exponential")]


def assert_sums_over_images(backend, width, kernel, domain, rng):
    """Checks `pdf`, `logpdf_loo` and `stderr`, with weights and local scales."""
    n = 30
    name = kernel.name_or_function
    data = rng.random((n, 2)) * [1, 2]
    points = rng.random((6, 2)) * [1, 2]
    points[:2] = [[0, 2], [1, 0]]
    weights = rng.random(n)
    local_scales = rng.uniform(0.6, 1, n)
    scale = width / 6 if name == "exponential" else width  # its tails are long
    H = np.array([[0.04, 0.03], [0.03, 0.09]]) * scale**2
    options = {"kernel": kernel, "weights": weights, "adaptive": local_scales}
    kde = KDE(data, H, backend=backend, **options, **DOMAINS[domain])

    def folded_kernels(at):
        images = naive.images(at, reach=2 if width < 6 else 5, **DOMAINS[domain])
        terms = naive.terms(data, np.vstack(images), H, name, kernel.product, local_scales)
        return terms.reshape(len(images), len(at), n).sum(axis=0)

    shares = weights / weights.sum()
    kernels = folded_kernels(points)
    density = kernels @ shares
    assert_allclose(kde.pdf(points), density, rtol=1e-6)

    others = folded_kernels(data) * (1 - np.eye(n))
    assert_allclose(np.exp(kde.logpdf_loo()), others @ shares / (1 - shares), rtol=1e-6)

    variance = (kernels - density[:, None]) ** 2 @ shares**2 / (1 - shares @ shares)
    assert_allclose(kde.stderr(points) ** 2, variance, rtol=1e-5, atol=1e-7 * density.max() ** 2)


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize("kernel", [Kernel("gaussian"), *OTHER_KERNELS])
@pytest.mark.parametrize("width", WIDTHS)
def test_against_the_sum_over_images(width, kernel, domain, rng):
    assert_sums_over_images("numpy", width, kernel, domain, rng)


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize(
    "kernel",
    [Kernel("gaussian"), *(pytest.param(each, marks=pytest.mark.slow) for each in OTHER_KERNELS)],
)
@pytest.mark.parametrize("width", WIDTHS)
def test_compiled_loops_against_the_sum_over_images(compiled, width, kernel, domain, rng):
    assert_sums_over_images(compiled, width, kernel, domain, rng)


def test_images_in_several_batches(rng, monkeypatch):
    monkeypatch.setattr("fastkde._tuning.statistics.IMAGE_NUMBERS_PER_CALL", 14)
    assert_sums_over_images("numpy", 1, Kernel("gaussian"), "mixed", rng)


def laplace(u):
    return np.exp(-2 * abs(u[:, 0]))


@pytest.mark.parametrize(
    "kernel", [*naive.PROFILES, Kernel("gaussian", vanishing_moments=3), laplace]
)
@pytest.mark.parametrize("periodic", [(), (0,)])
@pytest.mark.parametrize("h", [0.1, 7.3])
def test_mass_is_one(h, periodic, kernel, rng):
    data = rng.beta(0.5, 2, 12)
    kde = KDE(data, h, kernel=kernel, bounds=(0, 1), periodic=periodic, backend="numpy")
    midpoints = (np.arange(1000) + 0.5) / 1000
    quadrature_error = 2e-3 if kernel == "uniform" else 2e-5
    assert kde.pdf(midpoints).mean() == pytest.approx(1, abs=quadrature_error)


def test_a_uniform_sample_stays_flat_into_the_corners(compiled):
    side = 12 if emulated(compiled) else 300
    midpoints = (np.arange(side) + 0.5) / side
    data = np.stack(np.meshgrid(midpoints, midpoints), axis=-1).reshape(-1, 2)
    (x, y), density = KDE(data, bounds=[(0, 1)] * 2, backend=compiled).grid(side // 2)
    assert x[0] == 0
    assert y[-1] == 1
    assert_allclose(density, 1, rtol=2e-6)


def test_outside_is_zero_and_periodic_coordinates_wrap(backend):
    data = [[10, 1], [-5, 2], [725, 3]]
    kde = KDE(data, [20, 1], bounds=[(0, 360), (0, None)], periodic=[0], backend=backend)
    values = kde.pdf([[355, 1], [-5, 1], [3955, 1], [355, -1e-9], [np.inf, 1], [np.nan, 1]])
    assert_allclose(values, [values[0]] * 3 + [0, 0, np.nan], rtol=1e-12)
    assert values[0] > kde.pdf([180, 1]) * 1e10
    assert kde.logpdf([0, -1]) == -np.inf


@pytest.mark.parametrize("method", ["pdf", "gradient", "hessian", "stderr"])
def test_points_that_are_all_outside(method):
    kde = KDE([[0.2, 0.3], [0.5, 0.9]], 0.3, bounds=[(0, 1)] * 2, backend="numpy")
    assert not getattr(kde, method)([[2, 0.5], [0.5, -1]]).any()


@pytest.mark.parametrize("method", methods_for(1))
def test_tails_across_a_seam(compiled, method, rng):
    data = rng.uniform(0.05, 0.1, 2000)
    points = np.linspace(0, 1, 300)
    unbounded = KDE(data, 0.002, backend="numpy")
    exact = np.logaddexp.reduce([unbounded.logpdf(points + shift) for shift in (-1, 0, 1)])

    kde = KDE(data, 0.002, bounds=(0, 1), periodic=[0], backend=compiled)
    with pinned(method):
        assert_logs_close(kde.logpdf(points), exact, 1e-6, log_peak(kde))


def test_a_wall_far_from_zero(backend, rng):
    ticks = rng.integers(0, 64, 40) / 8

    def density(start):
        kde = KDE(start + ticks, 0.3, bounds=(start, start + 8.25), backend=backend)
        return kde.pdf(start + np.arange(9.0))

    assert_allclose(density(2.0**49 - 4), density(0), rtol=2e-6)


def test_too_many_images_are_refused():
    kde = KDE(np.zeros((1, 3)), 1e3, kernel="exponential", bounds=[(0, 1)] * 3)
    with pytest.raises(ValueError, match="images"):
        kde.pdf(np.zeros(3))


def test_abramsons_law(backend, rng):
    data = rng.standard_t(3, (200, 1))
    points = np.linspace(-9, 9, 19)[:, None]
    weights = rng.random(200)
    H = np.eye(1) / 4
    pilot = naive.pdf(data, data, H, weights=weights)
    geometric_mean = np.exp(np.average(np.log(pilot), weights=weights))
    exact = naive.pdf(data, points, H, weights=weights, factors=(pilot / geometric_mean) ** -0.5)

    kde = KDE(data, 0.5, weights=weights, adaptive=True, backend=backend)
    assert_allclose(kde.pdf(points), exact, rtol=1e-5)


@pytest.mark.parametrize("h", [0.05, 0.2])
def test_gaussian_stderr_near_walls(backend, h, rng):
    data = rng.random((200, 2))
    points = rng.random((30, 2))
    H = h * h * np.array([[1, 0.5], [0.5, 1]])
    domain = {"bounds": [(0, 1)] * 2, "periodic": [1]}
    kernels = sum(naive.terms(data, image, H) for image in naive.images(points, reach=2, **domain))

    found = KDE(data, H, backend=backend, **domain).stderr(points)
    assert_allclose(found, kernels.std(axis=1, ddof=1) / np.sqrt(len(data)), rtol=2e-6)


@pytest.mark.parametrize(
    ("kernel", "h"),
    [
        ("epanechnikov", 0.2),
        ("exponential", 0.02),
        ("gaussian", 0.05),
        (Kernel("biweight", product=True), 0.2),
    ],
)
def test_stderr_near_walls_with_other_kernels(kernel, h, rng):
    data = rng.random((150, 2))
    points = rng.random((200, 2))
    local_scales = rng.uniform(0.5, 1.5, 150)
    local_scales[:3] = [2, 3, 7]
    H = h * h * np.array([[1, 0.4], [0.4, 1]])
    options = {"bounds": [(0, 1)] * 2, "periodic": [1], "kernel": kernel, "backend": "numpy"}
    kernels = [
        KDE([sample], H * scale**2, **options).pdf(points)
        for sample, scale in zip(data, local_scales, strict=True)
    ]

    found = KDE(data, H, adaptive=local_scales, **options).stderr(points)
    assert_allclose(found, np.std(kernels, axis=0, ddof=1) / np.sqrt(len(data)), rtol=3e-6)


def test_a_rule_does_not_see_the_seam(rng):
    angles = rng.normal(0, 5, 300)
    assert_allclose(KDE(angles, bounds=(0, 360), periodic=[0]).H, KDE(angles).H, rtol=1e-6)


def test_float32_samples_clipped_to_a_bound():
    data = np.clip(np.float32([0.02, 0.3]), 0, 0.1)
    assert (KDE(data, 0.05, bounds=(0, 0.1)).pdf(data) > 0).all()


@pytest.mark.parametrize("weight", [0, 1e-30])
def test_a_lone_sample_of_no_weight_leaves_an_adaptive_estimate_alone(weight, rng):
    data = rng.uniform(0, 0.1, 100)
    weights = np.append(np.ones(100), weight)
    options = {"bandwidth": 0.01, "bounds": (0, None), "adaptive": True}

    axes, density = KDE(data, **options).grid(9)
    padded_axes, padded_density = KDE(np.append(data, 0.9), weights=weights, **options).grid(9)
    assert_allclose(padded_axes, axes, rtol=1e-5)
    assert_allclose(padded_density, density, rtol=1e-3, atol=1e-6)


def test_a_conditional_whose_kernels_lie_beyond_the_wall():
    joint = KDE([[0.1, 0]], [[1, 0.99], [0.99, 1]], bounds=[(0, None), None])
    kde = joint.conditional({1: -3})
    (x,), density = kde.grid()
    assert np.trapezoid(density, x) == pytest.approx(1, rel=1e-3)
    assert kde.ppf(0.5) == pytest.approx(2.87, rel=1e-3)
    assert kde.mass(None, 2.87) == pytest.approx(0.5, abs=1e-6)


@pytest.mark.parametrize("periodic", [(), [0]])
@pytest.mark.parametrize("h", [10, 100])
def test_conditioning_on_an_axis_that_the_kernel_flattens(h, periodic):
    data = [[0.0, 0.0], [0.4, 5.0], [0.99, 9.0]]
    kde = KDE(data, [h, 1], bounds=[(0, 1), None], periodic=periodic, backend="numpy")
    points = [0, 5, 9]
    assert_allclose(kde.conditional({0: 0.1}).pdf(points), kde.marginal(1).pdf(points), rtol=1e-12)
