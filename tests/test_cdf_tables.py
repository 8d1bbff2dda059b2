"""The distribution function from a table."""

import naive
import numpy as np
import pytest
from box_helpers import assert_masses_match, products
from helpers import emulated, needs_gpu, random_matrix, sizes_fetched_from_now
from scipy.special import ndtr
from sweeps import sweep

from fastkde import KDE, Kernel
from fastkde._backends.splines import STENCIL, spline_polynomials
from fastkde._engine import pinned, tracing
from fastkde._methods.boxes.filters import cdf_filter
from fastkde._methods.boxes.terms import kernel_cdf, tail_radius
from fastkde._util import cuda


@needs_gpu
@pytest.mark.gpu
def test_corners_stay_on_a_gpu_where_a_table_serves_them(rng, monkeypatch):
    cupy = cuda.cupy()
    data, points = rng.standard_normal((2, 5000, 2))
    H = random_matrix(rng, 2, 0.5)
    fetched_sizes = sizes_fetched_from_now(monkeypatch)
    kde = KDE(cupy.asarray(data), H)
    below = kde.cdf(cupy.asarray(points))
    masses = kde.mass(cupy.asarray(points - 1), cupy.asarray(points))
    assert max(fetched_sizes, default=0) < len(points)

    reference = KDE(data, H, backend="numpy", rtol=0)
    few = points[:10]
    np.testing.assert_allclose(below[:10].get(), reference.cdf(few), rtol=0, atol=1e-6)
    np.testing.assert_allclose(masses[:10].get(), reference.mass(few - 1, few), rtol=0, atol=1e-6)


def test_a_table_from_many_copies_has_the_same_bits_whatever_the_threads(rng):
    data, points = rng.standard_normal((2, 300_000, 1))
    one, three = (KDE(data, backend="numba", threads=count).cdf(points) for count in (1, 3))
    np.testing.assert_array_equal(one, three)
    exact = KDE(data, backend="numpy", rtol=0).cdf(points[::30_000])
    np.testing.assert_allclose(one[::30_000], exact, rtol=0, atol=1e-6)


def test_a_table_adds_up_many_ties_without_drift():
    points = np.linspace(-6, 6, 50)
    with pinned("cdf table"):
        found = KDE(np.zeros(2 * 10**7), 1.0, rtol=1e-10, backend="numba").cdf(points)
    np.testing.assert_allclose(found, ndtr(points), rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("d", "rtol"), [(1, 1e-9), (1, 1e-3), (2, 1e-6), pytest.param(3, 1e-4, marks=pytest.mark.slow)]
)
def test_large_jobs_use_a_table(compiled, d, rtol, rng):
    if emulated(compiled) and d > 1:
        pytest.skip("too large to emulate")
    n = 2000 if emulated(compiled) else 20_000
    data = rng.standard_normal((n, d))
    weights = rng.random(n)
    data[0] = 1e9
    weights[0] = 50
    H = random_matrix(rng, d, 0.5)
    lower = 2 * rng.standard_normal((20_000, d))
    upper = lower + rng.exponential(2, lower.shape)
    lower[0] = 0
    upper[0] = np.inf
    options = {"checked": 3 if d == 3 else 20, "backend": compiled, "weights": weights}
    methods = assert_masses_match(data, H, lower, upper, rtol=rtol, **options)
    # The stand-in's smaller sample leaves too few outside the table to be worth a tree.
    for_outermost = "box pairs" if emulated(compiled) else "box tree"
    assert methods == ["cdf table", for_outermost]


@pytest.mark.parametrize(
    ("kernel", "d"),
    sweep(
        products([name for name in naive.PROFILES if name != "gaussian"], 1, 3),
        [1, 2],
        quick=lambda kernel, d: d == 1 or kernel.name_or_function == "biweight",
    ),
)
def test_other_kernels_use_a_table_too(compiled, kernel, d, rng):
    if emulated(compiled) and kernel != Kernel("biweight", product=True):
        pytest.skip("too large to emulate")
    data = rng.uniform(-1, 1, (30_000, d))
    lower = rng.uniform(-1.5, 1, (30_000, d))
    data[:30] = 0.1  # ties put much weight on one kink, which is where the error is
    lower[:20] = rng.choice([-0.4, 0.1, 0.6], (20, d)) + rng.normal(0, 1e-3, (20, d))
    rtol = 1e-6 if d == 1 else 1e-3
    options = {"backend": compiled, "kernel": kernel, "weights": rng.random(len(data))}
    methods = assert_masses_match(data, 0.5, lower, lower + 0.5, rtol=rtol, checked=40, **options)
    assert methods == ["cdf table"]


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_a_second_call_builds_no_table(compiled, kernel, rng):
    data, points, other_points = rng.standard_normal((3, 5000))
    kde = KDE(data, 0.3, kernel=kernel, backend=compiled)
    with tracing() as first:
        kde.cdf(points)
    with tracing() as later:
        kde.cdf(other_points)
        kde.mass(points, points + 1)
    assert first[0].built == ["cdf table"]
    assert [(step.method, step.built) for step in later] == [("cdf table", [])] * 2


