"""Sampling, errors, entropy, marginals and conditionals."""

import re
from pathlib import Path

import naive
import numpy as np
import pytest
from helpers import random_matrix
from scipy import stats

from fastkde import KDE, Kernel


@pytest.mark.parametrize("name", naive.PROFILES)
@pytest.mark.parametrize(
    "options", [{}, {"bounds": (0, 2)}, {"bounds": (0, None)}, {"bounds": (0, 2), "periodic": [0]}]
)
def test_draws_follow_the_cdf(options, name):
    kde = KDE([0.1, 1.0, 1.9], 0.8, kernel=name, weights=[3, 0, 1], adaptive=[1, 1, 3], **options)
    assert stats.kstest(kde.sample(20_000, 1)[:, 0], kde.cdf).pvalue > 1e-3


@pytest.mark.parametrize("product", [False, True])
@pytest.mark.parametrize("name", naive.PROFILES)
def test_draws_follow_the_density_in_two_dimensions(name, product, rng):
    kde = KDE(
        [[0, 0], [0.5, 0.2]], [[1, 0.6], [0.6, 0.8]], kernel=Kernel(name, product), backend="numpy"
    )
    counts = np.histogram2d(*kde.sample(30_000, rng).T, bins=6, range=[(-1.2, 1.2)] * 2)[0]
    middles = (np.arange(600) - 299.5) * 0.004
    expected = (
        30_000
        * 0.004**2
        * kde.pdf(np.stack(np.meshgrid(middles, middles, indexing="ij"), -1))
        .reshape(6, 100, 6, 100)
        .sum((1, 3))
    )
    filled = expected > 10
    assert (
        stats.chi2.sf(((counts - expected)[filled] ** 2 / expected[filled]).sum(), filled.sum())
        > 1e-3
    )


def test_a_seed_repeats_and_a_generator_moves_on(rng):
    kde = KDE([0.0, 1.0])
    np.testing.assert_array_equal(kde.sample(4, 7), kde.sample(4, np.random.default_rng(7)))
    assert (kde.sample(4, rng) != kde.sample(4, rng)).all()
    assert kde.sample(0).shape == (0, 1)


@pytest.mark.parametrize(
    "kernel",
    [
        "gaussian",
        "epanechnikov",
        Kernel("gaussian", False, 3),
        lambda u: naive.kernel("gaussian", u),
    ],
)
def test_stderr_is_the_scatter_of_repeated_estimates(kernel, rng):
    weights, points = rng.exponential(size=200), [[0, 0], [1, 1]]
    fits = [
        KDE(rng.standard_normal((200, 2)), 0.8, kernel=kernel, weights=weights, backend="numpy")
        for _ in range(400)
    ]
    expected = np.std([kde.pdf(points) for kde in fits], axis=0)
    np.testing.assert_allclose(
        np.sqrt(np.mean([kde.stderr(points) ** 2 for kde in fits], axis=0)), expected, rtol=0.1
    )


def test_stderr_exactly(backend, rng):
    data, points = rng.standard_normal((300, 2)), np.array([[0, 0], [2, 1], [14, 0]])
    kernels = naive.terms(data, points, np.eye(2) / 9)
    expected = (
        (kernels / kernels.max(axis=1, keepdims=True)).std(axis=1, ddof=1)
        * kernels.max(axis=1)
        / 300**0.5
    )
    np.testing.assert_allclose(
        KDE(data, 1 / 3, backend=backend).stderr(points), expected, rtol=1e-6
    )


def test_entropy(rng):
    data = 2 * rng.standard_normal((40_000, 2))
    assert KDE(data).entropy() == pytest.approx(np.log(2 * np.pi * np.e * 4), abs=0.02)
    weighted = KDE([0, 1, 99], 2.0, kernel="biweight", weights=[1, 3, 0])
    assert weighted.entropy() == pytest.approx(-np.log(15 / 32 * 0.75**2))


SECTIONED = [
    (Kernel("gaussian"), True),
    (Kernel("biweight"), True),
    (Kernel("triweight", True), False),
    (Kernel("gaussian", False, 3), True),
]


