"""The method interface: every method runs, none is given more than it declares, and pins hold."""

import contextvars
import dataclasses
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
import toy_method
from helpers import assert_meets_rules
from numpy.testing import assert_allclose, assert_array_equal

from fastkde import KDE, Kernel
from fastkde._backends.cpu import NumbaBackend
from fastkde._engine import CannotRun, pinned, registry, tracing
from fastkde._methods.base import Method, Plan, Result
from fastkde._methods.features import COMPILED, Feature, features_of_job, features_of_sum
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import BoxesJob, GridJob, PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import LogSum

N = 700
PLANE = np.random.default_rng(0).standard_normal((N, 2))
LINE = PLANE[:, 0]
SCALES = np.linspace(0.7, 1.4, N)
BYTES_FOR_A_THIRD_OF_THE_ROWS = 150_000


def grid(kde, _points):
    _axes, density = kde.grid(48)
    return density


def at_the_last_samples(kde, points):
    return kde.pdf(points[-20:])


class Case(NamedTuple):
    data: np.ndarray
    use: object = KDE.pdf
    options: tuple = ()
    atol: float = 0.0  # that the accuracy rules allow beside rtol

    def run(self, backend):
        kde = KDE(self.data, 0.8, backend=backend, **dict(self.options))
        return self.use(kde, self.data)


EPANECHNIKOV = (("kernel", "epanechnikov"),)
CASES = {
    "shortcut": Case(PLANE),
    "all pairs": Case(PLANE),
    "pruned tiles": Case(PLANE),
    "moment tree": Case(PLANE, options=EPANECHNIKOV),
    "local series": Case(PLANE),
    "outskirts": Case(np.vstack([PLANE, 40 + PLANE[:20]]), at_the_last_samples),
    "screen": Case(np.tile(PLANE[:100], 8)),
    "lattice": Case(PLANE),
    "adaptive lattice": Case(PLANE, options=(("adaptive", SCALES),)),
    "exponential lattice": Case(LINE, options=(("kernel", "exponential"),)),
    "folded pairs": Case(np.tile(PLANE[:100], 3), options=(("bounds", [(-4, 4)] * 6),)),
    "bins": Case(LINE, grid, atol=1e-9),
    "scan lines": Case(PLANE, grid, EPANECHNIKOV, atol=1e-9),
    "grid nodes": Case(PLANE, grid, atol=1e-9),
    "box pairs": Case(LINE, KDE.cdf),
    "box tree": Case(LINE, KDE.cdf, atol=1e-6),
    "cdf table": Case(LINE, KDE.cdf, atol=1e-6),
}


@pytest.fixture
def with_toy_method(monkeypatch):
    monkeypatch.setattr(registry, "METHODS", (*registry.METHODS, toy_method.METHOD))


def test_no_method_lacks_a_test():
    tested_apart = {"reference", "in parts"}
    registered = {method.name for method in registry.METHODS}
    assert registered | {"shortcut"} == set(CASES) | tested_apart


@pytest.mark.parametrize("method", CASES)
def test_each_method_runs_and_agrees_with_the_reference(method):
    case = CASES[method]
    with pinned(method), tracing() as steps:
        found = case.run("numba")
    assert steps[0].method == method
    assert len(steps[0].served) > 0.9 * found.size
    assert_allclose(found, case.run("numpy"), rtol=1e-6, atol=case.atol)


def test_the_numpy_backend_runs_the_reference():
    with tracing() as steps:
        KDE(PLANE, backend="numpy").pdf(PLANE)
    assert [(step.method, step.backend) for step in steps] == [("reference", "numpy")]


