import naive
import numpy as np
import pytest
from helpers import emulated, random_matrix, stored
from scipy.integrate import quad
from scipy.special import ndtr
from scipy.stats import multivariate_normal

from fastkde import KDE, Kernel
from fastkde._backends.protocol import spline_polynomials
from fastkde._methods.boxes.cdf_table import CdfTable
from fastkde._methods.boxes.filters import cdf_filter
from fastkde._methods.boxes.terms import kernel_cdf, kernel_tail
from fastkde._statistics import probabilities

KS = stored("ks_values")


@pytest.mark.parametrize("name", KS)
def test_cdf_against_ks(name):
    found = KDE(KS[name]["data"], KS[name]["H"], rtol=0).cdf(KS[name]["points"])
    np.testing.assert_allclose(found, KS[name]["cdf"], rtol=0, atol=1e-10)


@pytest.mark.parametrize("correlation", [-0.999999, -0.7, 0.3, 0.99, 0.9999])
def test_strong_correlations(correlation, rng):
    H, points = (
        np.array([[1, correlation], [correlation, 1]]),
        rng.standard_normal((30, 1)) * [1, np.sign(correlation)],
    )
    points += 3 * np.sqrt(1 - correlation**2) * rng.standard_normal((30, 2))
    exact = multivariate_normal(cov=H, abseps=1e-13, releps=0, allow_singular=True).cdf(points)
    np.testing.assert_allclose(
        KDE(np.zeros((1, 2)), H, rtol=0).cdf(points), exact, rtol=0, atol=1e-10
    )
    H = np.array(
        [
            [1, correlation, 0.001],
            [correlation, 1, 0.001 * correlation],
            [0.001, 0.001 * correlation, 1],
        ]
    )
    orthant = 1 / 8 + np.arcsin(H[np.triu_indices(3, 1)]).sum() / (4 * np.pi)
    assert KDE(np.zeros((1, 3)), H, rtol=0).cdf(np.zeros(3)) == pytest.approx(orthant, abs=1e-10)


@pytest.mark.parametrize(
    "kernel", [Kernel(name, True, moments) for name in naive.PROFILES for moments in (1, 5)]
)
@pytest.mark.parametrize(
    "options",
    [{}, {"bounds": (0, 2)}, {"bounds": (0, 2), "periodic": [0]}],
    ids=["open", "hard", "periodic"],
)
def test_mass_is_the_integral_of_the_density(options, kernel):
    kde = KDE(
        [0.2, 1.5],
        0.5,
        kernel=kernel,
        weights=[1, 3],
        adaptive=[1, 2],
        rtol=0,
        backend="numpy",
        **options,
    )
    kinks = [0.2, 0.3, 0.5, 0.7, 1.5, 1.7]
    assert kde.mass(0.1, 1.8) == pytest.approx(quad(kde.pdf, 0.1, 1.8, points=kinks)[0], abs=1e-9)
    np.testing.assert_allclose(kde.cdf([-np.inf, np.inf, np.nan]), [0, 1, np.nan], atol=1e-10)
    if kernel.vanishing_moments == 1:
        probs = np.array([1e-4, 0.1, 0.5, 0.99])
        np.testing.assert_allclose(kde.cdf(kde.ppf(probs)), probs, rtol=0, atol=1e-9)


def test_the_ends_of_ppf():
    np.testing.assert_array_equal(KDE([0, 1], 0.5).ppf([0, 1]), [-np.inf, np.inf])
    np.testing.assert_array_equal(
        KDE([0, 1], 0.5, kernel="biweight", bounds=(-0.25, None)).ppf([0, 1]), [-0.25, 1.5]
    )
    with pytest.raises(ValueError, match="from 0 to 1"):
        KDE([0, 1]).ppf(50)


