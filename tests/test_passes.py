"""The passes before and after a sum, and the threads that run their tasks."""

import threading
import time

import numpy as np
import pytest
from helpers import emulated, needs_gpu, run_python

from fastkde import KDE, Kernel, select_bandwidth
from fastkde._api.access import estimate_of
from fastkde._backends.cpu.lane_survey import fill_by_arrays
from fastkde._backends.cpu.survey_loop import fill_by_loop
from fastkde._backends.cpu.threads import map_in_order
from fastkde._backends.gpu import pass_programs
from fastkde._engine import Passes, pinned, timing_tasks, tracing
from fastkde._model.cholesky import Cholesky
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._tuning.backends import TASKS_AHEAD
from fastkde._tuning.passes import MOST_FLAT_NUMBERS_WITHOUT_TASKS, MOST_NUMBERS_WITHOUT_TASKS
from fastkde._util import cuda
from fastkde._util.arrays import Computing, to_host

MANY = MOST_NUMBERS_WITHOUT_TASKS + 12_345  # numbers, so that the host cuts them into tasks
needs_stand_in = pytest.mark.skipif(
    cuda.fault() is not None or not emulated("cupy"), reason="counts need the stand-in for CuPy"
)
PASSES = Passes(threads=3)
LAYOUTS = {
    "rows": lambda table: table,
    "columns": lambda table: table.T.copy().T,
    "strided": lambda table: table.repeat(2, axis=0)[::2],
    "some columns": lambda table: table[:, [*range(table.shape[1]), 0]].copy()[:, :-1],
}


@pytest.fixture(params=["host", pytest.param("gpu", marks=[needs_gpu, pytest.mark.gpu])])
def xp(request):
    with Computing():
        yield np if request.param == "host" else cuda.cupy()


def rows_for(xp, d):
    """Enough for several tasks or blocks, and a ragged last one."""
    return 1301 if xp is not np and emulated("cupy") else MANY // d


def scott(data, weights=None):
    """In extended precision, where there is any."""
    data = data.astype(np.longdouble)
    shares = np.ones(len(data), np.longdouble) if weights is None else weights.astype(np.longdouble)
    shares /= shares.sum()
    offsets = data - data[0]
    offsets -= shares @ offsets
    concentration = shares @ shares
    covariance = (offsets.T * shares) @ offsets / (1 - concentration)
    return covariance * concentration ** (2 / (data.shape[1] + 4))


def assert_same_to_rounding(found, exact):
    scales = np.sqrt(exact.diagonal())
    assert (abs(found - exact) / scales / scales[:, None]).max() < 5e-14


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("d", "dtype"),
    [(1, "f8"), (2, "f4"), (2, "i4"), (6, "f8"), (18, "f4"), (18, "i2"), (33, "f4"), (70, "f8")],
)
def test_a_survey_finds_what_separate_passes_do(xp, d, dtype, layout, rng):
    table = (100 * rng.standard_normal((rows_for(xp, d), d))).astype(dtype)
    given = LAYOUTS[layout](xp.asarray(table.copy()))
    found = PASSES.read(given, copy=True)
    given[...] = 0
    expected = Coordinates(table.astype("f8"))
    assert found.survey is not None
    assert found.value.flags.c_contiguous
    np.testing.assert_array_equal(to_host(found.value), expected.value, strict=True)
    np.testing.assert_array_equal(found.extremes, expected.extremes)
    np.testing.assert_array_equal(found.middle, expected.middle)
    for count in (33, 1024, 1025):
        np.testing.assert_array_equal(found.subsample(count).value, expected.subsample(count).value)


@pytest.mark.parametrize(("d", "dtype"), [(2, "f8"), (40, "f4")])
def test_points_that_need_no_conversion_are_not_copied(xp, d, dtype):
    table = xp.ones((rows_for(xp, d), d), dtype)
    assert PASSES.read(table, copy=False).table is table


@pytest.mark.parametrize("d", [3, 20, 70, 300])
def test_a_survey_of_the_variances_alone(xp, d, rng):
    table = rng.standard_normal((rows_for(xp, d), d)).astype("f4") + 1000
    found = KDE(xp.asarray(table), "scott", form="diagonal").H.diagonal()
    factor = len(table) ** (-2 / (d + 4))
    np.testing.assert_allclose(found, factor * table.astype("f8").var(axis=0, ddof=1), rtol=1e-13)


