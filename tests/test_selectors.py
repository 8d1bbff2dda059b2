import numpy as np
import pytest
from helpers import random_matrix, stored
from scipy.linalg import eigvalsh
from scipy.optimize import minimize_scalar

from fastkde import KDE, select_bandwidth
from fastkde._bandwidth import descent
from fastkde._bandwidth.spectrum import Spectrum

KS = stored("ks_values")
ENTRIES = [
    (name, key)
    for name, values in KS.items()
    for key, entry in values["selectors"].items()
    if entry["reliable"] and key not in ("normal", "plugin_default")
]
MULTIVARIATE = ["plugin", "scv", "lscv", "mlcv"]


def ratio(first, second):
    return np.exp(abs(np.log(eigvalsh(first, second))).max())


@pytest.mark.parametrize(("name", "key"), ENTRIES)
def test_against_ks(name, key):
    method, *diagonal = key.split("_")
    found = select_bandwidth(KS[name]["data"], method, form="diagonal" if diagonal else "full")
    assert ratio(found, KS[name]["selectors"][key]["H"]) <= 1.03


@pytest.mark.parametrize(
    ("method", "d"), [*((m, d) for m in MULTIVARIATE for d in (1, 2)), ("sj", 1), ("isj", 1)]
)
def test_units_offsets_and_weights(method, d, rng):
    data, weights = (
        rng.standard_normal((300, d)) + 3 * rng.integers(2, size=(300, 1)),
        rng.uniform(0.2, 1, 300),
    )
    units, plain = np.array([1e-120, 1e90])[:d], select_bandwidth(data, method, weights=weights)
    padded = np.vstack([data + 1e4, np.full((5, d), 1e9)]) * units
    moved = select_bandwidth(padded, method, weights=np.append(1e200 * weights, np.zeros(5)))
    assert ratio(moved / units / units[:, None], plain) < 1.01
    assert ratio(select_bandwidth(data, method), plain) > 1.01
    np.testing.assert_allclose(KDE(data, method, weights=weights).H, plain, rtol=1e-3)


@pytest.mark.parametrize("method", ["scott", *MULTIVARIATE])
def test_forms(method, rng):
    data = rng.standard_normal((400, 2)) @ [[1, 1], [0, 2]]
    full, diagonal, scalar = (
        select_bandwidth(data, method, form=form) for form in ("full", "diagonal", "scalar")
    )
    assert full[0, 1] > 0 == diagonal[0, 1] == scalar[0, 1]
    assert diagonal[0, 0] < scalar[0, 0] == scalar[1, 1] < diagonal[1, 1]


@pytest.mark.parametrize("method", ["plugin", "scv"])
def test_pilot_methods_in_six_dimensions(method, rng):
    covariance = random_matrix(rng, 6)
    found = select_bandwidth(rng.multivariate_normal(np.zeros(6), covariance, 400), method)
    assert ratio(found, (4 / 8 / 400) ** 0.2 * covariance) < 1.8


@pytest.mark.parametrize("method", ["lscv", "mlcv"])
def test_cross_validation_in_six_dimensions_ends_in_a_local_minimum(method, rng):
    def loss(H):
        scores = KDE(data, H, backend="numpy").logpdf_loo()
        return (
            -scores.mean()
            if method == "mlcv"
            else KDE(data, 2 * H, backend="numpy").pdf(data).mean() - 2 * np.exp(scores).mean()
        )

    data = rng.multivariate_normal(np.zeros(6), random_matrix(rng, 6), 400)
    root = np.linalg.cholesky(select_bandwidth(data, method))
    nearby = [root @ (np.eye(6) + 0.01 * rng.standard_normal((6, 6))) for _ in range(20)]
    assert loss(root @ root.T) < min(loss(each @ each.T) for each in nearby)


@pytest.mark.parametrize("d", [1, 3, 200])
def test_likelihood_cross_validation_maximises_the_likelihood(d, rng):
    data, weights = rng.standard_t(5, (150, d)), rng.random(150)

    def loss(h):
        return -np.average(
            KDE(data, h, weights=weights, backend="numpy").logpdf_loo(), weights=weights
        )

    best = minimize_scalar(loss, bounds=(0.2, 3)).x
    assert select_bandwidth(data, "mlcv", weights=weights, form="scalar")[
        0, 0
    ] ** 0.5 == pytest.approx(best, rel=5e-3)


