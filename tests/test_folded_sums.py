"""Sums that are folded along some axes, on data that strain their error argument."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastkde import KDE
from fastkde._engine import tracing


def folded_logpdf(kde, points):
    with tracing() as steps:
        logs = kde.logpdf(points)
    assert [step.method for step in steps] == ["folded pairs"]
    return logs


@pytest.mark.parametrize("use", [KDE.logpdf, KDE.stderr])
def test_mirror_images_matter_across_a_folded_seam(use, backend, rng):
    """The conditional has a centre beyond its last wall, which so cannot be folded by axis."""
    H = np.diag([0.02, 0.3, 0.3, 0.3, 0.1, 0.1]) ** 2
    H[4, 5] = H[5, 4] = 0.002
    data = rng.random((30, 6)) * [0.02, 1, 1, 1, 0.1, 0.1]
    data[0, 4:] = [0, 0.01]
    points = rng.random((5, 5)) * [0, 1, 1, 1, 0.1] - [0.005, 0, 0, 0, 0]

    def given_zero(seam):
        bounds = [(seam, seam + 1), (0, 1), (0, 1), (0, 1), (0, None), (None, None)]
        return KDE(data, H, bounds=bounds, periodic=[0], backend=backend).conditional({5: 0.0})

    assert_allclose(use(given_zero(0.0), points), use(given_zero(-0.5), points), rtol=1e-5)


def test_many_ties_add_without_drift(compiled, rng):
    options = {"bandwidth": 0.3, "bounds": [(0, 1)] * 4, "rtol": 1e-13}
    ties = np.full((400_000, 4), 0.3)
    points = rng.random((4, 4))
    found = folded_logpdf(KDE(ties, backend=compiled, **options), points)
    exact = KDE(ties[:1], backend="numpy", **options).logpdf(points)
    assert_allclose(found, exact, atol=1e-13, rtol=0)


def test_walls_too_far_apart_for_tabled_factors(compiled, rng):
    """The last axis is 40 widths long, and its factors would reach exp(3200)."""
    options = {"bandwidth": [0.4, 0.4, 0.4, 0.025], "bounds": [(0, 1)] * 4}
    data = rng.random((20, 4)) ** 9
    data[10:] = 1 - data[10:]
    found = folded_logpdf(KDE(data, backend=compiled, **options), data)
    assert_allclose(found, KDE(data, backend="numpy", **options).logpdf(data), atol=1e-6, rtol=0)


def test_far_clusters_on_correlated_axes_keep_their_digits(compiled, rng):
    H = np.diag([0.4, 0.4, 0.4, 0.4, 0.3, 0.3]) ** 2
    H[4, 5] = H[5, 4] = 0.05
    options = {"bandwidth": H, "bounds": [(0, 1)] * 4 + [(None, None)] * 2}
    data = rng.random((20, 6))
    data[::3, 4:] += 1e13
    found = folded_logpdf(KDE(data, backend=compiled, **options), data)
    assert_allclose(found, KDE(data, backend="numpy", **options).logpdf(data), atol=1e-6, rtol=0)


def test_light_samples_keep_their_cross_terms(compiled, rng):
    """Their squared weights underflow, but in these units their standard error does not."""
    unit = 1e-80
    data = unit * rng.random((400, 2)) * 0.1
    data[200:] += unit
    weights = np.repeat([1e-170, 1], 200)
    options = {"kernel": "epanechnikov", "weights": weights, "bounds": [(0, None)] * 2}
    found = KDE(data, 0.2 * unit, backend=compiled, **options).stderr(data[:5])
    exact = KDE(data, 0.2 * unit, backend="numpy", **options).stderr(data[:5])
    assert exact.all()
    assert_allclose(found, exact, rtol=1e-5)
