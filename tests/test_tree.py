"""Whitening, spatial ordering and the tree's nodes, on each backend."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import emulated, needs_gpu, random_matrix, run_python
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from fastkde import Kernel
from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.gpu import tree_programs
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._engine import timing_tasks
from fastkde._margins.direct import BOX_SLACK, FARTHEST_FLOAT32
from fastkde._margins.model import FARTHEST
from fastkde._methods.direct.operands import length_unit
from fastkde._methods.direct.precision import coordinate_error
from fastkde._methods.ordering import rough_argsort, spatial_order
from fastkde._methods.tree import Tree
from fastkde._methods.workspace import Workspace
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_sum import KernelSum
from fastkde._util.arrays import to_host

GAUSSIAN = Kernel("gaussian")


@pytest.fixture(autouse=True)
def without_warnings():
    """As in the engine."""
    with np.errstate(all="ignore"):
        yield


def workspace_for(samples, backend, H=None, kernel=GAUSSIAN, threads=3, **fields):
    d = samples.shape[1]
    bandwidth = BandwidthMatrix.of_matrix(np.eye(d) if H is None else H)
    kernel_sum = KernelSum(Coordinates(samples), bandwidth, kernel.spec(d), **fields)
    if backend == "numba":
        return Workspace(kernel_sum, NumbaBackend(threads), progress=False)
    from fastkde._backends.gpu.backend import CupyBackend

    return Workspace(kernel_sum, CupyBackend(0), progress=False)


def order_of(samples, leaf, backend, threads=3):
    workspace = workspace_for(samples, backend, threads=threads)
    columns = workspace.whitened(workspace.kernel_sum.samples)
    order = to_host(spatial_order(workspace, columns, leaf))
    assert_array_equal(np.sort(order), np.arange(len(samples)))
    return order


def box_sizes(samples, leaf):
    """For each run of `leaf` samples, the sum of its box's sides."""
    starts = np.arange(0, len(samples), leaf)
    return (np.maximum.reduceat(samples, starts) - np.minimum.reduceat(samples, starts)).sum(axis=1)