@pytest.mark.parametrize(
    ("method", "d"), [("plugin", 2), ("scv", 2), ("plugin", 1), ("scv", 1), ("sj", 1), ("isj", 1)]
)
def test_large_normal_samples_give_the_normal_optimum(method, d, rng):
    found = select_bandwidth(rng.standard_normal((100_000, d)), method)
    assert ratio(found, (4 / (d + 2) / 100_000) ** (2 / (d + 4)) * np.eye(d)) < 1.15


def test_isj_resolves_narrow_modes(rng):
    data = 30 * rng.integers(3, size=3000) + rng.standard_normal(3000)
    assert select_bandwidth(data, "isj")[0, 0] ** 0.5 == pytest.approx(1.06 * 1000**-0.2, rel=0.15)


@pytest.mark.parametrize("method", ["lscv", "mlcv"])
@pytest.mark.parametrize("d", [1, 2])
def test_duplicates_are_left_out_together(method, d, rng):
    data = rng.standard_normal((200, d))
    assert (
        ratio(select_bandwidth(np.tile(data, (4, 1)), method), select_bandwidth(data, method))
        < 1.02
    )


@pytest.mark.parametrize(
    ("method", "resolution"),
    [
        *((method, 0.1) for method in [*MULTIVARIATE, "sj", "isj"]),
        *((method, 0.5) for method in ("lscv", "mlcv", "scv", "isj")),
    ],
)
def test_rounded_data_give_no_spike(method, resolution, rng):
    data = np.round(rng.standard_normal(1000) / resolution) * resolution
    assert len(KDE(data, method).modes()) <= 4
    assert select_bandwidth(data, method)[0, 0] ** 0.5 < (
        0.5 if resolution < 0.2 else np.ptp(data) / 4
    )


@pytest.mark.parametrize("method", ["lscv", "mlcv"])
def test_ties_that_leave_no_answer_are_named(method, rng):
    with pytest.raises(ValueError, match="ties: column 1 has only 2 distinct values"):
        select_bandwidth(
            np.column_stack([rng.standard_normal(300), rng.integers(2, size=300)]), method
        )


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
    values, shares = (
        np.sort([*rng.standard_cauchy(300).round(2), -1e12]),
        rng.dirichlet(np.ones(301)),
    )
    u = ((values[:, None] - values) / width).clip(-50, 50)
    terms = (
        np.polynomial.HermiteE.basis(order)(u)
        * np.exp(-u * u / 2)
        / np.sqrt(2 * np.pi)
        / width ** (order + 1)
    )
    assert Spectrum(values, shares).functional(order, width) == pytest.approx(
        abs(shares @ terms @ shares), rel=1e-7
    )


@pytest.mark.parametrize("n", [300, 40_000])
@pytest.mark.parametrize("method", ["plugin", "sj", "isj"])
def test_how_far_out_an_outlier_lies_does_not_matter(method, n, rng):
    data = rng.standard_normal(n)
    found = [
        select_bandwidth([outlier, *data], method).item() for outlier in (1e9, 1e20, 9.97e36, 1e100)
    ]
    np.testing.assert_allclose(found, found[0], rtol=1e-3)
    with pytest.raises(ValueError, match="outlier"):
        select_bandwidth([1e200, *data], method)


def test_sj_with_all_the_weight_on_one_sample():
    with pytest.raises(ValueError, match="no solution"):
        select_bandwidth([0.0, 1, 2, 3, 5], "sj", weights=[1] + [1e-20] * 4)


def test_the_pilot_converges_where_its_biases_nearly_cancel(monkeypatch):
    data = np.random.default_rng(0).standard_normal((10**6, 2))
    patient = select_bandwidth(data, "plugin")
    monkeypatch.setattr(descent, "_MOST_STEPS", 40)
    np.testing.assert_array_equal(select_bandwidth(data, "plugin"), patient)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_constant_column_does_not_hide_a_collapse_onto_ties(rng, repeats):
    data = np.column_stack([rng.standard_normal((150, 2)), np.ones(150)]).repeat(repeats, axis=0)
    h = select_bandwidth(data, "mlcv", form="scalar", backend="numpy")[0, 0] ** 0.5
    assert 0.1 < h < 1


@pytest.mark.parametrize(
    ("constant", "advice"), [(False, 'Use "scott",'), (True, "Use a numeric bandwidth")]
)
def test_errors_advise_only_what_works(rng, constant, advice):
    data = rng.standard_normal((50, 10))
    if constant:
        data[:, 4] = 0
    with pytest.raises(ValueError, match=advice):
        select_bandwidth(data, "plugin")
