"""Sampling, errors, entropy, marginals and conditionals, and which kernel allows what."""

import re
from dataclasses import replace
from operator import methodcaller
from pathlib import Path
from types import SimpleNamespace

import naive
import numpy as np
import pytest
from helpers import as_kernel, needs_gpu, random_matrix
from numpy.testing import assert_allclose
from scipy import stats

from fastkde import KDE, Kernel
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._statistics import capabilities
from fastkde._util import cuda

SIGNIFICANCE = 1e-3


def gaussian_function(u):
    return np.exp(-(u * u).sum(axis=-1) / 2) / (2 * np.pi) ** (u.shape[-1] / 2)


def assert_follow_the_cdf(draws, kde):
    assert stats.kstest(draws[:, 0], kde.cdf).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("name", naive.PROFILES)
@pytest.mark.parametrize(
    "domain", [{}, {"bounds": (0, 2)}, {"bounds": (0, None)}, {"bounds": (0, 2), "periodic": [0]}]
)
def test_draws_follow_the_cdf(domain, name):
    options = {"kernel": name, "weights": [3, 0, 1], "adaptive": [1, 1, 3], "backend": "numpy"}
    kde = KDE([0.1, 1.0, 1.9], 0.8, **options, **domain)
    assert_follow_the_cdf(kde.sample(20_000, 1), kde)


@pytest.mark.parametrize("product", [False, True])
@pytest.mark.parametrize("name", naive.PROFILES)
def test_draws_follow_the_density_in_two_dimensions(name, product, rng):
    size = 30_000
    H = [[1, 0.6], [0.6, 0.8]]
    kde = KDE([[0, 0], [0.5, 0.2]], H, kernel=Kernel(name, product), backend="numpy")
    counts, _ = np.histogramdd(kde.sample(size, rng), bins=6, range=[(-1.2, 1.2)] * 2)

    step = 0.004  # a hundredth of a bin
    midpoints = (np.arange(600) - 299.5) * step
    density = kde.pdf(np.stack(np.meshgrid(midpoints, midpoints, indexing="ij"), axis=-1))
    expected = size * step**2 * density.reshape(6, 100, 6, 100).sum(axis=(1, 3))

    is_filled = expected > 10
    chi_squared = ((counts - expected)[is_filled] ** 2 / expected[is_filled]).sum()
    assert stats.chi2.sf(chi_squared, is_filled.sum()) > SIGNIFICANCE


@pytest.mark.parametrize(
    ("options", "last"),
    [
        ({}, [4.8459124268, 1.5482673733]),
        ({"kernel": "cosine", "weights": [3, 0, 1]}, [5.5003935878, 1.2297662932]),
        (
            {"kernel": Kernel("exponential", product=True), "adaptive": [1, 2, 3]},
            [5.1203182409, 3.3203881213],
        ),
    ],
)
def test_a_seed_keeps_its_draws_on_the_host(options, last):
    kde = KDE([[0, 0], [1, 2], [5, 1]], [[1, 0.6], [0.6, 0.8]], **options)
    assert_allclose(kde.sample(50, 7)[-1], last, rtol=1e-9)


@needs_gpu
@pytest.mark.gpu
@pytest.mark.parametrize("name", ["gaussian", "cosine", "triangular", "uniform", "exponential"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bounds": (0, 2), "weights": [3, 0, 1]},
        {"bounds": (0, None), "adaptive": [1, 1, 3]},
        {"bounds": (0, 2), "periodic": [0]},
    ],
)
def test_draws_on_a_gpu_follow_the_cdf(options, name):
    data = [0.1, 1.0, 1.9]
    draws = KDE(cuda.cupy().asarray(data), 0.8, kernel=name, **options).sample(20_000, 1)
    assert_follow_the_cdf(draws.get(), KDE(data, 0.8, kernel=name, backend="numpy", **options))


