"""No selector takes rounding, repeated rows or a point mass for a feature to resolve."""

import numpy as np
import pytest
from selector_helpers import (
    IN_ONE_AND_TWO_DIMENSIONS,
    IN_TWO_DIMENSIONS,
    MULTIVARIATE,
    UNIVARIATE,
    finest_widths,
    ratio,
    selected,
    slow,
)

from fastkde import KDE

each_selector = pytest.mark.parametrize(("method", "d"), IN_ONE_AND_TWO_DIMENSIONS)


def sticky_chain(rng, states, d):
    """Each state is held for a geometric time, as a Metropolis chain's is."""
    return rng.standard_normal((states, d)).repeat(rng.geometric(0.2, states), axis=0)


@pytest.mark.parametrize("method", MULTIVARIATE + UNIVARIATE)
@pytest.mark.parametrize("shares", [[0.1, 0.2, 0.4, 0.2, 0.1], [0.15, 0.05, 0.05, 0.15, 0.6]])
def test_ratings_are_smoothed_just_enough_to_hide_the_gaps(method, shares, rng):
    ratings = rng.choice(5, 5000, p=shares) + 1
    assert 0.59 < np.sqrt(selected(ratings, method).item()) < 0.7


@pytest.mark.parametrize("method", IN_TWO_DIMENSIONS)
@pytest.mark.parametrize("form", ["full", "diagonal", "scalar"])
@pytest.mark.parametrize("d", [2, slow(3), slow(4)])
def test_rounded_rows(method, form, d, rng):
    data = rng.standard_normal((2000, d)).cumsum(axis=1).round()
    widths = finest_widths(selected(data, method, form=form))
    assert (widths > 0.59).all()
    assert (widths < 1).all()


@pytest.mark.parametrize("method", IN_TWO_DIMENSIONS)
def test_a_column_of_two_values_leaves_the_other_alone(method, rng):
    data = np.column_stack([rng.standard_normal(300), 10 * rng.integers(2, size=300)])
    continuous, binary = finest_widths(selected(data, method))
    assert 0.15 < continuous < 0.7
    assert 5.9 < binary < 8


@pytest.mark.parametrize("method", ["plugin", "lscv", "isj"])
def test_values_heaped_on_round_numbers(method, rng):
    ages = 15 * rng.standard_normal(2000)
    ages = np.append(5 * np.round(ages[:1000] / 5), np.round(ages[1000:]))
    assert 2.5 < np.sqrt(selected(ages, method).item()) < 6


@pytest.mark.parametrize("method", ["plugin", "lscv", "isj"])
def test_a_few_irregular_values(method, rng):
    assert selected(rng.choice([1, 2, 5, 10, 20], 1000), method).item() > 1


@pytest.mark.slow
def test_a_kernel_that_flattens_onto_a_line_is_refused(rng):
    data = rng.standard_normal((300, 2))
    data[:100, 1] = data[:100, 0]
    with pytest.raises(ValueError, match=r'no solution.*Use "auto"'):
        selected(data, "lscv")


@each_selector
def test_fine_rounding_changes_little(method, d, rng):
    data = rng.standard_normal((400, d))
    assert ratio(selected(data.round(2), method), selected(data, method)) < 1.1


@pytest.mark.parametrize("method", ["plugin", "lscv", "isj"])
def test_errors_of_arithmetic_do_not_hide_rounding(method, rng):
    starts = rng.uniform(0, 10, 2000)
    durations = (starts + rng.poisson(3, 2000)) - starts
    assert len(np.unique(durations)) > 20
    assert selected(durations, method).item() > 0.59**2


@pytest.mark.parametrize("method", ["plugin", "lscv", "isj"])
def test_logarithms_of_whole_numbers(method, rng):
    data = np.log(np.ceil(rng.lognormal(3, 0.7, 3000)))
    assert 0.08 < np.sqrt(selected(data, method).item()) < 0.3


@each_selector
def test_copies_of_a_row_are_one_heavier_observation(method, d, rng):
    chain = sticky_chain(rng, 200, d)
    states, holding_times = np.unique(chain, axis=0, return_counts=True)
    assert ratio(selected(chain, method), selected(states, method, weights=holding_times)) < 1.01


