"""Pruned tiles in float64, whose far leaves are summed in float32."""

import numpy as np
import pytest
from helpers import assert_logs_close, assert_meets_rules, emulated, log_peak

from fastkde import KDE
from fastkde._engine import pinned

slow = pytest.mark.slow
DIMENSIONS = [4, pytest.param(6, marks=slow)]


def sizes(backend):
    """Neither is a whole number of leaves or groups."""
    return (2501, 70) if emulated(backend) else (12_001, 150)


@pytest.mark.parametrize("d", DIMENSIONS)
@pytest.mark.parametrize("weighting", [0, 1, 200], ids=["equal", "uneven", "wild"])
def test_no_value_breaks_the_rule(compiled, d, weighting, rng):
    n, m = sizes(compiled)
    data = 1e3 + rng.standard_normal((n, d))
    data[:2, 0] = [1e30, -1e150]
    points = 1e3 + rng.standard_normal((m, d)) * rng.uniform(0.5, 2.5, (m, 1))
    weights = rng.random(n) ** weighting if weighting else None
    rtols = [1e-5, 1e-6, 1e-7]
    assert_meets_rules(data, points, 0.5, compiled, ["pruned tiles"], rtols, weights=weights)


def shells(rng, n, m):
    """Points amid ties, whose errors do not average out, and which each hold a part of the sum."""
    directions = rng.standard_normal((n // 100, 4))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    places = directions * rng.uniform(7, 7.3, (len(directions), 1))
    return np.repeat(places, 100, axis=0), 0.01 * rng.standard_normal((m, 4))


@pytest.mark.parametrize("rtol", [5e-8, pytest.param(1e-10, marks=slow)])
def test_only_leaves_that_fit_the_budget_are_rounded(compiled, rtol, rng):
    """In float32, these leaves would be off by many times the tolerance."""
    data, points = shells(rng, n=20_000, m=70)
    assert_meets_rules(data, points, 1.0, compiled, ["pruned tiles"], [rtol])


def test_far_leaves_are_rounded(compiled, rng):
    """Float64's own error is under 1e-8, and skipping can only lower a sum."""
    n, m = sizes(compiled)
    data = np.repeat(rng.standard_normal((n // 500, 4)), 1000, axis=0)
    points = rng.standard_normal((m, 4))
    exact = KDE(data, 1.0, backend="numpy").logpdf(points)
    with pinned("pruned tiles"):
        found = KDE(data, 1.0, backend=compiled, rtol=5e-5).logpdf(points)
    assert 2e-8 < (found - exact).max() < 5e-5


def test_leaving_a_sample_out(compiled, rng):
    data = rng.standard_normal((600 if emulated(compiled) else 3000, 4))
    reference = KDE(data, 1.0, backend="numpy")
    with pinned("pruned tiles"):
        found = KDE(data, 1.0, backend=compiled, rtol=5e-5).logpdf_loo()
    assert_logs_close(found, reference.logpdf_loo(), 5e-5, log_peak(reference))


def test_an_absolute_tolerance(compiled, rng):
    n, m = sizes(compiled)
    data = rng.standard_normal((n, 4))
    points = 2 * rng.standard_normal((m, 4))
    exact = KDE(data, 0.5, backend="numpy").pdf(points)
    with pinned("pruned tiles"):
        found = KDE(data, 0.5, backend=compiled, rtol=1e-7, atol=1e-10).pdf(points)
    assert (abs(found - exact) <= 1e-7 * exact + 1e-10).all()
