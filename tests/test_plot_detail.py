"""Detail that is finer than an even grid, and detail that is finer than a pixel."""

import numpy as np
import pytest
from plot_helpers import assert_holds_shares, new_axes

from fastkde import KDE, plot


@pytest.fixture
def ax():
    return new_axes()


def ridge(rng, n, thinness, angle):
    turn = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    return rng.standard_normal((n, 2)) * [1, thinness] @ turn


def ridge_in_odd_units(rng):
    return KDE(ridge(rng, 100, 1e-6, 2.0) * [1e-9, 1e12])


def weighted_ridge(rng):
    return KDE(ridge(rng, 100, 1e-4, 1.5), weights=np.exp(2 * rng.standard_normal(100)))


def compact_ridge(rng):
    return KDE(ridge(rng, 15, 1e-3, 1.0), kernel="epanechnikov", backend="numpy")


def crossing_ridges(rng):
    return KDE(np.vstack([ridge(rng, 50, 1e-3, 0.5), ridge(rng, 50, 1e-3, 2.0)]), 0.005)


def ring(rng):
    angles = rng.uniform(0, 2 * np.pi, 100)
    return KDE(np.column_stack([np.cos(angles), np.sin(angles)]), 0.003)


def far_clusters(rng):
    return KDE(rng.standard_normal((100, 2)) + 1e8 * rng.integers(0, 2, (100, 2)), 0.4)


def heavy_tails(rng):
    return KDE(rng.standard_cauchy((100, 2)) ** 3, 0.3)


def adaptive(rng):
    return KDE(rng.standard_normal((8, 2)), 0.5, adaptive=np.logspace(-4, 0, 8))


def diagonal_of_a_square(rng, offset, excess=2e-4, **options):
    """The less the `excess`, the thinner the kernel."""
    x = rng.random(20)
    thin = 0.003 * np.array([[1, 1], [1, 1 + excess]])
    samples = np.column_stack([x, (x + offset) % 1])
    return KDE(samples, thin, bounds=[(0, 1), (0, 1)], **options)


def walls(rng):
    return diagonal_of_a_square(rng, 0.0)


def torus(rng):
    return diagonal_of_a_square(rng, 0.3, periodic=[0, 1])


def corners_contours(kde, probs):
    panels = plot.corner(kde, probs, ax=new_axes(2), size=32)
    (contour_set,) = panels[1, 0].collections
    return contour_set


@pytest.mark.parametrize(
    "make",
    [
        ridge_in_odd_units,
        weighted_ridge,
        compact_ridge,
        crossing_ridges,
        ring,
        far_clusters,
        heavy_tails,
        adaptive,
        walls,
        torus,
    ],
)
def test_corners_contours_hold_their_share_of_hard_shapes(make, rng):
    kde = make(rng)
    assert_holds_shares(corners_contours(kde, [0.3, 0.9]), kde, [0.3, 0.9])


def test_a_corner_plot_of_a_ridge_with_a_kernel_function(rng):
    def gaussian(u):
        d = u.shape[1]
        return np.exp(-(u**2).sum(axis=1) / 2) / (2 * np.pi) ** (d / 2)

    samples = ridge(rng, 20, 1e-3, 0.8)
    built_in = KDE(samples)
    kde = KDE(samples, built_in.H, kernel=gaussian)
    assert_holds_shares(corners_contours(kde, [0.5]), built_in, [0.5])


def test_the_outlines_of_a_ridge_follow_its_levels(ax, rng):
    kde = KDE(ridge(rng, 100, 1e-3, 0.8))
    contour_set = plot.contours(kde, [0.5], ax=ax, filled=False)
    on_outline = kde.pdf(contour_set.get_paths()[0].vertices)
    np.testing.assert_allclose(on_outline, kde.levels(0.5), rtol=0.02)
    assert_holds_shares(contour_set, kde, [0.5])


def test_outlines_close_along_walls(ax, rng):
    kde = KDE(np.abs(rng.standard_normal((20, 2))), bounds=[(0, None), (0, None)])
    assert_holds_shares(plot.contours(kde, [0.5], ax=ax, filled=False), kde, [0.5])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "triangular"},
        {"adaptive": np.logspace(-3, 1, 20)},
        {"bounds": (0, 1e6), "periodic": [0]},
    ],
    ids=["plain", "compact", "adaptive", "periodic"],
)
def test_a_curve_misses_no_narrow_peak(options, ax, rng):
    samples = np.append(rng.uniform(0, 1e6, 19), 0.5)
    kde = KDE(samples, 1.0, backend="numpy", **options)
    x, y = plot.curve(kde, ax=ax, band=False).line.get_data()
    np.testing.assert_allclose(np.interp(samples, x, y), kde.pdf(samples), rtol=0.03)
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.01)


# Past the limits on nodes


def test_a_curve_with_more_peaks_than_nodes_reaches_the_tallest(ax, rng):
    """Each peak would take over 60 nodes."""
    samples = rng.standard_normal(3000)
    kde = KDE(samples, 1e-7, weights=np.arange(3000.0) ** 4)
    x, y = plot.curve(kde, ax=ax, band=False).line.get_data()
    assert len(x) <= 2**16 + len(samples) + 512
    assert y.max() == pytest.approx(kde.pdf(samples).max(), rel=1e-4)


def dust(rng):
    return KDE(rng.random((30_000, 2)), 2e-4)


def spikes_on_a_hill(rng):
    local_scales = np.append(np.full(150, 2e-3), 1.0)
    weights = np.append(np.ones(150), 150.0)
    return KDE(0.5 * rng.standard_normal((151, 2)), 1.0, adaptive=local_scales, weights=weights)


def thread_between_walls(rng):
    return diagonal_of_a_square(rng, 0.0, excess=1e-8)


@pytest.mark.parametrize(
    "make",
    [
        spikes_on_a_hill,
        pytest.param(dust, marks=pytest.mark.slow),
        pytest.param(thread_between_walls, marks=pytest.mark.slow),
    ],
)
def test_contours_hold_their_share_with_too_few_nodes(make, ax, rng):
    kde = make(rng)
    contour_set = plot.contours(kde, [0.3, 0.9], ax=ax, size=32)
    assert_holds_shares(contour_set, kde, [0.3, 0.9])
    # Widened kernels are lower.
    assert contour_set.levels[1] < 0.8 * kde.levels(0.3)