@needs_gpu
@pytest.mark.gpu
@pytest.mark.parametrize("kernel", ["gaussian", "biweight", Kernel("cosine", product=True)])
def test_draws_on_a_gpu_repeat_and_have_the_host_s_covariance(kernel, rng):
    data = np.array([[0, 0], [0.5, 0.2]])
    H = [[1, 0.6], [0.6, 0.8]]
    kde = KDE(cuda.cupy().asarray(data), H, kernel=kernel)
    on_host = KDE(data, H, kernel=kernel).sample(100_000, 0)
    assert_allclose(np.cov(kde.sample(100_000, 0).get().T), np.cov(on_host.T), rtol=0.04)
    np.testing.assert_array_equal(kde.sample(4, 7).get(), kde.sample(4, 7).get())
    assert (kde.sample(4, rng) != kde.sample(4, rng)).all()
    assert kde.sample(0).shape == (0, 2)


def test_a_seed_repeats_and_a_generator_moves_on(rng):
    kde = KDE([0.0, 1.0])
    np.testing.assert_array_equal(kde.sample(4, 7), kde.sample(4, np.random.default_rng(7)))
    assert (kde.sample(4, rng) != kde.sample(4, rng)).all()
    assert kde.sample(0).shape == (0, 1)


@pytest.mark.parametrize(
    "kernel",
    ["gaussian", "epanechnikov", Kernel("gaussian", vanishing_moments=3), gaussian_function],
)
def test_stderr_is_the_scatter_of_repeated_estimates(kernel, rng):
    weights = rng.exponential(size=200)
    points = [[0, 0], [1, 1]]
    fits = [
        KDE(rng.standard_normal((200, 2)), 0.8, kernel=kernel, weights=weights, backend="numpy")
        for _ in range(400)
    ]
    scatter = np.std([kde.pdf(points) for kde in fits], axis=0)
    mean_variance = np.mean([kde.stderr(points) ** 2 for kde in fits], axis=0)
    assert_allclose(np.sqrt(mean_variance), scatter, rtol=0.1)


def test_stderr_exactly(backend, rng):
    data = rng.standard_normal((300, 2))
    points = np.array([[0, 0], [2, 1], [14, 0]])
    kernels = naive.terms(data, points, np.eye(2) / 9)
    largest = kernels.max(axis=1)  # the last point's would underflow when squared
    deviations = (kernels / largest[:, None]).std(axis=1, ddof=1) * largest
    found = KDE(data, 1 / 3, backend=backend).stderr(points)
    assert_allclose(found, deviations / np.sqrt(len(data)), rtol=1e-6)


def test_entropy(rng):
    data = 2 * rng.standard_normal((40_000, 2))
    assert KDE(data).entropy() == pytest.approx(np.log(2 * np.pi * np.e * 4), abs=0.02)
    weighted = KDE([0, 1, 99], 2.0, kernel="biweight", weights=[1, 3, 0])
    assert weighted.entropy() == pytest.approx(-np.log(15 / 32 * 0.75**2))


@pytest.mark.parametrize(
    "kernel",
    [
        Kernel("gaussian"),
        Kernel("biweight"),
        Kernel("triweight", product=True),
        Kernel("gaussian", vanishing_moments=3),
    ],
)
@pytest.mark.parametrize("folded", [False, True])
def test_marginals_and_conditionals_against_integration(folded, kernel, rng):
    data = rng.uniform(0, 2, (12, 3))
    H = random_matrix(rng, 3, 0.9 if kernel.spec(3).profile.compact else 0.4)
    if kernel.product:
        H = np.diag(H.diagonal())
    options = {}
    if folded:
        options = {
            "bounds": [(0, 2), (0, 2), (0, None)],
            "periodic": [1],
            "adaptive": rng.uniform(0.7, 1.2, 12),
        }
    kde = KDE(data, H, kernel=kernel, weights=rng.random(12), backend="numpy", **options)

    lower, upper = (0, 2) if folded else (-4, 6)
    line = lower + (upper - lower) * (np.arange(4000) + 0.5) / 4000
    joint = kde.pdf(np.column_stack([line, np.full(4000, 1.9), np.full(4000, 0.3)]))

    marginal = kde.marginal([2, 1])
    assert_allclose(marginal.H, H[np.ix_([2, 1], [2, 1])])
    line_mass = marginal.pdf([0.3, 1.9])
    assert line_mass == pytest.approx(joint.mean() * (upper - lower), rel=1e-5)
    if kernel.vanishing_moments == 1:
        conditional = kde.conditional({1: 1.9, 2: 0.3})
        assert_allclose(conditional.pdf(line), joint / line_mass, rtol=1e-5, atol=1e-12)


