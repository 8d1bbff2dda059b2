"""With bounds on many axes, the selectors take their sums axis by axis."""

import itertools

import numpy as np
import pytest
from selector_helpers import slow

from fastkde import KDE, Kernel

METHODS = ["plugin", "scv", "lscv", "mlcv"]


@pytest.mark.parametrize("method", ["lscv", "mlcv"])
def test_cross_validation_ends_at_the_folded_estimates_optimum(method, rng):
    data = rng.beta(1, 4, (80, 5))
    options = {
        "bounds": [(0, 1), (0, None), (0, 1), (0, None), None],
        "periodic": [2],
        "weights": rng.uniform(1, 1.1, 80) if method == "mlcv" else None,
        "backend": "numpy",
    }

    def loss(widths):
        scores = KDE(data, widths, **options).logpdf_loo()
        if method == "mlcv":
            return -np.average(scores, weights=options["weights"])
        return KDE(data, 2**0.5 * widths, **options).pdf(data).mean() - 2 * np.exp(scores).mean()

    found = np.sqrt(KDE(data, method, form="diagonal", **options).H.diagonal())
    steps = itertools.product([0.05, -0.05], np.eye(5))
    assert loss(found) < min(loss(found * (1 + size * axis)) for size, axis in steps)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("d", [4, slow(8)])
def test_flat_data_get_a_wide_kernel(method, d, rng):
    data = rng.random((150, d))
    walled = KDE(data, method, bounds=[(0, 1)] * d, form="scalar", backend="numpy").H[0, 0]
    assert KDE(data, method, form="scalar", backend="numpy").H[0, 0] < walled < 0.34**2


@pytest.mark.parametrize("method", ["plugin", slow("scv"), slow("lscv"), slow("mlcv")])
def test_a_ridge_keeps_its_correlation(method, rng):
    data = np.exp(0.5 * rng.standard_normal((200, 1)) + 0.1 * rng.standard_normal((200, 4)))
    data -= data.min(axis=0)
    found = KDE(data, method, bounds=[(0, None)] * 4, form="full", backend="numpy").H
    assert found[0, 1] / np.sqrt(found[0, 0] * found[1, 1]) > 0.6


@pytest.mark.parametrize("method", ["lscv", "mlcv"])
def test_twenty_walled_axes(method, rng):
    found = KDE(rng.random((60, 20)), method, bounds=[(0, 1)] * 20, form="scalar").H
    assert 0.1 < np.sqrt(found[0, 0]) < 0.34


@pytest.mark.parametrize("d", [1, 2, 4])
@pytest.mark.parametrize("others", [1e-9, 1e-40])
def test_least_squares_refuses_one_sample_with_all_the_weight(d, others, rng):
    weights = np.full(30, others)
    weights[0] = 1
    with pytest.raises(ValueError, match="nearly all the weight"):
        KDE(rng.random((30, d)), "lscv", weights=weights, bounds=[(0, 1)] * d)


def test_a_higher_order_kernel_bears_one_sample_with_all_the_weight(rng):
    weights = np.full(30, 1e-20)
    weights[0] = 1
    kernel = Kernel("gaussian", vanishing_moments=3)
    assert KDE(rng.random(30), "plugin", weights=weights, kernel=kernel).H.item() > 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_weights_of_wild_sizes_give_a_matrix_or_a_clear_error(seed):
    rng = np.random.default_rng(seed)
    data = rng.random((12, 4))
    weights = np.array([1, 0.1, 1e-6, 3e-12, *[1e-20] * 8])
    try:
        found = KDE(data, "lscv", weights=weights, bounds=[(0, 1)] * 4).H
    except ValueError as error:
        if not str(error).startswith(("bandwidth:", "data:")):
            raise
    else:
        assert np.isfinite(found).all()
