"""The drop-in's integrals agree with SciPy's, and leave it the cases that only it defines."""

import numpy as np
import pytest
import scipy.stats

from fastkde._engine import tracing
from fastkde.compat import gaussian_kde


def both(d, n=40, seed=0, offset=0.0):
    rng = np.random.default_rng(seed)
    data = rng.standard_normal((d, n)).cumsum(axis=0) + offset
    weights = rng.exponential(size=n)
    return gaussian_kde(data, weights=weights), scipy.stats.gaussian_kde(data, weights=weights)


@pytest.mark.parametrize("d", [1, 2, 5])
@pytest.mark.parametrize("offset", [0.0, 8.0])
def test_the_integral_of_a_product(d, offset):
    ours, theirs = both(d)
    for other in both(d, n=70, seed=1, offset=offset):
        expected = theirs.integrate_kde(other)
        assert ours.integrate_kde(other) == pytest.approx(expected, rel=1e-9, abs=0)


def test_a_product_needs_one_dimension():
    with pytest.raises(ValueError, match="same dimensionality"):
        both(2)[0].integrate_kde(both(3)[0])


@pytest.mark.parametrize(("d", "n"), [(1, 200), (2, 200), (3, 8)])
@pytest.mark.parametrize(("low", "high"), [(-1, 2), (-np.inf, 0.5), (0.5, np.inf)])
def test_the_mass_in_a_box(d, n, low, high):
    ours, theirs = both(d, n)
    with tracing() as steps:
        mass = ours.integrate_box([low] * d, [high] * d)
    assert steps
    assert mass == pytest.approx(theirs.integrate_box([low] * d, [high] * d), abs=1e-4)


@pytest.mark.parametrize(
    ("d", "n", "arguments"),
    [
        (4, 6, ([0] * 4, [1] * 4)),
        (2, 200, ([1, 0], [0, 1])),
        (2, 200, (0, 1)),
        (2, 200, ([0, 0], [1, 1], 9000)),
    ],
)
def test_other_boxes_are_left_to_scipy(d, n, arguments):
    ours, theirs = both(d, n)
    with tracing() as steps:
        mass = ours.integrate_box(*arguments)
    assert not steps
    assert mass == pytest.approx(theirs.integrate_box(*arguments), abs=1e-4)


def test_the_integrals_follow_a_new_bandwidth():
    ours, theirs = both(2, n=200)
    ours.integrate_box([0, 0], [1, 1])
    for kde in (ours, theirs):
        kde.set_bandwidth(0.1)
    box = ([0, 0], [1, 1])
    assert ours.integrate_box(*box) == pytest.approx(theirs.integrate_box(*box), abs=1e-4)
    assert ours.integrate_kde(ours) == pytest.approx(theirs.integrate_kde(theirs), rel=1e-9)
