"""Each of the lattices' bounds, against the error that it bounds.

The table in docs/accuracy.md cites these tests by name.
"""

import numpy as np
import pytest
from lattice_helpers import gaussian_sum

from fastkde import Kernel
from fastkde._backends.lattice_loops import Reading
from fastkde._backends.splines import STENCIL, WIDE_STENCIL, spline_polynomials
from fastkde._methods.lattice.adaptive import group_fields
from fastkde._methods.lattice.filter_bank import coarsest_level, filter_bank
from fastkde._methods.lattice.fixed_fields import fixed_fields
from fastkde._methods.lattice.layouts import LayoutKey
from fastkde._methods.lattice.patches import Anchor, FixedPatch
from fastkde._methods.lattice.reading import read_field
from fastkde._methods.lattice.scale_mixture import scale_mixture
from fastkde._methods.lattice.separable import plain_gaussian, separable_outputs
from fastkde._methods.lattice.width_groups import lay_out_groups
from fastkde._model.coordinates import Coordinates


@pytest.mark.parametrize(
    ("stencil", "level"),
    [(STENCIL, level) for level in (0, 5, 12, 20)] + [(WIDE_STENCIL, level) for level in (0, 3, 6)],
)
@pytest.mark.parametrize(("moments", "derivatives"), [(1, ()), (7, ()), (1, (1,)), (1, (6,))])
def test_filters_bound_one_term_between_their_tabulated_positions(
    moments, derivatives, stencil, level, rng
):
    kernel = Kernel("gaussian", vanishing_moments=moments).spec(1)
    bank = filter_bank(separable_outputs(kernel, 1, derivatives), level, 1e-6, 10, stencil)
    ((function, taps),) = bank.filters.items()
    count = 320_000 // stencil
    # In cells. The samples go beyond the taps, and the points fill a pair of cells.
    samples = rng.uniform(-1, 1, count) * (bank.half + stencil + 1)
    points = rng.uniform(0, 2, count)

    def stencils(positions):
        nodes = np.floor(positions).astype(int)[:, None] + np.arange(stencil)
        powers = np.vander(positions % 1, stencil, increasing=True)
        return nodes, powers @ spline_polynomials(stencil)

    def at(offsets, centred_taps):
        padded = np.pad(centred_taps, 50)
        return padded[len(padded) // 2 + offsets]

    sample_nodes, spread = stencils(samples)
    point_nodes, read = stencils(points)
    node_to_node = at(sample_nodes[:, :, None] - point_nodes[:, None, :], taps.taps)
    computed = np.einsum("ka,kab,kb->k", spread, node_to_node, read)
    u = (samples - points) * bank.cell_size
    exact = np.polynomial.hermite_e.hermeval(-u, function) * np.exp(-u * u / 2)

    from_middle_of_pair = sample_nodes - stencil // 2
    upper = (spread * at(from_middle_of_pair, taps.upper_envelope)).sum(axis=1)
    lower = (spread * at(from_middle_of_pair, taps.lower_envelope)).sum(axis=1)
    bound = (bank.relative_error + 1e-13) * upper + bank.absolute_error
    assert (abs(computed - exact) <= bound).all()
    # At the very ends, a spline weight that rounds below 0 meets a negative tap. No bound is so
    # small, so that excuses nothing.
    negligible = 1e-20 * bank.absolute_error
    assert (lower <= 1.01 * abs(exact) + negligible).all()


def values_and_bounds(workspace, field, points):
    reading = Reading(values=np.empty(len(points)), atol=np.zeros(len(points)))
    read_field(workspace, field, Coordinates(points), reading)
    return reading.values, -reading.atol


def read_from_a_cube(workspace, points, half_side, level, depth=5, stencil=STENCIL):
    """Values and bounds, from one patch around the origin."""
    kernel_sum = workspace.kernel_sum
    d = kernel_sum.samples.d
    rtol = 1e-6 if stencil == STENCIL else 1e-13
    bank = filter_bank((plain_gaussian(d),), level, rtol, depth, stencil)
    origin = kernel_sum.whitened(Coordinates(np.zeros((1, d))))[:, 0]
    patch = FixedPatch(
        lower=origin - half_side,
        upper=origin + half_side,
        anchor=Anchor.at(kernel_sum.samples[:1], kernel_sum),
        cell_size=bank.cell_size,
        filter_radius=bank.filter_radius,
        batch=len(kernel_sum),
        stencil=stencil,
        bank=bank,
    )
    (field,) = fixed_fields(workspace, patch, near=None, rtol=1e-6)
    return values_and_bounds(workspace, field, points)


def exact_sums(data, points):
    return np.exp(-np.square(points[:, None] - data).sum(axis=2) / 2).sum(axis=1)


def test_the_worked_example_in_the_manual():
    outputs = (plain_gaussian(1),)
    level = coarsest_level(outputs, 1e-6)
    bank = filter_bank(outputs, level, 1e-6, 0)
    assert bank.cell_size == pytest.approx(0.354, abs=5e-4)
    assert 2 * bank.half + 1 == 39
    assert bank.relative_error == pytest.approx(1.9e-7, abs=5e-9)
    data = np.zeros((1, 1))
    points = np.array([[0.0], [2.0], [3.0], [5.0]])
    values, bounds = read_from_a_cube(gaussian_sum(data), points, 10.0, level, depth=0)
    errors = abs(values - exact_sums(data, points))
    np.testing.assert_allclose(errors, [2.2e-8, 1.1e-8, 8.6e-10, 6.3e-11], rtol=0.05)
    np.testing.assert_allclose(bounds, [2.4e-7, 1.1e-7, 1.7e-8, 3.0e-10], rtol=0.05)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_a_patch_s_bound_holds_for_one_sample(d, rng):
    data = np.zeros((1, d))
    points = rng.standard_normal((4000, d)) * rng.uniform(0, 9, (4000, 1))
    values, bounds = read_from_a_cube(gaussian_sum(data), points, half_side=14.1, level=1)
    errors = abs(values - exact_sums(data, points))
    assert 0.05 < (errors / bounds).max() <= 1


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("sample_half_side", [7.5, 11], ids=["samples on it", "samples off it"])
@pytest.mark.parametrize("stencil", [STENCIL, pytest.param(WIDE_STENCIL, marks=pytest.mark.slow)])
def test_a_patch_s_bound_holds_at_its_faces(d, sample_half_side, stencil, rng):
    corners = np.outer([-1, 1], np.ones(d))
    data = sample_half_side * np.vstack([corners, rng.uniform(-1, 1, (60, d))])
    points = np.vstack([data, rng.uniform(-13, 13, (3000, d))])
    values, bounds = read_from_a_cube(gaussian_sum(data), points, 8.0, level=1, stencil=stencil)
    errors = abs(values - exact_sums(data, points))
    assert errors.max() > 0.5  # whole terms are missing
    assert (errors <= bounds).all()


@pytest.mark.parametrize(
    ("places", "repeats"), [([0.3], 200_000), ([-9e3, 9e3], 1)], ids=["additions", "positions"]
)
def test_a_patch_s_bound_holds_where_rounding_is_the_whole_error(places, repeats, rng):
    places = np.array(places)[:, None]
    workspace = gaussian_sum(np.repeat(places, repeats, axis=0))
    points = places[-1] + rng.uniform(-4, 4, (2000, 1))
    values, bounds = read_from_a_cube(workspace, points, abs(places).max() + 20, level=30)
    exact = repeats * exact_sums(places, points)
    errors = abs(values - exact)
    assert (errors / exact).max() > 1e-13  # far above these filters' own
    assert (errors <= bounds).all()


@pytest.mark.parametrize(
    ("places", "repeats"),
    [([[0.3]], 200_000), ([[-9e3], [9e3]], 1), ([[0.3, 0.1]], 50_000), ([[-3e2, 0], [3e2, 1]], 1)],
)
@pytest.mark.parametrize("level", [4, 7, 12])
def test_the_wide_stencil_loses_no_digits_to_additions_or_positions(places, repeats, level, rng):
    places = np.array(places)
    workspace = gaussian_sum(np.repeat(places, repeats, axis=0))
    points = places[-1] + rng.uniform(-4, 4, (2000, places.shape[1]))
    half_sides = abs(places).max(axis=0) + 12
    values, bounds = read_from_a_cube(workspace, points, half_sides, level, 15, WIDE_STENCIL)
    exact = repeats * exact_sums(places.astype(np.longdouble), points)
    assert (abs(values - exact) <= bounds).all()
    assert (bounds / exact).min() < (2e-12 if level == 4 else 5e-14)


@pytest.mark.parametrize(
    ("d", "octaves"), [(1, 0.25), (1, 1), (2, 0.25), (2, 1), (3, 0.25), (3, 0.5)]
)
def test_a_width_group_s_bound_holds_for_one_sample(d, octaves, rng):
    data = rng.uniform(-1, 1, (3, d))
    points = rng.standard_normal((2000, d)) * rng.uniform(0, 6, (2000, 1))
    # The first two samples only set the group's range of widths.
    scales = 2 ** (octaves * np.array([0, 0.999, rng.random()]))
    workspace = gaussian_sum(data, log_weights=np.array([-99, -99, 0.0]), local_scales=scales)
    key = LayoutKey(outputs=(plain_gaussian(d),), rtol=1e-3, m=10**6, only_method=True)
    (patch,) = lay_out_groups(workspace.kernel_sum, key, workspace.backend).patches
    (field,) = group_fields(workspace, patch)
    values, bounds = values_and_bounds(workspace, field, points)
    errors = abs(values - exact_sums(data[2:] / scales[2], points / scales[2]))
    assert 1e-3 < (errors / bounds).max() <= 1


@pytest.mark.parametrize("rtol", [1e-2, 1e-6, 1e-8])
@pytest.mark.parametrize("tip_radius", [1 / 32, 0.5, 2.0])
def test_gaussians_add_up_to_the_exponential(tip_radius, rtol, rng):
    cutoff = 35
    mixture = scale_mixture(tip_radius, rtol, cutoff)
    r = np.append(rng.uniform(0, 80, 20_000), rng.uniform(0, tip_radius, 9000))
    gaussians = np.exp(-np.square(r[:, None] / mixture.widths) / 2) @ mixture.heights
    total = gaussians + mixture.tip.at(r / tip_radius).value()
    assert (abs(total * np.exp(r) - 1)[r <= cutoff] <= rtol / 4).all()
    assert total[r > cutoff].max() <= 2 * np.exp(-cutoff)
