"""Each of a batch's values is that of the group's own `KDE`, by the reference."""

import pickle
import tracemalloc

import naive
import numpy as np
import pytest
from helpers import assert_logs_close, log_peak, run_python
from numpy.testing import assert_allclose, assert_array_equal

from fastkde import KDE, KDEBatch, Kernel
from fastkde._engine import tracing
from fastkde._util import cuda
from fastkde._util.arrays import to_host

slow = pytest.mark.slow
SIZES = [7, 33, 12, 64, 9]


def drawn(rng, d, sizes=SIZES):
    """Correlated, and in the unit cube."""
    parts = [rng.uniform(size=(n, d)) + rng.uniform(size=(n, 1)) for n in sizes]
    return [part**2 / 4 for part in parts]


def some_points(rng, d):
    """Among the samples and far from them, with the three that are not finite."""
    points = rng.uniform(size=(40, d))
    points[:4] *= [[-1], [30], [1e3], [1e200]]
    points[4:7, 0] = [np.nan, np.inf, -np.inf]
    return points


def references(parts, bandwidth, options):
    per_row = [name for name, value in options.items() if name in ("weights", "counts")]
    for group, part in enumerate(parts):
        own = options | {name: options[name][group] for name in per_row}
        yield KDE(part, bandwidth, backend="numpy", **own)


def check(parts, points, backend, bandwidth="scott", alone=(), **options):
    """`alone` lists the groups that should not be summed with the others."""
    batch = KDEBatch(parts, bandwidth, backend=backend, **options)
    with tracing() as steps:
        logs = batch.logpdf(points)
    together = [group for step in steps if step.method == "batch" for group in step.served]
    assert together == [group for group in range(len(parts)) if group not in alone]
    densities = batch.pdf(points)
    scores = np.split(batch.logpdf_loo(), np.cumsum([len(part) for part in parts]))

    rtol = options.get("rtol", 1e-6)
    for group, kde in enumerate(references(parts, bandwidth, options)):
        peak = log_peak(kde, options.get("kernel", "gaussian"))
        assert_allclose(batch.H[group], kde.H, rtol=1e-11, atol=1e-14 * kde.H.max())
        assert_allclose(batch[group].H, batch.H[group], rtol=1e-15)
        assert_logs_close(logs[group], kde.logpdf(points), rtol, peak)
        assert_allclose(densities[group], kde.pdf(points), rtol=max(rtol, 1e-11), atol=1e-300)
        assert_logs_close(scores[group], kde.logpdf_loo(), rtol, peak)


@pytest.mark.parametrize("d", [2, *(pytest.param(d, marks=slow) for d in (1, 3, 6))])
def test_ragged_groups(rng, compiled, d):
    check(drawn(rng, d, [n + d for n in SIZES]), some_points(rng, d), compiled)


@pytest.mark.parametrize(
    "kernel",
    [
        Kernel("biweight", product=True),
        *(pytest.param(Kernel(name), marks=slow) for name in naive.PROFILES),
        *(pytest.param(Kernel(name, True), marks=slow) for name in ("uniform", "exponential")),
    ],
)
def test_kernels_with_weights_and_counts(rng, compiled, kernel):
    weights = [rng.exponential(size=n) * 10.0 ** rng.integers(-200, 200) for n in SIZES]
    counts = [np.append(rng.integers(1, 4, n - 1), 0) for n in SIZES]
    points = np.delete(some_points(rng, 2), 3, axis=0)
    check(
        drawn(rng, 2), points, compiled, "silverman", kernel=kernel, weights=weights, counts=counts
    )


