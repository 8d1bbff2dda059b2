"""Pruned tiles and the lattice, at every tolerance, on data chosen to break them."""

import numpy as np
import pytest
from helpers import assert_meets_rules, emulated, random_matrix

from fastkde import KDE, Kernel
from fastkde._backends.cpu import NumbaBackend
from fastkde._engine import pinned, solver
from fastkde._methods.lattice import adaptive, bands, exponential, fields, filters
from fastkde._methods.lattice.patches import LayoutKey
from fastkde._methods.workspace import Workspace
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_sum import KernelSum

RTOLS = [1e-2, 1e-4, 1e-6, 1e-9, 1e-12]


def hostile(name, rng, n, m, d):
    """(data, points, bandwidth, weights)."""
    normal, box = rng.standard_normal((n, d)), rng.uniform(-6, 6, (m, d))
    match name:
        case "heavy tails":
            return rng.standard_cauchy((n, d)), rng.standard_cauchy((m, d)), 0.8, None
        case "tight clusters":
            centres = rng.uniform(-5, 5, (6, d))
            return (
                centres[rng.integers(6, size=n)] + normal * 10.0 ** rng.integers(-6, 0, (n, 1)),
                box,
                0.4,
                None,
            )
        case "hard edges":
            return rng.uniform(-1, 1, (n, d)), box, 0.3, None
        case "duplicates":
            return np.round(normal), np.round(box), 0.3, None
        case "on nodes":
            steps = [filters.step_at(level) for level in rng.integers(0, 24, m)]
            return np.zeros((n, d)), np.round(4 * box) * np.array(steps)[:, None], 1.0, None
        case "wild weights":
            return 2 * normal, box, 0.5, np.exp(60 * rng.standard_normal(n))
        case "thin H":
            H = np.full((d, d), 0.999999) + 1e-6 * np.eye(d)
            return 2 * normal @ np.linalg.cholesky(H).T, box @ np.linalg.cholesky(H).T, H / 4, None
        case "tiny bandwidth":
            return normal[:30], normal[np.arange(m) % 30] + 1e-4 * box, 1e-4, None
        case "huge bandwidth":
            return normal, 1e4 * box, 1e4, None
        case "far outside":
            return normal, box * 10.0 ** rng.uniform(0, 4, (m, 1)), random_matrix(rng, d, 0.5), None


HOSTILE = [
    "heavy tails",
    "tight clusters",
    "hard edges",
    "duplicates",
    "on nodes",
    "wild weights",
    "thin H",
]
HOSTILE += ["tiny bandwidth", "huge bandwidth", "far outside"]


@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.parametrize("d", [1, 2, 3])
def test_no_value_breaks_the_rule(compiled, d, name, rng):
    data, points, bandwidth, weights = hostile(
        name, rng, *((200, 70) if emulated(compiled) else (3000, 400)), d
    )
    # Where whitening is ill-conditioned, the reference itself is good to about 1e-12 only.
    rtols = RTOLS[:-1] if name == "thin H" else RTOLS
    assert_meets_rules(data, points, bandwidth, compiled, ["pruned tiles"], rtols, weights=weights)
    if emulated(compiled) and d == 3 and name in ("heavy tails", "tiny bandwidth", "far outside"):
        return  # their many lattices take minutes to emulate
    rtols = rtols[
        : ((5, 3, 1) if emulated(compiled) else (5, 5, 3))[d - 1]
    ]  # finer lattices take too long
    assert_meets_rules(data, points, bandwidth, compiled, ["lattice"], rtols, weights=weights)


@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.parametrize(
    "kernel",
    [
        Kernel("exponential"),
        Kernel("exponential", True),
        Kernel("epanechnikov"),
        Kernel("gaussian", False, 3),
        Kernel("gaussian", True, 7),
    ],
)
def test_other_kernels(compiled, kernel, name, rng):
    data, points, bandwidth, weights = hostile(
        name, rng, *((200, 70) if emulated(compiled) else (2000, 200)), 2
    )
    methods = ["pruned tiles"] if emulated(compiled) else ["pruned tiles", "lattice"]
    assert_meets_rules(
        data, points, bandwidth, compiled, methods, [1e-2, 1e-7], kernel=kernel, weights=weights
    )


