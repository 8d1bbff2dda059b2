"""The classifier and the outlier detector."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.utils.estimator_checks import check_estimator, parametrize_with_checks

from fastkde import KDE
from fastkde.compat import KDEClassifier, KDEOutlierDetector


# The checks use many dimensions, and each would compile a loop of its own.
@parametrize_with_checks([KDEClassifier(backend="numpy"), KDEOutlierDetector(backend="numpy")])
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [KDEClassifier(), KDEOutlierDetector()])
def test_scikit_learn_s_checks_by_default(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("priors", [None, [0.2, 0.8]])
@pytest.mark.parametrize("bandwidth", [0.7, "scott"])
def test_bayes_rule(bandwidth, priors, rng):
    X = rng.standard_normal((90, 2))
    y = np.repeat(["b", "a"], [30, 60])
    points = rng.standard_normal((20, 2)) * 30
    model = KDEClassifier(bandwidth, priors=priors).fit(X, y)
    joint = np.log(priors or [2 / 3, 1 / 3]) + np.column_stack(
        [KDE(X[y == label], bandwidth, backend="numpy").logpdf(points) for label in "ab"]
    )
    expected = joint - np.logaddexp(*joint.T)[:, None]
    assert_allclose(model.predict_log_proba(points), expected, rtol=1e-9, atol=2e-6)


def test_beyond_a_compact_kernel_the_priors_decide():
    model = KDEClassifier(1.0, kernel="epanechnikov").fit([[0], [1], [2], [5]], [0, 0, 0, 1])
    assert_allclose(model.predict_proba([[50], [5]]), [[0.75, 0.25], [0, 1]])


def test_digits_are_classified():
    X, y = datasets.load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    assert KDEClassifier().fit(X_train, y_train).score(X_test, y_test) > 0.97


def test_columns_in_different_units_need_no_scaling():
    X, y = datasets.load_wine(return_X_y=True)
    assert cross_val_score(KDEClassifier(), X, y, cv=3).mean() > 0.95


def test_classes_of_very_different_spread(rng):
    scales = np.repeat([0.01, 10.0], 300)
    X_train, X_test = rng.standard_normal((2, 600, 2)) * scales[:, None]
    y = scales > 1
    assert KDEClassifier().fit(X_train, y).score(X_test, y) > 0.98


def test_classes_that_lie_along_different_directions(rng):
    y = np.arange(400) % 2
    X = rng.standard_normal((400, 24)) * np.where(np.arange(24) % 2 == y[:, None], 1.0, 0.5)
    model = KDEClassifier().fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.97


@pytest.mark.slow
def test_digits_under_cross_validation_with_no_shuffling():
    X, y = datasets.load_digits(return_X_y=True)
    assert cross_val_score(KDEClassifier(), X, y).mean() > 0.97


@pytest.mark.parametrize("container", [dict, pd.Series])
def test_priors_by_label(container):
    X = [[0.0], [1.0]]
    model = KDEClassifier(1.0, priors=container({"b": 0.9, "a": 0.1}))
    assert_allclose(model.fit(X, ["a", "b"]).class_prior_, [0.1, 0.9])
    with pytest.raises(ValueError, match=r"nothing for the classes \['c'\]"):
        model.fit(X, ["a", "c"])


def test_an_error_names_the_class():
    with pytest.raises(ValueError, match="group 'rare'"):
        KDEClassifier("scott").fit([[0.0], [1.0], [5.0]], ["common", "common", "rare"])


def test_a_class_of_one_sample():
    model = KDEClassifier().fit([[0, 0], [1, 0], [0, 1], [5, 5], [5, 6], [-9, 9]], list("aaabbc"))
    assert model.predict([[0.3, 0.3], [5, 5.5], [-9, 9]]).tolist() == ["a", "b", "c"]


def test_a_held_out_digit_is_found():
    X, y = datasets.load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    areas = []
    for digit in range(10):
        detector = KDEOutlierDetector().fit(X_train[y_train != digit])
        areas.append(roc_auc_score(y_test != digit, detector.score_samples(X_test)))
    assert np.mean(areas) > 0.98


def test_training_rows_are_scored_by_the_others_and_new_ones_by_all(rng):
    X, new = rng.standard_normal((2, 200, 3))
    detector = KDEOutlierDetector(contamination=0.05).fit(X)
    left_out = KDE(X).logpdf_loo()
    assert_allclose(detector.training_scores_, left_out)
    mixed = detector.score_samples(np.concatenate([new, X[::-1]]))
    assert_allclose(mixed, np.concatenate([KDE(X).logpdf(new), left_out[::-1]]))
    assert_array_equal(np.flatnonzero(detector.predict(X) < 0), np.sort(left_out.argsort()[:10]))


def test_a_row_s_copies_score_alike(rng):
    copies = np.tile(rng.standard_normal((100, 3)), (3, 1))
    detector = KDEOutlierDetector(1.0).fit(copies)
    first, *others = detector.training_scores_.reshape(3, -1)
    assert_array_equal(others, [first, first])
    assert_array_equal(detector.score_samples(copies), detector.training_scores_)


def resampled(rng, n):
    return np.bincount(rng.integers(n, size=n), minlength=n)


REPEATS = [lambda rng, n: np.full(n, 2), lambda rng, n: rng.integers(1, 200, n), resampled]


@pytest.mark.parametrize("repeats", REPEATS)
@pytest.mark.parametrize("d", [4, 12])
def test_copies_do_not_make_new_rows_outliers(d, repeats, rng):
    X, new = rng.standard_normal((2, 600, d))
    detector = KDEOutlierDetector(contamination=0.05, backend="numpy")
    detector.fit(X, sample_weight=repeats(rng, len(X)))
    assert 0.01 < (detector.predict(new) < 0).mean() < 0.1


def test_copies_do_not_narrow_the_classifier(rng):
    y = np.arange(300) % 2
    X = rng.standard_normal((300, 6)) + y[:, None] / 2
    plain = KDEClassifier(backend="numpy").fit(X, y)
    doubled = KDEClassifier(backend="numpy").fit(np.tile(X, (2, 1)), np.tile(y, 2))
    new = rng.standard_normal((100, 6))
    assert_allclose(doubled.predict_proba(new), plain.predict_proba(new), atol=0.05)


def test_a_row_s_copies_are_left_out_with_it(rng):
    X = rng.standard_normal((50, 2))
    detector = KDEOutlierDetector(0.5, adjust=2, kernel="exponential").fit(X.repeat(3, axis=0))
    assert_allclose(detector.score_samples(X), KDE(X, 1.0, kernel="exponential").logpdf_loo())


@pytest.mark.parametrize(("copies", "verdict"), [(3, -1), (500, 1)])
def test_a_far_row_is_an_outlier_unless_it_is_common(copies, verdict, rng):
    X = np.concatenate([rng.standard_normal((1000, 2)), np.full((copies, 2), -999.0)])
    assert KDEOutlierDetector(contamination=0.01).fit_predict(X)[-1] == verdict


def test_ties_of_coarse_columns_are_not_copies(rng):
    X = (rng.random((2000, 4)) < 0.3).astype(float)
    assert_allclose(KDEOutlierDetector(0.2).fit(X).training_scores_, KDE(X, 0.2).logpdf_loo())


def test_a_typo_does_not_blind_a_column(rng):
    X = rng.standard_normal((500, 12))
    X[0, 0] = 1e6
    point = np.zeros((1, 12))
    point[0, 0] = 100
    assert KDEOutlierDetector().fit(X).predict([*point, X[0], 0 * X[0]]).tolist() == [-1, -1, 1]


def test_points_beyond_a_compact_kernel_are_outliers():
    detector = KDEOutlierDetector(1.0, kernel="uniform").fit([[0], [0.5], [10], [20]])
    assert detector.predict([[0], [10], [30]]).tolist() == [1, -1, -1]


def test_a_labelled_bandwidth_follows_the_columns():
    frame = pd.DataFrame({"a": [0.0, 1.0], "b": [5.0, 9.0]})
    detector = KDEOutlierDetector(pd.Series({"b": 2.0, "a": 3.0})).fit(frame)
    assert detector.kde_.H.diagonal().tolist() == [9, 4]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KDEClassifier(priors=[1, 1, 1]), "priors: expected a probability for each of the 2"),
        (KDEClassifier(priors=[1, -1]), "priors: must be"),
        (KDEClassifier(kernel="round"), "kernel"),
        (KDEClassifier(rtol=-1), "rtol"),
        (KDEOutlierDetector(contamination=0.7), "contamination"),
        (KDEOutlierDetector(adjust=0), "adjust"),
    ],
)
def test_errors(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[0.0], [1.0], [2.0], [4.0]], [0, 0, 1, 1])


DAYS = np.datetime64("2024-01-01", "us") + np.arange(6) * np.timedelta64(1, "D")


@pytest.mark.parametrize("learner", [KDEClassifier, KDEOutlierDetector])
@pytest.mark.parametrize(
    "table",
    [
        DAYS[:, None],
        pd.DataFrame({"when": DAYS}),
        pd.DataFrame({"size": np.arange(6.0), "when": DAYS}),
        pd.DataFrame({"wait": DAYS - DAYS[0]}),
    ],
)
def test_times_are_refused_and_not_read_as_ticks(learner, table):
    labels = [0, 0, 0, 1, 1, 1]
    with pytest.raises(TypeError, match="X: holds dates or durations"):
        learner(1.0).fit(table, labels)
    fitted = learner(1.0).fit(np.eye(6, table.shape[1]), labels)
    with pytest.raises(TypeError, match="X: holds dates or durations"):
        fitted.predict(table)
