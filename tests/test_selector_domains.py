"""The selectors see the estimate that will be used: its walls, periods and kernel order."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from selector_helpers import IN_ONE_AND_TWO_DIMENSIONS, ratio, selected, slow

from fastkde import KDE, KDEBatch, Kernel

each_selector = pytest.mark.parametrize(("method", "d"), IN_ONE_AND_TWO_DIMENSIONS)


def wrapped(angles):
    return (angles + np.pi) % (2 * np.pi) - np.pi


@pytest.mark.parametrize("method", ["plugin", "scv", "lscv", "mlcv", "sj", "isj"])
@pytest.mark.parametrize("side", [1, -1])
def test_a_wall_is_no_feature_to_resolve(method, side):
    n = 400
    data = side * stats.halfnorm.ppf((np.arange(n) + 0.5) / n)
    bounds = (0, None) if side > 0 else (None, 0)
    # A reflected half-normal sample is worth a normal one of twice its size.
    best = (4 / (3 * 2 * n)) ** 0.4
    assert 0.7 < selected(data, method, bounds=bounds).item() / best < 3
    assert selected(data, method).item() / best < 0.5


@each_selector
def test_bounds_out_of_reach_change_nothing(method, d, rng):
    data = rng.standard_normal((200, d)).cumsum(axis=1)
    assert ratio(selected(data, method, bounds=[(-50, 1e6)] * d), selected(data, method)) < 1.02


@each_selector
def test_flat_data_get_a_wide_kernel(method, d, rng):
    data = rng.random((200, d))
    widths = np.sqrt(selected(data, method, bounds=[(0, 1)] * d).diagonal())
    assert (widths > np.sqrt(selected(data, method).diagonal())).all()
    assert (widths < 0.34).all()


@each_selector
def test_even_angles_have_no_seam(method, d):
    steps = (np.arange(200)[:, None] * [0.005, (5**0.5 - 1) / 2][:d]) % 1
    found = selected(steps, method, bounds=[(0, 1)] * d, periodic=range(d))
    assert (np.sqrt(found.diagonal()) > 0.2).all()


@each_selector
def test_turning_the_circle_changes_nothing(method, d, rng):
    angles = rng.vonmises(0, 1, (200, d))
    options = {"bounds": [(-np.pi, np.pi)] * d, "periodic": range(d)}
    turned = selected(wrapped(angles + 3), method, **options)
    assert ratio(turned, selected(angles, method, **options)) < 1.01


@pytest.mark.parametrize("method", ["lscv", "mlcv"])
@pytest.mark.parametrize("outlier", [2, slow(1e5)], ids=["on a lattice", "too wide for one"])
@pytest.mark.parametrize("kind", ["wall", "two walls", "period"])
def test_cross_validation_ends_at_the_folded_estimates_optimum(method, outlier, kind, rng):
    along = rng.beta(1, 3, 150)
    data = np.column_stack([along, 3 * along + 0.5 * rng.standard_normal(150)])
    data[:2, 1] = outlier
    options = {"bounds": [(0, None if kind == "wall" else 1), None], "backend": "numpy"}
    if kind == "period":
        options["periodic"] = [0]
    nodes, node_weights = np.polynomial.legendre.leggauss(40)
    length = 2 if kind == "wall" else 1
    across = np.union1d(np.arange(-40, 70), np.arange(-40, 40) + 10 * outlier) / 10
    points = np.stack(np.meshgrid((nodes + 1) * length / 2, across), axis=-1)

    def loss(root):
        kde = KDE(data, root @ root.T, **options)
        scores = kde.logpdf_loo()
        if method == "mlcv":
            return -scores.mean()
        integral_of_square = (kde.pdf(points) ** 2 @ node_weights).sum() * length / 2 / 10
        return integral_of_square - 2 * np.exp(scores).mean()

    root = np.linalg.cholesky(KDE(data, method, form="full", **options).H)
    steps = 0.03 * np.array([[[1, 0], [0, 0]], [[0, 0], [1, 0]], [[0, 0], [0, 1]]])
    assert loss(root) < min(loss(root @ (np.eye(2) + step)) for step in [*steps, *-steps])


@pytest.mark.parametrize("method", ["plugin", "scv", "lscv"])
def test_a_wall_keeps_the_correlation(method, rng):
    data = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 1000)
    data *= np.sign(data[:, :1])
    found = selected(data, method, bounds=[(0, None), None])
    assert found[0, 1] / np.sqrt(found.diagonal().prod()) > 0.6


def test_walls_in_four_dimensions(rng):
    data = rng.standard_normal((100, 4))
    data[:, :2] = abs(data[:, :2])
    options = {"bounds": [(0, None), (0, None), None, None], "backend": "numpy"}

    def loss(width):
        integral_of_square = KDE(data, 2**0.5 * width, **options).pdf(data).mean()
        return integral_of_square - 2 * np.exp(KDE(data, width, **options).logpdf_loo()).mean()

    found = np.sqrt(KDE(data, "lscv", form="scalar", **options).H[0, 0])
    assert loss(found) < min(loss(0.98 * found), loss(1.02 * found))


def squared_error(kde, points, truth):
    return np.square(kde.pdf(points) - truth).sum()


@pytest.mark.parametrize(
    ("method", "kernel"),
    [(method, "gaussian") for method in ["plugin", "scv", "lscv", "sj", "isj"]]
    + [slow("mlcv", "gaussian"), ("plugin", "epanechnikov"), ("plugin", "exponential")],
)
def test_a_higher_order_kernel_gains_on_a_smooth_density(method, kernel, rng):
    points = np.linspace(-4, 4, 41)
    errors = np.zeros(2)
    for data in rng.standard_normal((6, 3000)):
        for place, moments in enumerate([1, 3]):
            chosen = Kernel(kernel, vanishing_moments=moments)
            kde = KDE(data, method, kernel=chosen, backend="numpy")
            errors[place] += squared_error(kde, points, stats.norm.pdf(points))
    assert errors[1] < 0.9 * errors[0]


def test_a_higher_order_kernel_widens_less_for_a_narrow_peak(rng):
    smooth = rng.standard_normal(2000)
    peaked = smooth * np.where(rng.random(2000) < 1 / 3, 0.1, 1)
    kernel = Kernel("gaussian", vanishing_moments=3)
    for_smooth, for_peaked = (
        selected(data, "plugin", kernel=kernel) / selected(data, "plugin")
        for data in (smooth, peaked)
    )
    assert 1 < for_peaked < 0.7 * for_smooth


@pytest.mark.parametrize("d", [100, slow(1000)])
def test_a_higher_order_kernel_in_many_dimensions(d, rng):
    data = rng.standard_normal((20, d))
    kernel = Kernel("gaussian", vanishing_moments=3)
    wider = selected(data, "mlcv", kernel=kernel, form="scalar")
    assert 1 < wider[0, 0] / selected(data, "mlcv", form="scalar")[0, 0] < 2


def test_a_weightless_row_at_a_wall_leaves_the_bandwidth_alone(rng):
    data = rng.multivariate_normal([50, 50], [[1, 0.8], [0.8, 1]], 200)
    options = {"kernel": Kernel("biweight", product=True), "bounds": [(0, None), (0, None)]}
    expected = KDE(data, "scott", **options).H
    assert expected[0, 1] > 0

    padded = np.vstack([data, [0.0, 0.0]])
    options["weights"] = np.r_[np.ones(len(data)), 0.0]
    assert_allclose(KDE(padded, "scott", **options).H, expected)
    batch = KDEBatch(padded, "scott", by=np.zeros(len(padded), int), backend="numba", **options)
    assert_allclose(batch.H[0], expected)
