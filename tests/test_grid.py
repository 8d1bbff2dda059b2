"""`KDE.grid`, by each of its methods, against accuracy rule 4."""

import naive
import numpy as np
import pytest
from helpers import DEFAULT_RTOL, emulated, log_peak, methods_for, random_matrix
from sweeps import sweep

from fastkde import KDE, Kernel
from fastkde._engine import CannotRun, pinned, tracing

PLAIN_KERNELS = [Kernel(name) for name in naive.PROFILES]
PRODUCT = Kernel("biweight", product=True)
WITH_LOBES = Kernel("epanechnikov", vanishing_moments=3)
POLYNOMIAL_KERNELS = [Kernel("epanechnikov"), Kernel("biweight"), Kernel("triweight"), WITH_LOBES]


def nodes_of(axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)


def assert_within_rule(density, exact, kde, kernel, rtol=DEFAULT_RTOL):
    average_peak = np.exp(log_peak(kde, kernel)) / kde.n
    excess = np.max(abs(density - exact) / (rtol * (abs(exact) + average_peak)))
    assert excess <= 1, f"{excess:.3g} times the tolerance"


def assert_grid_meets_rule(
    data, H, size, extent, backend, methods, kernel="gaussian", rtol=DEFAULT_RTOL, weights=None
):
    """Pins each method in turn. Returns the last one's axes and density."""
    reference = KDE(data, H, kernel=kernel, weights=weights, backend="numpy")
    densities = []
    for method in methods:
        kde = KDE(data, H, kernel=kernel, weights=weights, backend=backend, rtol=rtol)
        with pinned(method):
            axes, density = kde.grid(size, extent)
        densities.append(density)
    exact = reference.pdf(nodes_of(axes))
    for density in densities:
        assert_within_rule(density, exact, reference, kernel, rtol)
        if kernel != WITH_LOBES:
            assert density.min() >= 0
    return axes, density


def bins_serve(kernel, is_wide):
    """They cannot follow a jump, and refuse the long tail of a kernel that is many nodes wide."""
    name = kernel.name_or_function
    return name != "uniform" and (name in naive.COMPACT or not is_wide)


def grid_methods(backend, kernel, d):
    """The planner's own choice, then the methods that are worth pinning."""
    if emulated(backend):
        return [None]
    methods = [None]
    if backend == "numba" and d == 1 and bins_serve(kernel, is_wide=True):
        methods.append("bins")
    if backend == "numba" and d == 2 and kernel in POLYNOMIAL_KERNELS:
        methods.append("scan lines")
    if d == 2 or kernel == Kernel("gaussian"):
        methods += methods_for(d, kernel)
    return methods


def is_a_new_kind_of_grid(kernel, size):
    if kernel == Kernel("gaussian") or len(size) == 1:
        return True
    return len(size) == 2 and kernel in POLYNOMIAL_KERNELS


@pytest.mark.parametrize(
    ("kernel", "size"),
    sweep(
        [*PLAIN_KERNELS, PRODUCT, WITH_LOBES],
        [[301], [41, 36], [14, 11, 17]],
        quick=is_a_new_kind_of_grid,
    ),
)
def test_every_kernel_on_an_extent_that_cuts_the_data(compiled, kernel, size, rng):
    d = len(size)
    n = 60 if emulated(compiled) else 700
    axes, density = assert_grid_meets_rule(
        data=rng.standard_t(4, (n, d)),
        H=random_matrix(rng, d, 1.2),
        size=size,
        extent=[(-0.5, 7)] * d,
        backend=compiled,
        methods=grid_methods(compiled, kernel, d),
        kernel=kernel,
        weights=rng.random(n),
    )
    assert density.shape == tuple(size)
    np.testing.assert_array_equal(axes[-1], np.linspace(-0.5, 7, size[-1]))


@pytest.mark.parametrize("kernel", [*naive.PROFILES, Kernel("triweight", product=True)])
def test_the_default_extent_holds_the_mass(kernel, rng):
    kde = KDE(rng.standard_normal((5, 2)), random_matrix(rng, 2), kernel=kernel, backend="numpy")
    axes, density = kde.grid(300)
    assert np.trapezoid(np.trapezoid(density, axes[1]), axes[0]) == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize("rtol", [1e-3, 1e-6, 1e-12])
