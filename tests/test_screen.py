"""The screen: its values on hostile data, the margins that they rest on, and when it is chosen."""

import platform
import tracemalloc

import numpy as np
import pytest
from helpers import (
    assert_logs_close,
    assert_meets_rules,
    emulated,
    log_peak,
    random_matrix,
    run_python,
)
from numpy.testing import assert_allclose, assert_array_equal
from sweeps import sweep

from fastkde import KDE, Kernel
from fastkde._engine import CannotRun, pinned, tracing

D = 37  # fills no vector
RTOLS = (1e-2, 1e-4, 1e-6, 1e-9, 1e-12)


def normal(rng, count):
    return 2 * rng.standard_normal((count, D))


def binary_features(rng, count):
    return np.where(rng.random((count, D)) < 0.3, 3.0, 0.0)


def near_twins(rng, count):
    originals = 30 * rng.standard_normal((5, D))
    jitter = 10 ** rng.uniform(-9, 0, (count, 1)) * rng.standard_normal((count, D))
    return originals[rng.integers(5, size=count)] + jitter


def far_outliers(rng, count):
    rows = normal(rng, count)
    rows[:3] *= [[1e3], [1e20], [1e35]]
    rows[-2:] *= [[30], [1e5]]
    return rows


def uneven_columns(rng, count):
    return rng.standard_normal((count, D)) * np.logspace(-6, 1, D)


def beyond_float16(rng, count):
    centres = 1e6 * rng.standard_normal((3, D))
    return centres[rng.integers(3, size=count)] + rng.standard_normal((count, D))


def embeddings(rng, count, d=D):
    """A hundred clusters, near a subspace."""
    basis = rng.standard_normal((24, d)) / 24**0.5
    centres = 1.5 * rng.standard_normal((100, 24))
    latent = centres[rng.integers(100, size=count)] + rng.standard_normal((count, 24))
    return latent @ basis + 0.3 * rng.standard_normal((count, d))


KINDS = [normal, binary_features, near_twins, far_outliers, uneven_columns, beyond_float16]


def drawn(kind, rng, backend):
    """Samples and points, of which the first two are samples too."""
    n = 200 if emulated(backend) else 2100
    m = 6 if emulated(backend) else 70
    rows = kind(rng, n + m - 2)
    return rows[:n], np.vstack([rows[3:5], rows[n:]])


def wild_weights(rng, n):
    weights = 10 ** rng.uniform(-300, 300, n)
    weights[::7] = 0
    return weights


def options_for(setting, rng, n):
    """With a bandwidth of about 1."""
    if setting == "plain":
        return 1.0, {}
    if setting == "wild weights":
        return rng.uniform(0.8, 1.2, D), {"weights": wild_weights(rng, n)}
    return random_matrix(rng, D), {"weights": rng.random(n), "adaptive": rng.uniform(0.8, 1.3, n)}


def screened(function, *arguments):
    """The result, and the share of the points that the screen served itself."""
    with pinned("screen"), tracing() as steps:
        result = function(*arguments)
    return result, len(steps[0].served) / len(steps[0].given)


