"""Every mode is a true local maximum, and is reported once."""

import naive
import numpy as np
import pytest
from scipy import ndimage, optimize, stats
from scipy.spatial import distance

from fastkde import KDE, Kernel
from fastkde._engine import tracing


def modes(data, bandwidth, **options):
    return KDE(data, bandwidth, backend="numpy", **options).modes()


def integer_grid(count, d):
    return np.indices([count] * d).reshape(d, -1).T.astype(float)


def circle(count):
    angles = 2 * np.pi * np.arange(count) / count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def assert_local_maxima(found, density):
    around = 1e-5 * circle(720)
    for mode in found:
        assert density(mode + around).max() <= density(mode[None])[0] * (1 + 1e-11)


@pytest.mark.parametrize(
    ("kernel", "adaptive"),
    [
        ("gaussian", False),
        pytest.param("gaussian", True, marks=pytest.mark.slow),
        pytest.param("triweight", False, marks=pytest.mark.slow),
        ("triweight", True),
    ],
)
def test_modes_are_the_local_maxima_of_a_fine_grid(kernel, adaptive, rng):
    data = rng.standard_normal((60, 2)) * [3, 100]
    bandwidth = [2.1, 75] if kernel == "triweight" else [0.7, 25]
    weights = rng.uniform(0.5, 1, 60)
    kde = KDE(data, bandwidth, kernel=kernel, weights=weights, adaptive=adaptive)

    (x, y), density = kde.grid(900)
    around = np.ones((7, 7), bool)
    around[3, 3] = False
    neighbours = ndimage.maximum_filter(density, footprint=around, mode="wrap")
    i, j = np.nonzero((density > neighbours) & (density > 1e-3 * density.max()))
    maxima = np.column_stack([x[i], y[j]])[np.argsort(-density[i, j])]

    units = np.array([1, 35])
    np.testing.assert_allclose(kde.modes() / units, maxima / units, atol=0.06)


def test_the_rounds_share_a_lattice_that_none_would_pay_for_alone(rng):
    kde = KDE(rng.standard_normal((3000, 2)), 0.15, backend="numba")
    with tracing() as steps:
        kde.modes()
    rounds = [step for step in steps if step.method == "lattice"]
    builders = [step for step in rounds if step.built]
    assert len(rounds) > len(builders) == 1


def test_modes_at_walls_seams_saddles_and_flat_tops(backend):
    at_a_wall = KDE([0.3], 1.0, bounds=(0, None), backend=backend)
    np.testing.assert_allclose(at_a_wall.modes(), [[0]], atol=1e-4)

    across_a_seam = KDE([350, 14], 30, bounds=(0, 360), periodic=[0], backend=backend)
    np.testing.assert_allclose(across_a_seam.modes(), [[2]], atol=1e-2)

    with_a_sample_in_the_valley = KDE([-2, 0, 2], 1.0, weights=[1, 0.01, 1], backend=backend)
    assert len(with_a_sample_in_the_valley.modes()) == 2

    normal_quantiles = stats.norm.ppf(np.arange(1, 2000) / 2000)
    flat_topped = KDE(normal_quantiles, 0.3, backend=backend)
    np.testing.assert_allclose(flat_topped.modes(), [[0]], atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"rtol": 0.1, "atol": 1.0}])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_plateau_gives_one_mode_near_its_middle(dtype, options, backend):
    found = KDE(np.arange(100, dtype=dtype), 5.0, backend=backend, **options).modes()
    np.testing.assert_allclose(found, [[49.5]], atol=3)


def test_plateaus_in_two_and_three_dimensions():
    np.testing.assert_allclose(modes(integer_grid(20, 2), 1.3), [[9.5, 9.5]], atol=1.5)
    sheet = np.column_stack([integer_grid(3, 2), np.zeros(9)])
    assert len(modes(sheet, 1.4, bounds=[(-0.5, 2.5), (-0.5, 2.5), None], periodic=[0])) == 1


