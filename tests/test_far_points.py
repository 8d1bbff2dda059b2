"""A correlated Gaussian between walls or on a period, very far from the samples."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from fastkde import KDE

H = 0.04 * np.array([[1, 0.3, 0.6], [0.3, 1, -0.4], [0.6, -0.4, 1]])
DOMAINS = {
    "walls": {"bounds": [(0, 1), None, None]},
    "period": {"bounds": [(0, 1.1), None, None], "periodic": [0]},
    "both": {"bounds": [(0, 1), (0, 1.1), None], "periodic": [1]},
    "one wall": {"bounds": [(0, 1), (0, 1), (0, None)]},
    "long axis": {"bounds": [(0, 1), (0, 1.1), (0, 3e6)], "periodic": [1]},
}


def brute_force(data, point, bounds, periodic=(), scales=1.0):
    """The log-density and its gradient, from many images about each sample's own best."""
    short = [axis for axis, ends in enumerate(bounds) if ends and ends[1] and ends[1] < 2]
    given = [axis for axis in range(3) if axis not in short]
    slopes = H[np.ix_(short, given)] @ np.linalg.inv(H[np.ix_(given, given)])
    repeats = np.array([bounds[axis][1] * (1 if axis in periodic else 2) for axis in short])
    steps = np.array(list(itertools.product(range(-12, 13), repeat=len(short))))
    mirrors = [[1, -1] if bounds[axis] and axis not in periodic else [1] for axis in range(3)]
    logs = []
    gradients = []
    for signs in itertools.product(*mirrors):
        offsets = signs * point - data
        turns = np.rint((offsets[:, given] @ slopes.T - offsets[:, short]) / repeats)
        offsets = np.tile(offsets, (len(steps), 1, 1))
        offsets[..., short] += (turns + steps[:, None]) * repeats
        pulls = offsets @ np.linalg.inv(H) / np.reshape(scales, (-1, 1)) ** 2
        logs.append(-(pulls * offsets).sum(axis=2) / 2 - 3 * np.log(scales))
        gradients.append(-pulls * signs)
    log_volume = np.linalg.slogdet(2 * np.pi * H)[1] / 2
    gradient = softmax(np.ravel(logs)) @ np.reshape(gradients, (-1, 3))
    return logsumexp(logs) - np.log(len(data)) - log_volume, gradient


@pytest.mark.parametrize("distance", [15, 300, 1e6])
@pytest.mark.parametrize("domain", DOMAINS)
def test_against_the_sum_over_images(domain, distance, rng):
    domain = DOMAINS[domain]
    data = rng.random((20, 3))
    data[0, 2] = distance
    points = rng.random((4, 3))
    points[:, 2] += [0, distance / 2, distance + 12, 2 * distance]
    kde = KDE(data, bandwidth=H, rtol=1e-10, backend="numpy", **domain)

    logs, gradients = zip(*(brute_force(data, point, **domain) for point in points), strict=True)
    np.testing.assert_allclose(kde.logpdf(points), logs, rtol=1e-14, atol=1e-9)
    errors = np.linalg.norm(kde.log_gradient(points) - gradients, axis=1)
    assert (errors <= 1e-7 * np.linalg.norm(gradients, axis=1)).all()
    left_out, _ = brute_force(data[1:], data[0], **domain)
    np.testing.assert_allclose(kde.logpdf_loo()[0], left_out, rtol=1e-14, atol=1e-9)
    assert kde.pdf(points)[2] == kde.stderr(points)[2] == 0
    assert kde.stderr(points)[0] > 0


@pytest.mark.parametrize("domain", DOMAINS)
def test_local_scales(domain, rng):
    domain = DOMAINS[domain]
    data = rng.random((20, 3))
    data[0, 2] = 1e5
    scales = rng.uniform(0.5, 1.5, 20)
    scales[:2] = [2.5, 2.0]  # a group of their own
    kde = KDE(data, bandwidth=H, adaptive=scales, rtol=1e-10, backend="numpy", **domain)
    point = np.array([0.2, 0.7, 4e4])

    log, gradient = brute_force(data, point, scales=scales, **domain)
    np.testing.assert_allclose(kde.logpdf([point]), log, rtol=1e-14)
    np.testing.assert_allclose(
        kde.log_gradient([point])[0], gradient, atol=1e-7 * max(abs(gradient))
    )
    left_out, _ = brute_force(data[1:], data[0], scales=scales[1:], **domain)
    np.testing.assert_allclose(kde.logpdf_loo()[0], left_out, rtol=1e-14)


def test_a_typing_error_costs_the_entropy_its_logarithm(rng):
    data = rng.random((200, 3))
    entropies = []
    for distance in (1e3, 1e6):
        data[0, 2] = distance
        entropies.append(KDE(data, bandwidth=H, backend="numpy", **DOMAINS["both"]).entropy())
    assert np.diff(entropies) == pytest.approx(3 * np.log(1e3) / 200, rel=1e-3)
