"""`cdf`, `mass` and `ppf`, then each of the methods for the mass in boxes."""

import naive
import numpy as np
import pytest
from helpers import emulated, needs_gpu, random_matrix, sizes_fetched_from_now, stored
from scipy.integrate import quad
from scipy.special import ndtr
from scipy.stats import multivariate_normal
from sweeps import sweep

from fastkde import KDE, Kernel
from fastkde._backends.splines import STENCIL, spline_polynomials
from fastkde._engine import pinned, tracing
from fastkde._methods.boxes.filters import cdf_filter
from fastkde._methods.boxes.terms import kernel_cdf, tail_radius
from fastkde._util import cuda

KS = stored("ks_values")
BOX_METHODS = ["box pairs", "box tree", "cdf table"]


def products(names, *vanishing_moments):
    return [Kernel(name, True, count) for name in names for count in vanishing_moments]


def domains(lower, upper):
    return [
        pytest.param({}, id="open"),
        pytest.param({"bounds": (lower, upper)}, id="hard"),
        pytest.param({"bounds": (lower, upper), "periodic": [0]}, id="periodic"),
    ]


def assert_masses_match(
    data, H, lower, upper, *, rtol, method=None, checked=None, backend="numba", **options
):
    """Compares the first so many boxes with the reference. Returns the names of what ran."""
    with pinned(method), tracing() as steps:
        found = KDE(data, H, backend=backend, rtol=rtol, **options).mass(lower, upper)
    reference = KDE(data, H, backend="numpy", rtol=0, **options)
    exact = reference.mass(lower[:checked], upper[:checked])
    np.testing.assert_allclose(found[:checked], exact, rtol=0, atol=max(rtol, 1e-10))
    return [step.method for step in steps if step.method in BOX_METHODS]


@pytest.mark.parametrize("name", KS)
def test_cdf_against_ks(name):
    case = KS[name]
    with pinned("box pairs"):
        found = KDE(case["data"], case["H"], rtol=0).cdf(case["points"])
    np.testing.assert_allclose(found, case["cdf"], rtol=0, atol=1e-10)


@pytest.mark.parametrize("rho", [-0.999999, -0.7, 0.3, 0.99, 0.9999])
def test_strong_correlations(rho, rng):
    H = np.array([[1, rho], [rho, 1]])
    points = rng.standard_normal((30, 1)) * [1, np.sign(rho)]
    points += 3 * np.sqrt(1 - rho**2) * rng.standard_normal((30, 2))
    exact = multivariate_normal(cov=H, abseps=1e-13, releps=0, allow_singular=True).cdf(points)
    found = KDE(np.zeros((1, 2)), H, rtol=0).cdf(points)
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-10)

    H = np.array([[1, rho, 0.001], [rho, 1, 0.001 * rho], [0.001, 0.001 * rho, 1]])
    orthant = 1 / 8 + np.arcsin(H[np.triu_indices(3, 1)]).sum() / (4 * np.pi)
    assert KDE(np.zeros((1, 3)), H, rtol=0).cdf(np.zeros(3)) == pytest.approx(orthant, abs=1e-10)


@pytest.mark.parametrize("kernel", products(naive.PROFILES, 1, 5))
@pytest.mark.parametrize("domain", domains(0, 2))
def test_mass_is_the_integral_of_the_density(domain, kernel):
    options = {"kernel": kernel, "weights": [1, 3], "adaptive": [1, 2], **domain}
    kde = KDE([0.2, 1.5], 0.5, rtol=0, backend="numpy", **options)
    integral, _ = quad(kde.pdf, 0.1, 1.8, points=[0.2, 0.3, 0.5, 0.7, 1.5, 1.7])  # the kinks
    assert kde.mass(0.1, 1.8) == pytest.approx(integral, abs=1e-9)
    np.testing.assert_allclose(kde.cdf([-np.inf, np.inf, np.nan]), [0, 1, np.nan], atol=1e-10)
    if kernel.vanishing_moments == 1:
        probabilities = np.array([1e-4, 0.1, 0.5, 0.99])
        quantiles = kde.ppf(probabilities)
        np.testing.assert_allclose(kde.cdf(quantiles), probabilities, rtol=0, atol=1e-9)


def test_the_ends_of_ppf():
    np.testing.assert_array_equal(KDE([0, 1], 0.5).ppf([0, 1]), [-np.inf, np.inf])
    compact = KDE([0, 1], 0.5, kernel="biweight", bounds=(-0.25, None))
    np.testing.assert_array_equal(compact.ppf([0, 1]), [-0.25, 1.5])
    with pytest.raises(ValueError, match="from 0 to 1"):
        KDE([0, 1]).ppf(50)


