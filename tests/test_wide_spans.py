"""Probabilities keep their digits where the data span more than float64 can count."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

from fastkde import KDE
from fastkde._engine import tracing

START = 17 * 10**17 + 1
SPAN = 3 * 10**17 + 7  # ten years of nanoseconds; float64 steps by 64 here
TICKS = np.array([0, 3, 41, SPAN // 3, SPAN - 45, SPAN - 2])
NEARBY = (TICKS[:, None] + [0, 1, 2]).ravel()


def below(points, samples, h):
    """Differences are taken in integers, so nothing is rounded until they are large."""
    return ndtr((points[:, None] - samples) / h).sum(axis=1) / len(TICKS)


@pytest.mark.parametrize("h", [2.0, 1e3, 1e6])
def test_cdf_and_mass(h, backend):
    kde = KDE(START + TICKS, h, backend=backend)
    assert_allclose(kde.cdf(START + NEARBY), below(NEARBY, TICKS, h), rtol=0, atol=1e-6)
    between = below(NEARBY + 1, TICKS, h) - below(NEARBY, TICKS, h)
    assert_allclose(kde.mass(START + NEARBY, START + NEARBY + 1), between, rtol=0, atol=1e-6)


def test_between_walls():
    kde = KDE(START + TICKS, 20.0, bounds=(START, START + SPAN))
    images = np.concatenate([-TICKS, TICKS, 2 * SPAN - TICKS])
    expected = below(NEARBY, images, 20.0) - below(np.array([0]), images, 20.0)
    assert_allclose(kde.cdf(START + NEARBY), expected, rtol=0, atol=1e-6)
    assert_allclose(kde.mass(None, None), 1, rtol=0, atol=1e-6)


@pytest.mark.parametrize("length", [1, 50, SPAN // 3 + 5, SPAN - 3, SPAN, 2 * SPAN + 9])
def test_across_a_seam(length):
    kde = KDE(START + TICKS, 20.0, bounds=(START, START + SPAN), periodic=[0])
    images = (TICKS + SPAN * np.arange(-1, 4)[:, None]).ravel()
    expected = below(NEARBY + min(length, SPAN), images, 20.0) - below(NEARBY, images, 20.0)
    found = kde.mass(START + NEARBY - SPAN, START + NEARBY - SPAN + length)
    assert_allclose(found, expected, rtol=0, atol=1e-6)


def test_a_wide_kernel_keeps_the_fast_methods():
    ticks = START + np.random.default_rng(0).integers(0, SPAN, 20_000)
    with tracing() as steps:
        found = KDE(ticks, SPAN / 100, backend="numba").cdf(ticks)
    assert steps[0].method == "cdf table"
    expected = ndtr((ticks[:5, None] - ticks) / (SPAN / 100)).mean(axis=1)
    assert_allclose(found[:5], expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("d", [1, 2])
def test_a_tree_keeps_the_digits(d, rng):
    bursts = rng.integers(0, SPAN, (5, d))
    ticks = START + bursts.repeat(100, axis=0) + rng.integers(0, 200, (500, d))
    H = 400 * (0.6 + 0.4 * np.eye(d))
    corners = ticks[::3] + 7
    with tracing() as steps:
        found = KDE(ticks, H, backend="numba").mass(corners - 30, corners)
    assert [step.method for step in steps] == ["box tree"]
    exact = KDE(ticks, H, backend="numpy", rtol=0).mass(corners - 30, corners)
    assert_allclose(found, exact, rtol=0, atol=1e-6)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("has_stray", [False, True])
def test_unix_times_use_a_table_as_small_numbers_do(has_stray, kernel, rng):
    now = 1.7e9
    times = now + rng.uniform(0, 60, 20_000)
    points = now + rng.uniform(0, 60, 20_000)
    if has_stray:
        times[0] = 0  # as a missing time is often stored
    kde = KDE(times, 2.0, kernel=kernel, backend="numba")
    with tracing() as steps:
        found = kde.cdf(points)
    assert steps[0].method == "cdf table"
    exact = KDE(times - now, 2.0, kernel=kernel, backend="numpy", rtol=0)
    assert_allclose(found[:20], exact.cdf(points[:20] - now), rtol=0, atol=1e-6)
    probabilities = [0.1, 0.5, 0.9]
    assert_allclose(kde.ppf(probabilities) - now, exact.ppf(probabilities), rtol=0, atol=1e-6)
