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