@pytest.mark.parametrize(
    ("kind", "setting", "dtype"),
    sweep(
        KINDS,
        ["plain", "wild weights", "adaptive"],
        ["f8", "f4"],
        quick=lambda kind, setting, dtype: dtype == "f8" and setting != "adaptive",
    ),
)
def test_hostile_data_at_every_tolerance(compiled, kind, setting, dtype, rng):
    data, points = (rows.astype(dtype) for rows in drawn(kind, rng, compiled))
    bandwidth, options = options_for(setting, rng, len(data))
    assert_meets_rules(data, points, bandwidth, compiled, ["screen"], RTOLS, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_hostile_data_are_not_passed_on(compiled, kind, rng):
    data, points = drawn(kind, rng, compiled)
    _, served = screened(KDE(data, 1.0, backend=compiled).logpdf, points)
    assert served >= (len(points) - 1) / len(points)


WIDTHS = {
    Kernel("gaussian"): 1.0,
    Kernel("gaussian", vanishing_moments=5): 1.0,
    Kernel("exponential"): 0.1,
    Kernel("exponential", vanishing_moments=3): 0.1,
    Kernel("epanechnikov"): 14.0,
    Kernel("triweight", vanishing_moments=3): 14.0,
    Kernel("triangular"): 14.0,
    Kernel("cosine"): 14.0,
    Kernel("uniform"): 14.0,
}


@pytest.mark.parametrize("kernel", WIDTHS)
@pytest.mark.parametrize("setting", ["wild weights", "adaptive"])
def test_every_radial_kernel(compiled, setting, kernel, rng):
    data, points = drawn(normal, rng, compiled)
    bandwidth, options = options_for(setting, rng, len(data))
    bandwidth = bandwidth * WIDTHS[kernel] ** bandwidth.ndim
    options["kernel"] = kernel
    assert_meets_rules(data, points, bandwidth, compiled, ["screen"], (1e-3, 1e-8), **options)
    _, served = screened(KDE(data, bandwidth, backend=compiled, **options).pdf, points)
    assert served == 1


@pytest.mark.parametrize("d", [16, 21, 40, 50, 61, 300])
def test_rows_whose_entries_all_round_the_same_way(compiled, d, rng):
    """These reach the bound on a product's error. A smaller one loses all twins but one."""
    twins = np.tile(1e4 * rng.choice([-1.0, 1.0], d), (10, 1))
    data = np.vstack([np.zeros((30, d)), twins])
    assert_meets_rules(data, twins[:1], 1.0, compiled, ["screen"])


def test_scores_that_float32_cannot_tell_apart(compiled, rng):
    """Far along a constant column, every sample counts, and every score is mostly rounding."""
    data = 0.1 * rng.standard_normal((50, D))
    data[:, 0] = 0
    points = np.zeros((12, D))
    points[:, 0] = rng.uniform(1e5, 1e6, 12)
    assert_meets_rules(data, points, 1.0, compiled, ["screen"])


@pytest.mark.parametrize("method", ["pdf", "gradient"])
def test_many_small_terms_that_add_up(compiled, method):
    """Beside one near sample is a crowd, whose terms are each under the tolerance."""
    n = 300 if emulated(compiled) else 5000
    data = np.zeros((n, D))
    data[0, 0] = 10
    points = np.zeros((24, D))
    points[:, 0] = 5 + np.linspace(1.2, 2.6, 24)
    found, _ = screened(getattr(KDE(data, 1.0, backend=compiled), method), points)
    assert_allclose(found, getattr(KDE(data, 1.0, backend="numpy"), method)(points), rtol=1e-6)


def test_points_on_the_uniform_kernel_s_edge_are_passed_on(compiled, rng):
    """There the last bit of a distance decides a whole term."""
    data = rng.integers(2, size=(200, D)).astype(float)
    kde = KDE(data, 15**0.5, kernel="uniform", backend=compiled)
    _, served = screened(kde.pdf, data[:6])
    assert served == 0


def test_clock_readings_that_float64_cannot_hold(compiled, rng):
    data = 2**60 + rng.integers(-5, 6, (200, D))
    assert_meets_rules(data, data[:6] + 1, 1.5, compiled, ["screen"])


def test_an_absolute_tolerance(compiled, rng):
    data, points = drawn(normal, rng, compiled)
    exact = KDE(data, 1.0, backend="numpy").pdf(points)
    atol = np.median(exact)
    found, _ = screened(KDE(data, 1.0, atol=atol, backend=compiled).pdf, points)
    assert_allclose(found, exact, rtol=1e-6, atol=atol)
    assert (found[2:] == 0).any() or emulated(compiled)  # so it was put to use


@pytest.mark.parametrize("kind", [normal, near_twins, far_outliers])
@pytest.mark.parametrize("setting", ["plain", "wild weights", "adaptive"])
def test_leave_one_out(compiled, setting, kind, rng):
    data = kind(rng, 30 if emulated(compiled) else 300)
    bandwidth, options = options_for(setting, rng, len(data))
    reference = KDE(data, bandwidth, backend="numpy", **options)
    found, served = screened(KDE(data, bandwidth, backend=compiled, **options).logpdf_loo)
    assert_logs_close(found, reference.logpdf_loo(), 1e-6, log_peak(reference))
    assert served > 0.8


@pytest.mark.parametrize(
    ("kind", "rtol"), sweep(KINDS, RTOLS[:-1], quick=lambda kind, rtol: rtol == 1e-6)
)
def test_derivatives_are_accurate_beside_their_terms(compiled, kind, rtol, rng):
    """Even on a sample, whose own term is nearly all of the value and none of the gradient."""
    data, points = drawn(kind, rng, compiled)
    data = data[:400]
    points = points[:4]
    weights = rng.random(len(data))
    kde = KDE(data, 1.0, weights=weights, rtol=rtol, backend=compiled)
    u = data - points[:, None]
    terms = np.exp(-(u**2).sum(axis=-1) / 2) * weights / weights.sum() / (2 * np.pi) ** (D / 2)
    cases = [
        (kde.gradient, u),
        (kde.hessian, u[..., None] * u[..., None, :] - np.eye(D)),
        (kde.log_gradient, u / terms.sum(axis=1)[:, None, None]),
    ]
    for function, polynomial in cases:
        found, served = screened(function, points)
        derivatives = terms[..., None] * polynomial.reshape(*terms.shape, -1)
        errors = abs(found.reshape(len(points), -1) - derivatives.sum(axis=1)).max(axis=1)
        assert (errors <= rtol * abs(derivatives).max(axis=-1).sum(axis=1)).all()
        assert served == 1


def test_a_gradient_that_one_near_twin_decides(compiled, rng):
    data = 5 * normal(rng, 100)
    points = data[:6] + np.logspace(-12, -2, 6)[:, None] * rng.standard_normal((6, D))
    H = random_matrix(rng, D)
    exact = KDE(data, H, backend="numpy").log_gradient(points)
    found, served = screened(KDE(data, H, backend=compiled).log_gradient, points)
    assert (abs(found - exact) <= 1e-6 * abs(exact).max(axis=1, keepdims=True)).all()
    assert 0 < served < 1


def test_whitened_rows_stay_in_float32_until_a_point_needs_more(compiled, rng):
    data, points = (20 * rows.astype("f4") for rows in drawn(normal, rng, compiled))
    points = points[1:]
    points[0] += 0.1  # near a sample, where there is no depth to excuse rounding
    H = random_matrix(rng, D)
    with tracing() as steps:
        assert_meets_rules(data, points, H, compiled, ["screen"])
    first, second = steps[-2:]
    assert ("screen", "float32") in first.built + steps[-4].built
    assert (second.method, second.served.tolist()) == ("screen", [0])


@pytest.mark.parametrize("kernel", [kernel for kernel in WIDTHS if kernel != Kernel("uniform")])
def test_other_kernels_gradients(compiled, kernel, rng):
    data, points = drawn(normal, rng, compiled)
    data = data[:400]
    H, options = options_for("adaptive", rng, len(data))
    H *= WIDTHS[kernel] ** 2
    exact = KDE(data, H, kernel=kernel, backend="numpy", **options).gradient(points)
    found, served = screened(
        KDE(data, H, kernel=kernel, backend=compiled, **options).gradient, points
    )
    assert (abs(found - exact) <= 1e-6 * abs(exact).max(axis=1, keepdims=True)).all()
    assert served >= (len(points) - 2) / len(points)  # two are on a tip


def test_the_backward_pass_is_screened(rng):
    torch = pytest.importorskip("torch")
    from fastkde.torch import logpdf

    data, points = np.split(embeddings(rng, 500), [400])
    arrays = (points, data, 0.7, rng.random(400))
    by_logs = torch.tensor(rng.standard_normal(100))

    def gradients(backend):
        tensors = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays]
        return torch.autograd.grad(logpdf(*tensors, rtol=1e-6, backend=backend), tensors, by_logs)

    with pinned("screen"), tracing() as steps:
        found = gradients("numba")
    assert {step.method for step in steps} == {"screen"}
    assert sum(len(step.served) == len(data) for step in steps) == 2  # one for each sign
    for ours, exact in zip(found, gradients("numpy"), strict=True):
        assert_allclose(ours, exact, rtol=0, atol=1e-6 * float(exact.abs().max()))


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["mlcv", "lscv"])
def test_cross_validation_is_screened(rule, rng):
    with tracing() as steps:
        KDE(embeddings(rng, 5000, d=128), rule, form="scalar", backend="numba")
    assert sum(step.method == "screen" for step in steps) > len(steps) / 2


