"""Regression on the three lattices, where one certificate covers every column."""

import numpy as np
import pytest
from helpers import DEFAULT_RTOL, emulated, random_matrix
from numpy.testing import assert_array_equal

from fastkde import KDE
from fastkde._engine import pinned, tracing


def assert_regresses(method, data, values, points, backend, rtol=DEFAULT_RTOL, **options):
    """The method itself must serve most of the points."""
    with pinned(method), tracing() as steps:
        found = KDE(data, backend=backend, rtol=rtol, **options).regress(values, points)
    assert sum(len(step.served) for step in steps if step.method == method) > len(points) / 2
    tested = slice(-200, None)
    exact = KDE(data, backend="numpy", **options).regress(values, points[tested])
    assert (abs(found[tested] - exact) <= rtol * abs(values).max(axis=0)).all()
    return found


def with_far_points(points):
    return np.vstack([points, points[:10] + np.geomspace(0.5, 10, 10)[:, None]])


@pytest.mark.parametrize("columns", [(), (3,), (8,), (10,)])
@pytest.mark.parametrize("d", [1, 2, pytest.param(3, marks=pytest.mark.slow)])
def test_signed_columns(d, columns, compiled, rng):
    if emulated(compiled) and d > 1 and columns != (8,):
        pytest.skip("one case is enough for the stand-in")
    data = rng.random((300, d))
    values = rng.standard_normal((len(data), *columns))
    points = with_far_points(rng.random((60, d)))
    options = {"bandwidth": random_matrix(rng, d, 0.3), "weights": rng.random(len(data))}
    assert_regresses("lattice", data, values, points, compiled, **options)


@pytest.mark.parametrize("rtol", [DEFAULT_RTOL, 1e-12])
def test_several_patches(rtol, compiled, rng):
    data = rng.random((400, 1)) + 1e6 * rng.integers(0, 3, (400, 1))
    values = rng.standard_normal((len(data), 9))
    points = with_far_points(data[:80] + 0.1)
    assert_regresses("lattice", data, values, points, compiled, rtol, bandwidth=0.2)


@pytest.mark.slow
def test_sorted_samples_and_points_on_any_threads(rng):
    data = np.vstack([rng.uniform(0, 550, (30_000, 2)), 400 + rng.random((5000, 2))])
    values = rng.standard_normal((len(data), 6))
    options = {"bandwidth": 1.0, "weights": 1 + rng.random(len(data))}
    points = rng.permutation(data) + 0.1
    found = assert_regresses("lattice", data, values, points, "numba", threads=3, **options)
    with pinned("lattice"):
        alone = KDE(data, backend="numba", threads=1, **options).regress(values, points)
    assert_array_equal(found, alone)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_local_scales(is_weighted, compiled, rng):
    data = rng.random((400, 1))
    values = rng.standard_normal((len(data), 2))
    scales = rng.uniform(0.5, 2, len(data))
    options = {"adaptive": scales, "weights": rng.random(len(data)) if is_weighted else None}
    points = with_far_points(rng.random((60, 1)))
    assert_regresses("adaptive lattice", data, values, points, compiled, bandwidth=0.1, **options)


def test_the_exponential_kernel(compiled, rng):
    data = rng.random((300, 1))
    values = rng.standard_normal((len(data), 2))
    points = with_far_points(rng.random((60, 1)))
    options = {"bandwidth": 0.1, "kernel": "exponential"}
    assert_regresses("exponential lattice", data, values, points, compiled, **options)
