import naive
import numpy as np
import pytest
from helpers import METHODS, emulated, log_peak, random_matrix

from fastkde import KDE, Kernel
from fastkde._engine import pinned
from fastkde._statistics import grids
from fastkde._statistics.estimate import Estimate


def assert_grid_meets_rule(data, H, size, extent, backend, methods, **options):
    reference = KDE(data, H, backend="numpy", **options)
    average_peak = np.exp(log_peak(reference, options.get("kernel", "gaussian"))) / len(data)
    exact = None
    for method in methods:
        with pinned(method):
            axes, density = KDE(data, H, backend=backend, **options).grid(size, extent)
        if exact is None:
            exact = reference.pdf(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1))
        assert (abs(density - exact) <= 1e-6 * (abs(exact) + average_peak)).all()
        assert density.min() >= 0 or exact.min() < 0
    return axes, density


@pytest.mark.parametrize("size", [[301], [41, 36], [14, 11, 17]], ids=len)
@pytest.mark.parametrize(
    "kernel",
    [*map(Kernel, naive.PROFILES), Kernel("biweight", True), Kernel("epanechnikov", False, 3)],
)
def test_every_kernel_on_an_extent_that_cuts_the_data(compiled, kernel, size, rng):
    d, n = len(size), 60 if emulated(compiled) else 700
    data, extent = rng.standard_t(4, (n, d)), [(-0.5, 7)] * d
    methods = (
        [None]
        if emulated(compiled)
        else [None, "grid", *METHODS[1:] * (d == 2 or kernel == Kernel("gaussian"))]
    )
    axes, density = assert_grid_meets_rule(
        data,
        random_matrix(rng, d, 1.2),
        size,
        extent,
        compiled,
        methods,
        kernel=kernel,
        weights=rng.random(n),
    )
    assert density.shape == tuple(size)
    np.testing.assert_array_equal(axes[-1], np.linspace(-0.5, 7, size[-1]))


@pytest.mark.parametrize("kernel", [*naive.PROFILES, Kernel("triweight", True)])
def test_the_default_extent_holds_the_mass(kernel, rng):
    axes, density = KDE(rng.standard_normal((5, 2)), random_matrix(rng, 2), kernel=kernel).grid(300)
    assert np.trapezoid(np.trapezoid(density, axes[1]), axes[0]) == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize("rtol", [1e-3, 1e-6, 1e-12])
@pytest.mark.parametrize("h", [0.004, 0.1, 0.13, 30])
@pytest.mark.parametrize(
    "kernel", [Kernel(name, False, moments) for name in naive.PROFILES for moments in (1, 5)]
)
def test_bins_with_samples_on_nodes_and_on_kinks(kernel, h, rtol, rng):
    nodes = np.linspace(-2, 2, 81)
    data = np.concatenate(
        [nodes[:30], nodes[50:60] + h, np.full(500, 0.31), rng.standard_cauchy(99), [1e300]]
    )
    options = {"kernel": kernel, "weights": np.exp(5 * rng.standard_normal(len(data)))}
    kde, exact = (
        KDE(data, h, backend="numba", rtol=rtol, **options),
        KDE(data, h, backend="numpy", **options).pdf(nodes),
    )
    sizes = KDE(data, h, kernel=lambda u: abs(kernel(u)), weights=options["weights"]).pdf(nodes)
    allowed = rtol * (sizes + np.exp(log_peak(kde, kernel)) / len(data))
    assert (abs(kde.grid(81, (-2, 2))[1] - exact) <= allowed).all()


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "triangular", "exponential"])
def test_bins_serve_every_node_with_the_same_bits_on_any_threads(kernel, rng, monkeypatch):
    data = rng.standard_normal(10**6)
    monkeypatch.setattr(Estimate, "evaluate", None)
    one, three = (KDE(data, kernel=kernel, backend="numba", threads=k).grid(500) for k in (1, 3))
    np.testing.assert_array_equal(one[1], three[1])
    monkeypatch.undo()
    exact = KDE(data, kernel=kernel, backend="numpy").pdf(one[0][0][150:350:40])
    np.testing.assert_allclose(one[1][150:350:40], exact, rtol=1e-6)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "triangular"])
@pytest.mark.parametrize(("offset", "unit"), [(1.7e9, 1.0), (1.7e18, 1e6)])
def test_nodes_that_rounding_spaces_unevenly(offset, unit, kernel):
    data = offset + np.repeat([0, unit], 500)
    assert_grid_meets_rule(data, unit / 100, 256, None, "numba", [None], kernel=kernel)


def test_a_grid_in_blocks(rng, monkeypatch):
    monkeypatch.setattr(grids, "_NODES_PER_CALL", 20)
    assert_grid_meets_rule(rng.standard_normal((50, 3)), 0.7, [3, 9, 5], None, "numpy", [None])


def test_a_large_grid(rng):
    data = rng.standard_normal((200_000, 2)) @ [[1, 2], [0, 1]]
    for kernel in ("gaussian", "biweight"):
        kde, reference = (
            KDE(data, kernel=kernel, backend=backend) for backend in ("numba", "numpy")
        )
        axes, density = kde.grid(512)
        i, j = rng.integers(150, 360, (2, 60))
        exact = reference.pdf(np.column_stack([axes[0][i], axes[1][j]]))
        assert (
            abs(density[i, j] - exact) <= 1e-6 * (exact + np.exp(log_peak(kde, kernel)) / kde.n)
        ).all()


@pytest.mark.parametrize(
    ("d", "options", "words"),
    [
        (8, {}, "does not fit"),
        (400, {}, "does not fit"),
        (2, {"size": [4]}, "each of the 2 axes"),
        (2, {"size": 1}, "at least 2"),
        (2, {"extent": [0, 1]}, r"shape \(2, 2\)"),
        (1, {"extent": [1, 0]}, "low < high"),
    ],
)
def test_refusals(d, options, words):
    with pytest.raises(ValueError, match=words):
        KDE(np.zeros((1, d)), 1.0).grid(**options)