@pytest.mark.parametrize(("kernel", "correlated"), SECTIONED)
@pytest.mark.parametrize("folded", [False, True])
def test_marginals_and_conditionals_against_integration(folded, kernel, correlated, rng):
    data, H = (
        rng.uniform(0, 2, (12, 3)),
        random_matrix(rng, 3, 0.9 if kernel.shape(3).profile.compact else 0.4),
    )
    options = (
        {
            "bounds": [(0, 2), (0, 2), (0, None)],
            "periodic": [1],
            "adaptive": rng.uniform(0.7, 1.2, 12),
        }
        if folded
        else {}
    )
    H = H if correlated else np.diag(H.diagonal())
    kde = KDE(data, H, kernel=kernel, weights=rng.random(12), backend="numpy", **options)
    low, high = (0, 2) if folded else (-4, 6)
    line = low + (high - low) * (np.arange(4000) + 0.5) / 4000
    joint = kde.pdf(np.column_stack([line, np.full(4000, 1.9), np.full(4000, 0.3)]))
    marginal = kde.marginal([2, 1])
    np.testing.assert_allclose(marginal.H, H[np.ix_([2, 1], [2, 1])])
    assert marginal.pdf([0.3, 1.9]) == pytest.approx(joint.mean() * (high - low), rel=1e-5)
    if kernel.vanishing_moments == 1:
        found = kde.conditional({1: 1.9, 2: 0.3}).pdf(line)
        np.testing.assert_allclose(found, joint / marginal.pdf([0.3, 1.9]), rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize(
    "kernel", [*map(Kernel, ["uniform", "epanechnikov", "cosine"]), Kernel("triweight", False, 5)]
)
def test_a_compact_marginal_is_a_kernel_in_its_own_right(compiled, kernel, d, rng):
    data, points = rng.standard_normal((300, d)), rng.uniform(-3, 3, 50)
    found, exact = (
        KDE(data, 0.6, kernel=kernel, backend=name).marginal(0) for name in (compiled, "numpy")
    )
    assert found.explain(points).backend == compiled
    assert found.verify(points) < 1e-6
    np.testing.assert_allclose(found.stderr(points), exact.stderr(points), rtol=1e-5)
    np.testing.assert_allclose(found.grid(40)[1], exact.grid(40)[1], atol=1e-6)
    np.testing.assert_allclose(found.cdf(points), exact.cdf(points), atol=1e-6)
    np.testing.assert_allclose(
        exact.mass(points - 1e-6, points + 1e-6) / 2e-6, exact.pdf(points), atol=1e-7
    )
    if kernel != Kernel("uniform"):
        slopes = (exact.pdf(points + 1e-7) - exact.pdf(points - 1e-7)) / 2e-7
        np.testing.assert_allclose(found.gradient(points)[:, 0], slopes, atol=1e-6)
    if kernel.vanishing_moments == 1:
        alone = KDE(np.zeros((1, d)), 1.0, kernel=kernel)
        assert stats.kstest(alone.sample(4000, rng)[:, 0], alone.marginal(0).cdf).pvalue > 1e-3
        assert (
            stats.kstest(alone.marginal(0).sample(4000, rng)[:, 0], alone.marginal(0).cdf).pvalue
            > 1e-3
        )
    else:
        with pytest.raises(ValueError, match="can be negative"):
            found.logpdf(points)


def test_conditioning_far_in_the_tail():
    assert KDE([[0, 5], [1, 7]], 0.1).conditional({0: 1000}).modes() == pytest.approx(7)
    with pytest.raises(ValueError, match="density is 0"):
        KDE([[0, 5], [1, 7]], 0.1, kernel="biweight").conditional({0: 1000})


CALLS = {
    "mass": lambda kde: kde.mass([0.02, 0.1], [0.4, 0.5]),
    "ppf": lambda kde: kde.ppf(0.3),
    "levels": lambda kde: kde.levels([0.5]),
    "sample": lambda kde: kde.sample(5, 0),
    "grid": lambda kde: kde.grid(4, [(0, 1)] * 2)[1],
    "marginal": lambda kde: kde.marginal([0]).pdf(0.4),
    "conditional": lambda kde: kde.conditional({0: 0.3}).pdf(0.4),
    **{
        name: lambda kde, name=name: getattr(kde, name)()
        for name in ("logpdf_loo", "entropy", "modes")
    },
    **{
        name: lambda kde, name=name: getattr(kde, name)([[0.3, 0.4], [0.05, 0.6], [0.6, 0.2]])
        for name in ("pdf", "logpdf", "gradient", "hessian", "log_gradient", "stderr", "cdf")
    },
}
COLUMNS = {
    "Gaussian": ["gaussian"],
    "biweight, triweight": ["biweight", "triweight"],
    "Epanechnikov": ["epanechnikov"],
    "cosine": ["cosine"],
    "triangular, exponential": ["triangular", "exponential"],
    "uniform": ["uniform"],
    "higher-order Gaussian": [Kernel("gaussian", vanishing_moments=3)],
    "function": [lambda u: np.exp(-(u * u).sum(axis=-1) / 2) / (2 * np.pi) ** (u.shape[-1] / 2)],
}


def documented_combinations():
    text = (Path(__file__).parents[1] / "docs/distribution.md").read_text(encoding="utf-8")
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in re.search(r"\| Method \| Gaussian.*?\n\n", text, re.S)[0].strip().splitlines()
    )
    return [
        (method, column, cell)
        for names, *cells in rows
        for method in re.findall(r"`(\w+)`", names)
        for column, cell in zip(header[1:], cells, strict=True)
    ]


def test_the_table_of_combinations_is_complete():
    assert {(method, column) for method, column, _ in documented_combinations()} == {
        (m, c) for m in CALLS for c in COLUMNS
    }


@pytest.mark.parametrize(("method", "column", "cell"), documented_combinations())
def test_the_table_of_combinations_is_true_and_no_option_is_ignored(method, column, cell):
    d = 1 if method == "ppf" else 2
    data = 0.7 * np.random.default_rng(3).random((9, d))
    options = [
        {"weights": np.arange(1, 10)},
        {"adaptive": np.linspace(0.9, 1.3, 9)},
        {"bounds": [(0, 0.7)] * d},
    ]
    options.append(options[-1] | {"periodic": range(d)})
    for kernel in COLUMNS[column]:
        h = 0.15 if kernel == "exponential" else 0.52 if kernel in naive.COMPACT else 0.25
        if cell != "yes":
            with pytest.raises(ValueError, match=r"^kernel: "):
                CALLS[method](KDE(data, h, kernel=kernel))
        if cell != "no":
            kernel = (
                kernel
                if cell == "yes"
                else Kernel(kernel, True)
                if isinstance(kernel, str)
                else Kernel("gaussian", True, 3)
            )
            if method != "levels" or column == "Gaussian":
                results = [
                    np.ravel(CALLS[method](KDE(data, h, kernel=kernel, backend="numpy", **each)))
                    for each in [{}, *options]
                ]
                assert len({tuple(result.round(7)) for result in results}) == 5
            else:
                assert CALLS[method](KDE(data, h, kernel=kernel, backend="numpy")) > 0