def test_more_samples_and_points_than_one_task_takes(compiled, rng):
    d = 16 if compiled == "cupy" else 400
    n = 33_000 if compiled == "cupy" else 6000
    data = 3 * rng.standard_normal((n, d))
    points = data[-270:] + rng.standard_normal((270, d)) if emulated(compiled) else data[-600:] + 1
    found, _ = screened(KDE(data, 0.3, backend=compiled).logpdf, points)
    exact = KDE(data, 0.3, backend="numpy").logpdf(points[::89])
    assert_allclose(found[::89], exact, rtol=0, atol=1e-6)


def test_the_bits_do_not_depend_on_the_threads(rng):
    data = normal(rng, 2100)
    results = []
    for threads in (1, 2, 5):
        kde = KDE(data, 1.0, backend="numba", threads=threads)
        with pinned("screen"):
            results.append(np.column_stack([kde.logpdf_loo(), kde.log_gradient(data + 1)]))
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


def test_memory_does_not_grow_with_the_pairs(rng):
    data = rng.standard_normal((6000, 64))
    kde = KDE(data, 0.3, backend="numba", threads=2)
    with pinned("screen"):
        kde.logpdf(data[:10])
        tracemalloc.start()
        kde.logpdf_loo()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 2 * data.nbytes


@pytest.mark.parametrize(
    "options",
    [{"rtol": 0}, {"kernel": Kernel("exponential", product=True)}, {"backend": "numpy"}],
    ids=str,
)
def test_what_it_refuses(options, rng):
    data = normal(rng, 50)
    with pinned("screen"), pytest.raises(CannotRun, match="screen"):
        KDE(data, 1.0, **{"backend": "numba"} | options).pdf(data)