@slow
@pytest.mark.parametrize("kernel", [Kernel("gaussian", False, 3), Kernel("epanechnikov", True, 5)])
def test_higher_orders(rng, compiled, kernel):
    parts = drawn(rng, 2)
    points = some_points(rng, 2)
    batch = KDEBatch(parts, "scott", kernel=kernel, backend=compiled)
    exact = [kde.pdf(points) for kde in references(parts, "scott", {"kernel": kernel})]
    assert_allclose(batch.pdf(points), exact, rtol=1e-6, atol=1e-6)
    with pytest.raises(ValueError, match="logpdf is not defined"):
        batch.logpdf(points)


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": [(0, 1), (0, 1)]},
        {"bounds": [(0, None), (None, 1)]},
        {"bounds": [(0, 0.7), (0, 1)], "periodic": [0]},
        {"form": "full", "bounds": [(0, 1), (0, 1)], "adjust": 2.0, "n_eff": 5},
        pytest.param({"bounds": [(0, 1), None], "kernel": Kernel("cosine", True)}, marks=slow),
        pytest.param({"bounds": [(0, 1), (0, 1)], "kernel": "exponential"}, marks=slow),
        pytest.param({"bounds": [(0, 1), (0, 1)], "counts": [range(n) for n in SIZES]}, marks=slow),
        pytest.param({"form": "diagonal"}, marks=slow),
        pytest.param({"form": "scalar"}, marks=slow),
        pytest.param({"bandwidth": [[0.02, 0.01], [0.01, 0.03]], "rtol": 1e-12}, marks=slow),
        {"bandwidth": "auto"},
        {"log": 0},
        {"log": [0, 1], "bandwidth": "auto"},
        {"log": 0, "bounds": [(1e-9, 1), (0, 0.7)], "periodic": [1]},
        pytest.param({"log": 1, "bandwidth": 0.3, "bounds": [(0, 1), (0, None)]}, marks=slow),
    ],
    ids=str,
)
def test_options(rng, compiled, options):
    points = some_points(rng, 2)
    check(drawn(rng, 2), points[4:] if "bounds" in options else points, compiled, **options)


@pytest.mark.parametrize("options", [{"adaptive": True}, {"n_eff": "chain", "log": 0}], ids=str)
def test_options_that_take_the_groups_one_at_a_time(rng, options):
    check(drawn(rng, 2), rng.uniform(size=(9, 2)), "numpy", alone=range(5), **options)


@slow
@pytest.mark.parametrize("selector", ["plugin", "lscv"])
def test_selectors_choose_the_same_across_threads(rng, selector):
    parts = drawn(rng, 2)
    batch = KDEBatch(parts, selector, backend="numba", threads=3)
    assert_allclose(batch.H, [KDE(part, selector, backend="numba").H for part in parts], rtol=1e-14)


def test_each_groups_own_bandwidth_and_factors(rng):
    parts = drawn(rng, 2)
    points = rng.uniform(size=(5, 3, 2))
    matrices = KDEBatch(parts, "scott").H
    factors = [rng.uniform(1, 2, n) for n in SIZES]
    found = KDEBatch(parts, matrices, adaptive=factors).pdf(points)
    for group, part in enumerate(parts):
        kde = KDE(part, matrices[group], adaptive=factors[group])
        assert_allclose(found[group], kde.pdf(points[group]), rtol=1e-6)


@pytest.mark.parametrize("form", ["full", "diagonal"])
def test_a_stack_of_bandwidths(rng, compiled, form):
    parts = drawn(rng, 2)
    points = rng.uniform(size=(4, 2))
    matrices = KDEBatch(parts, "scott", form=form).H
    matrices[1] *= 1e-305
    batch = KDEBatch(parts, matrices, adjust=2.0, backend=compiled)
    kdes = [KDE(part, H, adjust=2.0) for part, H in zip(parts, matrices, strict=True)]
    assert_allclose(batch.H, [kde.H for kde in kdes], rtol=1e-14)
    assert_allclose(batch.pdf(points), [kde.pdf(points) for kde in kdes], rtol=1e-6)


@pytest.mark.parametrize(
    "bad", [[[1, 2], [2, 1]], [[1, 0.5], [0, 1]], [[-1, 0], [0, 1]], [[1, np.nan], [np.nan, 1]]]
)
def test_a_bad_matrix_in_a_stack_is_named(rng, bad):
    with pytest.raises(ValueError, match="bandwidth: in group 1, "):
        KDEBatch(drawn(rng, 2, [5, 5]), np.array([np.eye(2), bad]))


def test_a_narrow_group_keeps_its_digits_in_logs(rng, compiled):
    parts = drawn(rng, 2)
    parts[2][:, 0] = 1e6 + 1e-7 * parts[2][:, 0]
    check(parts, np.vstack([parts[0], parts[2]]), compiled, alone=[2], log=0)


@pytest.mark.parametrize("period", [1.0, 0.25])
def test_groups_with_no_clear_circular_mean(compiled, period):
    """Rounding decides where their seams fall."""
    parts = [np.arange(n) / n * period for n in (4, 5, 6)] + [np.array([0, 0, 0.5]) * period]
    options = {"bounds": (0, period), "periodic": 0}
    exact = [kde.H for kde in references(parts, "scott", options)]
    assert_allclose(KDEBatch(parts, "scott", backend=compiled, **options).H, exact, rtol=1e-12)


