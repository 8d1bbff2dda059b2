import numpy as np
import pytest
from helpers import METHODS, emulated, random_matrix, stored

from fastkde import KDE, Kernel
from fastkde._engine import pinned

KS = stored("ks_values")
SMOOTH = [
    Kernel("gaussian"),
    Kernel("gaussian", False, 3),
    Kernel("gaussian", True, 5),
    Kernel("biweight"),
    Kernel("triweight", True),
]
KINKED = [
    Kernel("epanechnikov"),
    Kernel("cosine", True),
    Kernel("exponential"),
    Kernel("triangular", True),
]


def differences(function, points, step=1e-6):
    return np.stack(
        [
            function(points + shift) - function(points - shift)
            for shift in step * np.eye(points.shape[1])
        ],
        axis=-1,
    ) / (2 * step)


@pytest.mark.parametrize("name", KS)
@pytest.mark.parametrize("method", ["gradient", "hessian"])
def test_against_ks(method, name):
    found = getattr(KDE(KS[name]["data"], KS[name]["H"], backend="numpy"), method)(
        KS[name]["points"]
    )
    np.testing.assert_allclose(found, np.reshape(KS[name][method], found.shape), rtol=1e-9)


@pytest.mark.parametrize("kernel", SMOOTH + KINKED)
@pytest.mark.parametrize("folded", [False, True])
def test_the_reference_against_finite_differences(folded, kernel, rng):
    data, points = rng.uniform(0, 3, (40, 3)), rng.uniform(0.01, 2.99, (9, 3))
    options = (
        {
            "bounds": [(0, 3), (0, 3), (0, None)],
            "periodic": [1],
            "adaptive": rng.uniform(0.6, 1.5, 40),
        }
        if folded
        else {}
    )
    H = random_matrix(rng, 3, 1.5 if kernel.shape(3).profile.compact else 0.5)
    kde = KDE(data, H, kernel=kernel, weights=rng.random(40), rtol=0, backend="numpy", **options)
    np.testing.assert_allclose(
        kde.gradient(points), differences(kde.pdf, points), rtol=1e-5, atol=1e-9
    )
    if kernel in SMOOTH:
        np.testing.assert_allclose(
            kde.hessian(points), differences(kde.gradient, points), rtol=1e-5, atol=1e-8
        )
    if kernel.vanishing_moments == 1:
        np.testing.assert_allclose(
            kde.log_gradient(points), kde.gradient(points) / kde.pdf(points)[:, None], rtol=1e-9
        )


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("method", METHODS)
def test_errors_are_small_beside_the_terms_magnitudes(compiled, method, d, rng):
    n, m, rtol = (150, 40, 1e-2) if emulated(compiled) else (1500, 300, 1e-6 if d < 3 else 1e-3)
    data, weights = rng.standard_normal((n, d)), rng.random(n)
    data[:3, 0] += [7, 12, -30]
    points = np.vstack([data[:10], 3 * rng.standard_normal((m, d))])
    u = (data - points[:, None]) / 0.7
    terms = (
        np.exp(-(u**2).sum(axis=-1) / 2) * weights / weights.sum() / (0.7 * np.sqrt(2 * np.pi)) ** d
    )
    kde = KDE(data, 0.7, weights=weights, backend=compiled, rtol=rtol)
    for name, factors in [
        ("gradient", u / 0.7),
        ("hessian", (u[..., None] * u[..., None, :] - np.eye(d)) / 0.49),
    ]:
        parts = terms[..., None] * factors.reshape(*terms.shape, -1)
        with pinned(method):
            errors = abs(getattr(kde, name)(points).reshape(len(points), -1) - parts.sum(axis=1))
        assert (errors.max(axis=1) <= rtol * abs(parts).max(axis=-1).sum(axis=1) + 1e-300).all()


@pytest.mark.parametrize("kernel", SMOOTH[2:] + KINKED[2:])
def test_other_kernels_against_the_reference(compiled, kernel, rng):
    data, points = rng.standard_normal((300, 2)), rng.standard_normal((70, 2))
    data[0] = 1e200
    options = {"kernel": kernel, "adaptive": rng.uniform(0.5, 2, 300)}
    name, H = "hessian" if kernel in SMOOTH else "gradient", random_matrix(rng, 2)
    exact = getattr(KDE(data, H, backend="numpy", **options), name)(points)
    with pinned("pruned tiles"):
        found = getattr(KDE(data, H, backend=compiled, **options), name)(points)
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-6 * abs(exact).max())


def test_log_gradient_far_in_the_tails(backend):
    kde = KDE([[0, 0], [1, 0]], 0.1, backend=backend)
    np.testing.assert_allclose(
        kde.log_gradient([[1001, 50], [-1e6, 0]]), [[-1e5, -5e3], [1e8, 0]], rtol=1e-9
    )
    assert np.isnan(KDE([0.0], 1.0, kernel="biweight", backend=backend).log_gradient([2.0])).all()
