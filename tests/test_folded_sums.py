"""Sums that are folded along some axes, on data that strain their error argument."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastkde import KDE
from fastkde._engine import tracing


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
    with tracing() as steps:
        found = KDE(ties, backend=compiled, **options).pdf(points)
    assert [step.method for step in steps] == ["folded pairs"]
    assert_allclose(found, KDE(ties[:1], backend="numpy", **options).pdf(points), rtol=1e-13)