def test_boxes_in_many_dimensions_broadcast(rng):
    data, h, low = (
        rng.standard_normal((9, 25)) / 3,
        rng.uniform(0.2, 0.5, 25),
        -rng.uniform(1, 2, (3, 1, 25)),
    )
    high = np.append(np.inf, np.ones(24)) * np.array([[1], [2]])
    exact = (
        (ndtr((high[..., None, :] - data) / h) - ndtr((low[..., None, :] - data) / h))
        .prod(axis=-1)
        .mean(axis=-1)
    )
    np.testing.assert_allclose(KDE(data, h).mass(low, high), exact, atol=1e-12)
    with pytest.raises(ValueError, match="exceeds high"):
        KDE(data, h).mass(high, low)


def test_an_interval_may_cross_a_periodic_seam():
    kde = KDE([5, 200, 350], 15, bounds=(0, 360), periodic=[0])
    across = kde.mass(340, 360) + kde.mass(0, 30)
    np.testing.assert_allclose(
        kde.mass([340, -20, 0], [390, 30, 1000]), [across, across, 1], atol=1e-9
    )


def test_a_folded_correlated_box(rng):
    kde = KDE(rng.random((7, 2)), [[0.2, 0.1], [0.1, 0.1]], bounds=[(0, 1)] * 2, periodic=[1])
    nodes, weights = np.polynomial.legendre.leggauss(20)
    density = kde.pdf(
        np.stack(np.meshgrid(0.3 * (nodes + 1), 0.5 + 0.2 * nodes, indexing="ij"), axis=-1)
    )
    assert kde.mass([-5, 0.3], [0.6, 0.7]) == pytest.approx(
        0.06 * weights @ density @ weights, abs=1e-6
    )


@pytest.mark.parametrize(("d", "rtol"), [(1, 1e-9), (1, 1e-3), (2, 1e-6), (3, 1e-4)])
def test_large_jobs_use_a_table(compiled, d, rtol, rng, monkeypatch):
    if emulated(compiled) and d > 1:
        pytest.skip("too large to emulate")
    n = 2000 if emulated(compiled) else 20_000
    data, weights, H = rng.standard_normal((n, d)), rng.random(n), random_matrix(rng, d, 0.5)
    data[0], weights[0] = 1e9, 50
    low = 2 * rng.standard_normal((20_000, d))
    high = low + rng.exponential(2, low.shape)
    low[0], high[0] = 0, np.inf
    built, build = [], CdfTable.build
    monkeypatch.setattr(CdfTable, "build", lambda *given: built.append(1) or build(*given))
    found = KDE(data, H, weights=weights, backend=compiled, rtol=rtol).mass(low, high)
    assert built
    few = slice(3 if d == 3 else 20)
    np.testing.assert_allclose(
        found[few],
        KDE(data, H, weights=weights, backend="numpy").mass(low[few], high[few]),
        rtol=0,
        atol=rtol,
    )


def assert_masses_match(data, H, low, high, rtol, checked, backend="numba", **options):
    found = KDE(data, H, backend=backend, rtol=rtol, **options).mass(low, high)
    exact = KDE(data, H, backend="numpy", rtol=0, **options).mass(low[:checked], high[:checked])
    np.testing.assert_allclose(found[:checked], exact, rtol=0, atol=max(rtol, 1e-10))


@pytest.mark.parametrize(
    "kernel",
    [Kernel(name, True, moments) for name in list(naive.PROFILES)[1:] for moments in (1, 3)],
)
@pytest.mark.parametrize(("d", "rtol"), [(1, 1e-6), (2, 1e-3)])
def test_other_kernels_use_a_table_too(compiled, d, rtol, kernel, rng, monkeypatch):
    if emulated(compiled) and kernel != Kernel("biweight", True):
        pytest.skip("too large to emulate")
    data, low = rng.uniform(-1, 1, (30_000, d)), rng.uniform(-1.5, 1, (30_000, d))
    data[:30] = 0.1  # ties put much weight on one kink, which is where the error is
    low[:20] = rng.choice([-0.4, 0.1, 0.6], (20, d)) + rng.normal(0, 1e-3, (20, d))
    monkeypatch.setattr(probabilities, "PrunedBoxes", None)
    assert_masses_match(
        data, 0.5, low, low + 0.5, rtol, 40, compiled, kernel=kernel, weights=rng.random(len(data))
    )