@pytest.mark.parametrize("method", ["plugin", "lscv", "isj"])
def test_copies_are_found_among_rounded_values(method, rng):
    chain = sticky_chain(rng, 1000, d=1)
    assert ratio(selected(chain.round(2), method), selected(chain, method)) < 1.5


@pytest.mark.parametrize("method", IN_TWO_DIMENSIONS)
def test_a_coordinate_that_is_held_while_the_other_moves(method, rng):
    data = rng.standard_normal((400, 2))
    data[:, 0] = data[::20, 0].repeat(20)
    assert finest_widths(selected(data, method)).min() > 0.1


@each_selector
@pytest.mark.parametrize("tied_columns", [slice(1), slice(None)], ids=["first", "all"])
def test_a_point_mass_leaves_the_bandwidth_to_the_rest(method, d, tied_columns, rng):
    data = rng.standard_normal((400, d))
    data[250:, tied_columns] = 0.25
    assert ratio(selected(data, method), selected(data[:250], method)) < 1.25


@pytest.mark.parametrize("method", ["plugin", slow("lscv")])
def test_sparse_columns_leave_no_rest_and_give_no_spike(method, rng):
    data = rng.standard_normal((300, 3)) * (rng.random((300, 3)) < 0.3)
    assert finest_widths(selected(data, method)).min() > 0.15


@each_selector
@pytest.mark.parametrize("decimals", [15, 1])
def test_counts_are_repeated_rows(method, d, decimals, rng):
    data = rng.standard_normal((150, d)).round(decimals)
    weights = rng.uniform(0.5, 1, 150)
    counts = rng.integers(4, size=150)
    repeated = selected(data.repeat(counts, axis=0), method, weights=weights.repeat(counts))
    assert ratio(selected(data, method, weights=weights, counts=counts), repeated) < 1.001


@pytest.mark.parametrize("decimals", [15, 1])
def test_likelihood_leaves_out_one_observation_or_all_its_copies(decimals, rng):
    values = rng.standard_normal(100).round(decimals)
    rows, counts = np.unique(values, return_counts=True)
    data = values if decimals == 1 else values.repeat(3)
    found = selected(data, "mlcv").item()

    def score(variance):
        kde = KDE(rows, [[variance]], counts=counts, backend="numpy")
        return np.average(kde.logpdf_loo(), weights=counts)

    assert score(found) > max(score(0.95 * found), score(1.05 * found))


@each_selector
def test_a_few_counts_are_repeated_rows_too(method, d, rng):
    data = rng.standard_normal((150, d))
    counts = np.append([2, 2], np.ones(148, int))
    repeated = selected(data.repeat(counts, axis=0), method)
    assert ratio(selected(data, method, counts=counts), repeated) < 1.001


@each_selector
@pytest.mark.parametrize("share", [0.1, 1, 10])
def test_n_eff_replaces_the_sample_size(method, d, share, rng):
    data = rng.standard_normal((150, d))
    expected = selected(data, method) * share ** (-2 / (d + 4))
    assert ratio(selected(data, method, n_eff=150 * share), expected) < 1.001


@pytest.mark.parametrize("method", MULTIVARIATE + UNIVARIATE)
def test_one_width_ignores_constant_columns(method, rng):
    column = rng.standard_normal(200)
    table = np.column_stack([np.full(200, 0.1), column, np.zeros(200)])
    expected = selected(column, method).item() * np.eye(3)
    np.testing.assert_allclose(selected(table, method, form="scalar"), expected, rtol=1e-2)


@pytest.mark.parametrize(
    ("method", "n", "d"), [("plugin", 4, 5), ("scv", 4, 5), ("lscv", 20, 40), ("mlcv", 20, 300)]
)
def test_one_width_for_fewer_samples_than_dimensions(method, n, d, rng):
    kde = KDE(rng.standard_normal((n, d)), method, form="scalar", backend="numpy")
    assert 0.2 < np.sqrt(kde.H[0, 0]) < 3
