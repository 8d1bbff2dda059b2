"""`regress`: its accuracy under each option, and what it takes and refuses."""

import pickle

import naive
import numpy as np
import pandas as pd
import pytest
from helpers import (
    DEFAULT_RTOL,
    DIRECT,
    EXACT_RTOL,
    FLOAT32_RTOL,
    emulated,
    needs_gpu,
    random_matrix,
)
from scipy.special import softmax

from fastkde import KDE, Kernel
from fastkde._engine import pinned, tracing
from fastkde._util import cuda
from fastkde._util.arrays import to_host

slow = pytest.mark.slow


def columns_for(rng, n):
    """Of both signs, one-hot, tiny and negative, and huge."""
    signed = rng.standard_normal(n)
    return np.column_stack([signed, signed > 1, -1e-200 * rng.random(n), 1e300 * np.sign(signed)])


def weighted_means(terms, values):
    with np.errstate(invalid="ignore"):
        return (terms / terms.sum(axis=1, keepdims=True)) @ values


def gaussian_means(data, points, H, values, weights=1.0):
    """In log space, and so at any depth that float64 resolves."""
    whitening = np.linalg.inv(np.linalg.cholesky(H))
    u = (data.astype(float) - points[:, None]) @ whitening.T
    return softmax(np.log(weights) - (u * u).sum(axis=-1) / 2, axis=1) @ values


def assert_within(found, exact, values, rtol=DEFAULT_RTOL):
    assert found.shape == exact.shape
    np.testing.assert_array_equal(np.isnan(found), np.isnan(exact))
    errors = abs(found - exact) / abs(values).max(axis=0)
    assert np.nanmax(errors) <= rtol


def served_by(method, kde, values, points):
    """Checks that the method served most of the points itself."""
    with pinned(method), tracing() as steps:
        found = kde.regress(values, points)
    assert sum(len(step.served) for step in steps if step.method == method) > len(points) / 2
    return found


def direct_methods(backend):
    return ["reference"] if backend == "numpy" else DIRECT


@pytest.mark.parametrize(
    ("name", "product"),
    [
        ("gaussian", False),
        *(pytest.param(name, False, marks=slow) for name in list(naive.PROFILES)[1:]),
        *(pytest.param(name, True, marks=slow) for name in ("biweight", "exponential")),
    ],
)
def test_every_kernel_with_weights(name, product, backend, rng):
    data = rng.standard_normal((700, 3))
    points = 1.5 * rng.standard_normal((70, 3))
    weights = (rng.random(700) - 0.1).clip(0)
    values = columns_for(rng, 700)
    H = random_matrix(rng, 3, 0.7)
    exact = weighted_means(weights * naive.terms(data, points, H, name, product), values)
    assert np.isnan(exact).any() == (name in naive.COMPACT)
    kde = KDE(data, H, kernel=Kernel(name, product), weights=weights, backend=backend)
    for method in direct_methods(backend):
        assert_within(served_by(method, kde, values, points), exact, values)


@pytest.mark.parametrize(
    ("d", "columns", "dtype", "rtol"),
    [
        (8, 17, "f8", DEFAULT_RTOL),
        pytest.param(8, 16, "f4", FLOAT32_RTOL, marks=slow),
        pytest.param(4, 3, "f8", DEFAULT_RTOL, marks=slow),
        pytest.param(1, 1, "f4", FLOAT32_RTOL, marks=slow),
        pytest.param(5, 2, "f8", 1e-12, marks=slow),
        pytest.param(12, 40, "f8", DEFAULT_RTOL, marks=slow),
        pytest.param(20, 9, "f4", FLOAT32_RTOL, marks=slow),
        pytest.param(20, 1, "f8", DEFAULT_RTOL, marks=slow),
    ],
)
def test_the_gaussian_in_every_loop(d, columns, dtype, rtol, compiled, rng):
    n = 1500 if emulated(compiled) else 6001
    data = rng.standard_normal((n, d)).astype(dtype)
    points = rng.standard_normal((70, d)).astype(dtype)
    values = np.sign(rng.standard_normal((n, columns)))
    h = 0.3 * d**0.3
    exact = gaussian_means(data, points, h * h * np.eye(d), values)
    kde = KDE(data, h, rtol=rtol, backend=compiled)
    for method in DIRECT:
        found = served_by(method, kde, values, points)
        assert found.dtype == dtype
        assert_within(found, exact, values, rtol)


