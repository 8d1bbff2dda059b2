import naive
import numpy as np
import pytest
from helpers import METHODS, assert_logs_close, emulated, log_peak

from fastkde import KDE, Kernel
from fastkde._engine import pinned

DOMAINS = {
    "box": ([(0, 1), (0, 2)], ()),
    "half planes": ([(0, None), (None, 2)], ()),
    "cylinder": ([(0, 1), (None, None)], (0,)),
    "mixed": ([(0, 1), (0, 2)], (1,)),
}
H = np.array([[0.04, 0.03], [0.03, 0.09]])


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize(
    "kernel", [Kernel("gaussian"), Kernel("biweight", True), Kernel("exponential")]
)
@pytest.mark.parametrize("width", [0.3, 1, 6])
def test_against_the_sum_over_images(backend, width, kernel, domain, rng):
    (bounds, periodic), name = DOMAINS[domain], kernel.name_or_function
    data, points = (rng.random((count, 2)) * [1, 2] for count in (30, 6))
    points[:2] = [[0, 2], [1, 0]]
    weights, factors, matrix = (
        rng.random(30),
        rng.uniform(0.6, 1, 30),
        H * (width / (1 + 5 * (name == "exponential"))) ** 2,
    )
    options = {
        "kernel": kernel,
        "weights": weights,
        "adaptive": factors,
        "bounds": bounds,
        "periodic": periodic,
    }
    kde = KDE(data, matrix, backend=backend, **options)

    def terms(at):
        images = naive.images(at, bounds, periodic, reach=2 if width < 6 else 5)
        return (
            naive.terms(data, np.vstack(images), matrix, name, kernel.product, factors)
            .reshape(-1, len(at), 30)
            .sum(axis=0)
        )

    kernels, shares = terms(points), weights / weights.sum()
    np.testing.assert_allclose(kde.pdf(points), density := kernels @ shares, rtol=1e-6)
    np.testing.assert_allclose(
        np.exp(kde.logpdf_loo()),
        (terms(data) * (1 - np.eye(30))) @ shares / (1 - shares),
        rtol=1e-6,
    )
    variance = (kernels - density[:, None]) ** 2 @ shares**2 / (1 - shares @ shares)
    np.testing.assert_allclose(
        kde.stderr(points) ** 2, variance, rtol=1e-5, atol=1e-7 * density.max() ** 2
    )


@pytest.mark.parametrize(
    "kernel",
    [*naive.PROFILES, Kernel("gaussian", vanishing_moments=3), lambda u: np.exp(-2 * abs(u[:, 0]))],
)
@pytest.mark.parametrize("periodic", [(), (0,)])
@pytest.mark.parametrize("h", [0.1, 7.3])
def test_mass_is_one(h, periodic, kernel, rng):
    kde = KDE(
        rng.beta(0.5, 2, 12), h, kernel=kernel, bounds=(0, 1), periodic=periodic, backend="numpy"
    )
    assert kde.pdf((np.arange(1000) + 0.5) / 1000).mean() == pytest.approx(
        1, abs=2e-3 if kernel == "uniform" else 2e-5
    )