def test_boxes_in_many_dimensions_broadcast(rng):
    data = rng.standard_normal((9, 25)) / 3
    h = rng.uniform(0.2, 0.5, 25)
    lower = -rng.uniform(1, 2, (3, 1, 25))
    upper = np.outer([1, 2], np.append(np.inf, np.ones(24)))
    per_axis = ndtr((upper[..., None, :] - data) / h) - ndtr((lower[..., None, :] - data) / h)
    exact = per_axis.prod(axis=-1).mean(axis=-1)
    np.testing.assert_allclose(KDE(data, h).mass(lower, upper), exact, atol=1e-12)
    with pytest.raises(ValueError, match="exceeds high"):
        KDE(data, h).mass(upper, lower)


def test_an_interval_may_cross_a_periodic_seam():
    kde = KDE([5, 200, 350], 15, bounds=(0, 360), periodic=[0])
    across = kde.mass(340, 360) + kde.mass(0, 30)
    found = kde.mass([340, -20, 0], [390, 30, 1000])
    np.testing.assert_allclose(found, [across, across, 1], atol=1e-9)


def test_a_folded_correlated_box(rng):
    kde = KDE(rng.random((7, 2)), [[0.2, 0.1], [0.1, 0.1]], bounds=[(0, 1)] * 2, periodic=[1])
    nodes, weights = np.polynomial.legendre.leggauss(20)
    mesh = np.meshgrid(0.3 + 0.3 * nodes, 0.5 + 0.2 * nodes, indexing="ij")
    integral = 0.3 * 0.2 * weights @ kde.pdf(np.stack(mesh, axis=-1)) @ weights
    assert kde.mass([-5, 0.3], [0.6, 0.7]) == pytest.approx(integral, abs=1e-6)


# Every method


@pytest.mark.parametrize("method", BOX_METHODS)
@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("outlier_weight", [0, 1e-300, 1e300])
def test_weights_across_the_whole_float_range(compiled, outlier_weight, kernel, method, rng):
    data = np.append(rng.standard_normal(299), 1e9)
    weights = np.append(10.0 ** rng.uniform(-320, -20, 299), outlier_weight)
    weights[:299:9] = 0
    lower = np.append(data[np.argsort(weights)[-5:]] - 0.1, -np.inf)[:, None]
    upper = np.nan_to_num(lower, neginf=0) + 0.3
    options = {"kernel": kernel, "weights": weights, "backend": compiled}
    assert_masses_match(data, 0.3, lower, upper, rtol=1e-6, method=method, **options)


@pytest.mark.parametrize("method", ["box pairs", "box tree"])
def test_local_scales_whose_volumes_leave_the_float_range(method, rng):
    data = rng.standard_normal((50, 200))
    local_scales = np.exp(3 * rng.standard_normal(50))
    half_sides = np.array([3.0, 10.0, 100.0])[:, None, None]
    widths = 0.5 * local_scales[:, None]
    per_axis = ndtr((half_sides - data) / widths) - ndtr((-half_sides - data) / widths)
    upper = half_sides[:, 0] * np.ones(200)
    with pinned(method):
        found = KDE(data, 0.5, adaptive=local_scales, backend="numba").mass(-upper, upper)
    np.testing.assert_allclose(found, per_axis.prod(axis=2).mean(axis=1), rtol=0, atol=1e-6)


@pytest.mark.parametrize("method", BOX_METHODS)
@pytest.mark.parametrize("kernel", ["gaussian", "exponential"])
@pytest.mark.parametrize("domain", domains(-1, 1))
def test_many_boxes_of_a_wide_kernel(domain, kernel, method, rng):
    lower = rng.uniform(-1, 0, (100, 1))
    data = rng.uniform(-1, 1, 500)
    options = {"method": method, "checked": 20, "kernel": kernel, **domain}
    assert_masses_match(data, 3, lower, lower + 0.7, rtol=1e-6, **options)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_the_same_bits_whatever_the_threads_and_earlier_calls(kernel, rng):
    data = np.append(rng.standard_normal(20_000), 1e9)
    points = rng.standard_normal(5000)
    calls = [points[:3], points[:300], points]
    expected = [KDE(data, 0.2, kernel=kernel, backend="numba", threads=1).cdf(x) for x in calls]
    kde = KDE(data, 0.2, kernel=kernel, backend="numba", threads=3)
    with tracing() as steps:
        for call in [2, 0, 1, 2, 1, 0]:
            np.testing.assert_array_equal(kde.cdf(calls[call]), expected[call])
            kde.pdf(points[:100])
        kde.ppf([0.1, 0.5])
        np.testing.assert_array_equal(kde.cdf(points), expected[2])
    assert {"box tree", "cdf table"} <= {step.method for step in steps}


