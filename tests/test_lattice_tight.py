"""The lattice at the tightest tolerances, where its stencil is wide and rounding is the danger."""

import numpy as np
import pytest
from helpers import assert_meets_rules, emulated, random_matrix
from numpy.testing import assert_allclose, assert_array_equal

from fastkde import KDE, Kernel
from fastkde._backends.gpu import lattice_programs
from fastkde._backends.splines import WIDE_STENCIL
from fastkde._engine import pinned, tracing

RTOL = 1e-12
IN_TWO_DIMENSIONS = [2, *(pytest.param(d, marks=pytest.mark.slow) for d in (1, 3))]


def from_the_lattice(call, points):
    """The result, of which the lattice itself must have certified nearly all."""
    with pinned("lattice"), tracing() as steps:
        found = call(points)
    assert sum(len(step.served) for step in steps if step.method == "lattice") > 0.9 * len(points)
    return found


@pytest.mark.parametrize("rtol", [1e-9, RTOL, 1e-13])
@pytest.mark.parametrize("d", IN_TWO_DIMENSIONS)
def test_weighted_and_correlated(d, rtol, compiled, rng):
    data = rng.uniform(-1, 1, (300, d)) + 1000
    points = rng.uniform(-1, 1, (100, d)) + 1000
    options = {"bandwidth": random_matrix(rng, d, 0.5), "weights": rng.random(len(data))}
    if d == 3 and (emulated(compiled) or rtol < RTOL):
        pytest.skip("too many nodes for the stand-in, or too much rounding for the lattice")
    found = from_the_lattice(KDE(data, backend=compiled, rtol=rtol, **options).pdf, points)
    assert_allclose(found, KDE(data, backend="numpy", **options).pdf(points), rtol=rtol)


def test_a_long_patch_of_numbers_that_float64_cannot_hold(compiled, rng):
    start = 1_700_000_000 * 10**9
    offsets = rng.integers(0, [20_000, 30], (2000, 2))
    points = offsets[:100] + 3
    found = from_the_lattice(
        KDE(start + offsets, 30.0, backend=compiled, rtol=RTOL).pdf, start + points
    )
    assert_allclose(found, KDE(offsets, 30.0, backend="numpy").pdf(points), rtol=RTOL)


def test_ties_do_not_drift(compiled, rng):
    places = rng.standard_normal((3, 2))
    points = rng.standard_normal((50, 2))
    data = places.repeat(2000 if emulated(compiled) else 100_000, axis=0)
    found = from_the_lattice(KDE(data, 1.0, backend=compiled, rtol=1e-13).pdf, points)
    assert_allclose(found, KDE(places, 1.0, backend="numpy").pdf(points), rtol=1e-13)


def test_crowded_tiles_of_a_large_lattice_on_any_threads(rng):
    data = np.vstack([rng.uniform(0, 450, (20_000, 2)), 400 + rng.random((20_000, 2))])
    points = data[::2] + 0.1
    found = [
        from_the_lattice(KDE(data, 1.0, backend="numba", rtol=RTOL, threads=threads).pdf, points)
        for threads in (1, 3)
    ]
    assert_array_equal(*found)
    exact = KDE(data, 1.0, backend="numpy").pdf(points[::100])
    assert_allclose(found[0][::100], exact, rtol=RTOL)


@pytest.mark.parametrize("kernel", ["gaussian", Kernel("gaussian", vanishing_moments=3)])
def test_tails_and_clusters(kernel, rng):
    data = rng.standard_t(3, (2000, 2)) + 1e4 * rng.integers(0, 2, (2000, 1))
    points = data[:200] + rng.standard_t(2, (200, 2))
    assert_meets_rules(data, points, 0.5, "numba", ["lattice"], [RTOL], kernel=kernel)


def test_derivatives_and_leaving_out(rng):
    data = rng.random((1500, 2))
    kde = KDE(data, 0.1, backend="numba", rtol=RTOL)
    reference = KDE(data, 0.1, backend="numpy")
    points = data[:200]
    sizes = reference.pdf(points).max()
    found = from_the_lattice(kde.gradient, points)
    assert_allclose(found, reference.gradient(points), rtol=0, atol=RTOL * sizes / 0.1)
    found = from_the_lattice(kde.hessian, points)
    assert_allclose(found, reference.hessian(points), rtol=0, atol=RTOL * sizes / 0.1**2)
    found = from_the_lattice(lambda _: kde.logpdf_loo(), data)
    assert_allclose(found, reference.logpdf_loo(), rtol=0, atol=RTOL)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_the_wide_program_compiles(d):
    from test_cuda_sources import compile_for  # which skips this if there is no compiler

    compile_for("sm_75", lattice_programs.lattice(d, WIDE_STENCIL))