def test_data_larger_than_the_memory_go_in_parts(compiled, rng, monkeypatch):
    if compiled == "cupy":
        from fastkde._backends.gpu.backend import CupyBackend as Backend
    else:
        Backend = NumbaBackend
    monkeypatch.setattr(Backend, "free_bytes", lambda _: BYTES_FOR_A_THIRD_OF_THE_ROWS)
    weights = rng.random(N) * np.repeat([0, 1e-300, 1e300], [240, 240, 220])
    reference = KDE(PLANE, 0.3, weights=weights, backend="numpy")
    kde = KDE(PLANE, 0.3, weights=weights, backend=compiled)
    with pinned("all pairs"), tracing() as steps:
        density = kde.pdf(PLANE)
        scores = kde.logpdf_loo()
    assert {(step.method, step.depth) for step in steps} == {("in parts", 0), ("all pairs", 1)}
    assert max(len(step.given) for step in steps if step.depth) < 250
    assert_allclose(density, reference.pdf(PLANE), rtol=1e-6)
    assert_allclose(scores, reference.logpdf_loo(), atol=1e-6)


@pytest.mark.usefixtures("with_toy_method")
def test_a_new_method_is_chosen_cached_and_completed(rng):
    data = rng.standard_normal(20_000)
    points = np.append(rng.uniform(-1, 1, 5000), [50.0, 60.0])
    kde = KDE(data, 0.1, kernel="uniform", backend="numba")
    with tracing() as steps:
        found = kde.pdf(points)
        kde.pdf(points)
    first, redoing, second, _ = steps
    assert [first.method, redoing.method] == ["counting", "all pairs"]
    assert_array_equal(first.served, np.arange(5000))
    assert_array_equal(redoing.served, [5000, 5001])
    assert first.built == ["sorted samples"]
    assert second.built == []
    exact = KDE(data, 0.1, kernel="uniform", backend="numpy").pdf(points[-300:])
    assert_allclose(found[-300:], exact, rtol=1e-12)


@pytest.mark.usefixtures("with_toy_method")
@pytest.mark.parametrize("options", [{"weights": SCALES}, {"adaptive": SCALES}, {"rtol": 0}])
def test_a_method_is_never_given_an_option_that_it_does_not_declare(options):
    points = np.tile(LINE, 100)
    plain = KDE(LINE, 0.1, kernel="uniform", backend="numba")
    kde = KDE(LINE, 0.1, kernel="uniform", backend="numba", **options)
    assert "counting" in plain.explain(points).reason
    assert "counting" not in kde.explain(points).reason
    with pinned("counting"), pytest.raises(CannotRun, match="counting"):
        kde.pdf(points)


def test_the_nodes_that_a_grid_method_leaves_are_redone(compiled, monkeypatch):
    def run(job):
        return Result(LogSum.plain(job.xp.zeros(len(job))), job.xp.arange(len(job)))

    idle = Method(
        name="idle",
        supports=Feature.GRID | COMPILED,
        least_seconds=lambda job, context: 0.0,
        plan=lambda job, context: Plan(run=run, seconds=0.0),
    )
    monkeypatch.setattr(registry, "METHODS", (idle, *registry.METHODS))
    case = Case(LINE, grid)
    with tracing() as steps:
        found = case.run(compiled)
    assert steps[0].method == "idle"
    assert_allclose(found, case.run("numpy"), rtol=1e-6, atol=1e-9)


@pytest.mark.usefixtures("with_toy_method")
def test_a_new_method_serves_bounds_with_no_code_of_its_own():
    points = np.abs(LINE)
    assert_meets_rules(points, points, 0.1, "numba", ["counting"], kernel="uniform", bounds=(0, 9))


def optional_fields(record):
    fields = dataclasses.fields(record)
    return {field.name for field in fields if field.default is not dataclasses.MISSING}