def test_skipped_samples_all_have_the_opposite_value(compiled, rng):
    """One near sample is 1, and a ring of them is -1, at each of many distances."""
    angles = rng.uniform(0, 2 * np.pi, 2000)
    ring = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(2000)])
    values = np.r_[1.0, np.full(2000, -1.0)]
    points = 0.01 * rng.standard_normal((8, 3))
    for radius in np.linspace(5.5, 7.5, 9):
        data = np.vstack([np.zeros(3), radius * ring])
        found = served_by("pruned tiles", KDE(data, 1.0, backend=compiled), values, points)
        assert_within(found, gaussian_means(data, points, np.eye(3), values), values)


@pytest.mark.parametrize(
    ("name", "h", "dtype", "is_full"),
    [
        ("gaussian", 0.8, "f8", False),
        pytest.param("gaussian", 0.8, "f4", True, marks=slow),
        pytest.param("exponential", 0.2, "f8", True, marks=slow),
        pytest.param("biweight", 5.5, "f8", False, marks=slow),
    ],
)
def test_the_screen(name, h, dtype, is_full, compiled, rng):
    data = rng.standard_normal((500, 20)).astype(dtype)
    points = rng.standard_normal((20, 20)).astype(dtype)
    weights = rng.random(500)
    values = rng.standard_normal((500, 35))
    H = random_matrix(rng, 20, h) if is_full else h * h * np.eye(20)
    exact = weighted_means(weights * naive.terms(data.astype(float), points, H, name), values)
    kde = KDE(data, H, kernel=name, weights=weights, backend=compiled)
    rtol = FLOAT32_RTOL if dtype == "f4" else DEFAULT_RTOL
    assert_within(served_by("screen", kde, values, points), exact, values, rtol)


@pytest.mark.parametrize("dtype", ["f8", pytest.param("f4", marks=slow)])
def test_where_the_density_underflows(dtype, backend, rng):
    """The samples nearest to the points are nearly as near as each other. `atol` has no say."""
    data = np.column_stack([1e-3 * rng.random(300), rng.standard_normal((300, 2))]).astype(dtype)
    points = np.column_stack([np.geomspace(5, 5000, 40), np.zeros((40, 2))]).astype(dtype)
    weights = rng.random(300)
    values = columns_for(rng, 300)[:, :2]
    exact = gaussian_means(data, points, np.eye(3), values, weights)
    kde = KDE(data, 1.0, weights=weights, atol=1e-3, backend=backend)
    for method in direct_methods(backend):
        found = served_by(method, kde, values, points)
        assert_within(found, exact, values, FLOAT32_RTOL if dtype == "f4" else DEFAULT_RTOL)


@pytest.mark.parametrize("distance", [1e6, 1e12, 1e18, 1e200, 1e308])
def test_distant_points_weigh_the_samples_on_the_nearest_face(distance):
    data = np.array([[-50.0, 9], [1, 0], [1, 1], [1, 1], [0, 0], [2, 0]])
    weights = np.array([1.0, 1, 2, 3, 1, 0])
    values = np.array([-7.0, 1, 2, 3, 100, 100])
    on_face = weights[1:4] * np.exp(-2 * (data[1:4, 1] - 0.25) ** 2)
    exact = [on_face @ values[1:4] / on_face.sum(), -7]
    kde = KDE(data, 0.5, weights=weights, backend="numpy")
    found = kde.regress(values, [[distance, 0.25], [-distance, 0.25]])
    np.testing.assert_allclose(found, exact, rtol=1e-12)


