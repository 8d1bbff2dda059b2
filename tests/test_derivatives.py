"""Gradients and Hessians."""

import numpy as np
import pytest
from helpers import DIRECT, emulated, random_matrix, stored
from numpy.testing import assert_allclose

from fastkde import KDE, Kernel
from fastkde._engine import pinned

KS = stored("ks_values")
SMOOTH = [
    Kernel("gaussian"),
    Kernel("gaussian", vanishing_moments=3),
    Kernel("gaussian", product=True, vanishing_moments=5),
    Kernel("biweight"),
    Kernel("triweight", product=True),
]
KINKED = [
    Kernel("epanechnikov"),
    Kernel("cosine", product=True),
    Kernel("exponential"),
    Kernel("triangular", product=True),
]


def central_differences(function, points, step=1e-6):
    shifts = step * np.eye(points.shape[1])
    changes = [function(points + shift) - function(points - shift) for shift in shifts]
    return np.stack(changes, axis=-1) / (2 * step)


@pytest.mark.parametrize("name", KS)
@pytest.mark.parametrize("method", ["gradient", "hessian"])
def test_against_ks(method, name):
    case = KS[name]
    kde = KDE(case["data"], case["H"], backend="numpy")
    found = getattr(kde, method)(case["points"])
    assert_allclose(found, np.reshape(case[method], found.shape), rtol=1e-9)


@pytest.mark.parametrize("kernel", SMOOTH + KINKED)
@pytest.mark.parametrize("folded", [False, True])
def test_the_reference_against_finite_differences(folded, kernel, rng):
    data = rng.uniform(0, 3, (40, 3))
    points = rng.uniform(0.01, 2.99, (9, 3))
    options = {}
    if folded:
        options = {
            "bounds": [(0, 3), (0, 3), (0, None)],
            "periodic": [1],
            "adaptive": rng.uniform(0.6, 1.5, 40),
        }
    H = random_matrix(rng, 3, 1.5 if kernel.spec(3).profile.compact else 0.5)
    kde = KDE(data, H, kernel=kernel, weights=rng.random(40), rtol=0, backend="numpy", **options)

    gradient = kde.gradient(points)
    assert_allclose(gradient, central_differences(kde.pdf, points), rtol=1e-5, atol=1e-9)
    if kernel in SMOOTH:
        differences = central_differences(kde.gradient, points)
        assert_allclose(kde.hessian(points), differences, rtol=1e-5, atol=1e-8)
    if kernel.vanishing_moments == 1:
        assert_allclose(kde.log_gradient(points), gradient / kde.pdf(points)[:, None], rtol=1e-9)


@pytest.mark.parametrize(
    "d", [pytest.param(1, marks=pytest.mark.slow), 2, pytest.param(3, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("method", [*DIRECT, "lattice"])
def test_errors_are_small_beside_the_terms_magnitudes(compiled, method, d, rng):
    if emulated(compiled):
        n = 150
        m = 40
        rtol = 1e-2
    else:
        n = 1500
        m = 300
        rtol = 1e-6 if d < 3 else 1e-3
    h = 0.7
    data = rng.standard_normal((n, d))
    weights = rng.random(n)
    data[:3, 0] += [7, 12, -30]
    points = np.vstack([data[:10], 3 * rng.standard_normal((m, d))])
    kde = KDE(data, h, weights=weights, backend=compiled, rtol=rtol)

    u = (data - points[:, None]) / h
    kernels = np.exp(-(u**2).sum(axis=-1) / 2) / (h * np.sqrt(2 * np.pi)) ** d
    terms = kernels * weights / weights.sum()
    polynomials = {
        "gradient": u / h,
        "hessian": (u[..., None] * u[..., None, :] - np.eye(d)) / h**2,
    }
    for name, polynomial in polynomials.items():
        with pinned(method):
            found = getattr(kde, name)(points).reshape(len(points), -1)
        derivatives = terms[..., None] * polynomial.reshape(len(points), n, -1)
        errors = abs(found - derivatives.sum(axis=1)).max(axis=1)
        magnitudes = abs(derivatives).max(axis=-1).sum(axis=1)
        assert (errors <= rtol * magnitudes + 1e-300).all(), name


@pytest.mark.parametrize(
    ("kernel", "method"),
    [
        pytest.param(
            Kernel("gaussian", product=True, vanishing_moments=5), "hessian", marks=pytest.mark.slow
        ),
        pytest.param(Kernel("biweight"), "hessian", marks=pytest.mark.slow),
        (Kernel("triweight", product=True), "hessian"),
        (Kernel("exponential"), "gradient"),
        pytest.param(Kernel("triangular", product=True), "gradient", marks=pytest.mark.slow),
    ],
)
def test_other_kernels_against_the_reference(compiled, kernel, method, rng):
    data = rng.standard_normal((300, 2))
    data[0] = 1e200
    points = rng.standard_normal((70, 2))
    options = {"kernel": kernel, "adaptive": rng.uniform(0.5, 2, 300)}
    H = random_matrix(rng, 2)

    exact = getattr(KDE(data, H, backend="numpy", **options), method)(points)
    with pinned("pruned tiles"):
        found = getattr(KDE(data, H, backend=compiled, **options), method)(points)
    assert_allclose(found, exact, rtol=0, atol=1e-6 * abs(exact).max())


def test_log_gradient_far_in_the_tails(backend):
    kde = KDE([[0, 0], [1, 0]], 0.1, backend=backend)
    assert_allclose(kde.log_gradient([[1001, 50], [-1e6, 0]]), [[-1e5, -5e3], [1e8, 0]], rtol=1e-9)


def test_log_gradient_is_nan_where_the_density_is_zero(backend):
    kde = KDE([0.0], 1.0, kernel="biweight", backend=backend)
    assert np.isnan(kde.log_gradient([2.0])).all()
