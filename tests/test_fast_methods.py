"""Pruned tiles and the three lattices, at every tolerance, on data chosen to break them.

The table in docs/accuracy.md cites these tests by name.
"""

from typing import NamedTuple

import numpy as np
import pytest
from helpers import assert_meets_rules, emulated, methods_for, random_matrix
from lattice_helpers import logpdf_without

from fastkde import KDE, Kernel
from fastkde._engine import CannotRun, pinned, tracing
from fastkde._methods.lattice import certificate
from fastkde._methods.lattice.filters import cell_size_at

RTOLS = [1e-2, 1e-4, 1e-6, 1e-9, 1e-12]
HOSTILE = [
    "heavy tails",
    "tight clusters",
    "hard edges",
    "duplicates",
    "on nodes",
    "wild weights",
    "thin H",
    "tiny bandwidth",
    "huge bandwidth",
    "far outside",
]


class Case(NamedTuple):
    data: np.ndarray
    points: np.ndarray
    bandwidth: float | np.ndarray
    weights: np.ndarray | None = None


def hostile(name, rng, n, m, d):
    normal = rng.standard_normal((n, d))
    box = rng.uniform(-6, 6, (m, d))
    match name:
        case "heavy tails":
            return Case(rng.standard_cauchy((n, d)), rng.standard_cauchy((m, d)), 0.8)
        case "tight clusters":
            centres = rng.uniform(-5, 5, (6, d))[rng.integers(6, size=n)]
            spreads = 10.0 ** rng.integers(-6, 0, (n, 1))
            return Case(centres + normal * spreads, box, 0.4)
        case "hard edges":
            return Case(rng.uniform(-1, 1, (n, d)), box, 0.3)
        case "duplicates":
            return Case(np.round(normal), np.round(box), 0.3)
        case "on nodes":
            cell_sizes = np.array([cell_size_at(level) for level in rng.integers(0, 24, m)])
            return Case(np.zeros((n, d)), np.round(4 * box) * cell_sizes[:, None], 1.0)
        case "wild weights":
            return Case(2 * normal, box, 0.5, weights=np.exp(60 * rng.standard_normal(n)))
        case "thin H":
            H = np.full((d, d), 0.999999) + 1e-6 * np.eye(d)
            root = np.linalg.cholesky(H).T
            return Case(2 * normal @ root, box @ root, H / 4)
        case "tiny bandwidth":
            return Case(normal[:30], normal[np.arange(m) % 30] + 1e-4 * box, 1e-4)
        case "huge bandwidth":
            return Case(normal, 1e4 * box, 1e4)
        case "far outside":
            points = box * 10.0 ** rng.uniform(0, 4, (m, 1))
            return Case(normal, points, random_matrix(rng, d, 0.5))


def swept(*values, quick):
    """One case of a sweep, which is left to `make test-slow` unless it is quick."""
    return pytest.param(*values, marks=() if quick else pytest.mark.slow)


def turns_of(method, steps):
    return [step for step in steps if step.method == method]


def assert_serves_within_rules(method, hard_case, backend, rtols, **options):
    """The method must run at every tolerance, and must not leave all the points to others."""
    data, points, bandwidth, weights = hard_case
    with tracing() as steps:
        assert_meets_rules(
            data, points, bandwidth, backend, [method], rtols, weights=weights, **options
        )
    turns = turns_of(method, steps)
    assert len(turns) >= len(rtols)
    if backend == "numba":  # other speeds give other patches, which may miss every point
        assert any(len(step.served) for step in turns)


# The rules, end to end


@pytest.mark.parametrize(
    ("method", "d", "name"),
    [
        swept(method, d, name, quick=d == 2 or (method, name) == ("lattice", "on nodes"))
        for method in ("pruned tiles", "lattice")
        for d in (1, 2, 3)
        for name in HOSTILE
    ],
)
def test_no_value_breaks_the_rule(compiled, method, d, name, rng):
    n, m = (200, 70) if emulated(compiled) else (3000, 400)
    # Where whitening is ill-conditioned, the reference itself is good to about 1e-12 only.
    rtols = RTOLS[:-1] if name == "thin H" else RTOLS
    if method == "lattice":
        has_many_patches = name in ("heavy tails", "tiny bandwidth", "far outside")
        if emulated(compiled) and d == 3 and has_many_patches:
            pytest.skip("too large to emulate")
        # Finer lattices take too long.
        affordable = {1: 5, 2: 3, 3: 1} if emulated(compiled) else {1: 5, 2: 5, 3: 3}
        rtols = rtols[: affordable[d]]
    assert_serves_within_rules(method, hostile(name, rng, n, m, d), compiled, rtols)


