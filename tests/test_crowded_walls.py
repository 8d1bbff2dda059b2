"""Many images: a default H avoids them, and large jobs sum them on one lattice."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr
from scipy.stats import multivariate_normal

from fastkde import KDE, KDEBatch
from fastkde._engine import pinned, tracing
from fastkde._margins.api import DOUBLE_RTOL

QUADRANT = [(0, None)] * 2


def normal(rng, n, d, rho):
    return rng.multivariate_normal(np.zeros(d), rho + (1 - rho) * np.eye(d), n)


def skewed(rng, n, d):
    return np.exp(0.4 * normal(rng, n, d, 0.9)), {"bounds": [(0, None)] * d}


def angles(rng, n, d):
    return 0.1 * normal(rng, n, d, 0.7), {"bounds": [(0, 0.6)] * d, "periodic": range(d)}


def tied_axes(H):
    return np.flatnonzero(np.count_nonzero(H, axis=0) > 1).tolist()


@pytest.mark.parametrize("draw", [skewed, angles])
@pytest.mark.parametrize("d", [16, 20])
def test_a_default_bandwidth_leaves_few_images(draw, d, rng):
    data, domain = draw(rng, 410, d)
    kde = KDE(data[10:], "scott", backend="numpy", **domain)
    with tracing() as steps:
        logs = kde.logpdf(data[:10])
    assert np.isfinite(logs).all()
    assert sum(len(step.given) for step in steps) < 300

    full = KDE(data[10:], "scott", form="full", backend="numpy", **domain)
    assert len(tied_axes(full.H)) == d
    assert_allclose(np.linalg.slogdet(kde.H)[1], np.linalg.slogdet(full.H)[1])


def test_four_axes_keep_their_correlations(rng):
    data, domain = angles(rng, 20, 4)
    assert_array_equal(KDE(data, "scott", **domain).H, KDE(data, "scott", form="full", **domain).H)


def test_axes_whose_bounds_are_far_keep_their_correlations(rng):
    data, _ = skewed(rng, 400, 16)
    bounds = [(-100, 100)] * 4 + [(0, None)] * 12
    tied = tied_axes(KDE(data, "scott", bounds=bounds, backend="numpy").H)
    assert tied[:4] == [0, 1, 2, 3]
    assert len(tied) < 12


def test_whole_periods_do_not_change_the_choice(rng):
    data, domain = angles(rng, 400, 8)
    turned = data + 0.6 * rng.integers(-5, 5, data.shape)
    assert_allclose(KDE(turned, "scott", **domain).H, KDE(data, "scott", **domain).H)


@pytest.mark.parametrize("option", ["weights", "counts"])
def test_rows_with_no_weight_do_not_crowd_the_rest(option, rng):
    data = 0.5 + 0.13 * normal(rng, 200, 8, 0.6)
    domain = {"bounds": [(0, 1)] * 8, "periodic": range(8)}
    alone = KDE(data, "scott", backend="numpy", **domain)
    assert len(tied_axes(alone.H)) == 8

    with_others = np.vstack([data, rng.random((800, 8))])
    given = {option: np.repeat([1, 0], [200, 800])}
    kde = KDE(with_others, "scott", backend="numpy", **given, **domain)
    assert_allclose(kde.H, alone.H)

    with tracing() as steps:
        kde.logpdf(data[:10])
    assert sum(len(step.given) for step in steps) < 300
    at_seams = rng.random((5, 8))
    assert_allclose(kde.logpdf(at_seams), alone.logpdf(at_seams), rtol=0, atol=2 * DOUBLE_RTOL)


@pytest.mark.parametrize("draw", [skewed, angles])
def test_a_batch_gives_up_the_same_correlations(draw, rng):
    crowded, domain = draw(rng, 300, 10)
    groups = [crowded, 0.3 + 0.01 * normal(rng, 200, 10, 0.8), crowded[:100]]
    lone = [KDE(group, "scott", **domain).H for group in groups]
    assert len(tied_axes(lone[0])) < len(tied_axes(lone[1])) == 10
    assert_allclose(KDEBatch(groups, "scott", backend="numba", **domain).H, lone, rtol=1e-6)


@pytest.mark.parametrize("side", [1, -1])
def test_samples_off_one_face_of_a_lattice_do_not_count_at_another(side, rng):
    data = side * np.append(rng.exponential(size=(20_000, 2)), [[3000.0, 1.0]], axis=0)
    points = side * rng.uniform([-0.4, 0.5], [-0.3, 1.5], (300, 2))
    with pinned("lattice"), tracing() as steps:
        found = KDE(data, 0.1, atol=1e-8, backend="numba").pdf(np.vstack([data[:9000], points]))
    assert not np.isin(np.arange(9000, 9300), steps[0].uncertified).any()
    assert_allclose(found[9000:], KDE(data, 0.1, backend="numpy").pdf(points), 1e-6, 1e-8)


@pytest.mark.parametrize("in_square", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_adaptive_images_are_accurate_and_seldom_summed_twice(in_square, rng):
    rows = rng.exponential(size=(60_000, 2))
    options = {"bandwidth": 0.15, "bounds": QUADRANT}
    if in_square:
        rows = ndtr(normal(rng, 60_000, 2, 0.5))
        options = {"bandwidth": 0.001 * np.array([[2, 1], [1, 2]]), "bounds": [(0, 1)] * 2}
    data, points = np.split(rows, 2)
    scales = np.exp(data[:, 0] / data[:, 0].max() * 2) / 2
    with tracing() as steps:
        found = KDE(data, adaptive=scales, backend="numba", **options).pdf(points)
    assert sum(len(step.uncertified) for step in steps) < 600
    exact = KDE(data, adaptive=scales, rtol=1e-10, backend="numpy", **options).pdf(points[:60])
    assert_allclose(found[:60], exact, rtol=1e-6)


def test_a_table_covers_the_bulk_of_long_tailed_points(rng):
    data = rng.exponential(size=(5000, 2))
    points = rng.exponential(size=(100_000, 2))
    with tracing() as steps:
        logs = KDE(data, 0.2, bounds=QUADRANT, backend="numba").logpdf(points)
    assert max(len(step.given) for step in steps) < len(points) / 4
    checked = np.concatenate([np.arange(200), logs.argsort()[:20]])
    exact = KDE(data, 0.2, bounds=QUADRANT, rtol=1e-10, backend="numpy").logpdf(points[checked])
    assert_allclose(logs[checked], exact, rtol=0, atol=1e-6)


def test_adaptive_stderr_keeps_the_pairs_of_images_that_overlap(rng):
    data = rng.random((600, 2))
    points = rng.random((40, 2)) ** 3
    scales = rng.uniform(0.5, 3, 600)
    H = 0.003 * np.array([[2, 1], [1, 2]])
    kernels = np.zeros((40, 600))
    for cells in itertools.product(range(-2, 3), repeat=2):
        images = np.where(np.mod(cells, 2), 1 - points, points) + cells
        offsets = (images[:, None] - data) / scales[:, None]
        kernels += multivariate_normal(cov=H).pdf(offsets) / scales**2
    found = KDE(data, H, adaptive=scales, bounds=[(0, 1)] * 2, backend="numpy").stderr(points)
    assert_allclose(found, kernels.std(axis=1, ddof=1) / 600**0.5, rtol=1e-6)
