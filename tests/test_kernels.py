"""Kernels against their textbook forms."""

import itertools

import naive
import numpy as np
import pytest

from fastkde import KDE, Kernel, select_bandwidth
from fastkde.theory import check_kernel

NAMES = list(naive.PROFILES)
POLYNOMIAL = ["epanechnikov", "biweight", "triweight", "uniform", "triangular"]


def ray_quadrature(name):
    """Gauss-Legendre nodes and weights along a radius, with a panel's edge at the kernel's."""
    if name in naive.COMPACT:
        edges = np.array([0, 1])
    else:
        edges = np.array([0, 4, 12] if name == "gaussian" else [0, 10, 90])
    nodes, weights = np.polynomial.legendre.leggauss(16 if name in naive.COMPACT else 24)
    lengths = np.diff(edges)[:, None]
    radii = edges[:-1, None] + lengths * (nodes + 1) / 2
    return radii.ravel(), (lengths * weights / 2).ravel()


def sphere_quadrature(d):
    """Directions and areas on one orthant of the unit sphere."""
    nodes, weights = np.polynomial.legendre.leggauss(18)
    angles = np.pi / 4 * (nodes + 1)
    directions = np.ones((1, 1))
    areas = np.ones(1)
    for k in range(1, d):
        rings = [
            np.column_stack([directions * np.sin(angle), np.full(len(directions), np.cos(angle))])
            for angle in angles
        ]
        directions = np.vstack(rings)
        areas = np.outer(np.pi / 4 * weights * np.sin(angles) ** (k - 1), areas).ravel()
    return directions, areas


def quadrature(name, d, product):
    """It follows the kernel's symmetry. One orthant serves, as every moment taken below is even."""
    radii, lengths = ray_quadrature(name)
    orthants = 2**d
    if product or d == 1:
        picks = np.indices((len(radii),) * d).reshape(d, -1).T
        return radii[picks], lengths[picks].prod(axis=1) * orthants
    directions, areas = sphere_quadrature(d)
    nodes = (radii[:, None, None] * directions).reshape(-1, d)
    volumes = np.outer(lengths * radii ** (d - 1), areas).ravel()
    return nodes, volumes * orthants


@pytest.mark.parametrize("d", [1, 2, 3, 4])
@pytest.mark.parametrize("product", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_textbook_form_unit_mass_and_variance(name, product, d, rng):
    kernel = Kernel(name, product)
    u, weights = quadrature(name, d, product)
    masses = kernel(u) * weights
    assert masses.sum() == pytest.approx(1, abs=1e-9)
    data = rng.standard_normal((50, d))
    rescaling = select_bandwidth(data, "scott") / select_bandwidth(data, "scott", kernel=kernel)
    np.testing.assert_allclose(rescaling, masses @ u[:, 0] ** 2, rtol=1e-8)
    u = rng.uniform(-0.8, 0.8, (200, d))
    np.testing.assert_allclose(kernel(u), naive.kernel(name, u, product), rtol=1e-11)


@pytest.mark.parametrize("d", [1, 2, 3, 4])
@pytest.mark.parametrize("product", [False, True])
@pytest.mark.parametrize("name", ["gaussian", *POLYNOMIAL])
def test_moments_vanish(name, product, d):
    u, weights = quadrature(name, d, product)
    for count in (3, 5, 7) if d < 4 else (7,):
        masses = Kernel(name, product, count)(u) * weights
        assert masses.sum() == pytest.approx(1, abs=1e-9)
        assert masses.min() < 0
        for first, last in itertools.product(range(0, count, 2), repeat=2):
            if 0 < first + last < count:
                moment = masses @ (u[:, 0] ** first * u[:, -1] ** last)
                assert moment == pytest.approx(0, abs=1e-8)
        assert abs(masses @ u[:, 0] ** (count + 1)) > 1e-5


@pytest.mark.parametrize("name", ["cosine", "exponential"])
def test_every_kernel_has_higher_orders(name):
    assert check_kernel(Kernel(name, vanishing_moments=4), 2).vanishing_moments == 5


def test_aliases():
    assert Kernel("tophat") == Kernel("uniform")
    assert Kernel("linear", product=True) == Kernel("triangular", product=True)


@pytest.mark.parametrize(
    "action", [lambda k: k.logpdf([0.0]), lambda k: k.logpdf_loo(), lambda k: k.sample(1)]
)
def test_negative_kernels_refuse_logs_and_sampling(action):
    with pytest.raises(ValueError, match="can be negative"):
        action(KDE([0.0, 1.0], 1.0, kernel=Kernel("gaussian", vanishing_moments=3)))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (("gauss",), ValueError, "epanechnikov"),
        ((3,), TypeError, "name or a function"),
        (("gaussian", "yes"), TypeError, "product"),
        (("gaussian", False, 16), ValueError, "1 to 15"),
        (("gaussian", False, 2.5), TypeError, "integer"),
        ((np.exp, False, 3), ValueError, "function"),
    ],
)
def test_bad_kernels(arguments, error, words):
    with pytest.raises(error, match=words):
        Kernel(*arguments)


def test_function_gets_the_symmetric_root_and_the_sign_of_the_formula(backend, rng):
    def one_sided(u):
        return np.where(u > 0, np.exp(-u), 0.0)

    def lopsided(u):
        return one_sided(u).prod(axis=-1)

    data = rng.standard_normal((70, 2))
    points = rng.standard_normal((9, 2))
    H = np.array([[1.0, 0.6], [0.6, 2.0]])
    variances, axes = np.linalg.eigh(H)
    whitening = (axes / variances**0.5) @ axes.T
    expected = lopsided((data - points[:, None]) @ whitening).mean(axis=1) / np.linalg.det(H) ** 0.5
    for kernel in (lopsided, Kernel(one_sided, product=True)):
        kde = KDE(data, H, kernel=kernel, backend=backend)
        np.testing.assert_allclose(kde.pdf(points), expected, rtol=1e-12)
        assert kde.explain(points).backend == ("cupy" if backend == "cupy" else "numpy")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda u: u, "returned shape"),
        (lambda u: u[:, 0] * np.nan, "NaN"),
        (lambda u: -abs(u[:, 0]), "negative"),
    ],
)
def test_bad_functions(function, words):
    with pytest.raises(ValueError, match=words):
        KDE(np.eye(2), 1.0, kernel=function).logpdf([0.5, 0.5])


def test_function_needs_a_numeric_bandwidth():
    with pytest.raises(ValueError, match="numeric bandwidth"):
        KDE([0.0, 1.0], kernel=lambda u: u)