def test_plateaus_with_a_valley_between_them_are_two_modes():
    found = modes(np.delete(np.arange(121.0), 60), 2.0)
    np.testing.assert_allclose(np.sort(found[:, 0]), [29.5, 90.5], atol=3)


def test_level_ground_beside_a_hill_is_no_mode():
    np.testing.assert_allclose(modes(np.append(np.arange(100.0), 30), 2.0), [[30]], atol=1e-4)


def test_a_long_faint_slope_leads_to_its_top():
    data = np.arange(300.0)
    weights = 1 + 1e-8 * data

    def slope(x):
        return weights @ ((data - x) * np.exp(-((data - x) ** 2) / 8))

    top = optimize.brentq(slope, 250, 295)
    np.testing.assert_allclose(modes(data, 2.0, weights=weights), [[top]], atol=0.01)


@pytest.mark.parametrize("h", [0.8, 1.0, 1.1])
def test_faint_ripples_are_modes(h):
    found = modes(np.arange(30.0), h, bounds=(-0.5, 29.5))
    np.testing.assert_allclose(np.sort(found[:, 0]), np.arange(30), atol=0.01)


@pytest.mark.parametrize(("excess", "count"), [(-1e-7, 1), (3e-7, 2)])
def test_a_shoulder_is_a_mode_only_once_it_has_a_dip(excess, count):
    # At this weight, the estimate's slope and curvature vanish together at x.
    x = np.sqrt(1.5**2 - 1)
    weight = (1.5 + x) / (1.5 - x) * np.exp(-3 * x)
    assert len(modes([-1.5, 1.5], 1.0, weights=[1, weight * (1 + excess)])) == count


def test_a_level_ridge_or_ring_is_one_mode():
    on_a_ridge = modes(np.outer(np.arange(60), [1, 1]), 3.0)
    np.testing.assert_allclose(on_a_ridge, [[29.5, 29.5]], atol=3)
    on_a_ring = modes(6 * circle(90), 1.0)
    np.testing.assert_allclose(np.linalg.norm(on_a_ring, axis=1), [5.91], atol=0.01)


@pytest.mark.parametrize(("tilt", "d"), [(1e-7, 2), (1e-3, 12)])
def test_climbs_follow_a_ring_to_its_highest_points(tilt, d):
    ring = circle(60)
    x = ring[:, 0]
    weights = 1 + tilt * (x**2 + 0.1 * x)
    found = modes(4 * ring @ np.eye(2, d), 1.0, weights=weights)
    np.testing.assert_allclose(found, np.outer([3.87, -3.87], np.eye(d)[0]), atol=0.05)


def test_flat_tops_and_shelves_of_the_triangular_kernel():
    ((x, y),) = modes([[0, 0], [0.3, 0.4]], 1.0, kernel="triangular")
    assert 0.4 * x == pytest.approx(0.3 * y, abs=1e-5)
    assert -1e-9 < x < 0.3 + 1e-9
    # The density is level from 0 to 0.4, and rises from there.
    np.testing.assert_allclose(modes([0, 0.8, 1.4], 1.0, kernel="triangular"), [[0.8]], atol=1e-9)


def test_a_stationary_point_on_the_edge_of_another_kernel_is_no_mode():
    np.testing.assert_allclose(modes([0, 1, 2], 1.5, kernel="epanechnikov"), [[1]], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "product"),
    [
        ("gaussian", False),
        ("biweight", True),
        ("epanechnikov", False),
        ("cosine", True),
        ("triangular", False),
    ],
)
def test_modes_are_local_maxima_of_the_textbook_estimate(name, product, rng):
    data = np.round(8 * rng.random((14, 2))) / 2
    H = np.array([[1, 0.3], [0.3, 0.8]]) * (1.5 if name in naive.COMPACT else 0.15)
    weights = np.exp(2 * rng.standard_normal(14))
    local_scales = rng.uniform(0.6, 1.5, 14)
    bounds = [(0, None), (None, None)]

    def density(points):
        return sum(
            naive.pdf(data, image, H, name, product, weights, local_scales)
            for image in naive.images(points, bounds)
        )

    kernel = Kernel(name, product=product)
    found = modes(data, H, kernel=kernel, weights=weights, adaptive=local_scales, bounds=bounds)
    assert_local_maxima(found, density)
    assert (np.diff(density(found)) <= 0).all()
    assert density(found)[0] >= density(data).max() * (1 - 1e-11)
    assert (distance.pdist(found) >= 1e-3).all()