def test_every_option_is_a_feature():
    """A new field fails here until it has a feature, or is shown to be safe to overlook."""
    samples = Coordinates(PLANE)
    kernel_sum = KernelSum(samples, BandwidthMatrix(np.ones(2)), Kernel("gaussian").spec(2))
    # The first only saves a pass, and only a job with `value_columns` reads the second.
    for name in optional_fields(KernelSum) - {"known_weights", "values"}:
        changed = dataclasses.replace(kernel_sum, **{name: SCALES})
        assert features_of_sum(changed) != features_of_sum(kernel_sum)

    job = PointsJob(samples, rtol=1e-6)
    changes = {"leave_out": np.arange(N), "derivatives": (1,), "value_columns": 1}
    for name, value in changes.items():
        assert features_of_job(dataclasses.replace(job, **{name: value})) != features_of_job(job)

    boxes = BoxesJob(None, PLANE.T, rtol=1e-6, images_per_axis=1)
    with_residuals = dataclasses.replace(boxes, residuals=np.zeros((2, 2, N)))
    assert features_of_job(with_residuals) != features_of_job(boxes)

    # These only loosen the tolerance or guide the planner.
    assert optional_fields(PointsJob) - set(changes) == {"log_atol", "routing"}
    assert optional_fields(GridJob) == {"log_unit", "routing"}
    assert optional_fields(BoxesJob) - {"residuals"} == {"expected_boxes", "routing"}


@pytest.mark.parametrize(
    ("method", "case", "backend"),
    [
        ("lattice", Case(PLANE, options=EPANECHNIKOV), "numba"),
        ("lattice", Case(np.tile(PLANE, 2)), "numba"),
        ("lattice", Case(PLANE, options=(("adaptive", SCALES),)), "numba"),
        ("lattice", Case(PLANE), "numpy"),
        ("lattice", Case(LINE, KDE.cdf), "numba"),
        ("lattice", Case(PLANE, grid, EPANECHNIKOV), "numba"),
        ("adaptive lattice", Case(PLANE), "numba"),
        ("pruned tiles", Case(PLANE, options=(("rtol", 0),)), "numba"),
        ("bins", Case(PLANE, grid), "numba"),
        ("bins", Case(LINE), "numba"),
        ("scan lines", Case(PLANE, grid), "numba"),
        ("shortcut", Case(PLANE, options=EPANECHNIKOV), "numba"),
        ("in parts", Case(PLANE), "numba"),
        ("no such method", Case(PLANE), "auto"),
    ],
)
def test_a_pin_that_cannot_be_honoured_raises(method, case, backend):
    with pinned(method), pytest.raises(CannotRun, match=method):
        case.run(backend)


def test_a_pin_reaches_a_grids_nodes_and_overrides_the_shortcut():
    kde = KDE(PLANE, backend="numba")
    kde.pdf(PLANE[:3])
    with pinned("pruned tiles"), tracing() as steps:
        kde.pdf(PLANE[:3])
        kde.grid(16)
    methods = [(step.method, step.depth) for step in steps]
    assert methods == [("pruned tiles", 0), ("grid nodes", 0), ("pruned tiles", 1)]


def test_the_trace_accounts_for_every_point_once(rng):
    points = np.vstack([PLANE, 30 * rng.standard_normal((20, 2))])
    with pinned("lattice"), tracing() as steps:
        KDE(PLANE, backend="numba").logpdf(points)
    assert steps[0].method == "lattice"
    assert steps[-1].method == "all pairs"
    served = np.concatenate([step.served for step in steps])
    assert_array_equal(np.sort(served), np.arange(len(points)))


def test_threads_that_share_a_trace_do_not_nest_each_others_steps():
    kde = KDE(PLANE, backend="numpy")
    with tracing() as steps, ThreadPoolExecutor(4) as pool:
        for _ in range(8):
            pool.submit(contextvars.copy_context().run, kde.pdf, PLANE)
    assert [step.depth for step in steps] == [0] * 8


def test_a_second_stderr_builds_nothing():
    kde = KDE(PLANE, weights=SCALES, backend="numba")
    with pinned("lattice"):
        kde.stderr(PLANE)
        with tracing() as steps:
            kde.stderr(PLANE)
    assert steps
    assert not any(step.built for step in steps)
