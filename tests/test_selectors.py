"""The bandwidth selectors, against R's ks, their own criteria and awkward data."""

import numpy as np
import pytest
from helpers import random_matrix, stored
from scipy import stats
from scipy.optimize import minimize_scalar
from selector_helpers import MULTIVARIATE, UNIVARIATE, ratio, slow

from fastkde import KDE, select_bandwidth
from fastkde._bandwidth.spectrum import Spectrum

KS = stored("ks_values")
CROSS_VALIDATION = ["lscv", "mlcv"]

# Numba would compile a loop for each dimension and order of derivative, with weights and without.
NUMPY_FIRST = ["numpy", slow("numba")]


def ks_cases():
    for name, values in KS.items():
        for key, entry in values["selectors"].items():
            if entry["reliable"] and key not in ("normal", "plugin_default"):
                yield slow(name, key) if name == "quakes" else (name, key)


def normal_scale(n, covariance):
    d = len(covariance)
    return (4 / (d + 2) / n) ** (2 / (d + 4)) * covariance


def selected_width(data, method, **options):
    return np.sqrt(select_bandwidth(data, method, **options)[0, 0])


@pytest.mark.parametrize(("name", "key"), list(ks_cases()))
def test_against_ks(name, key):
    method = key.removesuffix("_diag")
    form = "diagonal" if key.endswith("_diag") else "full"
    found = select_bandwidth(KS[name]["data"], method, form=form)
    assert ratio(found, KS[name]["selectors"][key]["H"]) <= 1.03


@pytest.mark.parametrize("backend", NUMPY_FIRST)
@pytest.mark.parametrize(
    ("method", "d"),
    [(method, 1) for method in MULTIVARIATE + UNIVARIATE]
    + [(method, 2) for method in MULTIVARIATE],
)
def test_units_offsets_and_weights(method, d, backend, rng):
    data = rng.standard_normal((300, d)) + 3 * rng.integers(2, size=(300, 1))
    weights = rng.uniform(0.2, 1, 300)
    plain = select_bandwidth(data, method, weights=weights, backend=backend)

    units = np.array([1e-120, 1e90])[:d]
    weightless = np.full((5, d), 1e9)
    moved_data = np.vstack([data + 1e4, weightless]) * units
    moved_weights = np.append(1e200 * weights, np.zeros(5))
    moved = select_bandwidth(moved_data, method, weights=moved_weights, backend=backend)
    assert ratio(moved / units / units[:, None], plain) < 1.01

    unweighted = select_bandwidth(data, method, backend=backend)
    assert ratio(unweighted, plain) > 1.01
    kde = KDE(data, method, weights=weights, backend=backend)
    np.testing.assert_allclose(kde.H, plain, rtol=1e-3)


@pytest.mark.parametrize("method", ["scott", *MULTIVARIATE])
def test_forms(method, rng):
    data = rng.standard_normal((400, 2)) @ [[1, 1], [0, 2]]
    full = select_bandwidth(data, method, form="full")
    diagonal = select_bandwidth(data, method, form="diagonal")
    scalar = select_bandwidth(data, method, form="scalar")
    assert full[0, 1] > 0
    assert diagonal[0, 1] == scalar[0, 1] == 0
    assert diagonal[0, 0] < scalar[0, 0] == scalar[1, 1] < diagonal[1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["plugin", "scv"])
def test_pilot_methods_in_six_dimensions(method, rng):
    covariance = random_matrix(rng, 6)
    data = rng.multivariate_normal(np.zeros(6), covariance, 400)
    assert ratio(select_bandwidth(data, method), normal_scale(400, covariance)) < 1.8


@pytest.mark.parametrize("method", ["plugin", "scv"])
def test_pilot_methods_follow_a_linear_map_of_the_data(method, rng):
    data = rng.standard_t(8, (60, 4))
    mapping = np.linalg.cholesky(random_matrix(rng, 4))
    plain = select_bandwidth(data, method, backend="numpy")
    mapped = select_bandwidth(data @ mapping.T, method, backend="numpy")
    assert ratio(mapped, mapping @ plain @ mapping.T) < 1.01


@pytest.mark.parametrize("method", CROSS_VALIDATION)
def test_cross_validation_in_six_dimensions_ends_in_a_local_minimum(method, rng):
    data = rng.multivariate_normal(np.zeros(6), random_matrix(rng, 6), 400)

    def loss(root):
        H = root @ root.T
        scores = KDE(data, H, backend="numpy").logpdf_loo()
        if method == "mlcv":
            return -scores.mean()
        integral_of_square = KDE(data, 2 * H, backend="numpy").pdf(data).mean()
        return integral_of_square - 2 * np.exp(scores).mean()

    root = np.linalg.cholesky(select_bandwidth(data, method))
    nearby = [root @ (np.eye(6) + 0.01 * rng.standard_normal((6, 6))) for _ in range(20)]
    assert loss(root) < min(loss(other) for other in nearby)


@pytest.mark.parametrize("backend", NUMPY_FIRST)
@pytest.mark.parametrize("d", [1, 3, 200])
def test_likelihood_cross_validation_maximises_the_likelihood(d, backend, rng):
    data = rng.standard_t(5, (150, d))
    weights = rng.random(150)

    def loss(h):
        scores = KDE(data, h, weights=weights, backend="numpy").logpdf_loo()
        return -np.average(scores, weights=weights)

    best = minimize_scalar(loss, bounds=(0.2, 3)).x
    found = selected_width(data, "mlcv", weights=weights, form="scalar", backend=backend)
    assert found == pytest.approx(best, rel=5e-3)