def k_d_order(samples, leaf):
    """A tree that finds the widest axis anew, and exactly, at every node."""
    if len(samples) <= leaf:
        return np.arange(len(samples))
    order = np.argsort(samples[:, samples.var(axis=0).argmax()])
    half = leaf << ((len(samples) - 1) // leaf).bit_length() - 1
    halves = [order[:half], order[half:]]
    return np.concatenate([part[k_d_order(samples[part], leaf)] for part in halves])


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("has_residual", [False, True])
@pytest.mark.parametrize("d", [1, 3, 20, 70])
def test_whitening_is_that_of_the_sum(d, has_residual, is_full, compiled, rng):
    H = random_matrix(rng, d) if is_full else np.diag(rng.uniform(0.5, 2, d))
    workspace = workspace_for(1e6 + rng.standard_normal((50, d)), compiled, H)
    residual = 1e-10 * rng.standard_normal((301, d)) if has_residual else None
    points = Coordinates(1e6 + rng.standard_normal((301, d)), residual)
    exact = workspace.kernel_sum.whitened(points)
    points = points.to_device(workspace.xp)

    assert_allclose(to_host(workspace.whitened(points)), exact, rtol=0, atol=1e-13)
    assert workspace.whitened(points[:0]).shape == (d, 0)
    narrow = to_host(workspace.in_loop_units(points, -1.5, np.dtype("f4")))
    assert_allclose(narrow, -1.5 * exact.T, rtol=1e-7, atol=1e-13)


def test_float32_tables_are_widened_before_they_are_whitened(compiled, rng):
    d = 20
    workspace = workspace_for(1e3 + rng.standard_normal((50, d)), compiled, random_matrix(rng, d))
    table = (1e3 + rng.standard_normal((301, d))).astype(np.float32)
    exact = workspace.kernel_sum.whitened(Coordinates(table.astype(np.float64)))
    points = Coordinates(workspace.xp.asarray(table))
    assert points.table.dtype == np.float32
    assert_allclose(to_host(workspace.whitened(points)), exact, rtol=0, atol=1e-13)


@pytest.mark.parametrize("d", [2, 20])
def test_whitened_coordinates_stay_finite(d, compiled, rng):
    workspace = workspace_for(rng.standard_normal((9, d)), compiled, random_matrix(rng, d, 1e-9))
    points = Coordinates(rng.choice([-1e308, 1e308], (40, d))).to_device(workspace.xp)
    assert (abs(to_host(workspace.whitened(points))) == FARTHEST).all()
    narrow = to_host(workspace.in_loop_units(points, 0.8, np.dtype("f4")))
    assert (abs(narrow) == np.float32(FARTHEST_FLOAT32)).all()


def test_rough_sorting_is_within_its_slack(rng):
    values = np.concatenate([rng.standard_normal(1000), 1 + 1e-13 * rng.random(1000), [0, -0.0]])
    ordered = values[rough_argsort(values.copy())]
    assert_array_equal(np.sort(ordered), np.sort(values))
    slack = 4 * len(values) * np.finfo(np.float64).eps
    assert (np.diff(ordered) >= -slack * abs(ordered[1:])).all()


@pytest.mark.parametrize("leaf", [8, 24])
@pytest.mark.parametrize("n", [1, 8, 9, 25, 1000, 4096, 4097, 140_001])
def test_one_axis_is_simply_sorted(n, leaf, compiled, rng):
    samples = rng.permutation(n).astype(float)[:, None]
    ordered = samples[order_of(samples, leaf, compiled), 0]
    assert_array_equal(ordered // leaf, np.arange(n) // leaf)


DATA = {
    "normal": lambda rng, n, d: rng.standard_normal((n, d)),
    "heavy tails": lambda rng, n, d: rng.standard_t(3, (n, d)),
    "thin": lambda rng, n, d: rng.standard_normal((n, d)) * np.geomspace(1, 30, d),
    "far clusters": lambda rng, n, d: rng.standard_normal((n, d)) + 1e9 * rng.choice(3, (n, 1)),
}


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize(("d", "leaf"), [(2, 32), (4, 16), (3, 24), (20, 64)])
def test_leaves_are_nearly_as_compact_as_those_of_an_exact_tree(d, leaf, kind, compiled, rng):
    samples = DATA[kind](rng, 13_001, d)
    found = box_sizes(samples[order_of(samples, leaf, compiled)], leaf)
    best = box_sizes(samples[k_d_order(samples, leaf)], leaf)
    assert np.median(found) < 1.5 * np.median(best)
    assert np.count_nonzero(found > 1e6) <= 4 * d


def test_ties_and_extremes_are_ordered(compiled, rng):
    samples = rng.choice([-1e308, -1.0, -0.0, 0.0, 5e-324, 1e308], (9000, 2))
    ordered = samples[order_of(samples, 32, compiled)].clip(-2, 2).round()
    assert np.mean(box_sizes(ordered, 32) == 0) > 0.5


def test_the_order_does_not_depend_on_the_thread_count(rng):
    samples = rng.standard_normal((600_000, 4))
    order = order_of(samples, 32, "numba", threads=1)
    assert_array_equal(order_of(samples, 32, "numba", threads=5), order)
    few = samples[:20_000]
    assert (
        np.median(box_sizes(samples[order], 32))
        < np.median(box_sizes(few[k_d_order(few, 32)], 32)) / 2
    )


def test_a_large_tree_is_built_in_many_short_tasks(rng):
    workspace = workspace_for(rng.standard_normal((10**6, 2)), "numba", threads=32)
    with timing_tasks() as times:
        Tree.build(workspace, 32)
    assert times.serial_seconds < times.seconds / 4
    assert max(max(stage.task_seconds) for stage in times.stages) < times.seconds / 4


def test_ordering_needs_no_numba():
    code = """
        import sys
        import numpy as np
        from fastkde._backends.cpu import NumbaBackend
        NumbaBackend(1).sort_segments(np.random.default_rng(0).random((20, 100)), [128, 32])
        print("numba" in sys.modules)
    """
    assert run_python(code).strip() == "False"


def test_ranks_invert_the_order(compiled, rng):
    n = 500 if compiled == "cupy" else 150_000
    workspace = workspace_for(rng.standard_normal((n, 2)), compiled)
    tree = Tree.build(workspace, 32)
    assert_array_equal(to_host(tree.rank(tree.order)), np.arange(n))
    assert (to_host(tree.rank(workspace.xp.asarray([-1, -n, n, 2 * n]))) == -1).all()


def members_of(node, leaves, leaf):
    """Their places in the tree, which has so many leaves."""
    span = leaves >> node.bit_length() - 1
    first = node * span - leaves
    return slice(first * leaf, (first + span) * leaf)


@pytest.mark.parametrize("is_uneven", [False, True])
@pytest.mark.parametrize(
    ("kernel", "distance", "dtype", "power"),
    [
        (GAUSSIAN, "difference", "f4", 2),
        (Kernel("exponential"), "subtract_first", "f8", 1),
        (Kernel("epanechnikov"), "difference", "f8", 2),
        (Kernel("uniform", True), "subtract_first", "f8", 1),
    ],
)
@pytest.mark.parametrize(("n", "d", "leaf"), [(5, 2, 32), (700, 20, 128), (2100, 3, 8)])
def test_nodes_bound_their_samples(
    n, d, leaf, kernel, distance, dtype, power, is_uneven, compiled, rng
):
    samples = rng.standard_normal((n, d))
    log_weights = np.zeros(n)
    local_scales = np.ones(n)
    fields = {}
    if is_uneven:
        log_weights = np.where(samples[:, 0] > 1, -np.inf, -2000 * rng.random(n))
        local_scales = rng.uniform(0.1, 10, n)
        fields = {"log_weights": log_weights, "local_scales": local_scales}
    workspace = workspace_for(samples, compiled, kernel=kernel, **fields)
    kernel_sum = workspace.kernel_sum
    profile = kernel_sum.kernel.profile
    loop = PairLoopSpec(
        kernel=kernel_sum.kernel, d=d, distance=distance, dtype=np.dtype(dtype), exp_error=1e-5
    )
    tree = Tree.build(workspace, leaf)
    nodes = to_host(tree.nodes(kernel_sum, loop))
    order = to_host(tree.order)
    columns = to_host(tree.columns)
    assert nodes.dtype == dtype
    assert not np.isnan(nodes).any()
    assert_array_equal(columns, to_host(workspace.whitened(kernel_sum.samples))[:, order])

    unit = length_unit(profile)
    slack = BOX_SLACK * coordinate_error(loop.dtype, kernel_sum.bandwidth)
    rounding = 8 * np.finfo(dtype).eps
    for node in range(1, len(nodes)):
        places = members_of(node, len(nodes) // 2, leaf)
        members = order[places]
        lower, upper, (slope, height) = np.split(nodes[node], [d, 2 * d])
        if not len(members):
            assert (lower > 1e14).all()
            assert (upper < -1e14).all()
            continue

        least = (columns[:, places].min(axis=1) * unit).astype(dtype)
        greatest = (columns[:, places].max(axis=1) * unit).astype(dtype)
        growth = slack * np.maximum(abs(least), abs(greatest)).sum() if loop.subtracts_first else 0
        assert_allclose(least - lower, growth, rtol=0.25)
        assert_allclose(upper - greatest, growth, rtol=0.25)

        narrowing = local_scales[members].max() ** -power
        if profile.compact:
            assert_allclose([slope, height], [-narrowing, 1], rtol=rounding)
        else:
            log_peak, rate = loop.ceiling
            exact_height = (logsumexp(log_weights[members]) + log_peak) / np.log(2)
            assert_allclose(slope, -rate / profile.rate * narrowing, rtol=rounding)
            assert_allclose(height, exact_height, rtol=rounding, atol=rounding)


def test_nodes_do_not_depend_on_the_blocks(rng):
    n = 100_001
    fields = {"log_weights": -rng.random(n), "local_scales": 1 + rng.random(n)}
    workspace = workspace_for(rng.standard_normal((n, 3)), "numba", **fields)
    kernel_sum = workspace.kernel_sum
    loop = PairLoopSpec(
        kernel=kernel_sum.kernel, d=3, distance="difference", dtype=np.dtype("f8"), exp_error=1e-8
    )
    tree = Tree.build(workspace, 8)
    in_one_block = NumbaBackend(1)
    in_one_block.block_bytes = 2**40
    expected = replace(tree, backend=in_one_block).nodes(kernel_sum, loop)
    assert_array_equal(tree.nodes(kernel_sum, loop), expected)


@needs_gpu
@pytest.mark.gpu
def test_a_tree_takes_few_operations_and_no_reads(rng):
    if not emulated("cupy"):
        pytest.skip("only the stand-in for CuPy counts operations")
    from count import count

    workspace = workspace_for(rng.standard_normal((20_000, 4)), "cupy")
    kernel_sum = workspace.kernel_sum
    loop = PairLoopSpec(
        kernel=kernel_sum.kernel, d=4, distance="difference", dtype=np.dtype("f4"), exp_error=1e-5
    )
    assert len(kernel_sum.samples.middle) == 4  # it is found beforehand
    counts = count(lambda: Tree.build(workspace, 32).nodes(kernel_sum, loop))
    assert counts.operations <= 12
    assert counts.reads == 0


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_nvrtc_compiles_the_program(dtype, architecture):
    from test_cuda_sources import compile_for  # it skips without NVRTC

    compile_for(architecture, tree_programs.tree(np.dtype(dtype)))
