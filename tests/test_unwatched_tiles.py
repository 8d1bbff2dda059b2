"""Tiles that are added without a look at their terms, at every depth around where that begins."""

import numpy as np
import pytest

from fastkde import KDE
from fastkde._engine import pinned


@pytest.mark.parametrize(
    ("method", "dtype", "rtol"),
    [
        ("all pairs", np.float32, 1e-4),
        ("all pairs", np.float64, 1e-12),
        pytest.param("pruned tiles", np.float64, 1e-8, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("log2_first_weights", [0, -23, -25, -63, -65, -200])
def test_light_samples_first_and_heavy_ones_later(method, dtype, rtol, log2_first_weights):
    rng = np.random.default_rng(0)
    data = rng.standard_normal((2003, 2)).astype(dtype)
    weights = np.where(np.arange(len(data)) < 800, 2.0**log2_first_weights, 1.0)
    # In order of depth, so that whole groups lie on either side of the limit.
    points = np.outer(np.linspace(0, 12, 400), [1, 0.3]).astype(dtype)
    exact = KDE(data.astype(float), 0.7, weights=weights, backend="numpy").logpdf(points)
    with pinned(method):
        logs = KDE(data, 0.7, weights=weights, rtol=rtol, backend="numba").logpdf(points)
    np.testing.assert_allclose(logs, exact, rtol=0, atol=rtol)
