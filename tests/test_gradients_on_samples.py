"""A gradient at a sample, whose own term is nearly all of the value and none of the slope."""

import math

import numpy as np
import pytest
from sweeps import sweep

from fastkde import KDE
from fastkde._engine import pinned, tracing

slow = pytest.mark.slow
D = 17
GAPS = {"gaussian": 42.0, "exponential": 900.0}  # in bandwidths, at which a term underflows


def isolated_rows(rng, gap):
    """Each is a little over `gap` from its nearest."""
    return gap * (np.eye(D) / math.sqrt(2) * rng.uniform(1, 1.002, D))


@pytest.mark.parametrize(
    ("method", "kernel", "copies", "setting"),
    sweep(
        ["screen", "all pairs", "pruned tiles"],
        list(GAPS),
        [1, 3],
        ["plain", "weights", "adaptive"],
        quick=lambda method, kernel, copies, setting: (
            method != "pruned tiles" and (kernel, copies, setting) == ("gaussian", 3, "weights")
        ),
    ),
)
def test_the_other_terms_do_not_underflow(compiled, method, kernel, copies, setting, rng):
    h = 1e-20  # so narrow that the gradient is in range
    rows = h * isolated_rows(rng, GAPS[kernel])
    data = np.tile(rows, (copies, 1))
    options = {"kernel": kernel}
    if setting == "weights":
        options["weights"] = 10 ** rng.uniform(-3, 3, len(data))
    if setting == "adaptive":
        options["adaptive"] = np.tile(rng.uniform(0.99, 1.01, D), copies)
    points = np.vstack([rows[:4], rows[:2] / 2])
    points[0, 1] = -0.0
    exact = KDE(data, h, backend="numpy", **options).gradient(points)
    with pinned(method):
        found = KDE(data, h, backend=compiled, **options).gradient(points)
    sizes = abs(exact).max(axis=1)
    assert (sizes > 1e-200).all()
    assert (abs(found - exact).max(axis=1) <= 1e-6 * sizes).all()


def test_a_sample_whose_squared_distance_underflows_still_pulls(compiled):
    data = np.vstack([np.zeros(D), np.full(D, 100.0)])
    point = np.full((1, D), 1e-170)
    with pinned("screen"), tracing() as steps:
        found = KDE(data, 1.0, backend=compiled).gradient(point)
    assert len(steps[0].served) == 1
    np.testing.assert_allclose(found, -point / 2 / (2 * np.pi) ** (D / 2), rtol=1e-6)


@slow
def test_points_on_repeated_and_on_single_samples(compiled, rng):
    rows = rng.standard_normal((60, 70))
    data = np.vstack([rows, rows[:30]])
    exact = KDE(data, 1.0, backend="numpy").log_gradient(rows)
    with pinned("all pairs"):
        found = KDE(data, 1.0, backend=compiled).log_gradient(rows)
    assert (abs(found - exact).max(axis=1) <= 1e-6 * abs(exact).max(axis=1)).all()
