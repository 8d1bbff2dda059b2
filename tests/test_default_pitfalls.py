"""Data on which the default's narrow kernel must do no worse than a rule of thumb's wide one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import norm

from fastkde import KDE

TWO_SHARES = [(0, 1), (0, 1), None]


def mostly_copied(seed, share, d):
    rng = np.random.default_rng(seed)
    data = rng.standard_normal((1000, d))
    data[:, 1] = np.where(rng.random(len(data)) < share, 1.2 * data[:, 0], data[:, 1])
    return data


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [2, 6])
@pytest.mark.parametrize("share", [0.5, 0.9])
def test_the_kernel_does_not_collapse_onto_a_column_that_mostly_copies_another(share, d, dtype):
    data = mostly_copied(0, share, d).astype(dtype)
    held_out = mostly_copied(1, share, d)[:200]
    auto, scott = (KDE(data, rule, backend="numpy").logpdf(held_out) for rule in ("auto", "scott"))
    assert auto.mean() > scott.mean() - 1


def test_a_thin_ridge_among_stray_rows_keeps_a_thin_kernel():
    data = mostly_copied(0, 0.9, 2)
    data[:, 1] += 1e-3 * np.random.default_rng(1).standard_normal(len(data))
    across = np.array([1.2, -1])
    assert across @ KDE(data).H @ across < 1e-3**2


def with_typing_error(size):
    rng = np.random.default_rng(0)
    shares = rng.beta(4, 4, (200, 2))
    data = np.column_stack([shares, shares @ [3, 1] + rng.standard_normal(200)])
    data[0, 2] = size
    return data


def test_a_point_in_a_vast_gap_has_few_images_under_a_diagonal_gaussian():
    data = with_typing_error(1e9)
    widths = np.array([0.3, 0.3, 1e3])
    point = np.array([0.1, 0.8, 1e7])
    logs = norm.logpdf(point[2], data[:, 2], widths[2])
    for axis in (0, 1):
        images = np.add.outer([point[axis], -point[axis]], np.arange(-8, 9, 2)).reshape(-1, 1)
        logs += logsumexp(norm.logpdf(images, data[:, axis], widths[axis]), axis=0)
    kde = KDE(data, widths, bounds=TWO_SHARES, backend="numpy")
    assert_allclose(kde.logpdf([point]), logsumexp(logs) - np.log(len(data)), rtol=0, atol=1e-5)


def test_a_typing_error_beside_bounded_columns_barely_moves_entropy_or_debiased():
    data = with_typing_error(99999)
    clean, mistyped = (KDE(rows, bounds=TWO_SHARES, backend="numpy") for rows in (data[1:], data))
    assert mistyped.H.all()
    assert mistyped.entropy() == pytest.approx(clean.entropy(), abs=0.3)
    expected = clean.debiased().logpdf(data[1:]).mean()
    assert mistyped.debiased().logpdf(data[1:]).mean() == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize("seed", range(27, 30))
def test_debiased_bears_compact_kernels_and_weights_of_any_size(seed):
    rng = np.random.default_rng(seed)
    data = rng.standard_normal((30, 2))
    data[-1, 1] = 1e9
    weights = np.exp(50 * rng.standard_normal(30))
    bounds = [(least, None) for least in data.min(axis=0)]
    kde = KDE(data, 1.0, weights=weights, bounds=bounds, kernel="epanechnikov", backend="numpy")
    assert kde.debiased().pdf(data[weights.argmax()]) > 0


@pytest.mark.parametrize("d", [2, 3])
def test_a_rare_flag_leaves_the_other_columns_robust(d, rng):
    data = rng.standard_normal((500_000, d))
    data[:, 0] = 0
    data[123, 0] = 1
    data[7, 1] = 1e7
    widths = np.sqrt(KDE(data).H.diagonal())
    assert_allclose(widths[1:], np.sqrt(KDE(data[:, 1:]).H.diagonal()))
    assert widths[1] < 0.3