def test_a_climb_goes_on_along_a_crease():
    data = integer_grid(4, 2) / 4
    h = 0.375

    def density(points):
        return naive.pdf(data, points, h**2 * np.eye(2), "exponential", product=True)

    assert_local_maxima(modes(data, h, kernel=Kernel("exponential", product=True)), density)


def test_a_narrow_kernel_of_no_account_climbs_a_wide_hill():
    found = modes([0.0, 50.0], 1.0, weights=[1, 1e-30], adaptive=[100, 1e-3])
    np.testing.assert_allclose(found, [[0]], atol=0.01)


def test_samples_too_light_for_float64_have_modes():
    conditional = KDE([[0, 0], [60, 200]], 1.0, backend="numpy").conditional({0: 0.0})
    np.testing.assert_allclose(conditional.modes(), [[0], [200]], atol=1e-4)
    np.testing.assert_allclose(modes([0, 200], 1.0, weights=[1, 0]), [[0]], atol=1e-4)


@pytest.mark.parametrize("name", ["gaussian", "triangular"])
def test_modes_at_a_large_offset(name):
    steps = np.array([0, 40, 70, 600, 650, 660]) * 2.0**-13
    near = np.sort(modes(steps, 0.01, kernel=name), axis=0)
    both = np.sort(modes(np.append(steps, 1e12 + steps), 0.01, kernel=name), axis=0)
    np.testing.assert_allclose(both[: len(near)], near, atol=1e-6)
    np.testing.assert_allclose(both[len(near) :] - 1e12, near, atol=2.0**-14)


def test_modes_of_clock_readings_that_float64_cannot_tell_apart():
    start = 1_700_000_000_000_000_000
    found = modes(start + np.array([0, 10, 20, 3000, 3010]), 20.0, bounds=(start - 5, None))
    np.testing.assert_allclose(found - start, [[0], [3005]], atol=128)


def test_each_of_very_many_clusters_has_its_mode():
    centres = 20.0 * np.arange(20_000)
    data = (centres[:, None] + [-0.6, 0, 0.6]).ravel()
    found = KDE(data, 1.0, backend="numba").modes()
    np.testing.assert_allclose(np.sort(found[:, 0]), centres, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("d", "kernel"), [(4, "gaussian"), pytest.param(2, "epanechnikov", marks=pytest.mark.slow)]
)
def test_no_cluster_is_passed_over_in_any_dimension(d, kernel, rng):
    cells = rng.choice(200**d, 21_000, replace=False)
    centres = 20.0 * np.column_stack(np.unravel_index(np.sort(cells), (200,) * d))
    found = KDE(centres, 1.0, kernel=kernel, backend="numba").modes()
    assert len(found) == len(centres)
    np.testing.assert_array_equal(np.unique(found.round(2), axis=0), centres)


@pytest.mark.slow
def test_a_few_small_modes_are_found_beside_a_wide_hill():
    line = 0.75 * np.arange(-15_000, 15_001)
    loners = line[-1] + 50.0 * np.arange(1, 31)
    weights = np.append(np.exp(-np.abs(line) / 2000), np.ones(30))
    found = KDE(np.append(line, loners), 1.0, weights=weights, backend="numba").modes()
    np.testing.assert_allclose(np.sort(found[:, 0]), [0, *loners], rtol=0, atol=1e-3)