NON_NEGATIVE_BALLS = [Kernel("uniform"), Kernel("epanechnikov"), Kernel("cosine")]
SIGNED_BALL = Kernel("triweight", vanishing_moments=5)


# Dropping one axis leaves half a power in the profile, and dropping two a whole one.
@pytest.mark.parametrize("d", [2, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "kernel",
    [
        pytest.param(Kernel("uniform"), marks=pytest.mark.slow),
        Kernel("epanechnikov"),
        pytest.param(Kernel("cosine"), marks=pytest.mark.slow),
        pytest.param(SIGNED_BALL, marks=pytest.mark.slow),
    ],
)
def test_a_compact_marginal_is_a_kernel_in_its_own_right(compiled, kernel, d, rng):
    data = rng.standard_normal((300, d))
    points = rng.uniform(-3, 3, 50)
    found = KDE(data, 0.6, kernel=kernel, backend=compiled).marginal(0)
    exact = KDE(data, 0.6, kernel=kernel, backend="numpy").marginal(0)

    assert found.explain(points).backend == compiled
    assert found.verify(points) < 1e-6
    assert_allclose(found.stderr(points), exact.stderr(points), rtol=1e-5)
    assert_allclose(found.grid(40)[1], exact.grid(40)[1], atol=1e-6)
    assert_allclose(found.cdf(points), exact.cdf(points), atol=1e-6)
    if kernel != Kernel("uniform"):
        slopes = (exact.pdf(points + 1e-7) - exact.pdf(points - 1e-7)) / 2e-7
        assert_allclose(found.gradient(points)[:, 0], slopes, atol=1e-6)


@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize("kernel", [*NON_NEGATIVE_BALLS, SIGNED_BALL])
def test_a_compact_marginals_mass_is_the_integral_of_its_density(kernel, d, rng):
    kde = KDE(rng.standard_normal((300, d)), 0.6, kernel=kernel, backend="numpy").marginal(0)
    points = rng.uniform(-3, 3, 50)
    assert_allclose(kde.mass(points - 1e-6, points + 1e-6) / 2e-6, kde.pdf(points), atol=1e-7)


@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize("kernel", NON_NEGATIVE_BALLS)
def test_draws_follow_a_compact_marginal(kernel, d, rng):
    joint = KDE(np.zeros((1, d)), 1.0, kernel=kernel, backend="numpy")
    marginal = joint.marginal(0)
    assert_follow_the_cdf(joint.sample(4000, rng), marginal)
    assert_follow_the_cdf(marginal.sample(4000, rng), marginal)


@pytest.mark.parametrize("d", [2, 3])
def test_the_marginal_of_a_signed_kernel_has_no_logarithm(d):
    marginal = KDE(np.zeros((1, d)), 0.6, kernel=SIGNED_BALL).marginal(0)
    with pytest.raises(ValueError, match="can be negative"):
        marginal.logpdf([0.0])


def test_conditioning_far_in_the_tail():
    data = [[0, 5], [1, 7]]
    assert KDE(data, 0.1).conditional({0: 1000}).modes() == pytest.approx(7)
    with pytest.raises(ValueError, match="density is 0"):
        KDE(data, 0.1, kernel="biweight").conditional({0: 1000})


POINTS = [[0.3, 0.4], [0.05, 0.6], [0.6, 0.2]]
CALLS = {
    "pdf": methodcaller("pdf", POINTS),
    "logpdf": methodcaller("logpdf", POINTS),
    "gradient": methodcaller("gradient", POINTS),
    "hessian": methodcaller("hessian", POINTS),
    "log_gradient": methodcaller("log_gradient", POINTS),
    "stderr": methodcaller("stderr", POINTS),
    "regress": lambda kde: kde.regress(np.arange(kde.n), POINTS),
    "cdf": methodcaller("cdf", POINTS),
    "mass": methodcaller("mass", [0.02, 0.1], [0.4, 0.5]),
    "ppf": methodcaller("ppf", 0.3),
    "interval": methodcaller("interval", 0.8),
    "levels": methodcaller("levels", [0.5]),
    "sample": methodcaller("sample", 5, 0),
    "logpdf_loo": methodcaller("logpdf_loo"),
    "entropy": methodcaller("entropy"),
    "modes": methodcaller("modes"),
    "grid": lambda kde: kde.grid(4, [(0, 1)] * 2)[1],
    "marginal": lambda kde: kde.marginal([0]).pdf(0.4),
    "conditional": lambda kde: kde.conditional({0: 0.3}).pdf(0.4),
    "debiased": lambda kde: kde.debiased().pdf(POINTS),
}
COLUMNS = {
    "Gaussian": ["gaussian"],
    "biweight, triweight": ["biweight", "triweight"],
    "Epanechnikov": ["epanechnikov"],
    "cosine": ["cosine"],
    "triangular, exponential": ["triangular", "exponential"],
    "uniform": ["uniform"],
    "higher-order Gaussian": [Kernel("gaussian", vanishing_moments=3)],
    "function": [gaussian_function],
}


def documented_combinations():
    """(method, column, cell) for each entry of the manual's table."""
    text = (Path(__file__).parents[1] / "docs/distribution.md").read_text(encoding="utf-8")
    lines = re.search(r"\| Method \| Gaussian.*?\n\n", text, re.DOTALL)[0].strip().splitlines()
    header, _rule, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [
        (method, column, cell)
        for names, *cells in rows
        for method in re.findall(r"`(\w+)`", names)
        for column, cell in zip(header[1:], cells, strict=True)
    ]


def dimension_for(method):
    return 1 if method in ("ppf", "interval") else 2


def bandwidth_for(kernel):
    """Wide enough for the samples' kernels to overlap."""
    if kernel.name_or_function in naive.COMPACT:
        return 0.52
    return 0.15 if kernel.name_or_function == "exponential" else 0.25


def is_allowed(method, kernel):
    """By the code's table, with a diagonal H."""
    d = dimension_for(method)
    bandwidth = BandwidthMatrix(np.ones(d))
    smoothing = SimpleNamespace(
        kernel=kernel, spec=kernel.spec(d), bandwidth=bandwidth, is_debiased=False
    )
    try:
        capabilities.require(smoothing, method)
    except ValueError:
        return False
    return True


def test_the_table_of_combinations_is_complete():
    documented = {(method, column) for method, column, _ in documented_combinations()}
    assert documented == {(method, column) for method in CALLS for column in COLUMNS}
    assert set(capabilities.NEEDS) == set(CALLS)


def test_the_manuals_table_is_the_codes():
    for method, column, cell in documented_combinations():
        for kernel in map(as_kernel, COLUMNS[column]):
            as_product = replace(kernel, product=True)
            assert is_allowed(method, kernel) == (cell == "yes"), (method, column)
            assert is_allowed(method, as_product) == (cell != "no"), (method, column)


@pytest.mark.parametrize(("method", "column", "cell"), documented_combinations())
def test_the_table_of_combinations_is_true_and_no_option_is_ignored(method, column, cell):
    d = dimension_for(method)
    data = 0.7 * np.random.default_rng(3).random((9, d))
    variants = [{}]
    if method != "levels" or column == "Gaussian":  # levels are slow, and alike for all kernels
        variants += [
            {"weights": np.arange(1, 10)},
            {"adaptive": np.linspace(0.9, 1.3, 9)},
            {"bounds": [(0, 0.7)] * d},
            {"bounds": [(0, 0.7)] * d, "periodic": range(d)},
        ]

    def call(kernel, options):
        kde = KDE(data, bandwidth_for(kernel), kernel=kernel, backend="numpy", **options)
        return np.ravel(CALLS[method](kde))

    for kernel in map(as_kernel, COLUMNS[column]):
        if cell != "yes":
            with pytest.raises(ValueError, match=r"^kernel: "):
                call(kernel, {})
        if cell != "no":
            allowed = replace(kernel, product=cell == "product")
            results = [call(allowed, options) for options in variants]
            assert len({tuple(result.round(7)) for result in results}) == len(variants)
            if method == "levels":
                assert np.min(results) > 0