@pytest.mark.parametrize("method", BOX_METHODS)
def test_boxes_that_are_empty_far_or_missing(method, rng):
    kde = KDE(rng.standard_normal((50, 2)), [[1, 0.5], [0.5, 1]], backend="numba")
    lower = [[0.3, -1], [1e9, 0], [-np.inf, 0], [np.nan, 0], [0, 0], [-np.inf, -np.inf]]
    upper = [[0.3, 1], [np.inf, 1], [-1e9, 1], [1, 1], [1, np.nan], [np.inf, np.inf]]
    with pinned(method):
        masses = kde.mass(lower, upper)
        below = kde.cdf([[-np.inf, 0], [0, -1e9], [0, np.nan]])
        assert kde.cdf(np.zeros((0, 2))).shape == (0,)
    np.testing.assert_array_equal(masses[:-1], [0, 0, 0, np.nan, np.nan])
    assert masses[-1] == pytest.approx(1, abs=1e-6)
    np.testing.assert_array_equal(below, [0, 0, np.nan])


@needs_gpu
@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["auto", "numba"])
@pytest.mark.parametrize("method", BOX_METHODS)
@pytest.mark.parametrize("domain", domains(1e9 - 1, 1e9 + 1))
def test_corners_on_a_gpu(domain, method, backend, rng):
    cupy = cuda.cupy()
    data = 1e9 + rng.uniform(-1, 1, 200)
    lower = np.append(1e9 + rng.uniform(-1.2, 1, 30), [-np.inf, np.nan, 2e9])
    upper = np.append(lower[:30] + 0.5, [1e9, 1e9, np.inf])
    reference = KDE(data, 0.2, backend="numpy", rtol=0, **domain)
    kde = KDE(cupy.asarray(data), 0.2, backend=backend, **domain)
    with pinned(method):
        masses = kde.mass(cupy.asarray(lower), cupy.asarray(upper))
        below = kde.cdf(cupy.asarray(lower))
    np.testing.assert_allclose(masses.get(), reference.mass(lower, upper), rtol=0, atol=1e-6)
    np.testing.assert_allclose(below.get(), reference.cdf(lower), rtol=0, atol=1e-6)


# Tables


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
    assert methods == ["cdf table", "box tree"]  # the second for the outermost samples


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


# Trees


@pytest.mark.parametrize("rtol", [1e-4, 0])
@pytest.mark.parametrize("kernel", products(naive.PROFILES, 1, 15))
def test_boxes_from_a_tree(kernel, rtol, rng):
    data = 1e9 + rng.standard_t(2, (900, 4))
    lower = 1e9 - rng.exponential(3, (20, 4))
    is_open = rng.random(lower.shape) < 0.2
    upper = np.where(is_open, np.inf, lower + rng.exponential(9, lower.shape))
    lower[0] = -np.inf
    options = {
        "kernel": kernel,
        "weights": rng.random(900).round(1),
        "adaptive": rng.uniform(0.1, 2, 900),
    }
    h = [0.1, 0.3, 1, 0.02]
    assert_masses_match(data, h, lower, upper, rtol=rtol, method="box tree", **options)


@pytest.mark.parametrize("d", [2, 3])
def test_correlated_boxes_from_a_tree(d, rng):
    data = rng.standard_cauchy((400, d))
    data[0] = 1e200
    lower = rng.uniform(-2, 0, (30, d))
    upper = lower + rng.exponential(2, lower.shape)
    lower[1, 0] = -np.inf
    upper[2, 1] = np.inf
    options = {"weights": rng.random(400), "adaptive": rng.uniform(0.5, 3, 400)}
    H = random_matrix(rng, d, 0.3)
    assert_masses_match(data, H, lower, upper, rtol=0, method="box tree", **options)


def test_a_corner_on_a_very_far_sample(rng):
    data = np.vstack([[1e300, 1e300], rng.standard_normal((199, 2))])
    lower = np.full_like(data, -np.inf)
    H = [[1, 0.7], [0.7, 1]]
    assert_masses_match(data, H, lower, data, rtol=1e-9, method="box tree", checked=5)


def test_a_search_for_quantiles_keeps_to_one_table(rng):
    kde = KDE(rng.standard_normal(100_000), backend="numba")
    with tracing() as steps:
        kde.ppf(np.linspace(0, 1, 101))
    assert {step.method for step in steps if step.depth == 0} == {"cdf table"}