def test_a_uniform_sample_stays_flat_into_the_corners(compiled):
    side = 12 if emulated(compiled) else 300
    data = np.stack(np.meshgrid(*[(np.arange(side) + 0.5) / side] * 2), axis=-1).reshape(-1, 2)
    axes, density = KDE(data, bounds=[(0, 1)] * 2, backend=compiled).grid(side // 2)
    assert (axes[0][0], axes[1][-1]) == (0, 1)
    np.testing.assert_allclose(density, 1, rtol=2e-6)


def test_outside_is_zero_and_periodic_coordinates_wrap(backend):
    kde = KDE(
        [[10, 1], [-5, 2], [725, 3]],
        [20, 1],
        bounds=[(0, 360), (0, None)],
        periodic=[0],
        backend=backend,
    )
    values = kde.pdf([[355, 1], [-5, 1], [3955, 1], [355, -1e-9], [np.inf, 1], [np.nan, 1]])
    np.testing.assert_allclose(values, [values[0]] * 3 + [0, 0, np.nan], rtol=1e-12)
    assert values[0] > kde.pdf([180, 1]) * 1e10
    assert kde.logpdf([0, -1]) == -np.inf


def test_tails_across_a_seam(compiled, rng):
    data, points = rng.uniform(0.05, 0.1, 2000), np.linspace(0, 1, 300)
    images = np.array(
        [KDE(data, 0.002, backend="numpy").logpdf(points + shift) for shift in (-1, 0, 1)]
    )
    for method in METHODS:
        with pinned(method):
            kde = KDE(data, 0.002, bounds=(0, 1), periodic=[0], backend=compiled)
            assert_logs_close(kde.logpdf(points), np.logaddexp.reduce(images), 1e-6, log_peak(kde))


def test_a_wall_far_from_zero(backend, rng):
    ticks, probes = rng.integers(0, 64, 40) / 8, np.arange(9.0)
    late, early = (
        KDE(start + ticks, 0.3, bounds=(start, start + 8.25), backend=backend)
        for start in (2.0**49 - 4, 0)
    )
    np.testing.assert_allclose(late.pdf(2.0**49 - 4 + probes), early.pdf(probes), rtol=2e-6)


@pytest.mark.parametrize("rule", ["scott", "plugin"])
def test_rules_drop_the_correlations_of_hard_bounded_axes(rule, rng):
    data = abs(rng.standard_normal((200, 1)) + rng.standard_normal((200, 3)))
    found = KDE(data, rule, bounds=[(0, None), (0, 50), None], periodic=[1]).H
    np.testing.assert_array_equal(found != 0, [[1, 0, 0], [0, 1, 1], [0, 1, 1]])


def test_too_many_images_are_refused():
    with pytest.raises(ValueError, match="images"):
        KDE(np.zeros((1, 3)), 1e3, kernel="exponential", bounds=[(0, 1)] * 3).pdf(np.zeros(3))


def test_abramsons_law(backend, rng):
    data, points, weights = (
        rng.standard_t(3, (200, 1)),
        np.linspace(-9, 9, 19)[:, None],
        rng.random(200),
    )
    pilot = naive.pdf(data, data, np.eye(1) / 4, weights=weights)
    factors = (pilot / np.exp(np.average(np.log(pilot), weights=weights))) ** -0.5
    found = KDE(data, 0.5, weights=weights, adaptive=True, backend=backend).pdf(points)
    np.testing.assert_allclose(
        found, naive.pdf(data, points, np.eye(1) / 4, weights=weights, factors=factors), rtol=1e-5
    )


@pytest.mark.parametrize("h", [0.05, 0.2])
def test_gaussian_stderr_near_walls(backend, h, rng):
    data, points, matrix = (
        rng.random((200, 2)),
        rng.random((30, 2)),
        h * h * np.array([[1, 0.5], [0.5, 1]]),
    )
    kernels = sum(
        naive.terms(data, image, matrix)
        for image in naive.images(points, [(0, 1)] * 2, [1], reach=2)
    )
    found = KDE(data, matrix, bounds=[(0, 1)] * 2, periodic=[1], backend=backend).stderr(points)
    np.testing.assert_allclose(found, kernels.std(axis=1, ddof=1) / 200**0.5, rtol=2e-6)


@pytest.mark.parametrize(
    ("kernel", "h"),
    [
        ("epanechnikov", 0.2),
        ("exponential", 0.02),
        ("gaussian", 0.05),
        (Kernel("biweight", True), 0.2),
    ],
)
def test_stderr_near_walls_with_other_kernels(kernel, h, rng):
    data, points, factors = rng.random((150, 2)), rng.random((200, 2)), rng.uniform(0.5, 1.5, 150)
    options = {"bounds": [(0, 1)] * 2, "periodic": [1], "kernel": kernel, "backend": "numpy"}
    factors[:3], H = [2, 3, 7], h * h * np.array([[1, 0.4], [0.4, 1]])
    kernels = np.array(
        [
            KDE([x], H * factor**2, **options).pdf(points)
            for x, factor in zip(data, factors, strict=True)
        ]
    )
    found = KDE(data, H, adaptive=factors, **options).stderr(points)
    np.testing.assert_allclose(found, kernels.std(axis=0, ddof=1) / 150**0.5, rtol=3e-6)


def test_a_rule_does_not_see_the_seam(rng):
    angles = rng.normal(0, 5, 300)
    assert pytest.approx(KDE(angles).H) == KDE(angles, bounds=(0, 360), periodic=[0]).H


def test_float32_samples_clipped_to_a_bound():
    data = np.clip(np.float32([0.02, 0.3]), 0, 0.1)
    assert (KDE(data, 0.05, bounds=(0, 0.1)).pdf(data) > 0).all()


@pytest.mark.parametrize("weight", [0, 1e-30])
def test_a_lone_sample_of_no_weight_leaves_an_adaptive_estimate_alone(weight, rng):
    data = rng.uniform(0, 0.1, 100)
    plain, padded = (
        KDE(x, 0.01, weights=w, bounds=(0, None), adaptive=True).grid(9)
        for x, w in [(data, None), (np.append(data, 0.9), np.append(np.ones(100), weight))]
    )
    np.testing.assert_allclose(padded[0], plain[0], rtol=1e-5)
    np.testing.assert_allclose(padded[1], plain[1], rtol=1e-3, atol=1e-6)


def test_a_conditional_whose_kernels_lie_beyond_the_wall():
    kde = KDE([[0.1, 0]], [[1, 0.99], [0.99, 1]], bounds=[(0, None), None]).conditional({1: -3})
    (x,), density = kde.grid()
    assert (kde.ppf(0.5), np.trapezoid(density, x)) == pytest.approx((2.87, 1), rel=1e-3)
    assert kde.mass(None, 2.87) == pytest.approx(0.5, abs=1e-6)
