"""`form`, `adjust`, `counts` and `n_eff`."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import needs_gpu
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from fastkde import KDE, select_bandwidth
from fastkde._api import refitted
from fastkde._bandwidth import sample_moments
from fastkde._model.coordinates import Coordinates
from fastkde._util import cuda


@pytest.fixture
def data(rng):
    return rng.standard_normal((30, 2)) @ [[1, 0.5], [0, 2]]


# form and adjust


def test_the_default_rule_is_auto(data):
    expected = select_bandwidth(data, "auto")
    assert_array_equal(KDE(data).H, expected)
    assert_array_equal(select_bandwidth(data), expected)
    assert not np.allclose(expected, KDE(data, "scott").H)


def test_forms_of_a_rule_of_thumb(data):
    full = KDE(data, "scott").H
    assert_array_equal(KDE(data, "scott", form="full").H, full)
    assert_allclose(KDE(data, "scott", form="diagonal").H, np.diag(full.diagonal()))
    assert_allclose(KDE(data, "scott", form="scalar").H, full.trace() / 2 * np.eye(2))


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e150])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_scalar_serves_constant_columns_and_few_samples(unit, weighted, rng):
    data = rng.standard_normal((5, 8))
    data[:, 3] = 7.0
    h = 5 ** (-1 / 12) * np.sqrt(data.var(axis=0, ddof=1).mean())
    options = {"weights": np.ones(5) if weighted else None, "backend": "numpy"}
    kde = KDE(unit * data, "scott", form="scalar", **options)
    assert_allclose(
        kde.logpdf(unit * data), KDE(unit * data, unit * h, **options).logpdf(unit * data)
    )


@pytest.mark.parametrize("form", ["scalar", "diagonal"])
@pytest.mark.parametrize("rule", ["scott", "auto"])
def test_wide_data_take_no_square_matrix(rule, form, rng):
    data = rng.standard_normal((10, 3000))
    tracemalloc.start()
    try:
        kde = KDE(data, rule, form=form, backend="numpy")
        kde.logpdf(kde.sample(2, rng=0))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < np.dtype(np.float32).itemsize * 3000**2


def test_plain_peaks_of_wide_data_take_no_square_matrix(rng):
    KDE([0.0, 9.0], 1.0, backend="numpy").modes()  # so that its imports are not counted
    data = rng.standard_normal((2, 2000))
    tracemalloc.start()
    try:
        modes = KDE(data, 1.0, weights=[2, 1], backend="numpy").modes()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_allclose(modes, data, atol=1e-3)
    assert peak < np.dtype(np.float32).itemsize * 2000**2


def test_variances_alone_add_up(data):
    halves = [
        sample_moments(Coordinates(half), None, diagonal=True) for half in (data[:9], data[9:])
    ]
    whole = halves[0] + halves[1]
    assert_allclose(whole.variances * whole.units**2, data.var(axis=0, ddof=1))


@pytest.mark.parametrize("bandwidth", ["scott", 0.5, [[1, 0.2], [0.2, 2]]], ids=str)
def test_adjust_multiplies_the_width(bandwidth, data):
    assert_allclose(KDE(data, bandwidth, adjust=3).H, 9 * KDE(data, bandwidth).H)


def test_select_bandwidth_and_refitted_columns_take_every_option(data, rng):
    options = {
        "form": "diagonal",
        "adjust": 0.7,
        "kernel": "biweight",
        "weights": rng.random(30),
        "counts": rng.integers(0, 4, 30),
        "n_eff": 11,
    }
    data = np.exp(data)
    support = {"bounds": [(0, 3), None], "periodic": [0], "log": [1]}
    kde = KDE(data, "silverman", **options, **support)
    assert_allclose(select_bandwidth(data, "silverman", **options, **support), kde.H)
    alone = KDE(data[:, 1], "silverman", log=0, **options)
    assert_allclose(refitted(kde, [1]).pdf(data[:, 1]), alone.pdf(data[:, 1]))


def test_numbers_are_not_refitted_with_a_form(data):
    with pytest.raises(ValueError, match="form: is for a named rule"):
        refitted(KDE(data, 0.5), [0, 1], form="diagonal")


def test_a_scalar_is_not_offered_for_identical_samples():
    with pytest.raises(ValueError, match=r"no variance\. Pass a numeric bandwidth\.$"):
        KDE([2.0, 2.0, 2.0], "scott")


def test_a_debiased_estimate_is_not_refitted(data):
    with pytest.raises(ValueError, match=r"bandwidth: .* debiased\(\) has moved them"):
        refitted(KDE(data, backend="numpy").debiased(), [0], "scott")


# counts


def counted_and_repeated(data, counts, bandwidth, weights=None, **options):
    repeated_weights = None if weights is None else np.repeat(weights, counts)
    rows = np.repeat(data, counts, axis=0)
    return (
        KDE(data, bandwidth, counts=counts, weights=weights, backend="numpy", **options),
        KDE(rows, bandwidth, weights=repeated_weights, backend="numpy", **options),
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": np.linspace(0, 1, 30)},
        {"weights": np.geomspace(1, 1e308, 30)},
        {"adaptive": True, "n_eff": 9},
        {"bounds": [(0, None), (0, 2)], "periodic": [1]},
        {"kernel": "epanechnikov", "log": [0], "form": "scalar"},
    ],
    ids=lambda options: "-".join(options),
)
def test_counts_are_repeated_rows(options, data, rng):
    data = abs(data)
    counts = np.append(rng.integers(0, 5, 29), 1)
    counted, repeated = counted_and_repeated(data, counts, "scott", **options)
    assert_allclose(counted.H, repeated.H)
    assert_allclose(counted.n_eff, repeated.n_eff)
    assert_allclose(counted.pdf(data), repeated.pdf(data))
    assert_allclose(counted.stderr(data), repeated.stderr(data), rtol=1e-6)
    assert_allclose(np.repeat(counted.logpdf_loo(), counts), repeated.logpdf_loo(), rtol=1e-6)
    assert_allclose(counted.entropy(), repeated.entropy(), rtol=1e-6)


@pytest.mark.parametrize("n_eff", [None, 12])
def test_the_default_rule_sees_counts_as_repeated_rows(n_eff, data, rng):
    counted, repeated = counted_and_repeated(data, rng.integers(0, 5, 30), "auto", n_eff=n_eff)
    assert_allclose(counted.H, repeated.H, atol=1e-5 * repeated.H.max())  # it searches in float32


@pytest.mark.parametrize("counts", [[50, 1, 2], [1, 0, 1], [0, 3, 0]], ids=str)
def test_a_row_with_most_of_the_counts(counts):
    data = np.array([0.0, 1.0, 3.0])
    counted, repeated = counted_and_repeated(data, counts, 0.7)
    assert_allclose(counted.stderr(data), repeated.stderr(data), atol=1e-8)
    assert_allclose(np.repeat(counted.logpdf_loo(), counts), repeated.logpdf_loo())


def test_counts_reach_marginals_and_conditionals(data, rng):
    counted, repeated = counted_and_repeated(data, rng.integers(0, 5, 30), "scott", n_eff=20)
    for derive in (lambda kde: kde.marginal(1), lambda kde: kde.conditional({0: 0.2})):
        assert_allclose(derive(counted).n_eff, derive(repeated).n_eff)
        assert_allclose(derive(counted).stderr([0, 1]), derive(repeated).stderr([0, 1]))
    assert counted.conditional({0: 0.2}).n_eff < counted.marginal(1).n_eff == 20


def test_counts_too_many_to_repeat():
    kde = KDE([0.0, 2.0], "scott", counts=[10**15, 10**15], backend="numpy")
    assert (kde.n, kde.n_eff) == (2, 2e15)
    assert_allclose(kde.H, 2e15 ** (-2 / 5))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_weights_and_counts_may_name_columns(library, data, rng):
    columns = {"w": rng.random(30), "x": data[:, 0], "c": rng.integers(1, 4, 30), "y": data[:, 1]}
    frame = pytest.importorskip(library).DataFrame(columns)
    kde = KDE(frame, "scott", weights="w", counts="c")
    assert kde.names == ("x", "y")
    expected = KDE(data, "scott", weights=columns["w"], counts=columns["c"])
    assert_array_equal(kde.pdf(frame), expected.pdf(data))


def test_counts_are_aligned_with_the_datas_index():
    frame = pd.DataFrame({"x": [0.0, 1.0, 3.0]}, index=list("abc"))
    kde = KDE(frame, 1.0, counts=pd.Series({"c": 1, "a": 5, "b": 2}))
    assert kde.pdf(0.5) == KDE(frame, 1.0, counts=[5, 2, 1]).pdf(0.5)


# n_eff


def test_n_eff_sets_the_rule_and_the_error_but_not_the_estimate(data):
    assert_allclose(KDE(data, "scott", n_eff=5).H, np.cov(data.T) * 5 ** (-1 / 3))
    plain = KDE(data, 0.5)
    fewer = KDE(data, 0.5, n_eff=7.5)
    assert fewer.n_eff == 7.5
    assert_allclose(fewer.pdf(data), plain.pdf(data))
    assert_allclose(fewer.stderr(data), 2 * plain.stderr(data))


def autoregression(rng, n, correlation):
    return lfilter([1], [1, -correlation], rng.standard_normal(n))


def chain_size(data, **options):
    return KDE(data, 1.0, n_eff="chain", **options).n_eff


@pytest.mark.parametrize("n", [10_000, 200_000])
@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.9])
def test_a_chain_has_its_known_size(n, correlation, rng):
    slow = autoregression(rng, n, correlation)
    chain = np.column_stack([rng.standard_normal(n), slow, np.full(n, 0.1)])
    assert_allclose(chain_size(chain), n * (1 - correlation) / (1 + correlation), rtol=0.2)


def test_a_chains_size_is_not_swayed_by_an_outlier_or_a_seam(rng):
    chain = autoregression(rng, 5000, 0.9)
    size = chain_size(chain)
    assert_allclose(chain_size(np.insert(chain, 2000, 1e9)), size, rtol=0.05)
    assert_allclose(chain_size(chain % 40, bounds=(0, 40), periodic=0), size, rtol=0.05)


@pytest.mark.parametrize("n", [300, 9000])  # the longer is summed in blocks
def test_a_chains_counts_are_its_stays(n, rng):
    chain = autoregression(rng, n, 0.7)
    counted, repeated = counted_and_repeated(chain, rng.integers(0, 9, n), "scott", n_eff="chain")
    assert_allclose(counted.n_eff, repeated.n_eff)
    assert counted.n_eff < n / 3


def test_a_chain_is_never_worth_more_than_its_rows_or_less_than_one():
    assert chain_size(np.tile([0.0, 1.0], 50)) == 100
    assert chain_size([3.0]) == 1
    assert 1 <= chain_size(np.arange(100.0)) < 5


# All of them


@needs_gpu
@pytest.mark.gpu
def test_options_on_a_device(data, rng):
    cupy = cuda.cupy()
    data = np.exp(data / 3)
    counts = rng.integers(0, 4, 30)
    options = {"form": "diagonal", "n_eff": "chain", "log": [0], "bounds": [(0.01, 50), None]}
    on_host = KDE(data, "scott", counts=counts, backend="numpy", **options)
    on_device = KDE(cupy.asarray(data), "scott", counts=cupy.asarray(counts), **options)
    for method in (KDE.pdf, KDE.stderr, KDE.cdf, KDE.hessian, KDE.log_gradient):
        found = method(on_device, cupy.asarray(data[:4])).get()
        assert_allclose(found, method(on_host, data[:4]), rtol=1e-4)
    assert_allclose(on_device.logpdf_loo().get(), on_host.logpdf_loo(), rtol=1e-5)
    assert_allclose(on_device.grid(3)[1].get(), on_host.grid(3)[1], rtol=1e-5)
    assert on_device.sample(50, rng=0)[:, 0].min() >= 0.01


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"form": "round"}, ValueError, "form: unknown name 'round'"),
        ({"form": "scalar", "bandwidth": 1.0}, ValueError, "form: is for a named rule"),
        ({"adjust": 0}, ValueError, "adjust: expected a finite, positive"),
        ({"adjust": np.nan}, ValueError, "adjust: expected a finite, positive"),
        ({"adjust": 1e300, "bandwidth": 1e300}, ValueError, "adjust: .* range of float64"),
        ({"adjust": [1, 2]}, TypeError, "adjust: expected one number"),
        ({"counts": [1, 2.5, 1]}, ValueError, "counts: row 1 is 2.5"),
        ({"counts": [1, -2, 1]}, ValueError, "counts: row 1 is negative"),
        ({"counts": [1, 2]}, ValueError, r"counts: expected shape \(3,\)"),
        ({"counts": [0, 0, 0]}, ValueError, "counts: all are zero"),
        ({"counts": [1, 0, 0], "weights": [0, 1, 1]}, ValueError, "weights, counts: no row"),
        ({"counts": "n"}, TypeError, "counts: .* only if the data are a frame"),
        ({"counts": "n", "data": pd.DataFrame({"x": [1]})}, ValueError, "no column 'n'"),
        ({"n_eff": 0.5}, ValueError, "n_eff: expected a finite number"),
        ({"n_eff": "auto"}, ValueError, 'n_eff: expected a number or "chain"'),
        ({"n_eff": True}, TypeError, "n_eff: expected one number"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        KDE(**{"data": [0.0, 1.0, 3.0], "bandwidth": "scott"} | options)