OTHER_KERNELS = [
    Kernel("exponential"),
    Kernel("exponential", product=True),
    Kernel("epanechnikov"),
    Kernel("gaussian", vanishing_moments=3),
    Kernel("gaussian", product=True, vanishing_moments=7),
]


@pytest.mark.parametrize(
    ("kernel", "method", "name"),
    [
        swept(kernel, method, name, quick=name in ("tight clusters", "wild weights"))
        for kernel in OTHER_KERNELS
        for method in methods_for(2, kernel)
        if method != "all pairs"
        for name in HOSTILE
    ],
)
def test_other_kernels(compiled, kernel, method, name, rng):
    if emulated(compiled) and method != "pruned tiles":
        pytest.skip("too large to emulate")
    n, m = (200, 70) if emulated(compiled) else (2000, 200)
    hard_case = hostile(name, rng, n, m, 2)
    assert_serves_within_rules(method, hard_case, compiled, [1e-2, 1e-7], kernel=kernel)


@pytest.mark.parametrize(
    ("d", "name"),
    [
        swept(d, name, quick=d == 2 and name != "thin H")
        for d in (1, 2)
        for name in HOSTILE
        if (d, name) != (2, "tiny bandwidth")  # so few samples, so far apart, form no group
    ],
)
def test_samples_with_bandwidths_of_their_own(compiled, d, name, rng):
    if emulated(compiled) and d > 1:
        pytest.skip("too large to emulate")
    n, m = (200, 70) if emulated(compiled) else (2000, 300)
    hard_case = hostile(name, rng, n, m, d)
    scales = np.exp(rng.normal(0, 0.4, len(hard_case.data)))
    rtols = [1e-2] if emulated(compiled) else [1e-2, 1e-7]
    if (d, name) == (2, "thin H"):
        rtols = [1e-2]  # rounding allows no patch at the other
        data, points, bandwidth, _ = hard_case
        assert_meets_rules(data, points, bandwidth, compiled, rtols=[1e-7], adaptive=scales)
    assert_serves_within_rules("adaptive lattice", hard_case, compiled, rtols, adaptive=scales)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("lattice", {"kernel": "epanechnikov"}),
        ("lattice", {"rtol": 1e-12}),
        ("adaptive lattice", {"adaptive": np.linspace(1, 2, 300), "rtol": 1e-12}),
        ("adaptive lattice", {}),
        ("exponential lattice", {"kernel": Kernel("exponential", product=True)}),
    ],
)
def test_a_lattice_refuses_a_kernel_or_tolerance_that_is_beyond_it(method, options, rng):
    data, points, thin_H, _ = hostile("thin H", rng, 300, 10, 2)
    kde = KDE(data, thin_H, backend="numba", **options)
    with pinned(method), pytest.raises(CannotRun, match=method):
        kde.pdf(points)


@pytest.mark.parametrize(("method", "ample_atol"), [("pruned tiles", 1e-9), ("lattice", 1e-3)])
def test_atol_skips_far_tails_and_nothing_else(compiled, method, ample_atol, rng):
    data = rng.standard_normal(2000)
    points = np.linspace(-12, 12, 500)
    exact = KDE(data, "scott", backend="numpy").pdf(points)
    found = {}
    for atol in (1e-9, 1e-3):
        with pinned(method):
            found[atol] = KDE(data, "scott", backend=compiled, atol=atol).pdf(points)
        assert (abs(found[atol] - exact) <= 1e-6 * exact + atol).all()
        assert found[atol].min() >= 0
    assert found[ample_atol][0] == 0 < exact[0]