def test_the_compiled_survey_has_the_bits_of_the_array_code():
    code = f"""
        import sys, numpy as np, fastkde

        def bandwidths():
            rng = np.random.default_rng(0)
            tables = [rng.standard_normal(({MANY}, d)) + 5 for d in (1, 2, 3, 4)]
            return [
                fastkde.KDE(table, "scott", weights=weights).H.tobytes()
                for table in tables
                for weights in (None, rng.random(len(table)))
            ]

        by_arrays = bandwidths()
        assert "numba" not in sys.modules
        import fastkde._backends.cpu.survey_loop
        print(bandwidths() == by_arrays)
    """
    assert run_python(code) == "True\n"


@pytest.mark.parametrize("fill", [fill_by_arrays, fill_by_loop])
def test_a_missing_value_stays_in_a_lanes_extremes(fill):
    record = np.empty((2, 16))
    rows = np.arange(48.0).reshape(3, 16)
    rows[1, 5] = np.nan
    fill(rows, np.zeros(16), record)
    np.testing.assert_array_equal(record, [rows.min(axis=0), rows.max(axis=0)])


@pytest.mark.parametrize("d", [128, 150])
def test_a_wide_root_is_as_accurate_as_lapacks(d):
    places = np.arange(d) / 20
    matrix = np.exp(-np.square(places[:, None] - places)) + 1e-11 * np.eye(d)
    root, inverse = Cholesky.of(matrix)
    assert not np.triu(root, 1).any()
    assert abs(root @ root.T - matrix).max() < 4e-15
    assert abs(inverse @ root - np.eye(d)).max() < 1e-9
    matrix[-1, -1] = 0.5
    assert np.isnan(Cholesky.of(matrix).inverse).all()


@pytest.mark.parametrize("product", [False, True])
@pytest.mark.parametrize("count", [1, 70])
def test_a_few_long_rows_are_whitened_in_panels(count, product, rng):
    data = rng.standard_normal((200, 45)).astype("f4")
    kde = KDE(data, "scott", kernel=Kernel("epanechnikov", product=product))
    kernel_sum = estimate_of(kde).scaled_sum().solver.kernel_sum
    expected = kernel_sum.bandwidth.whitening @ (data[:count] - kernel_sum.samples.middle).T
    np.testing.assert_allclose(kernel_sum.whitened(Coordinates(data[:count])), expected, atol=1e-14)


@pytest.mark.parametrize("count", [MANY, MOST_FLAT_NUMBERS_WITHOUT_TASKS + 12_345])
def test_flat_passes_agree_with_array_code(count, rng):
    values = rng.random(count)
    np.testing.assert_array_equal(PASSES.mapped(np.sqrt, values), np.sqrt(values))
    assert PASSES.total(np.square, values) == pytest.approx(values @ values, rel=1e-13)
    assert PASSES.reduced(np.min, values) == values.min()
    assert PASSES.argmax(values) == values.argmax()


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_weighted_sums_in_one_pass(d, rng):
    table = rng.standard_normal((rows_for(np, d), d))
    weights = rng.random(len(table))
    origin = np.arange(1.0, d + 1)
    sums = PASSES.weighted_sums(Coordinates(table), weights, origin)
    offsets = table - origin
    np.testing.assert_allclose(sums.offsets, weights @ offsets, rtol=1e-12)
    np.testing.assert_allclose(sums.products, weights * offsets.T @ offsets, rtol=1e-12)


def test_a_sum_forgets_known_weights_that_were_replaced():
    weights = np.array([1.0, 2.0, 4.0])
    whole = estimate_of(KDE([0, 1, 2], 1.0, weights=weights)).scaled_sum().solver.kernel_sum
    assert whole.total_weight == pytest.approx(7 / 4)
    assert whole[:2].total_weight == pytest.approx(3 / 4)
    np.testing.assert_allclose(whole.squared().weights, (weights / 4) ** 2)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("d", [1, 2, 3, 6, 40, 130])
def test_the_bandwidth_is_right_to_rounding(xp, d, weighted, rng):
    n = rows_for(xp, d)
    data = 1e9 + rng.standard_normal((n, d)) @ (np.eye(d) + rng.random((d, d)))
    data[0] += 1e3  # a poor origin
    weights = rng.random(n) if weighted else None
    assert_same_to_rounding(KDE(xp.asarray(data), "scott", weights=weights).H, scott(data, weights))