@slow
def test_a_group_with_many_images_is_folded_alone(rng):
    parts = [rng.uniform(size=(n, 4)) for n in (20, 2000, 30)]
    points = rng.uniform(size=(100, 4))
    options = {"bounds": [(0, 1)] * 4}
    with tracing() as steps:
        logs = KDEBatch(parts, 0.1, backend="numba", **options).logpdf(points)
    assert steps[0].served.tolist() == [0, 2]
    exact = [kde.logpdf(points[:5]) for kde in references(parts, 0.1, options)]
    assert_allclose(logs[:, :5], exact, atol=1e-6)


@slow
@pytest.mark.parametrize("options", [{}, {"n_eff": "chain"}], ids=str)
def test_large_groups_leave_nothing_prepared(rng, options):
    data = rng.standard_normal((6, 3000, 2))
    points = rng.standard_normal((5000, 2))
    KDEBatch(data[:1], "scott", backend="numba", **options).pdf(points)  # compiles
    batch = KDEBatch(data, "scott", backend="numba", **options)
    tracemalloc.start()
    densities = batch.pdf(points)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < data.nbytes + densities.nbytes


def test_large_offsets_keep_their_digits(rng, compiled):
    parts = [part + 1e9 for part in drawn(rng, 2)]
    check(parts, 1e9 + 3 * rng.standard_normal((9, 2)), compiled)


@slow
@pytest.mark.parametrize("bounds", [None, (2**62, 2**62 + 1000)])
def test_int64_keeps_its_digits(rng, compiled, bounds):
    parts = [2**62 + rng.integers(0, 1000, n) for n in SIZES]
    check(parts, 2**62 + rng.integers(-500, 5000, 20), compiled, bounds=bounds)


@slow
def test_awkward_groups_are_taken_alone(rng, compiled):
    parts = drawn(rng, 2, [20] * 5)
    weights = np.ones((5, 20))
    parts[1] = parts[1] @ [[1, 1], [0, 1e-4]]
    parts[2] *= 1e-151
    weights[3, 0] = 1e-200
    weights[4, 0] = 1e13
    batch = KDEBatch(parts, "scott", weights=weights, backend=compiled)
    points = np.array([part[:3] for part in parts])
    with tracing() as steps:
        logs = batch.logpdf(points)
    assert steps[0].served.tolist() == [0, 4]
    kdes = list(references(parts, "scott", {"weights": weights}))
    assert_allclose(logs, [kde.logpdf(at) for kde, at in zip(kdes, points, strict=True)], atol=1e-6)
    assert_allclose(batch.logpdf_loo(), np.ravel([kde.logpdf_loo() for kde in kdes]), atol=1e-6)


@slow
def test_a_kernel_far_wider_than_its_bounds_is_taken_alone(rng, compiled):
    widths = np.array([0.1, 1e4, 0.3]).reshape(3, 1, 1)
    batch = KDEBatch(drawn(rng, 1, [9] * 3), widths**2, bounds=(0, 1), backend=compiled)
    with tracing() as steps:
        densities = batch.pdf([0.2, 0.9])
    assert steps[0].served.tolist() == [0, 2]
    assert_allclose(densities[1], 1, rtol=1e-6)


@slow
def test_a_large_group_gets_the_fast_methods(rng):
    parts = [rng.standard_normal((n, 2)) for n in (20, 100_000, 30)]
    points = rng.standard_normal((5000, 2))
    with tracing() as steps:
        logs = KDEBatch(parts, "scott", backend="numba").logpdf(points)
    assert [step.method for step in steps][:2] == ["batch", "lattice"]
    exact = [kde.logpdf(points[:20]) for kde in references(parts, "scott", {})]
    assert_allclose(logs[:, :20], exact, atol=1e-6)


@pytest.mark.parametrize("bad", [np.ones((9, 2)), np.eye(2), np.arange(18.0).reshape(9, 2)])
def test_a_group_that_a_rule_cannot_serve_is_named(rng, compiled, bad):
    with pytest.raises(ValueError, match=r"in group 'bad', .*(constant|singular)"):
        KDEBatch({"a": rng.normal(size=(9, 2)), "bad": bad}, "scott", backend=compiled)


def test_a_lone_sample_has_no_score(compiled):
    batch = KDEBatch([np.eye(2), np.ones((1, 2))], [[2, 1], [1, 2]], backend=compiled)
    with pytest.raises(ValueError, match="data: in group 1, leaving a sample out"):
        batch.logpdf_loo()