@pytest.mark.parametrize("h", [0.004, 0.1, 0.13, 30])
@pytest.mark.parametrize(
    ("name", "vanishing_moments"),
    sweep(
        naive.PROFILES,
        [1, 5],
        quick=lambda name, moments: moments == 1 or name in ("gaussian", "epanechnikov"),
    ),
)
def test_bins_with_samples_on_nodes_and_on_kinks(name, vanishing_moments, h, rtol, rng):
    kernel = Kernel(name, vanishing_moments=vanishing_moments)
    nodes = np.linspace(-2, 2, 81)
    ties = np.full(500, 0.31)
    data = np.concatenate([nodes[:30], nodes[50:60] + h, ties, rng.standard_cauchy(99), [1e300]])
    weights = np.exp(5 * rng.standard_normal(len(data)))
    kde = KDE(data, h, kernel=kernel, weights=weights, backend="numba", rtol=rtol)
    with pinned("bins" if bins_serve(kernel, is_wide=h == 30) else None):
        _, density = kde.grid(81, (-2, 2))

    exact = KDE(data, h, kernel=kernel, weights=weights, backend="numpy").pdf(nodes)
    sizes = KDE(data, h, kernel=lambda u: abs(kernel(u)), weights=weights).pdf(nodes)
    average_peak = np.exp(log_peak(kde, kernel)) / len(data)
    assert (abs(density - exact) <= rtol * (sizes + average_peak)).all()


def grid_by_one_method(method, data, size, threads, **options):
    """Checks that the planner chose the method, and that it left no node to another."""
    with tracing() as steps:
        axes, density = KDE(data, backend="numba", threads=threads, **options).grid(size)
    assert [step.method for step in steps] == [method]
    return axes, density


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "triangular", "exponential"])
def test_bins_serve_every_node_with_the_same_bits_on_any_threads(kernel, rng):
    data = rng.standard_normal(10**6)
    axes, on_one = grid_by_one_method("bins", data, 500, threads=1, kernel=kernel)
    _, on_three = grid_by_one_method("bins", data, 500, threads=3, kernel=kernel)
    np.testing.assert_array_equal(on_one, on_three)
    checked = slice(150, 350, 40)
    exact = KDE(data, kernel=kernel, backend="numpy").pdf(axes[0][checked])
    np.testing.assert_allclose(on_one[checked], exact, rtol=1e-6)


def test_scan_lines_serve_every_node_with_the_same_bits_on_any_threads(rng):
    data = rng.standard_normal((100_000, 2))
    options = {"bandwidth": 0.5, "kernel": "epanechnikov"}
    _, on_one = grid_by_one_method("scan lines", data, 256, threads=1, **options)
    _, on_three = grid_by_one_method("scan lines", data, 256, threads=3, **options)
    np.testing.assert_array_equal(on_one, on_three)


def test_scan_lines_leave_nodes_that_heavy_ties_spoil(rng):
    data = np.vstack([np.full((20_000, 2), 0.1), rng.uniform(-1, 1, (50, 2))])
    with tracing() as steps:
        assert_grid_meets_rule(data, 0.5, 24, None, "numba", ["scan lines"], "triweight", 1e-11)
    assert len(steps[0].served) > 0
    assert len(steps[0].uncertified) > 0


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "triangular"])
@pytest.mark.parametrize(("offset", "unit"), [(1.7e9, 1.0), (1.7e18, 1e6)])
def test_nodes_that_rounding_spaces_unevenly(offset, unit, kernel):
    data = offset + np.repeat([0, unit], 500)
    methods = [None, "bins"] if kernel == "gaussian" else [None]
    assert_grid_meets_rule(data, unit / 100, 256, None, "numba", methods, kernel)


def test_scan_lines_refuse_nodes_whose_rounding_would_show(rng):
    data = 3e4 + rng.uniform(-1, 1, (3, 2))
    extent = [(3e4 - 2.1, 3e4 + 2.03)] * 2
    assert_grid_meets_rule(data, 0.3, 40, extent, "numba", ["scan lines"], "epanechnikov", 1e-8)
    assert_grid_meets_rule(data, 0.3, 40, extent, "numba", [None], "epanechnikov", 1e-12)
    kde = KDE(data, 0.3, kernel="epanechnikov", backend="numba", rtol=1e-12)
    with pinned("scan lines"), pytest.raises(CannotRun):
        kde.grid(40, extent)


def test_a_grid_in_blocks():
    sample = np.array([0.3, -0.2, 0.1])
    kde = KDE([sample], 1.0, backend="numpy")
    with tracing() as steps:
        axes, density = kde.grid([2, 2100, 2000], [(-1, 1)] * 3)
    assert [step.method for step in steps] == ["grid nodes", *["reference"] * 4]
    along_axes = [
        naive.kernel("gaussian", axis[:, None] - centre)
        for axis, centre in zip(axes, sample, strict=True)
    ]
    assert_within_rule(density, np.einsum("i,j,k", *along_axes), kde, "gaussian")


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
def test_a_large_grid(kernel, rng):
    data = rng.standard_normal((200_000, 2)) @ [[1, 2], [0, 1]]
    kde = KDE(data, kernel=kernel, backend="numba")
    axes, density = kde.grid(512)
    rows, columns = rng.integers(150, 360, (2, 60))
    nodes = np.column_stack([axes[0][rows], axes[1][columns]])
    exact = KDE(data, kernel=kernel, backend="numpy").pdf(nodes)
    assert_within_rule(density[rows, columns], exact, kde, kernel)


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