@pytest.mark.parametrize("n", [3, 4, 128, 129])
def test_few_samples(xp, n, rng):
    data = rng.standard_normal((n, 2))
    assert_same_to_rounding(KDE(xp.asarray(data), "scott").H, scott(data))


@pytest.mark.parametrize("unit", [2.0**-510, 2.0**510])
def test_moments_that_would_leave_the_range(xp, unit, rng):
    data = rng.standard_normal((rows_for(xp, 2), 2))
    found = KDE(xp.asarray(data * unit), "scott").logpdf(xp.zeros(2))
    expected = KDE(data, "scott", backend="numpy").logpdf([0, 0]) - 2 * np.log(unit)
    assert float(found) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("d", [1, 2, 20, 130])
def test_the_bandwidth_has_the_same_bits_on_the_host(d, rng):
    data = rng.standard_normal((2 * MANY // d, d))
    expected = select_bandwidth(data, "scott", backend="numpy")
    for options in ({"threads": 1}, {"threads": 5}, {"backend": "numba"}):
        np.testing.assert_array_equal(KDE(data, "scott", **options).H, expected)


@pytest.mark.parametrize(("bad", "cause"), [(np.nan, "NaN"), (-np.inf, "infinite")])
@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_a_sample_that_is_not_finite_is_named(xp, bad, cause, place, rng):
    data = rng.standard_normal((rows_for(xp, 2), 2))
    row = int(place * (len(data) - 1))
    data[row, 1] = bad
    with pytest.raises(ValueError, match=f"row {row}, column 1 is {cause}"):
        KDE(xp.asarray(data))


@pytest.mark.parametrize(("bad", "cause"), [(np.nan, "not finite"), (-1, "negative")])
def test_a_bad_weight_is_named(xp, bad, cause):
    weights = np.ones(rows_for(xp, 1))
    weights[1000] = bad
    with pytest.raises(ValueError, match=f"weights: row 1000 is {cause}"):
        KDE(xp.zeros(len(weights)), 1.0, weights=weights)


@pytest.mark.parametrize(("bad", "expected"), [(np.nan, np.nan), (np.inf, 0), (1.5, 0)])
def test_one_point_outside_the_support(xp, bad, expected, rng):
    kde = KDE([0.2, 0.7], 0.05, bounds=(0, 1), backend="numpy")
    points = rng.random(rows_for(xp, 1))
    points[-2] = bad
    found = to_host(kde.pdf(xp.asarray(points)))
    np.testing.assert_equal(found[-2], expected)
    np.testing.assert_allclose(found[:50], kde.pdf(points[:50]), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("logarithm", [False, True])
def test_the_last_pass(xp, logarithm, shared, dtype, rng):
    m = rows_for(xp, 1)
    totals = rng.random(m)
    totals[:2] = 0, np.nan
    scales = np.full(m, -3.0) if shared else rng.uniform(-20, 20, m)
    sums = LogSum(xp.asarray(scales.copy()), xp.asarray(totals.copy()))
    if shared:
        sums = LogSum.plain(sums.total, -3.0)
    for places, scale in ([7, m - 1, 5], 2.0), ([5], -5000.0):
        redone = LogSum(xp.full(len(places), scale), xp.ones(len(places)))
        sums = sums.amended(xp.asarray(places), redone)
        totals[places] = 1
        scales[places] = scale

    found = PASSES.finished(sums.times_exp(4), np.dtype(dtype), logarithm=logarithm, overwrite=True)
    logs = np.log(totals) + scales + 4
    tolerance = 50 * np.finfo(dtype).eps
    assert found.dtype == dtype
    if logarithm:
        np.testing.assert_allclose(to_host(found), logs, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_allclose(to_host(found), np.exp(logs), rtol=tolerance)


@pytest.mark.parametrize("scale", [2.0, -5000.0])
def test_sums_that_share_an_amendment_both_see_it(scale):
    sums = LogSum.plain(np.ones(3), 1.0).amended(np.array([1]), LogSum.plain(np.ones(1), scale))
    larger = sums.times_exp(10.0)
    np.testing.assert_allclose(larger.log(), [11, scale + 10, 11])
    np.testing.assert_allclose(sums.log(), [1, scale, 1])
    np.testing.assert_allclose(larger[1:].log(), [scale + 10, 11])


def test_points_that_are_redone_far_below_the_rest(xp, compiled, rng):
    data = rng.standard_normal(500)
    points = rng.standard_normal(rows_for(xp, 1))
    points[[3, -1]] = 60, -90
    with pinned("lattice"), tracing() as steps:
        found = to_host(KDE(data, "scott", backend=compiled).logpdf(xp.asarray(points)))
    assert {3, len(points) - 1} <= set(steps[0].uncertified)
    checked = [0, 1, 2, 3, -1]
    expected = KDE(data, "scott", backend="numpy").logpdf(points[checked])
    np.testing.assert_allclose(found[checked], expected, rtol=1e-12, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "stages"), [({"threads": 2}, 1), ({"threads": 1}, 0), ({"backend": "numpy"}, 0)]
)
def test_construction_is_one_pass_on_the_threads_asked_for(options, stages):
    data = np.arange(MANY, dtype="f4")
    with timing_tasks() as times:
        KDE(data, "scott", **options)
    assert len(times.stages) == stages


def test_large_construction_loads_no_compiler():
    code = f"""
        import sys, numpy as np, fastkde
        fastkde.KDE(np.arange({MANY}.0), "scott").pdf([0.5])
        print("numba" in sys.modules)
    """
    assert run_python(code) == "False\n"


@needs_stand_in
@pytest.mark.gpu
@pytest.mark.parametrize(("d", "dtype"), [(2, "f8"), (2, "f4"), (6, "f8")])
def test_construction_on_a_gpu_is_one_launch_and_one_read(d, dtype, rng):
    from count import count

    data = cuda.cupy().asarray(rng.standard_normal((3000, d)).astype(dtype))

    def look_at_samples():
        samples = PASSES.read(data, copy=True)
        return samples.extremes, samples.middle, samples.subsample(1024)

    for counts in count(KDE, data, "scott"), count(look_at_samples):
        assert (counts.operations, counts.reads) == (1, 1)


@needs_stand_in
@pytest.mark.gpu
def test_redone_points_cost_a_gpu_two_operations_and_no_read():
    from count import count

    cupy = cuda.cupy()
    job = PointsJob(Coordinates(cupy.zeros((100, 2))), rtol=1e-6)
    index = cupy.asarray([9, 4])
    totals = cupy.ones(100)
    redone = LogSum(cupy.full(2, -5000.0), cupy.ones(2))

    def finish(redoes):
        sums = LogSum.plain(totals)
        if redoes:
            job.left_over(index, "lattice")
            sums = sums.amended(index, redone)
        PASSES.finished(sums.times_exp(1.0), np.dtype("f4"), logarithm=True, overwrite=True)

    assert count(finish, False)[:2] == (1, 0)
    assert count(finish, True)[:2] == (3, 0)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize(("d", "dtype"), [(1, "f8"), (3, "f4"), (30, "f8"), (70, "f4")])
def test_the_programs_compile(d, dtype, architecture):
    from test_cuda_sources import compile_for  # which skips if there is no NVRTC

    compile_for(architecture, pass_programs.survey(d, np.dtype(dtype), with_sums=True))
    compile_for(architecture, pass_programs.survey(d, np.dtype(dtype), with_sums=False))
    compile_for(architecture, pass_programs.finish(np.dtype(dtype)))


def test_as_many_tasks_run_at_once_as_there_are_threads():
    barrier = threading.Barrier(3, timeout=30)

    def meet(task):
        barrier.wait()
        return threading.get_ident()

    assert len(set(map_in_order(meet, range(3), 3))) == 3


def test_tasks_stay_a_few_ahead_and_stop_when_their_results_are_dropped():
    ran = []
    results = map_in_order(ran.append, range(1000), 2)
    next(results)
    time.sleep(0.05)
    results.close()
    assert len(ran) <= 1 + 2 * TASKS_AHEAD


def test_tasks_may_have_tasks_of_their_own():
    def total(count):
        return sum(map_in_order(abs, range(count), 3))

    assert list(map_in_order(total, range(60), 3)) == [sum(range(count)) for count in range(60)]


def test_the_first_error_in_order_is_the_one_raised():
    def fail(task):
        time.sleep(0.02 * (3 - task))
        raise KeyError(task)

    with pytest.raises(KeyError, match="0"):
        list(map_in_order(fail, range(4), 4))
