"""The lattice's inner loops on each device, against plain array code, and what a GPU is asked."""

import itertools

import numpy as np
import pytest
from helpers import emulated, needs_gpu
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import correlate1d

from fastkde import KDE
from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.lattice_loops import BoundTerms, Field, Frame, Reading, tap_table
from fastkde._backends.splines import STENCIL, coarse_length
from fastkde._engine import pinned
from fastkde._util import cuda
from fastkde._util.arrays import to_host


@pytest.fixture
def loops(compiled):
    if compiled == "numba":
        return NumbaBackend(threads=2)
    from fastkde._backends.gpu.backend import CupyBackend  # which imports CuPy

    return CupyBackend(cuda.cupy().cuda.Device().id)


def in_cells(d):
    return Frame(origin=np.zeros(d), matrix=np.eye(d), shift=np.zeros(d))


@pytest.mark.parametrize("shape", [(300,), (13, 150), (14, 12, 11), (1, 5)])
def test_bounds_follow_their_terms(loops, shape, rng):
    xp = loops.xp
    per_weight = rng.random(1 + sum(shape))
    terms = BoundTerms(
        scale=0.3,
        inside=0.5,
        outside=0.7,
        weight=xp.full(1, 2.0),
        per_weight=xp.asarray(per_weight),
    )
    by_axis = np.split(per_weight[1:], np.cumsum(shape)[:-1])
    for axis, end in itertools.product(range(len(shape)), (0, -1)):
        coarse = rng.random(shape)
        place = [length // 2 for length in shape]
        coarse[tuple(place)] = 9 if min(shape) > 2 else 0  # on no face
        place[axis] = end
        coarse[tuple(place)] = 3
        found = to_host(loops.bounds(xp.asarray(coarse), terms))
        assert found[0] == pytest.approx(3 + 0.7 + 2 * per_weight[0])
        assert_allclose(found[1:], (0.3 * coarse + 0.5 + 2 * sum(np.ix_(*by_axis))).ravel())


@pytest.mark.parametrize("shape", [(40,), (15, 18), (10, 12, 11)])
def test_a_stack_is_spread_and_filtered_as_its_layers_would_be(loops, shape, rng):
    xp = loops.xp
    d = len(shape)
    cells = np.array(shape) - STENCIL + 1
    samples = rng.uniform(-0.1, 1.1, (50, d)) * cells
    weights = rng.random((3, len(samples)))
    stack = xp.zeros((3, *shape))
    loops.spread(xp.asarray(samples), xp.asarray(weights), in_cells(d), stack)
    is_outside = ((samples < 0) | (samples >= cells)).any(axis=1)
    for layer, its_weights in zip(to_host(stack), weights, strict=True):
        alone = xp.zeros(shape)
        outside = xp.zeros(1)
        loops.spread(xp.asarray(samples), xp.asarray(its_weights), in_cells(d), alone, outside)
        assert_allclose(layer, to_host(alone), rtol=0, atol=1e-14)
        assert float(outside[0]) == pytest.approx(its_weights[is_outside].sum())
        assert layer.sum() == pytest.approx(its_weights[~is_outside].sum())

    taps = [rng.random(length) for length in (3, 9, 5)]
    for axis in range(d):
        found = loops.filter(stack, xp.asarray(tap_table(taps)), axis + 1, False, overwrite=False)
        for layer, its_taps, result in zip(to_host(stack), taps, to_host(found), strict=True):
            expected = correlate1d(layer, its_taps, axis, mode="constant")
            assert_allclose(result, expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("has_own_atols", [False, True])
def test_gathering_lists_the_points_that_fail(loops, has_own_atols, rng):
    xp = loops.xp
    length = 47
    bounds = rng.random(1 + coarse_length(length))
    field = Field(in_cells(1), values=xp.full(length, -1.0), bounds=xp.asarray(bounds))
    points = rng.uniform(-5, 45, 300)
    is_inside = (points >= 0) & (points < length - STENCIL + 1)
    their_bounds = bounds[np.where(is_inside, 1 + points // 2, 0).astype(int)]
    before = 2 * rng.random(len(points))
    sums = np.where(is_inside, before - 1, before)
    atol = 0.5 * rng.random(len(points)) if has_own_atols else 0.25

    reading = Reading(
        values=xp.array(before),
        adds=True,
        rtol=0.5,
        atol=xp.array(atol) if has_own_atols else atol,
        least=0.0,
    )
    failed = to_host(loops.gather(xp.asarray(points[:, None]), field, reading))
    assert_array_equal(np.sort(failed), np.flatnonzero(their_bounds > 0.5 * abs(sums) + atol))
    assert_allclose(to_host(reading.values), sums.clip(0), rtol=0, atol=1e-14)
    if has_own_atols:
        assert_allclose(to_host(reading.atol), atol - their_bounds)

    untested = Reading(values=xp.empty(len(points)))
    assert not len(loops.gather(xp.asarray(points[:, None]), field, untested))
    assert_allclose(to_host(untested.values), np.where(is_inside, -1.0, 0.0))


@pytest.mark.parametrize(
    "shape", [(3000,), (10**7,), (70, 200), (9, 40), (4000, 4000), (50, 41, 30)]
)
def test_tiles_of_one_colour_share_no_node(shape, rng):
    d = len(shape)
    cells = np.array(shape) - STENCIL + 1
    rows = rng.uniform(-0.02, 1.02, (100_000, d)) * cells
    rows[::2] = rows[::2].round()  # on the faces between cells
    rows[:2] = [[1e308], [-1e308]]
    backend = NumbaBackend(threads=2)
    tiles = backend.tiles(rows, in_cells(d), shape, coloured=True)
    sorted_rows, order = backend.sort_by_tile(rows, tiles, gives_rows=True, gives_order=True)
    assert_array_equal(order, tiles.keys.argsort(kind="stable"))
    assert_array_equal(sorted_rows, rows[order])

    *inside, outside = np.split(order, tiles.edges[1:-1])
    assert_array_equal(outside, np.flatnonzero(((rows < 0) | (rows >= cells)).any(axis=1)))
    corners = tiles.grid.first_cells(np.arange(len(inside)))
    offsets = sorted_rows[: -len(outside)] - corners.repeat(list(map(len, inside)), axis=0)
    assert ((offsets >= 0) & (offsets < tiles.grid.sides)).all()
    each = len(inside) // tiles.grid.colours
    for colour in range(tiles.grid.colours):
        is_touched = np.zeros(shape, bool)
        for members in filter(len, inside[colour * each : (colour + 1) * each]):
            first_nodes = rows[members].astype(int)
            box = tuple(map(slice, first_nodes.min(axis=0), first_nodes.max(axis=0) + STENCIL))
            assert not is_touched[box].any()
            is_touched[box] = True


@needs_gpu
@pytest.mark.gpu
@pytest.mark.parametrize("d", [1, 2])
def test_the_lattice_asks_little_of_a_gpu(d, rng):
    if not emulated("cupy"):
        pytest.skip("only the stand-in for CuPy can count")
    from count import READS, count

    def own_share(counts):
        """Operations and reads, from the lattice's files and from launches."""
        files = ("fixed", "fields", "certificate", "reading", "spreading", "lattice_", "launcher")
        own = [line for line in counts.lines.elements() if line.startswith(files)]
        reads = [line for line in own if line.split()[1] in READS]
        return len(own) - len(reads), len(reads)

    cupy = cuda.cupy()
    kde = KDE(cupy.asarray(rng.random((2000, d))), 0.2, backend="cupy")
    points = cupy.asarray(rng.random((100, d)))
    others = 2  # launches that check the points and finish the values
    with pinned("lattice"):
        operations, reads = own_share(count(kde.pdf, points))
        assert operations <= 6 + 2 * d + others
        assert reads == 1
        operations, reads = own_share(count(kde.pdf, points))
        assert operations <= 2 + others
        assert reads == 1