@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.parametrize("d", [1, 2])
def test_samples_with_bandwidths_of_their_own(compiled, d, name, rng):
    if emulated(compiled) and d > 1:
        pytest.skip("too large to emulate")
    data, points, bandwidth, weights = hostile(
        name, rng, *((200, 70) if emulated(compiled) else (2000, 300)), d
    )
    factors, rtols = (
        np.exp(rng.normal(0, 0.4, len(data))),
        [1e-2] if emulated(compiled) else [1e-2, 1e-7],
    )
    assert_meets_rules(
        data, points, bandwidth, compiled, ["lattice"], rtols, weights=weights, adaptive=factors
    )


@pytest.mark.parametrize("octaves", [0.25, 1])
@pytest.mark.parametrize("d", [1, 2, 3])
def test_a_band_s_bound_holds_for_one_sample(d, octaves, rng):
    # The other two samples only set the band's range of widths.
    data, points = (
        rng.uniform(-1, 1, (3, d)),
        rng.standard_normal((2000, d)) * rng.uniform(0, 6, (2000, 1)),
    )
    factors = 2 ** (min(octaves, 1 / (1 + (d == 3))) * np.array([0, 0.999, rng.random()]))
    mixture = KernelSum(
        Coordinates(data),
        BandwidthMatrix(np.ones(d)),
        Kernel("gaussian").spec(d),
        np.array([-99, -99, 0.0]),
        factors,
    )
    backend, demand = (
        NumbaBackend(1),
        LayoutKey(filters.separable(mixture.kernel, d, ()), 1e-3, 10**6, None, False, True),
    )
    (band,) = bands.band_samples(mixture, demand, backend).bands
    values, spare = np.zeros((2, len(points)))
    field = adaptive._field(Workspace(mixture, backend, False), band)
    backend.gather(points, field, 0.0, spare, values, np.empty(len(points), bool))
    errors = abs(values - np.exp(-np.square((points - data[2]) / factors[2]).sum(axis=1) / 2))
    assert 1e-3 < (errors / -spare).max() <= 1


@pytest.mark.parametrize("d", [1, 2])
def test_bands_keep_nearly_all_points(d, rng, monkeypatch):
    data, points = rng.standard_t(5, (2, 100_000, d))
    data[0] = 1e12
    kde, flagged, original = KDE(data, 0.1, adaptive=True, backend="numba"), [], solver.banded_sum
    monkeypatch.setattr(
        runner, "banded_sum", lambda *given: flagged.append(found := original(*given)) or found
    )
    assert kde.verify(points) <= 1e-6
    assert len(flagged[0][1]) < 0.01 * len(points)
    chosen = np.argsort(abs(data).sum(axis=1))[[0, 50_000, -30, -3, -2]]
    factors = kde._estimate.local_scales
    rests = (
        KDE(np.delete(data, i, 0), 0.1, adaptive=np.delete(factors, i), backend="numpy")
        for i in chosen
    )
    exact = [rest.logpdf(data[[i]]).item() for rest, i in zip(rests, chosen, strict=True)]
    np.testing.assert_allclose(kde.logpdf_loo()[chosen], exact, rtol=0, atol=1e-6)


@pytest.mark.parametrize("rtol", [1e-2, 1e-6, 1e-8])
@pytest.mark.parametrize("radius", [1 / 32, 0.5, 2.0])
def test_layers_add_up_to_the_exponential(radius, rtol, rng):
    found, r = (
        exponential._layers(radius, rtol, 35),
        np.append(rng.uniform(0, 80, 20_000), rng.uniform(0, radius, 9000)),
    )
    total = (
        found.tip.at(r / radius).value()
        + np.exp(-np.square(r[:, None] / found.widths) / 2) @ found.heights
    )
    assert (abs(total * np.exp(r) - 1)[r <= 35] <= rtol / 4).all()
    assert total[r > 35].max() <= 2 * np.exp(-35)


def test_a_large_exponential_job_goes_by_layers(rng):
    data, points = rng.standard_t(4, (2, 100_000))
    points[:3], weights = [1e3, data.max(), data.min() - 2], rng.random(len(data))
    kde, reference = (
        KDE(data, kernel="exponential", weights=weights, backend=name)
        for name in ("numba", "numpy")
    )
    assert kde.explain(points).method == "lattice"
    np.testing.assert_allclose(
        kde.logpdf(points)[:40], reference.logpdf(points[:40]), rtol=0, atol=1e-6
    )
    chosen = [0, data.argmax(), data.argmin()]
    rests = (
        KDE(np.delete(data, i), kde.H, kernel="exponential", weights=np.delete(weights, i))
        for i in chosen
    )
    exact = [rest.logpdf(data[i]) for rest, i in zip(rests, chosen, strict=True)]
    np.testing.assert_allclose(kde.logpdf_loo()[chosen], exact, rtol=0, atol=2e-6)