@pytest.mark.parametrize("rtol", [1e-2, 1e-4, 1e-6, 1e-10])
@pytest.mark.parametrize("vanishing_moments", [1, 3, 15])
def test_a_gaussian_table_resolves_a_single_sample(vanishing_moments, rtol, rng):
    ends = np.sort(rng.uniform(-8, 8, (2, 2000, 1)), axis=0)
    kernel = Kernel("gaussian", vanishing_moments=vanishing_moments)
    assert_masses_match([0.3], 1.0, *ends, rtol=rtol, method="cdf table", kernel=kernel)


@pytest.mark.parametrize(
    ("d", "rtol"), [(2, 1e-2), (2, 1e-4), (2, 1e-6), (2, 1e-10), (3, 1e-3), (3, 1e-6)]
)
@pytest.mark.parametrize("correlation", [0, -0.45, 0.95])
def test_a_gaussian_table_resolves_a_single_correlated_sample(correlation, d, rtol, rng):
    widths = np.array([1e-3, 1, 50])[:d]
    H = (correlation + (1 - correlation) * np.eye(d)) * np.outer(widths, widths)
    lower, upper = np.sort(rng.uniform(-3, 3, (2, 1000, d)), axis=0) * widths
    assert_masses_match(np.zeros((1, d)), H, lower, upper, rtol=rtol, method="cdf table")


def test_a_gaussian_table_resolves_the_narrowest_local_scale(rng):
    data = rng.standard_normal((40, 2))
    upper = data + rng.normal(0, 0.1, data.shape)
    lower = np.where(rng.random(data.shape) < 0.5, -np.inf, upper - 1)
    options = {"method": "cdf table", "adaptive": rng.uniform(0.3, 2, 40)}
    assert_masses_match(data, random_matrix(rng, 2, 0.5), lower, upper, rtol=1e-5, **options)


@pytest.mark.parametrize("cells", [4, 13, 100])
@pytest.mark.parametrize("kernel", products(naive.PROFILES, 1, 5))
def test_a_table_s_error_bound_holds_between_its_tabulated_positions(kernel, cells, rng):
    spec = kernel.spec(1)
    increments, errors = cdf_filter(spec.profile, tail_radius(spec, 1e-13), cells)
    taps = np.cumsum(np.pad(increments, 1)[::-1])[::-1]
    taps = np.pad(taps, 29, mode="edge")

    # In cells, with each sample near a kink of the kernel on its point.
    points = rng.random(20_000)
    kinks = rng.choice([-cells, 0, cells], len(points))
    samples = points + kinks + rng.uniform(-3, 3, len(points))
    gaps = np.floor(samples).astype(int)

    def stencils(places):
        return np.vander(places % 1, STENCIL, increasing=True) @ spline_polynomials()

    within_stencils = np.subtract.outer(np.arange(STENCIL), np.arange(STENCIL))
    couplings = taps[len(taps) // 2 + gaps[:, None, None] + within_stencils]
    found = np.einsum("ka,kab,kb->k", stencils(samples), couplings, stencils(points))
    exact = kernel_cdf(spec.profile)((points - samples) / cells)
    assert (abs(found - exact) <= errors[len(errors) // 2 + gaps] + 1e-12).all()


def test_a_table_leaves_out_samples_of_no_weight(rng):
    data = rng.standard_normal(5000)
    lower = rng.uniform(-3, 3, (1000, 1))
    options = {"method": "cdf table", "kernel": "epanechnikov", "weights": abs(data - 1) < 1}
    assert_masses_match(data, 0.3, lower, lower + 1, rtol=1e-6, checked=50, **options)


def test_a_search_for_quantiles_keeps_to_one_table(rng):
    kde = KDE(rng.standard_normal(100_000), backend="numba")
    with tracing() as steps:
        kde.ppf(np.linspace(0, 1, 101))
    assert {step.method for step in steps if step.depth == 0} == {"cdf table"}
