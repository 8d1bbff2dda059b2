"""Many points between walls or on a period, which are read from one folded grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastkde import KDE
from fastkde._backends.splines import STENCIL
from fastkde._engine import tracing
from fastkde._methods import resampling

M = 40_000
H = 0.01 * np.array([[1, 0.6, 0.2], [0.6, 1.5, 0], [0.2, 0, 1]])
DOMAINS = {
    "box": {"bounds": [(0, 1), (0, 1)]},
    "torus": {"bounds": [(0, 1), (0, 1.1)], "periodic": [0, 1]},
    "half planes": {"bounds": [(0, None), (None, 1)]},
    "long strip": {"bounds": [(-50, 1), None]},
}


def assert_read_from_a_table(data, points, backend, **options):
    kde = KDE(data, backend=backend, **options)
    with tracing() as steps:
        logs = kde.logpdf(points)
    assert len(steps[0].given) < len(points) / 4
    checked = np.concatenate([np.arange(60), logs.argsort()[:20]])
    exact = KDE(data, backend="numpy", **options).logpdf(points[checked])
    assert_allclose(logs[checked], exact, atol=options.get("rtol", 1e-6))


@pytest.mark.parametrize("domain", DOMAINS)
def test_against_the_reference(domain, compiled, rng):
    points = rng.random((M, 2))
    points[:4] = [[0, 0], [0, 1], [1, 0], [1, 1]]
    options = {"bandwidth": H[:2, :2], "weights": rng.random(60), **DOMAINS[domain]}
    assert_read_from_a_table(rng.random((60, 2)), points, compiled, **options)


@pytest.mark.parametrize("rtol", [1e-3, 1e-7])
def test_points_in_a_tail_are_summed(rtol, compiled, rng):
    data = rng.uniform(0, 0.2, (50, 2))
    options = {"bandwidth": 2 * H[:2, :2], "rtol": rtol, **DOMAINS["box"]}
    assert_read_from_a_table(data, rng.random((M, 2)), compiled, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("d", "m"), [(1, M), (2, M), (3, 8 * M)])
def test_local_scales(d, m, rng):
    options = {"bandwidth": 2 * H[:d, :d], "adaptive": rng.uniform(1, 4, 50), "periodic": [0]}
    data = rng.random((50, d))
    assert_read_from_a_table(data, rng.random((m, d)), "numba", bounds=[(0, 1)] * d, **options)


@pytest.mark.parametrize("rtol", [1e-4, 1e-8, 1e-9])
def test_the_envelope_bounds_the_error_between_its_tabulated_places(rtol, rng):
    resampler = resampling.Resampler.within(rtol)
    nodes = np.arange(len(resampler.envelope)) - len(resampler.envelope) // 2
    assert len(nodes) > len(resampler.prefilter) + STENCIL
    for place in rng.uniform(-1, 1, 40):
        widths = resampler.cells_per_width * np.exp(rng.exponential(1, (500, 1)))
        distances = rng.uniform(-1, 1, (500, 1)) ** 3 * 38
        at_nodes = np.exp(-((nodes / widths - distances) ** 2 - distances**2) / 2)
        exact = np.exp(-((place / widths - distances) ** 2 - distances**2) / 2).ravel()
        weights = resampling._weights(resampler.prefilter, place)
        assert (np.abs(weights) <= resampler.envelope).all()
        errors = np.abs(at_nodes @ weights - exact)
        assert (errors <= resampler.error * (at_nodes @ resampler.envelope)).all()