@pytest.mark.parametrize("product", [False, True])
def test_an_exponential_kernel_keeps_its_shape_at_any_distance(product):
    data = np.array([[0.0, 0], [1, 0], [2, 3]])
    values = np.array([1.0, -2, 5])
    shares = softmax(data[:, 0] - data[:, 1] if product else data[:, 0])
    kde = KDE(data, 1.0, kernel=Kernel("exponential", product), backend="numpy")
    found = kde.regress(values, [[1e15, 0], [1e300, 0]])
    np.testing.assert_allclose(found, shares @ values, rtol=1e-12)


def test_far_away_the_widest_kernels_decide():
    kde = KDE([0.0, 1, 2, 3], 1.0, adaptive=[2, 2, 1, 1], bounds=(0, None), backend="numpy")
    found = kde.regress([5, 6, 7, 8], [1e20, 1e300, -1e300, np.inf])
    np.testing.assert_array_equal(found, [6, 6, np.nan, np.nan])


@pytest.mark.parametrize("periodic", [(), (0,)])
@pytest.mark.parametrize("name", ["gaussian", "biweight", "function"])
def test_bounds_periods_and_local_scales(name, periodic, rng):
    data = rng.random((60, 2))
    points = rng.random((30, 2))
    bounds = [(0, 1), (0, None)]
    factors = np.exp(rng.uniform(-1, 1, 60))
    values = columns_for(rng, 60)
    H = random_matrix(rng, 2, 0.3)
    profile = "gaussian" if name == "function" else name
    images = naive.images(points, bounds, periodic)
    terms = sum(naive.terms(data, each, H, profile, factors=factors) for each in images)
    kernel = Kernel("gaussian").__call__ if name == "function" else name
    options = {"bounds": bounds, "periodic": periodic, "adaptive": factors, "backend": "numpy"}
    kde = KDE(data, H, kernel=kernel, **options)
    assert_within(kde.regress(values, points), weighted_means(terms, values), values)
    assert np.isnan(kde.regress(values, [0.5, -0.1])).all()


@slow
def test_bounds_and_local_scales_in_the_loops(compiled, rng):
    data = rng.random((400, 2))
    points = np.vstack([rng.random((60, 2)), [[0.5, 30], [0.1, 200]]])
    values = columns_for(rng, 400)
    options = {"bounds": [(0, 1), (0, None)], "adaptive": np.exp(rng.uniform(-1, 1, 400))}
    H = random_matrix(rng, 2, 0.1)
    exact = KDE(data, H, backend="numpy", rtol=0, **options).regress(values, points)
    for method in DIRECT:
        found = served_by(method, KDE(data, H, backend=compiled, **options), values, points)
        assert_within(found, exact, values)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=slow)])
def test_a_kernel_with_lobes(backend, rng):
    """Near a root of the density, the means leave the values' range."""
    kernel = Kernel("gaussian", vanishing_moments=3)
    data = rng.standard_normal((300, 1))
    points = np.linspace(-5, 5, 400)[:, None]
    values = rng.standard_normal(300)
    exact = weighted_means(kernel((data - points[:, None]) / 0.2), values)
    assert abs(exact).max() > 2 * abs(values).max()
    found = KDE(data, 0.2, kernel=kernel, backend=backend).regress(values, points)
    assert_within(found, exact, values)


def test_a_density_that_cancels_to_zero_gives_nan():
    kde = KDE([-1.0, 1.0], 1.0, kernel=lambda u: u[:, 0])
    np.testing.assert_array_equal(kde.regress([0, 1], [0.0, 1.0]), [np.nan, 0])


@slow
def test_samples_too_light_for_a_compact_kernel_s_loop(backend):
    data = np.array([0.0, 10, 10.5])[:, None] * np.ones(3)
    weights = [1, 1e-300, 3e-300]
    kde = KDE(data, 1.0, kernel="epanechnikov", weights=weights, backend=backend)
    found = kde.regress([1, -2, 2], np.array([0, 10.25, 5])[:, None] * np.ones(3))
    np.testing.assert_allclose(found, [1, 1, np.nan])


