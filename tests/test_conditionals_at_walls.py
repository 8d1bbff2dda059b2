"""A conditional's slices at several images of its values, and its centres beyond a wall."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastkde import KDE

BOUNDS = [(0, None), None]


@pytest.fixture
def data(rng):
    x, y = rng.standard_normal((2, 200))
    return np.column_stack([np.abs(x), y])


@pytest.mark.parametrize("options", [{}, {"n_eff": 50}, {"counts": np.arange(200) % 3}])
def test_a_sample_and_its_image_are_one_observation(options, data):
    # On the wall the two slices coincide, so this is the unbounded estimate's conditional.
    walled = KDE(data, 0.3, bounds=BOUNDS, backend="numpy", **options).conditional({0: 0.0})
    free = KDE(data, 0.3, backend="numpy", **options).conditional({0: 0.0})
    assert walled.n_eff == pytest.approx(free.n_eff)
    assert_allclose(walled.stderr([-1.0, 0.0]), free.stderr([-1.0, 0.0]), rtol=0.01)


def test_a_centre_beyond_a_wall_is_scored_at_its_image(data, backend):
    whole = KDE(data, [[0.2, 0.1], [0.1, 0.2]], bounds=BOUNDS, backend=backend)
    offsets = data[:, 1] + 1
    centres = data[:, 0] - offsets / 2
    assert (centres < 0).any()
    weights = np.exp(-(offsets**2) / 0.4)
    mirrored = KDE(np.abs(centres), 0.15**0.5, weights=weights, bounds=(0, None), backend="numpy")
    sliced = whole.conditional({1: -1.0})
    assert_allclose(sliced.logpdf_loo(), mirrored.logpdf_loo(), atol=1e-5)
    assert sliced.entropy() == pytest.approx(mirrored.entropy(), abs=1e-5)
