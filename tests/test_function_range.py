"""A kernel function's terms are plain numbers only while float64 can hold them."""

import numpy as np

from fastkde import KDE, Kernel


def test_a_function_whose_products_leave_the_range_of_float64():
    tiny = Kernel(lambda u: np.full(u.shape, 1e-200), product=True)
    logs = KDE(np.zeros((3, 2)), 1.0, kernel=tiny).logpdf([[0.0, 0.0]])
    np.testing.assert_allclose(logs, 2 * np.log(1e-200))


def test_a_function_whose_weighted_terms_leave_the_range_of_float64():
    def spike(u):
        return np.where(u[:, 0] == 0, 1e-200, 0.0)

    kde = KDE([0.0, 1.0], 1.0, kernel=spike, weights=[1e-200, 1.0])
    np.testing.assert_allclose(kde.logpdf([0.0]), 2 * np.log(1e-200))