@pytest.mark.parametrize(
    ("method", "d"),
    [("plugin", 2), slow("scv", 2), ("plugin", 1), ("scv", 1), ("sj", 1), ("isj", 1)],
)
def test_large_normal_samples_give_the_normal_optimum(method, d, rng):
    found = select_bandwidth(rng.standard_normal((100_000, d)), method)
    assert ratio(found, normal_scale(100_000, np.eye(d))) < 1.15


def test_isj_resolves_narrow_modes(rng):
    data = 30 * rng.integers(3, size=3000) + rng.standard_normal(3000)
    assert selected_width(data, "isj") == pytest.approx(1.06 * 1000**-0.2, rel=0.15)


@pytest.mark.parametrize("method", CROSS_VALIDATION)
@pytest.mark.parametrize("d", [1, slow(2)])
def test_duplicates_are_left_out_together(method, d, rng):
    data = rng.standard_normal((200, d))
    repeated = np.tile(data, (4, 1))
    assert ratio(select_bandwidth(repeated, method), select_bandwidth(data, method)) < 1.02


@pytest.mark.parametrize(
    ("method", "resolution"),
    [(method, resolution) for method in MULTIVARIATE + UNIVARIATE for resolution in (0.1, 0.5)],
)
def test_rounded_data_give_no_spike(method, resolution, rng):
    data = np.round(rng.standard_normal(1000) / resolution) * resolution
    h = selected_width(data, method)
    assert len(KDE(data, h, backend="numpy").modes()) <= 4
    assert h < 0.5


@pytest.mark.parametrize(
    ("d", "method", "options", "words"),
    [
        (2, "sj", {}, "at most 1 dimension"),
        (9, "plugin", {}, "at most 8"),
        (2, "mlcv", {"form": "round"}, "diagonal"),
    ],
)
def test_refusals(d, method, options, words, rng):
    with pytest.raises(ValueError, match=words):
        select_bandwidth(rng.standard_normal((50, d)), method, **options)


@pytest.mark.parametrize("order", [0, 4, 14])
@pytest.mark.parametrize("width", [1e-3, 0.25, 0.999, 40])
def test_the_spectrum_gives_the_sums_over_pairs(width, order, rng):
    values = np.sort(np.append(rng.standard_cauchy(300).round(2), -1e12))
    shares = rng.dirichlet(np.ones(301))
    u = ((values[:, None] - values) / width).clip(-50, 50)
    terms = np.polynomial.HermiteE.basis(order)(u) * stats.norm.pdf(u) / width ** (order + 1)
    exact = abs(shares @ terms @ shares)
    assert Spectrum(values, shares).functional(order, width) == pytest.approx(exact, rel=1e-7)


@pytest.mark.parametrize("n", [300, 40_000])
@pytest.mark.parametrize("method", ["plugin", "sj", "isj"])
def test_how_far_out_an_outlier_lies_does_not_matter(method, n, rng):
    data = rng.standard_normal(n)
    outliers = [1e9, 1e20, 9.97e36, 1e100]
    found = [select_bandwidth(np.append(outlier, data), method).item() for outlier in outliers]
    np.testing.assert_allclose(found, found[0], rtol=1e-3)
    with pytest.raises(ValueError, match="outlier"):
        select_bandwidth(np.append(1e200, data), method)


def test_sj_with_all_the_weight_on_one_sample():
    with pytest.raises(ValueError, match="no solution"):
        select_bandwidth([0.0, 1, 2, 3, 5], "sj", weights=[1] + [1e-20] * 4)


def test_the_pilot_converges_where_its_biases_nearly_cancel(monkeypatch):
    data = np.random.default_rng(0).standard_normal((10**6, 2))
    patient = select_bandwidth(data, "plugin")
    monkeypatch.setattr("fastkde._margins.selectors.MOST_STEPS", 40)
    np.testing.assert_array_equal(select_bandwidth(data, "plugin"), patient)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_constant_column_does_not_hide_a_collapse_onto_ties(rng, repeats):
    data = np.column_stack([rng.standard_normal((150, 2)), np.ones(150)]).repeat(repeats, axis=0)
    assert 0.1 < selected_width(data, "mlcv", form="scalar", backend="numpy") < 1


@pytest.mark.parametrize(
    ("n", "constant_columns", "advice", "form"),
    [
        (50, 0, 'Use "auto"[.]', "full"),
        (50, 1, 'Use "auto" with form="scalar"', "scalar"),
        (5, 0, 'Use "auto" with form="scalar"', "scalar"),
        (50, 10, "Use a numeric bandwidth", None),
    ],
)
def test_errors_advise_only_what_works(rng, n, constant_columns, advice, form):
    data = rng.standard_normal((n, 10))
    data[:, :constant_columns] = 0
    with pytest.raises(ValueError, match=advice):
        select_bandwidth(data, "plugin")
    if form is not None:
        assert select_bandwidth(data, "auto", form=form).trace() > 0


def test_a_selector_has_the_same_bits_whatever_the_threads(rng):
    data = rng.standard_normal((150_000, 2))
    one, three = (KDE(data, "plugin", backend="numba", threads=count).H for count in (1, 3))
    np.testing.assert_array_equal(one, three)
    normal_scale = len(data) ** (-1 / 3) * np.eye(2)
    np.testing.assert_allclose(one, normal_scale, atol=0.1 * normal_scale[0, 0])
