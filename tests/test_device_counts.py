"""A call asks little of the device. Counted under the stand-in, with an H200's plans."""

import json

import pytest
from helpers import needs_compiler, run_under_stand_in

from fastkde._methods.ordering import segment_sizes
from fastkde._tuning.tree import SHARED_KEYS

pytestmark = needs_compiler


def counted(n, d, dtype="float64", method=None, options="'scott'", use="kde.logpdf(points)"):
    """Operations and reads: of construction with a first call, and of a second call."""
    code = f"""
        import json, cupy, numpy as np
        from count import count
        from fastkde import KDE
        from fastkde._engine import pinned
        tables = np.random.default_rng(0).standard_normal((2, {n}, {d})).astype("{dtype}")
        data, points = map(cupy.asarray, tables)
        KDE(data[:50]).pdf(points[:10])  # the first use tries the device out
        with pinned({method!r}):
            first = count(exec, "kde = KDE(data, {options}); {use}", globals())
            second = count(exec, "{use}", globals())
        print(json.dumps([first._asdict(), second._asdict()]))
    """
    return json.loads(run_under_stand_in(code, CUDA_ON_CPU_MULTIPROCESSORS="132"))


def assert_within(found, *, operations, reads):
    assert 0 < found["operations"] <= operations
    assert found["reads"] <= reads


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_small_job(dtype):
    first, prepared = counted(n=1000, d=2, dtype=dtype)
    assert_within(first, operations=12, reads=2)
    assert_within(prepared, operations=4, reads=1)


@pytest.mark.parametrize(("d", "dtype"), [(1, "float64"), (2, "float32")])
def test_a_batch_whatever_its_number_of_groups(d, dtype):
    code = f"""
        import json, cupy, numpy as np
        from count import count
        from fastkde import KDE, KDEBatch
        rng = np.random.default_rng(0)
        points = cupy.asarray(rng.standard_normal((4, {d})).astype("{dtype}"))
        KDE(points).pdf(points)  # the first use tries the device out
        counts = []
        for groups in (3, 600):
            data = cupy.asarray(rng.standard_normal((groups, 20, {d})).astype("{dtype}"))
            counts.append(count(lambda: KDEBatch(data, "scott").pdf(points))._asdict())
        print(json.dumps(counts))
    """
    few, many = json.loads(run_under_stand_in(code, CUDA_ON_CPU_MULTIPROCESSORS="132"))
    assert few == many
    assert_within(many, operations=12, reads=2)


@pytest.mark.parametrize(
    ("d", "operations"),
    [(1, 24), (2, 24), pytest.param(3, 30, marks=pytest.mark.slow)],
)
def test_a_lattice(d, operations):
    first, prepared = counted(n=10_000, d=d, method="lattice")
    assert_within(first, operations=operations, reads=4)
    assert_within(prepared, operations=8, reads=2)


@pytest.mark.parametrize(
    ("d", "dtype", "kernel"),
    [
        (2, "float64", "epanechnikov"),
        pytest.param(4, "float32", "gaussian", marks=pytest.mark.slow),
        pytest.param(4, "float64", "gaussian", marks=pytest.mark.slow),
        pytest.param(6, "float32", "gaussian", marks=pytest.mark.slow),
    ],
)
def test_pruned_tiles_leave_room_for_a_million_points(d, dtype, kernel):
    """No segment of this job is long. A large job has more steps of three kinds, and no others."""
    options = f"'scott', kernel={kernel!r}"
    first, _prepared = counted(2000, d, dtype, method="pruned tiles", options=options)
    long_rounds = sum(size > SHARED_KEYS for size in segment_sizes(10**6, d, leaf=64))
    ordering = 2 * 2 * long_rounds  # keys and their sort, for the samples and for the points
    climbing = 1
    # A task is a sum, a merge and two copies. The host waits after each but the first and the last.
    tasks = 4
    summing = 4 * tasks - 2
    assert_within(first, operations=80 - ordering - climbing - summing, reads=6 - (tasks - 2))


def test_the_host_waits_after_neither_the_first_task_nor_the_last():
    code = """
        from count import count
        from fastkde._backends.gpu.device import Gpu
        print([count(list, Gpu(0).map(str, range(tasks))).reads for tasks in (1, 2, 3, 4)])
    """
    assert json.loads(run_under_stand_in(code)) == [0, 0, 1, 2]


@pytest.mark.slow
def test_pruned_tiles_with_long_segments():
    options = "0.002, kernel='epanechnikov'"
    first, _prepared = counted(100_000, d=2, method="pruned tiles", options=options)
    assert_within(first, operations=40, reads=4)


# The next three allow a quarter of the first release's launches and reads at n = m = 10^6, d = 2.


@pytest.mark.parametrize("d", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_an_adaptive_lattice(d):
    """Normal data of that size make six groups, and their local scales take a lattice too."""
    options = "1.0, adaptive=np.geomspace(1, 63, 600), rtol=1e-3"
    first, prepared = counted(600, d, method="adaptive lattice", options=options)
    assert_within(first, operations=1044 // 4 - 30, reads=145 // 4 - 5)
    assert_within(prepared, operations=16, reads=2)


def test_a_cdf_table():
    first, prepared = counted(n=2000, d=2, method="cdf table", use="kde.cdf(points)")
    assert_within(first, operations=584 // 4, reads=38 // 4)
    assert_within(prepared, operations=12, reads=1)


def test_draws_are_made_on_the_device():
    """The quarter holds for reads alone: that release drew on the host, with 11 launches."""
    first, prepared = counted(n=1000, d=2, use="kde.sample(1000, 0)")
    assert_within(first, operations=7, reads=5 // 4)
    assert_within(prepared, operations=6, reads=0)