def test_counts_log_axes_and_marginals(rng):
    data = np.exp(rng.standard_normal((50, 2)))
    points = np.exp(rng.standard_normal((20, 2)))
    counts = rng.integers(0, 4, 50)
    values = rng.standard_normal(50)
    kde = KDE(data, 0.5, counts=counts, log=[0, 1], backend="numpy", rtol=0)
    logs = np.log(data).repeat(counts, axis=0)
    repeated = values.repeat(counts)
    exact = gaussian_means(logs, np.log(points), kde.H, repeated)
    assert_within(kde.regress(values, points), exact, values, EXACT_RTOL)
    exact = gaussian_means(logs[:, 1:], np.log(points[:, 1:]), kde.H[1:, 1:], repeated)
    assert_within(kde.marginal(1).regress(values, points[:, 1]), exact, values, EXACT_RTOL)
    assert np.isnan(kde.regress(values, [[0, 1], [-1, 1]])).all()


def test_a_conditional_is_a_slice_of_the_whole(rng):
    data = rng.standard_normal((50, 2))
    values = rng.standard_normal(50)
    kde = KDE(data, random_matrix(rng, 2, 0.5), backend="numpy")
    x = np.linspace(-1, 1, 9)
    exact = kde.regress(values, np.column_stack([x, np.full(9, 0.3)]))
    assert_within(kde.conditional({1: 0.3}).regress(values, x), exact, values)


def test_estimates_whose_kernels_are_not_the_rows_are_refused(rng):
    data = rng.random((50, 2))
    with pytest.raises(ValueError, match=r"regress needs kernels .* debiased"):
        KDE(data, 0.2, backend="numpy").debiased().regress(np.ones(50), [0, 0])
    for options in ({"kernel": "biweight"}, {"bounds": [(0, 1)] * 2}):
        sliced = KDE(data, [[0.04, 0.02], [0.02, 0.04]], **options).conditional({1: 0.1})
        for kde in (sliced, pickle.loads(pickle.dumps(sliced))):
            with pytest.raises(ValueError, match=r"regress needs .* conditional"):
                kde.regress(np.ones(50), [0.5])


def test_class_probabilities(backend, rng):
    """They keep their digits when they are tiny."""
    labels = rng.integers(3, size=300)
    data = rng.standard_normal((300, 3)) + 6 * labels[:, None]
    one_hot = labels[:, None] == np.arange(3)
    with pinned(direct_methods(backend)[0]):
        found = KDE(data, 1.0, backend=backend).regress(one_hot, data[:50])
    np.testing.assert_allclose(found, gaussian_means(data, data[:50], np.eye(3), one_hot), 1e-6)
    assert 0 < found.min() < 1e-30
    assert found.max() <= 1


def test_an_offset_costs_no_digits(backend, rng):
    data = rng.standard_normal((300, 3))
    noise = rng.standard_normal(300)
    values = np.column_stack([1e6 + noise, np.full(300, -0.1), np.zeros(300)])
    found = KDE(data, 0.5, backend=backend).regress(values, data[:50])
    exact = gaussian_means(data, data[:50], np.eye(3) / 4, noise)
    assert_within(found[:, 0] - 1e6, exact, noise, 2 * DEFAULT_RTOL)
    assert (found[:, 1:] == [-0.1, 0]).all()


def test_the_thread_count_changes_no_bit(rng):
    data = rng.standard_normal((20_000, 8))
    values = rng.standard_normal((20_000, 3))
    for method in DIRECT:
        one, three = (
            served_by(method, KDE(data, 0.5, backend="numba", threads=threads), values, data[:999])
            for threads in (1, 3)
        )
        np.testing.assert_array_equal(one, three)


def test_shapes():
    kde = KDE([[0, 0], [1, 2], [2, 1]], 1.0, backend="numpy")
    assert isinstance(kde.regress([1, 2, 3], [0, 0]), float)
    assert kde.regress([[1], [2], [3]], [0, 0]).shape == (1,)
    assert kde.regress(np.eye(3), np.zeros((4, 5, 2))).shape == (4, 5, 3)
    assert kde.regress(np.eye(3), np.zeros((0, 2))).shape == (0, 3)
    assert np.isnan(kde.regress(np.eye(3), [[np.nan, 0], [np.inf, 0]])).all()


