"""Regression along a slice, far from the samples, and at the ends of a dtype's range."""

import numpy as np
import pytest

from fastkde import KDE, Kernel


def test_a_slice_between_walls_with_a_diagonal_bandwidth(rng):
    data = rng.random((50, 2))
    values = rng.standard_normal(50)
    kde = KDE(data, 0.2, bounds=[(0, 1)] * 2, backend="numpy")
    found = kde.conditional({1: 0.1}).regress(values, [0.3, 0.9])
    np.testing.assert_allclose(found, kde.regress(values, [[0.3, 0.1], [0.9, 0.1]]), atol=1e-6)


@pytest.mark.parametrize("product", [False, True])
@pytest.mark.parametrize("distance", [1e9, 1e17, 1e300])
def test_a_higher_order_kernel_far_from_the_samples(rng, product, distance):
    """Only the nearest row of samples counts, and a radial polynomial is the same all along it."""
    data = np.column_stack([rng.random(40), np.arange(40) % 2])
    values = rng.standard_normal(40)
    kde = KDE(data, 0.3, kernel=Kernel("gaussian", product, 3), backend="numpy")
    found = kde.regress(values, [[0.2, distance], [0.7, distance]])
    along_row = KDE(data[1::2, 0], 0.3, kernel=Kernel("gaussian", False, 3 if product else 1))
    np.testing.assert_allclose(found, along_row.regress(values[1::2], [0.2, 0.7]), atol=1e-6)


@pytest.mark.parametrize("size", [1e100, 1e-50])
def test_values_that_float32_results_cannot_hold(size):
    kde = KDE(np.float32([0, 1]), 1.0)
    with pytest.raises(ValueError, match=r"values: .* range of float32"):
        kde.regress([0, size], np.float32([0.5]))
    np.testing.assert_allclose(kde.regress([0, size], np.float64([0.5])), size / 2, rtol=1e-4)
