"""A call asks little of the device. Counted under the stand-in, with an H200's plans."""

import json

import pytest
from helpers import needs_compiler, run_under_stand_in

pytestmark = needs_compiler


def counted(n, d, dtype="float64", method=None, use="kde.logpdf(points)"):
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
            first = count(exec, "kde = KDE(data); {use}", globals())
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


@pytest.mark.parametrize(
    ("d", "operations"),
    [(1, 24), (2, 24), pytest.param(3, 30, marks=pytest.mark.slow)],
)
def test_a_lattice(d, operations):
    first, prepared = counted(n=10_000, d=d, method="lattice")
    assert_within(first, operations=operations, reads=4)
    assert_within(prepared, operations=8, reads=2)


def test_draws_are_made_on_the_device():
    _first, prepared = counted(n=1000, d=2, use="kde.sample(1000, 0)")
    assert_within(prepared, operations=9, reads=0)