@pytest.mark.parametrize("options", [{}, {"bounds": [(0, None), None]}, {"log": [0]}], ids=str)
def test_a_grid_spans_every_groups_own(rng, compiled, options):
    parts = [part * (1 + place) for place, part in enumerate(drawn(rng, 2))]
    batch = KDEBatch(parts, "scott", backend=compiled, **options)
    axes, density = batch.grid([5, 4])
    kdes = list(references(parts, "scott", options))
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    assert_allclose(density, [kde.pdf(nodes) for kde in kdes], rtol=1e-6, atol=1e-7)
    for axis, found in enumerate(axes):
        own = np.concatenate([kde.grid([5, 4])[0][axis] for kde in kdes])
        assert_allclose(found[[0, -1]], [own.min(), own.max()], rtol=1e-9)
    with pytest.raises(ValueError, match="size: "):
        batch.grid(10**6)


def test_the_bits_do_not_depend_on_the_threads(rng):
    data = rng.standard_normal((3000, 50, 2))
    points = 10 * rng.standard_normal((40, 2))
    one, three = (KDEBatch(data, "scott", backend="numba", threads=count) for count in (1, 3))
    assert_array_equal(one.logpdf(points), three.logpdf(points))
    assert_array_equal(pickle.loads(pickle.dumps(one)).logpdf(points), one.logpdf(points))
    assert_allclose(one.logpdf(points)[-1], KDE(data[-1], "scott").logpdf(points), atol=1e-6)


def test_memory_is_linear_however_ragged_the_groups(rng):
    by = np.concatenate([np.arange(2000).repeat(4), np.zeros(20_000, int)])
    data = rng.standard_normal((len(by), 2))
    points = rng.standard_normal((20, 2))
    KDEBatch(data[:8], "scott", by=by[:8], backend="numba").pdf(points)  # compiles
    tracemalloc.start()
    densities = KDEBatch(data, "scott", by=by, backend="numba").pdf(points)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 * (data.nbytes + densities.nbytes)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_progress_is_shown(rng, capsys, backend):
    batch = KDEBatch(drawn(rng, 2), "scott", backend=backend, progress=True)
    capsys.readouterr()
    batch.pdf(np.zeros((3, 2)))
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("n", [20, 20_000])
def test_the_default_rule_keeps_the_groups_in_order(rng, n):
    data = rng.standard_normal((12, n, 1))
    assert_allclose(KDEBatch(data, threads=2).H, [KDE(part).H for part in data], rtol=1e-14)


@slow
def test_wide_float32_data_between_walls(rng, compiled):
    parts = [part.astype(np.float32) for part in drawn(rng, 40)]
    points = parts[0] * np.float32(0.9)
    options = {"form": "diagonal", "bounds": {0: (0, 1)}}
    logs = KDEBatch(parts, "scott", backend=compiled, **options).logpdf(points)
    assert logs.dtype == np.float32
    exact = [kde.logpdf(points.astype(float)) for kde in references(parts, "scott", options)]
    assert_allclose(logs, exact, atol=1e-4)


def test_a_few_small_groups_do_not_load_numba():
    code = """
        import sys, fastkde
        fastkde.KDEBatch([[0, 1, 3], [2, 5]], "scott").pdf([1.0])
        print("numba" in sys.modules)
    """
    assert run_python(code).strip() == "False"


@pytest.mark.gpu
@pytest.mark.skipif(cuda.fault() is not None, reason=f"no GPU: {cuda.fault()}")
@pytest.mark.parametrize("bandwidth", ["scott", "auto"])
@pytest.mark.parametrize("bounds", [None, [(0, 1), (0, 1)]])
def test_device_arrays_stay_on_the_device(rng, bandwidth, bounds):
    cupy = cuda.cupy()
    arrays = {"data": rng.uniform(size=(400, 2)), "by": np.arange(400) % 20}
    arrays["weights"] = rng.uniform(size=400)
    points = rng.uniform(size=(6, 2))
    host = KDEBatch(bandwidth=bandwidth, bounds=bounds, backend="numpy", **arrays)
    on_device = {name: cupy.asarray(array) for name, array in arrays.items()}
    batch = KDEBatch(bandwidth=bandwidth, bounds=bounds, **on_device)
    for found, exact in [
        (batch.pdf(cupy.asarray(points)), host.pdf(points)),
        (batch.logpdf_loo(), host.logpdf_loo()),
        (batch.grid(3)[1], host.grid(3)[1]),
    ]:
        assert isinstance(found, cupy.ndarray)
        assert_allclose(to_host(found), exact, rtol=1e-6, atol=1e-6)
    assert_allclose(batch.pdf(points), host.pdf(points), rtol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(batch)).H, host.H, rtol=1e-9)