def test_values_break_the_rule_without_the_certificate(compiled, rng, monkeypatch):
    data, points, bandwidth, _ = hostile("hard edges", rng, 300, 300, 1)
    assert_meets_rules(data, 2 * points, bandwidth, compiled, ["lattice"], [1e-9])

    monkeypatch.setattr(certificate, "tolerance_on_values", lambda _: (1.0, np.inf))
    with pytest.raises(AssertionError, match="times the tolerance"):
        assert_meets_rules(data, 2 * points, bandwidth, compiled, ["lattice"], [1e-9])


# What runs, left to the planner


@pytest.mark.parametrize("spoil", ["nothing", "outlier", "far clusters", "heavy tails"])
def test_the_lattice_keeps_nearly_all_points(spoil, rng):
    shape = (400_000, 2)
    both = rng.standard_t(2, shape) if spoil == "heavy tails" else rng.standard_normal(shape)
    if spoil == "outlier":
        both[[0, -1]] = [[1e15, -1e12], [-1e9, 3.0]]
    if spoil == "far clusters":
        both += rng.uniform(-1e11, 1e11, (5, 2))[rng.integers(5, size=len(both))]
    data, points = np.split(both, 2)
    kde = KDE(data, 0.2, backend="numba")
    assert kde.explain(points).method == "lattice"
    with tracing() as steps:
        kde.pdf(points)
    assert sum(len(step.served) for step in turns_of("lattice", steps)) > 0.98 * len(points)
    assert kde.verify(points) <= 1e-6


def test_a_second_finer_lattice_takes_the_points_that_the_first_leaves(rng):
    data = rng.uniform(-1, 1, (100_000, 2))
    points = rng.uniform(-2.2, 2.2, (100_000, 2))  # many are several bandwidths from any sample
    with tracing() as steps:
        found = KDE(data, 0.2, backend="numba").pdf(points)
    first, second = turns_of("lattice", steps)
    np.testing.assert_array_equal(second.given, first.uncertified)
    assert len(second.served) > 0.5 * len(second.given) > 1000
    checked = second.served[:40]
    exact = KDE(data, 0.2, backend="numpy").pdf(points[checked])
    np.testing.assert_allclose(found[checked], exact, rtol=1e-6)


@pytest.mark.parametrize("d", [swept(1, quick=False), 2])
def test_width_groups_keep_nearly_all_points(d, rng):
    data, points = rng.standard_t(5, (2, 100_000, d))
    # Abramson's law, from the true density.
    scales = np.prod(1 + data**2 / 5, axis=1) ** 1.5
    scales = np.minimum(scales / np.exp(np.log(scales).mean()), 300)
    data[0] = 1e12
    kde = KDE(data, 0.1, adaptive=scales, backend="numba")
    with tracing() as steps:
        kde.pdf(points)
    grouped, ungrouped = steps[:2]
    assert grouped.method == "adaptive lattice"
    assert len(grouped.served) > 0.99 * len(points)
    assert ungrouped.depth == 1
    assert kde.verify(points) <= 1e-6

    from_the_middle_out = np.argsort(abs(data).sum(axis=1))
    chosen = from_the_middle_out[[0, 50_000, -30, -3, -2]]
    exact = [logpdf_without(index, data, 0.1, adaptive=scales) for index in chosen]
    np.testing.assert_allclose(kde.logpdf_loo()[chosen], exact, rtol=0, atol=1e-6)


def test_a_large_exponential_job_goes_by_gaussians(rng):
    data, points = rng.standard_t(4, (2, 100_000))
    points[:3] = [1e3, data.max(), data.min() - 2]
    weights = rng.random(len(data))
    kde = KDE(data, kernel="exponential", weights=weights, backend="numba")
    reference = KDE(data, kernel="exponential", weights=weights, backend="numpy")
    assert kde.explain(points).method == "lattice"
    with tracing() as steps:
        found = kde.logpdf(points)
    mixture, widest_gaussian = steps[:2]
    assert mixture.method == "exponential lattice"
    assert widest_gaussian.method == "lattice"
    assert len(mixture.served) > 0.99 * len(points)
    assert 0 in mixture.uncertified  # it is beyond the cutoff
    np.testing.assert_allclose(found[:40], reference.logpdf(points[:40]), rtol=0, atol=1e-6)

    chosen = [0, data.argmax(), data.argmin()]
    exact = [
        logpdf_without(index, data, kde.H, kernel="exponential", weights=weights)
        for index in chosen
    ]
    np.testing.assert_allclose(kde.logpdf_loo()[chosen], exact, rtol=0, atol=2e-6)