@pytest.mark.parametrize("cells", [4, 13, 100])
@pytest.mark.parametrize(
    "kernel", [Kernel(name, False, moments) for name in naive.PROFILES for moments in (1, 5)]
)
def test_a_table_s_error_bound_holds_between_its_tabulated_positions(kernel, cells, rng):
    shape = kernel.shape(1)
    increments, errors = cdf_filter(shape.profile, kernel_tail(shape, 1e-13), cells)
    values = np.pad(np.cumsum(np.pad(increments, 1)[::-1])[::-1], 29, mode="edge")
    point = rng.random(20_000)
    sample = point + rng.choice([-cells, 0, cells], len(point)) + rng.uniform(-3, 3, len(point))
    spread, read = (
        np.vander(each % 1, 8, increasing=True) @ spline_polynomials() for each in (sample, point)
    )
    gaps = np.floor(sample).astype(int)
    couplings = values[
        len(values) // 2 + gaps[:, None, None] + np.arange(8)[:, None] - np.arange(8)
    ]
    found = np.einsum("ka,kab,kb->k", spread, couplings, read) - kernel_cdf(shape.profile)(
        (point - sample) / cells
    )
    assert (abs(found) <= errors[len(errors) // 2 + gaps] + 1e-12).all()


@pytest.mark.parametrize("rtol", [1e-4, 0])
@pytest.mark.parametrize(
    "kernel", [Kernel(name, True, moments) for name in naive.PROFILES for moments in (1, 15)]
)
def test_boxes_from_a_tree(kernel, rtol, rng):
    data, low = 1e9 + rng.standard_t(2, (900, 4)), 1e9 - rng.exponential(3, (20, 4))
    high = np.where(rng.random(low.shape) < 0.2, np.inf, low + rng.exponential(9, low.shape))
    low[0], options = (
        -np.inf,
        {"weights": rng.random(900).round(1), "adaptive": rng.uniform(0.1, 2, 900)},
    )
    assert_masses_match(data, [0.1, 0.3, 1, 0.02], low, high, rtol, 20, kernel=kernel, **options)


@pytest.mark.parametrize(
    "options", [{}, {"bounds": (-1, 1)}, {"bounds": (-1, 1), "periodic": [0]}], ids=len
)
def test_many_boxes_of_a_wide_kernel(options, rng):
    low = rng.uniform(-1, 0, (100, 1))
    assert_masses_match(
        rng.uniform(-1, 1, 500), 3, low, low + 0.7, 1e-6, 20, kernel="exponential", **options
    )


@pytest.mark.parametrize("d", [2, 3])
def test_correlated_boxes_from_a_tree(d, rng):
    data, low = rng.standard_cauchy((400, d)), rng.uniform(-2, 0, (30, d))
    data[0], low[1, 0], high = 1e200, -np.inf, low + rng.exponential(2, low.shape)
    high[2, 1], options = np.inf, {"weights": rng.random(400), "adaptive": rng.uniform(0.5, 3, 400)}
    assert_masses_match(data, random_matrix(rng, d, 0.3), low, high, 0, 30, **options)


def test_a_table_leaves_out_samples_of_no_weight(rng):
    data, low = rng.standard_normal(5000), rng.uniform(-3, 3, (1000, 1))
    assert_masses_match(
        data, 0.3, low, low + 1, 1e-6, 50, kernel="epanechnikov", weights=abs(data - 1) < 1
    )


def test_a_corner_on_a_very_far_sample(rng):
    data = np.vstack([[1e300, 1e300], rng.standard_normal((199, 2))])
    assert_masses_match(data, [[1, 0.7], [0.7, 1]], np.full_like(data, -np.inf), data, 1e-9, 5)