def test_values_break_the_rule_without_the_certificate(compiled, rng, monkeypatch):
    data, points, bandwidth, _ = hostile("hard edges", rng, 300, 300, 1)
    assert_meets_rules(data, points / 2, bandwidth, compiled, ["lattice"], [1e-9])
    monkeypatch.setattr(fields, "error_bounds", lambda covers, *_: (0 * covers.max(), 0 * covers))
    with pytest.raises(AssertionError, match="times the tolerance"):
        assert_meets_rules(data, 2 * points, bandwidth, compiled, ["lattice"], [1e-9])


@pytest.mark.parametrize("level", [0, 5, 12, 20])
@pytest.mark.parametrize(("moments", "orders"), [(1, ()), (7, ()), (1, (1,)), (1, (6,))])
def test_filters_bound_one_term_between_their_tabulated_positions(moments, orders, level, rng):
    channels = filters.separable(Kernel("gaussian", vanishing_moments=moments).spec(1), 1, orders)
    design = filters.design(channels, level, 1e-6, 10)
    ((factor, (taps, cover, floor)),), half = (
        design.filters.items(),
        round(design.reach / design.step),
    )
    sample, point = rng.uniform(-half - 9, half + 9, 40_000), rng.uniform(0, 2, 40_000)

    def stencil(position):
        weights = np.vander(position % 1, 8, increasing=True) @ filters.spline_polynomials()
        return np.floor(position).astype(int)[:, None] + np.arange(8), weights

    def tap(values, offsets):
        return np.pad(values, 40)[offsets + len(values) // 2 + 40]

    (a, spread), (b, read) = stencil(sample), stencil(point)
    computed = np.einsum("ka,kab,kb->k", spread, tap(taps, a[:, :, None] - b[:, None, :]), read)
    u = (sample - point) * design.step
    exact = np.polynomial.hermite_e.hermeval(-u, factor) * np.exp(-u * u / 2)
    covered, floored = ((spread * tap(some, a - 4)).sum(axis=1) for some in (cover, floor))
    assert (abs(computed - exact) <= (design.relative + 1e-13) * covered + design.absolute).all()
    assert (floored <= 1.01 * abs(exact)).all()


def sent_to_direct_sums(monkeypatch, kde, points):
    counts, original = [], solver.direct_sum
    monkeypatch.setattr(
        runner, "direct_sum", lambda *given: counts.append(len(given[1])) or original(*given)
    )
    assert kde.explain(points).method == "lattice"
    assert kde.verify(points) <= 1e-6
    return sum(counts)


@pytest.mark.parametrize("spoil", ["nothing", "outlier", "far clusters", "heavy tails"])
def test_the_lattice_keeps_nearly_all_points(spoil, rng, monkeypatch):
    both = (
        rng.standard_t(2, (400_000, 2))
        if spoil == "heavy tails"
        else rng.standard_normal((400_000, 2))
    )
    if spoil == "outlier":
        both[[0, -1]] = [[1e15, -1e12], [-1e9, 3.0]]
    if spoil == "far clusters":
        both += rng.uniform(-1e11, 1e11, (5, 2))[rng.integers(5, size=len(both))]
    data, points = np.split(both, 2)
    assert sent_to_direct_sums(monkeypatch, KDE(data, 0.2, backend="numba"), points) < 0.02 * len(
        points
    )


def test_a_second_call_reuses_the_lattice(rng, monkeypatch):
    kde = KDE(rng.standard_normal((50_000, 2)), backend="numba")
    kde.pdf(rng.uniform(-1, 1, (20_000, 2)))
    monkeypatch.setattr(evaluate, "spread", None)
    assert kde.verify(rng.uniform(-1, 1, (21_000, 2))) <= 1e-6


@pytest.mark.parametrize("method", ["pruned tiles", "lattice"])
def test_atol_skips_far_tails_and_nothing_else(compiled, method, rng):
    data, points = rng.standard_normal(2000), np.linspace(-12, 12, 500)
    exact = KDE(data, backend="numpy").pdf(points)
    with pinned(method):
        found = KDE(data, backend=compiled, atol=1e-9).pdf(points)
    assert (abs(found - exact) <= 1e-6 * exact + 1e-9).all()
    assert found.min() >= 0
    assert found[0] == 0 < exact[0] or method == "lattice"
