"""A conditional's slices at several images of its values, and its centres beyond a wall."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import norm

from fastkde import KDE, load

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


def naive_scores(data, H, value, counts):
    """At each slice's centre, the log-density of the other observations' slices."""
    offsets = np.concatenate([data[:, 0] - value, data[:, 0] + value])
    centres = np.tile(data[:, 1], 2) - offsets * H[0, 1] / H[0, 0]
    variance = H[1, 1] - H[0, 1] ** 2 / H[0, 0]
    rows = np.tile(np.arange(len(data)), 2)
    is_own = rows == rows[:, None]
    with np.errstate(divide="ignore"):
        log_weights = np.log(counts[rows] - is_own) - offsets**2 / H[0, 0] / 2
    log_kernels = norm.logpdf(centres[:, None], centres, variance**0.5)
    return logsumexp(log_weights + log_kernels, axis=1) - logsumexp(log_weights, axis=1)


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("value", [0.0, 0.15])
@pytest.mark.parametrize("lift", [0.0, 4.0], ids=["alike", "one dominates"])
def test_a_sample_s_images_are_left_out_together(lift, value, counted, data, backend):
    H = np.array([[0.09, 0.04], [0.04, 0.09]])
    data[1:, 0] += lift
    data[2, 1] = 30  # its own images outweigh all the others by far
    counts = 1 + np.arange(200) % 3 if counted else None
    sliced = KDE(data, H, counts=counts, bounds=BOUNDS, backend=backend).conditional({0: value})
    exact = naive_scores(data, H, value, counts if counted else np.ones(200))
    assert_allclose(np.sort(sliced.logpdf_loo()), np.sort(exact), atol=2e-6)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_the_entropy_on_a_wall_is_that_without_it(kernel, data):
    options = {"bandwidth": [[0.2, 0.1], [0.1, 0.2]], "kernel": kernel, "backend": "numpy"}
    walled = KDE(data, bounds=BOUNDS, **options).conditional({0: 0.0})
    free = KDE(data, **options).conditional({0: 0.0})
    assert walled.entropy() == pytest.approx(free.entropy(), abs=1e-6)


def test_the_images_of_one_sample_cannot_be_left_out():
    sliced = KDE([[0.1, 0.0]], [[1, 0.5], [0.5, 1]], bounds=BOUNDS).conditional({0: 0.2})
    with pytest.raises(ValueError, match="at least two samples"):
        sliced.logpdf_loo()


def test_a_saved_conditional_knows_its_observations(data, tmp_path):
    sliced = KDE(data, [[0.2, 0.1], [0.1, 0.2]], bounds=BOUNDS, backend="numpy").conditional(
        {0: 0.1}
    )
    sliced.save(tmp_path / "slice.fastkde")
    assert_allclose(load(tmp_path / "slice.fastkde").logpdf_loo(), sliced.logpdf_loo())
