"""The theory's tools, against closed forms and simulation."""

import math

import naive
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from fastkde import KDE, Kernel, theory
from fastkde.datasets import spiral


def assert_is_a_density_with_no_vanishing_moments(report):
    assert report.mass == pytest.approx(1)
    assert report.non_negative
    assert report.vanishing_moments == 0


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize(
    "kernel",
    [
        Kernel("gaussian", product=True),
        Kernel("epanechnikov"),
        Kernel("triangular", product=True),
        Kernel("biweight", vanishing_moments=3),
        Kernel("exponential"),
    ],
)
def test_built_in_kernels_and_functions_agree(kernel, d):
    def function(u):
        return kernel(u)

    report = theory.check_kernel(kernel, d)
    assert report.mass == pytest.approx(1)
    assert report.non_negative == (kernel.vanishing_moments == 1)
    assert report.vanishing_moments == kernel.vanishing_moments
    assert theory.check_kernel(function, d) == pytest.approx(report, rel=1e-5)

    smoothness = {"beta": kernel.vanishing_moments + 1, "L": 3}
    by_name = theory.bias_bound(0.5, d, kernel=kernel, **smoothness)
    by_function = theory.bias_bound(0.5, d, kernel=function, **smoothness)
    assert by_name == pytest.approx(by_function, rel=2e-3)


def test_known_constants():
    assert theory.check_kernel("epanechnikov", 1).kappa_squared == pytest.approx(0.6)
    in_many_dimensions = theory.check_kernel("gaussian", 200).kappa_squared
    assert in_many_dimensions == pytest.approx((4 * np.pi) ** -100, rel=1e-8, abs=0)
    assert theory.variance_bound(100, 0.5, 2, f_max=3) == pytest.approx(3 / (4 * np.pi) / 25)
    assert theory.bias_bound(0.1, 1, beta=2, L=5) == pytest.approx(0.05)
    assert theory.bias_bound(1, 2, beta=2, L=1) == pytest.approx(8 / np.pi)


def test_odd_functions():
    one_sided = Kernel(lambda u: np.where(u > 0, np.exp(-abs(u)), 0.0), product=True)
    assert_is_a_density_with_no_vanishing_moments(theory.check_kernel(one_sided, 2))
    without_a_mean = Kernel(stats.cauchy.pdf, product=True)
    assert_is_a_density_with_no_vanishing_moments(theory.check_kernel(without_a_mean, 1))
    with pytest.raises(ValueError, match="integrates to 2"):
        theory.bias_bound(1, 1, beta=2, L=1, kernel=lambda u: 2 * naive.kernel("gaussian", u))


def test_too_few_vanishing_moments_are_refused():
    with pytest.raises(ValueError, match="needs 3 vanishing moments"):
        theory.optimal_bandwidth(100, 1, beta=4, L=1, f_max=1)


@pytest.mark.parametrize("d", [1, 3, 10])
def test_the_optimum_its_rate_and_the_sample_size(d):
    smoothness = {"beta": 2, "L": 1.5, "f_max": 0.4}

    def best(n):
        return theory.mse_bound(n, theory.optimal_bandwidth(n, d, **smoothness), d, **smoothness)

    nearby = theory.optimal_bandwidth(1000, d, **smoothness) * np.array([0.99, 1.01])
    assert (theory.mse_bound(1000, nearby, d, **smoothness) > best(1000)).all()

    rate = theory.mse_rate(2, d)
    assert rate == pytest.approx(4 / (4 + d))
    assert math.log10(best(1000) / best(10_000)) == pytest.approx(rate)

    n = theory.sample_size(0.003, d, **smoothness)
    assert best(n) <= 0.003 < best(n - 1)


@pytest.mark.parametrize(
    ("beta", "d"),
    [
        (2, 1),
        pytest.param(2, 2, marks=pytest.mark.slow),
        pytest.param(2, 3, marks=pytest.mark.slow),
        (4, 1),
    ],
)
def test_the_measured_error_obeys_the_bounds_and_falls_at_the_rate(beta, d, rng):
    """At the mode of the standard normal, whose derivatives are largest there."""
    truth = (2 * np.pi) ** (-d / 2)
    kernel = Kernel("gaussian", vanishing_moments=beta - 1)
    smoothness = {"beta": beta, "L": truth * (beta - 1), "kernel": kernel}
    trials = 300

    def estimate_at_the_mode(n, h):
        return KDE(rng.standard_normal((n, d)), h, kernel=kernel, backend="numpy").pdf(np.zeros(d))

    errors = []
    for n in (300, 30_000):
        h = theory.optimal_bandwidth(n, d, f_max=truth, **smoothness)
        values = np.array([estimate_at_the_mode(n, h) for _ in range(trials)])
        assert abs(values.mean() - truth) <= theory.bias_bound(h, d, **smoothness)

        # This bound is nearly attained, so the variance counts by its lower confidence limit.
        least_variance = values.var() * trials / stats.chi2.ppf(0.999, trials - 1)
        assert least_variance <= theory.variance_bound(n, h, d, f_max=truth, kernel=kernel)

        error = np.mean((values - truth) ** 2)
        assert error <= theory.mse_bound(n, h, d, f_max=truth, **smoothness)
        errors.append(error)

    measured_rate = math.log(errors[0] / errors[1], 100)
    assert measured_rate == pytest.approx(theory.mse_rate(beta, d), abs=0.12)


@pytest.mark.parametrize("d", [1, 2, 5, 20])
def test_nearest_neighbours_are_no_nearer_than_the_bound(d, rng):
    distances = [cdist(rng.random((40, d)), rng.random((100, d))).min(axis=1) for _ in range(50)]
    mean = np.mean(distances)
    assert mean / 2.3 < theory.nearest_neighbour_bound(100, d) < mean


def test_ball_volumes():
    volumes = [theory.ball_volume(d, 2) for d in (1, 2, 3)]
    np.testing.assert_allclose(volumes, [4, 4 * np.pi, 32 * np.pi / 3])


def test_taylor(rng):
    def f(x):
        return x[..., 0] ** 2 * np.exp(x[..., 1]) + x[..., 0] * x[..., 2]

    e = math.e
    centre = np.ones(3)
    x = centre + rng.uniform(-0.1, 0.1, (500, 3))

    derivatives = {(0, 0, 0): e + 1}
    derivatives |= zip(theory.multi_indices(3, 1), [2 * e + 1, e, 1], strict=True)
    plane = theory.TaylorPolynomial(derivatives, centre)
    assert plane(centre) == f(centre)
    assert (abs(f(x) - plane(x)) <= plane.remainder_bound(x, L=12)).all()

    derivatives |= zip(theory.multi_indices(3, 2), [2 * e, 2 * e, 1, e, 0, 0], strict=True)
    quadratic = theory.TaylorPolynomial(derivatives, centre)
    assert abs(f(x) - quadratic(x)).max() < 0.007

    assert len(theory.multi_indices(4, 3)) == 20
    with pytest.raises(ValueError, match="missing"):
        theory.TaylorPolynomial({(0, 0): 1, (1, 0): 2}, [0, 0])


def test_spiral():
    points = spiral(200_000, rng=0)
    mean_square = np.expm1(2 * np.pi) / (2 * np.pi) + 2
    assert (points**2).sum(axis=1).mean() == pytest.approx(mean_square, rel=0.02)
    np.testing.assert_allclose(points.mean(axis=0), 0, atol=0.1)
    np.testing.assert_array_equal(spiral(rng=1), spiral(500, np.random.default_rng(1)))
