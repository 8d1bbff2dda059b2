"""The ways in which a lattice's work is shared out: long lines, crowded tiles, many patches."""

import numpy as np
import pytest
from helpers import emulated
from lattice_helpers import gaussian_sum, logpdf_without
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import correlate1d

from fastkde import KDE
from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.splines import STENCIL, filter_outputs
from fastkde._engine import pinned, timing_tasks, tracing
from fastkde._methods.lattice.membership import boxes_around, in_turns, rows_in_boxes
from fastkde._methods.lattice.patches import Anchor, Patch
from fastkde._methods.lattice.spreading import Spreader
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import to_host


def patch_of(kernel_sum, lower, upper, batch=2**40):
    return Patch(
        lower=np.array(lower, float),
        upper=np.array(upper, float),
        anchor=Anchor.at(kernel_sum.samples[:1], kernel_sum),
        cell_size=0.25,
        filter_radius=1.0,
        batch=batch,
    )


def clusters(rng, centres, n):
    return centres[rng.integers(len(centres), size=n)] + rng.standard_normal((n, centres.shape[1]))


@pytest.mark.parametrize("coarsen", [False, True])
@pytest.mark.parametrize("length", [9, 1025, 700_001])
def test_a_lone_line_is_filtered_in_stretches(length, coarsen, rng):
    line = rng.random(length)
    line[length // 4 : length // 2] = 0
    taps = rng.standard_normal(41)
    first, step, count = filter_outputs(length, coarsen)
    expected = correlate1d(line, taps, mode="constant")[first::step][:count]
    alone, shared = (
        NumbaBackend(threads).filter(line.copy(), taps, 0, coarsen, overwrite=True)
        for threads in (1, 7)
    )
    assert_allclose(alone, expected, rtol=0, atol=1e-13)
    assert_array_equal(shared, alone)


@pytest.mark.parametrize("batch", [300, 2**40])
@pytest.mark.parametrize(("d", "half_side"), [(1, 300_000), (2, 200), (3, 17)])
def test_crowded_tiles_are_spread_as_any_others(d, half_side, batch, rng):
    """The crowds lie on corners of tiles and of the patch, and some of their samples are off it."""
    centres = np.outer([0, 0, 0, -1, 1], np.full(d, half_side))
    data = np.vstack([np.zeros((20_000, d)), clusters(rng, centres, 150_000)])
    data[-10_000:] = rng.uniform(-half_side, half_side, (10_000, d))
    weights = rng.random(len(data))
    kernel_sum = gaussian_sum(data).kernel_sum
    origin = kernel_sum.whitened(Coordinates(np.zeros((1, d))))[:, 0]
    patch = patch_of(kernel_sum, origin - half_side, origin + half_side, batch)
    frame = patch.frame(kernel_sum)

    def masses_on(threads):
        workspace = Workspace(kernel_sum, NumbaBackend(threads), progress=False)
        spreader = Spreader.of(workspace, kernel_sum.samples, patch, frame, is_weighted=True)
        assert spreader.rounds
        assert spreader.windows
        return spreader.spread_with(workspace, weights[spreader.order])

    expected = np.zeros(patch.shape)
    outside = np.zeros(1)
    NumbaBackend(1).spread(data, weights, frame, expected, outside)
    masses = masses_on(threads=1)
    assert abs(masses.lattice - expected).max() < 1e-10 * expected.max()
    assert_allclose(masses.weight_outside, outside, rtol=1e-10)
    assert outside > 0
    assert masses.additions <= batch + len(data) / min(batch, 2000) + 2**d
    assert_array_equal(masses_on(threads=7).lattice, masses.lattice)


@pytest.mark.parametrize("count", [2, 9, 70])
def test_each_box_finds_its_rows_and_a_turn_s_boxes_share_none(count, rng):
    data = rng.uniform(-50, 50, (80_000, 2))
    workspace = gaussian_sum(data)
    lower = rng.uniform(-60, 40, (count, 2))
    boxes = np.stack([lower, lower + rng.uniform(0, 40, (count, 2))], axis=1)
    boxes[-1] += 1000
    rows = workspace.kernel_sum.whitened(Coordinates(data)).T
    found = rows_in_boxes(boxes, Coordinates(data), workspace)
    for (least, greatest), index in zip(boxes, found, strict=True):
        assert_array_equal(
            index, np.flatnonzero(((rows >= least) & (rows <= greatest)).all(axis=1))
        )

    turns = in_turns(boxes, range(count))
    assert sorted(number for turn in turns for number in turn) == list(range(count))
    assert len(turns) < count
    for turn in turns:
        assert np.bincount(np.concatenate([found[number] for number in turn])).max() == 1


def test_a_patch_s_box_holds_the_cells_that_pad_it(rng):
    """The bound takes a sample that was not tried to be beyond the last of them."""
    kernel_sum = gaussian_sum(rng.random((5, 2))).kernel_sum
    patch = patch_of(kernel_sum, [0, 0], [5, 4.5])
    last_corner = (np.array(patch.shape) - STENCIL + 1) * patch.cell_size
    assert last_corner[1] > patch.upper[1] + 10 * patch.cell_size
    ((_lower, upper),) = boxes_around([patch], kernel_sum)
    assert (upper > last_corner).all()


def scattered(rng, d, n):
    """Far apart, some in a row along the last axis, and one long enough to be cut in pieces."""
    centres = rng.uniform(-1e6, 1e6, (12, d))
    centres[:4, :-1] = 0
    data = clusters(rng, centres, n)
    data[: n // 4] = rng.uniform(0, 150, (n // 4, 1)) + 0.3 * rng.standard_normal((n // 4, d))
    return data


@pytest.mark.parametrize("d", [1, *(pytest.param(d, marks=pytest.mark.slow) for d in (2, 3))])
def test_many_patches_keep_the_rule_and_the_bits(d, rng):
    data = scattered(rng, d, 60_000)
    points = data[::2] + 0.1 * rng.standard_normal((30_000, d))
    options = {"weights": rng.random(len(data))}
    alone, shared = (KDE(data, 0.4, backend="numba", threads=k, **options) for k in (1, 7))
    with pinned("lattice"):
        with tracing() as steps:
            found = alone.logpdf(points)
        left_out = alone.logpdf_loo()
        slopes = alone.gradient(points)
        assert_array_equal(shared.logpdf(points), found)
        assert_array_equal(shared.logpdf_loo(), left_out)
        assert_array_equal(shared.gradient(points), slopes)
    assert len(steps[0].built) > 12
    assert len(steps[0].served) > 0.7 * len(points)  # the long one may be summed directly

    reference = KDE(data, 0.4, backend="numpy", **options)
    assert_allclose(found[::500], reference.logpdf(points[::500]), rtol=0, atol=1e-6)
    exact_slopes = reference.gradient(points[::1500])
    assert_allclose(slopes[::1500], exact_slopes, rtol=0, atol=1e-5 * np.exp(found.max()))
    exact = [logpdf_without(index, data, 0.4, **options) for index in range(0, len(data), 6000)]
    assert_allclose(left_out[::6000], exact, rtol=0, atol=1e-6)


def test_many_patches_on_each_device(compiled, rng):
    data = clusters(rng, rng.uniform(-1e6, 1e6, (10, 2)), 1500 if emulated(compiled) else 20_000)
    points = np.vstack([data[:300], [[3e6, 0]]])
    with pinned("lattice"), tracing() as steps:
        found = KDE(data, 1.0, backend=compiled).logpdf(points)
    assert len(steps[0].built) > 10
    assert len(steps[0].served) > 250
    exact = KDE(data, 1.0, backend="numpy").logpdf(points)
    assert_allclose(to_host(found), exact, rtol=1e-12, atol=1e-6)


def test_small_patches_are_tasks_of_one_stage(rng):
    data = clusters(rng, 1e5 * np.arange(20)[:, None], 100_000)
    with pinned("lattice"), timing_tasks() as times:
        KDE(data, 0.3, backend="numba", threads=16).pdf(data)
    assert [len(stage.task_seconds) for stage in times.stages if "serve" in stage.name] == [20]