def estimates(data, points, bandwidth):
    """The methods that the planner considered, with their times, best first."""
    reason = KDE(data, bandwidth, backend="numba").explain(points).reason
    entries = reason.partition("estimated ")[2].split(", ")
    return {name: float(time) for name, time, _unit in (each.rsplit(" ", 2) for each in entries)}


def test_the_planner_screens_embeddings_unless_the_kernel_is_wide(rng):
    rows = embeddings(rng, 24_000, d=300)
    data, points = np.split(rows, [20_000])
    assert next(iter(estimates(data, points, 1.0))) == "screen"
    assert next(iter(estimates(data / 30, points / 30, 1.0))) == "all pairs"


def test_a_tree_is_not_expected_to_prune_embeddings(rng):
    """Their clusters are far apart, but boxes in 300 dimensions overlap all the same."""
    data, points = np.split(embeddings(rng, 24_000, d=300), [20_000])
    with pinned("pruned tiles"):
        pruned = estimates(data, points, 1.0)["pruned tiles"]
    assert pruned > estimates(data, points, 1.0)["all pairs"]


def test_one_outlier_costs_nothing(rng):
    data, points = np.split(rng.standard_normal((24_000, 128)), [20_000])
    usual = estimates(data, points, 0.8)["screen"]
    data[::100] *= 1e8  # so many that the planner's subsample has some
    assert estimates(data, points, 0.8)["screen"] < 1.1 * usual


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 CPUs")
@pytest.mark.parametrize("cpu", ["haswell", "x86-64"])
def test_cpus_with_narrower_vectors(cpu, tmp_path):
    if cpu == "haswell" and not np._core._multiarray_umath.__cpu_features__["AVX2"]:
        pytest.skip("this CPU lacks AVX2")
    code = """
        import numpy as np
        from fastkde import KDE
        from fastkde._backends.cpu.registers import WIDE
        from fastkde._engine import pinned

        data, points = np.split(np.random.default_rng(0).standard_normal((2100, 19)), [2000])
        with pinned("screen"):
            found = KDE(data, 0.3, backend="numba").log_gradient(points)
        print(WIDE, abs(found - KDE(data, 0.3, backend="numpy").log_gradient(points)).max())
    """
    settings = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    is_wide, error = run_python(code, **settings).split()
    assert is_wide == "False"
    assert float(error) < 1e-6