def test_the_values_are_left_as_they_were(rng):
    values = 5 + rng.random((20, 2))
    before = values.copy()
    KDE(rng.random(20), 0.1).regress(values, [0.5])
    np.testing.assert_array_equal(values, before)


def test_series_and_frames_are_aligned_and_dropped_rows_ignored(rng):
    frame = pd.DataFrame(rng.standard_normal((30, 2)), columns=["x", "y"], index=range(100, 130))
    frame["is_high"] = frame["y"] > 0
    frame.loc[[103, 110], ["x", "y"]] = np.nan
    complete = frame.dropna()
    x = np.linspace(-1, 1, 5)
    exact = KDE(complete["x"].to_numpy(), 0.5).regress(complete[["y", "is_high"]].to_numpy(), x)
    kde = KDE(frame["x"], 0.5, dropna=True)
    shuffled = frame.sample(frac=1, random_state=0)
    np.testing.assert_allclose(kde.regress(shuffled[["y", "is_high"]], x), exact)
    np.testing.assert_allclose(kde.regress(shuffled["y"].astype("Float64"), x), exact[:, 0])
    np.testing.assert_allclose(kde.regress(frame["y"].tolist(), x), exact[:, 0])

    with pytest.raises(ValueError, match="values: its index differs"):
        kde.regress(frame["y"].reset_index(drop=True), x)
    shuffled.loc[120, "y"] = np.inf
    with pytest.raises(ValueError, match=rf"row {shuffled.index.get_loc(120)}, column 'y' is inf"):
        kde.regress(shuffled[["is_high", "y"]], x)


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ([1, 2], ValueError, r"values: expected shape \(3,\) or \(3, k\)"),
        (1.0, ValueError, "values: expected shape"),
        (np.ones((3, 2, 2)), ValueError, "values: expected shape"),
        (np.ones((3, 0)), ValueError, "values: has no columns"),
        ([1, None, 3], ValueError, "values: row 1 is NaN"),
        ([[1, 2], [3, 4], [5, -np.inf]], ValueError, "values: row 2, column 1 is infinite"),
        (["a", "b", "c"], TypeError, "values: expected real numbers, got text"),
        ("w", TypeError, r"pass the column itself, as in frame\['w'\]"),
        ([1j, 2, 3], TypeError, "values: expected real numbers"),
    ],
)
def test_bad_values_are_named(values, error, message):
    with pytest.raises(error, match=message):
        KDE([0.0, 1, 3], 1.0).regress(values, [0.5])


@slow
def test_tensors():
    torch = pytest.importorskip("torch")
    kde = KDE(torch.tensor([0.0, 1, 3]), 0.5)
    values = torch.tensor([10.0, -10, 4])
    found = kde.regress(values, torch.tensor([0.5, 100]))
    torch.testing.assert_close(found, torch.tensor([0.0, 4]), rtol=0, atol=1e-3)
    with pytest.raises(ValueError, match=r"values: .*gradient"):
        kde.regress(values.requires_grad_(), [0.5])


@needs_gpu
@pytest.mark.gpu
@pytest.mark.parametrize("on_device", ["data", "values", "points", "data values points"])
def test_any_argument_may_be_on_the_device(on_device, rng):
    cupy = cuda.cupy()
    given = {
        "data": rng.standard_normal((200, 2)),
        "values": rng.standard_normal((200, 3)),
        "points": np.vstack([rng.standard_normal((60, 2)), [[1e20, 0], [np.nan, 0]]]),
    }
    exact = KDE(given["data"], 0.5, backend="numpy").regress(given["values"], given["points"])
    moved = given | {name: cupy.asarray(given[name]) for name in on_device.split()}
    found = KDE(moved["data"], 0.5, backend="cupy").regress(moved["values"], moved["points"])
    assert type(found) is type(moved["points"])
    assert_within(to_host(found), exact, given["values"])
