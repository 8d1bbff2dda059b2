import math

import naive
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from fastkde import KDE, Kernel, theory
from fastkde.datasets import spiral


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize(
    "kernel",
    [
        Kernel("gaussian", True),
        Kernel("epanechnikov"),
        Kernel("triangular", True),
        Kernel("biweight", False, 3),
        Kernel("exponential"),
    ],
)
def test_built_in_kernels_and_functions_agree(kernel, d):
    def function(u):
        return kernel(u)

    named, anonymous = theory.check_kernel(kernel, d), theory.check_kernel(function, d)
    assert named[:3] == (pytest.approx(1), kernel.vanishing_moments == 1, kernel.vanishing_moments)
    assert anonymous == pytest.approx(named, rel=1e-5)
    beta = kernel.vanishing_moments + 1
    bounds = [theory.bias_bound(0.5, d, beta=beta, L=3, kernel=each) for each in (kernel, function)]
    assert bounds[0] == pytest.approx(bounds[1], rel=2e-3)


def test_known_constants():
    assert theory.check_kernel("epanechnikov", 1).kappa_squared == pytest.approx(0.6)
    assert theory.check_kernel("gaussian", 200).kappa_squared == pytest.approx(
        (4 * np.pi) ** -100, rel=1e-8, abs=0
    )
    assert theory.variance_bound(100, 0.5, 2, f_max=3) == pytest.approx(3 / (4 * np.pi) / 25)
    assert theory.bias_bound(0.1, 1, beta=2, L=5) == pytest.approx(0.05)
    assert theory.bias_bound(1, 2, beta=2, L=1) == pytest.approx(8 / np.pi)


def test_odd_functions():
    assert theory.check_kernel(Kernel(lambda u: np.exp(-abs(u)) * (u > 0), product=True), 2)[
        :3
    ] == (
        pytest.approx(1),
        True,
        0,
    )
    assert theory.check_kernel(Kernel(stats.cauchy.pdf, product=True), 1)[:3] == (
        pytest.approx(1),
        True,
        0,
    )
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
    assert (
        math.log10(best(1000) / best(10_000))
        == pytest.approx(theory.mse_rate(2, d))
        == pytest.approx(4 / (4 + d))
    )
    n = theory.sample_size(0.003, d, **smoothness)
    assert best(n) <= 0.003 < best(n - 1)


@pytest.mark.parametrize(("beta", "d"), [(2, 1), (2, 2), (2, 3), (4, 1)])
def test_the_measured_error_obeys_the_bounds_and_falls_at_the_rate(beta, d, rng):
    """At the mode of the standard normal, whose derivatives are largest there."""
    truth, kernel = (2 * np.pi) ** (-d / 2), Kernel("gaussian", vanishing_moments=beta - 1)
    smooth, sizes, errors = (
        {"beta": beta, "L": truth * (beta - 1), "kernel": kernel},
        [300, 30_000],
        [],
    )
    for n in sizes:
        h = theory.optimal_bandwidth(n, d, f_max=truth, **smooth)
        values = np.array(
            [
                KDE(rng.standard_normal((n, d)), h, kernel=kernel).pdf(np.zeros(d))
                for _ in range(300)
            ]
        )
        assert abs(values.mean() - truth) <= theory.bias_bound(h, d, **smooth)
        # The variance bound is nearly attained here, so the measured variance counts by its lower confidence limit.
        assert values.var() * 300 / stats.chi2.ppf(0.999, 299) <= theory.variance_bound(
            n, h, d, f_max=truth, kernel=kernel
        )
        errors.append(np.mean((values - truth) ** 2))
        assert errors[-1] <= theory.mse_bound(n, h, d, f_max=truth, **smooth)
    assert math.log(errors[0] / errors[1], 100) == pytest.approx(theory.mse_rate(beta, d), abs=0.12)


@pytest.mark.parametrize("d", [1, 2, 5, 20])
def test_nearest_neighbours_are_no_nearer_than_the_bound(d, rng):
    mean = np.mean(
        [cdist(rng.random((40, d)), rng.random((100, d))).min(axis=1) for _ in range(50)]
    )
    assert mean / 2.3 < theory.nearest_neighbour_bound(100, d) < mean


def test_ball_volumes():
    np.testing.assert_allclose(
        [theory.ball_volume(d, 2) for d in (1, 2, 3)], [4, 4 * np.pi, 32 * np.pi / 3]
    )


def test_taylor(rng):
    def f(x):
        return x[..., 0] ** 2 * np.exp(x[..., 1]) + x[..., 0] * x[..., 2]

    e, x = math.e, 1 + rng.uniform(-0.1, 0.1, (500, 3))
    derivatives = dict(
        zip([(0, 0, 0), *theory.multi_indices(3, 1)], [e + 1, 2 * e + 1, e, 1], strict=True)
    )
    plane = theory.TaylorPolynomial(derivatives, [1, 1, 1])
    assert plane([1, 1, 1]) == f(np.ones(3))
    assert (abs(f(x) - plane(x)) <= plane.remainder_bound(x, L=12)).all()
    derivatives |= zip(theory.multi_indices(3, 2), [2 * e, 2 * e, 1, e, 0, 0], strict=True)
    assert abs(f(x) - theory.TaylorPolynomial(derivatives, [1, 1, 1])(x)).max() < 0.007
    assert len(theory.multi_indices(4, 3)) == 20
    with pytest.raises(ValueError, match="missing"):
        theory.TaylorPolynomial({(0, 0): 1, (1, 0): 2}, [0, 0])


def test_spiral():
    points = spiral(200_000, rng=0)
    assert (points**2).sum(axis=1).mean() == pytest.approx(
        np.expm1(2 * np.pi) / (2 * np.pi) + 2, rel=0.02
    )
    np.testing.assert_allclose(points.mean(axis=0), 0, atol=0.1)
    np.testing.assert_array_equal(spiral(rng=1), spiral(500, np.random.default_rng(1)))