def test_a_second_call_reuses_the_lattice(rng):
    """Even for other points, if they are about as many."""
    kde = KDE(rng.standard_normal((50_000, 2)), backend="numba")
    kde.pdf(rng.uniform(-1, 1, (20_000, 2)))
    points = rng.uniform(-1, 1, (21_000, 2))
    with tracing() as steps:
        kde.pdf(points)
    assert [(step.method, step.built) for step in steps] == [("lattice", [])]
    assert kde.verify(points) <= 1e-6


@pytest.mark.parametrize("method", ["lattice", "adaptive lattice", "exponential lattice"])
def test_a_second_call_builds_nothing(method, rng):
    """Nor do the steps that help it: a finer lattice, the ungrouped samples, or the components."""
    data = rng.uniform(-1, 1, (50_000, 2))
    points = rng.uniform(-1.1, 1.1, (50_000, 2))
    options = {}
    if method == "lattice":
        points *= 2
    elif method == "adaptive lattice":
        data[:100] = rng.uniform(-1e9, 1e9, (100, 2))
        options["adaptive"] = np.append(np.full(100, 5.0), rng.uniform(1, 3, len(data) - 100))
    else:
        options["kernel"] = "exponential"
    kde = KDE(data, 0.2, backend="numba", **options)

    with pinned(method), tracing() as first:
        first_values = kde.pdf(points)
    with pinned(method), tracing() as second:
        second_values = kde.pdf(points)
    own_turn, first_helper = first[:2]
    assert own_turn.method == method
    assert own_turn.built
    assert first_helper.built
    assert first_helper.depth == (0 if method == "lattice" else 1)
    assert [(step.method, step.built) for step in second] == [(step.method, []) for step in first]
    np.testing.assert_array_equal(second_values, first_values)


def test_a_series_of_shrinking_jobs_shares_one_lattice(rng):
    kde = KDE(rng.standard_normal((40_000, 2)), 0.1, backend="numba")
    with tracing() as steps:
        kde.modes()
    turns = turns_of("lattice", steps)
    assert len(turns[0].given) > 16 * min(len(step.given) for step in turns)
    assert sum(len(step.built) for step in turns) <= 2


@pytest.mark.parametrize("d", [1, 2])
def test_a_generous_atol_spares_every_far_point(d, rng):
    data = rng.uniform(-1, 1, (20_000, d))
    points = rng.uniform(-9, 9, (20_000, d))
    with pinned("lattice"), tracing() as steps:
        found = KDE(data, 0.1, atol=1e-6, backend="numba").pdf(points)
    assert not len(steps[0].uncertified)
    exact = KDE(data, 0.1, backend="numpy").pdf(points[:300])
    np.testing.assert_allclose(found[:300], exact, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("d", "n", "bandwidth", "options"),
    [
        swept(1, 20_000, 1.5e-6, {}, quick=False),
        (2, 20_000, 0.002, {}),
        (2, 600_000, 0.01, {}),
        (3, 20_000, 0.03, {}),
        (2, 20_000, 0.0012, {"adaptive": np.linspace(1, 1.1, 20_000), "rtol": 1e-2}),
    ],
)
def test_samples_sorted_into_tiles_give_the_same_bits_on_any_threads(d, n, bandwidth, options, rng):
    data = rng.random((n, d))
    weights = rng.random(n)
    method = "adaptive lattice" if options else "lattice"
    with pinned(method):
        alone, shared = (
            KDE(data, bandwidth, weights=weights, backend="numba", threads=threads, **options)
            for threads in (1, 7)
        )
        found = alone.logpdf_loo()
        np.testing.assert_array_equal(shared.logpdf_loo(), found)
    per_sample = {"weights": weights} | {key: options[key] for key in options.keys() - {"rtol"}}
    exact = [logpdf_without(index, data, bandwidth, **per_sample) for index in range(5)]
    np.testing.assert_allclose(found[:5], exact, rtol=0, atol=options.get("rtol", 1e-6))
