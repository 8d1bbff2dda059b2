"""The drop-ins, against SciPy's and scikit-learn's own estimators and test suites."""

import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KernelDensity as TheirKernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastkde import KDE
from fastkde._engine import pinned, tracing
from fastkde.compat import KernelDensity, gaussian_kde

SWAP_CLASSES = """
import scipy.stats
from fastkde.compat import gaussian_kde

scipy.stats.gaussian_kde = gaussian_kde
"""

# It allows 5e-14, and its expected value is itself 4.9e-14 out, so only SciPy's own roundings pass.
TIED_TO_SCIPYS_ROUNDING = "test_kdeoth.py::test_kde_2d_weighted[20]"


@pytest.mark.parametrize("marks", ["not xslow", pytest.param("xslow", marks=pytest.mark.slow)])
def test_scipys_own_tests_pass_against_our_class(marks, tmp_path):
    theirs = Path(scipy.stats.__file__).parent / "tests/test_kdeoth.py"
    (tmp_path / "conftest.py").write_text(SWAP_CLASSES)
    (tmp_path / theirs.name).symlink_to(theirs)
    options = ["-q", "-p", "no:cacheprovider", f"--rootdir={tmp_path}"]
    selection = ["-m", marks, "--deselect", TIED_TO_SCIPYS_ROUNDING, theirs.name]
    command = [sys.executable, "-m", "pytest", *options, *selection]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


def test_the_case_left_out_of_scipys_tests_agrees_with_scipy_at_its_tolerance():
    rng = np.random.RandomState(8765678)
    data = rng.multivariate_normal([1.0, 3.0], [[1.0, 2.0], [2.0, 6.0]], size=20).T
    weights = rng.rand(20)
    points = [[1, 3, 5], [2, 4, 6]]
    expected = scipy.stats.gaussian_kde(data, weights=weights)(points)
    np.testing.assert_allclose(gaussian_kde(data, weights=weights)(points), expected, rtol=5e-14)


@pytest.mark.parametrize("bw_method", [None, "silverman", 0.3, lambda kde: kde.n**-0.3])
@pytest.mark.parametrize("d", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_scipys_numbers_and_streams_also_after_pickling(d, bw_method, rng):
    data = rng.standard_normal((d, 3000))
    points = 2 * rng.standard_normal((d, 500))
    weights = rng.random(3000)
    theirs = scipy.stats.gaussian_kde(data, bw_method, weights)
    ours = gaussian_kde(data, bw_method, weights)
    ours(points)  # so that it has something prepared when it is pickled
    for kde in (ours, pickle.loads(pickle.dumps(ours))):
        np.testing.assert_allclose(kde(points), theirs(points), rtol=1e-10)
        np.testing.assert_allclose(
            kde.logpdf(points), theirs.logpdf(points), rtol=1e-13, atol=1e-10
        )
        np.testing.assert_array_equal(kde.resample(5, seed=3), theirs.resample(5, seed=3))
        assert kde.covariance_factor() == theirs.factor
    assert isinstance(ours.marginal([0]), gaussian_kde)


def test_scipy_idioms(rng):
    data, points = rng.standard_normal((2, 2, 300))

    def densities(base):
        class Narrow(base):
            def covariance_factor(self):
                return 0.05

        class Round(base):
            def _compute_covariance(self):
                self.factor = 1.0
                self.covariance = 0.04 * np.eye(2)
                self.cho_cov = 0.2 * np.eye(2)

        assigned = base(data)
        assigned(points)
        assigned.covariance_factor = lambda: 0.7
        assigned._compute_covariance()
        return [kde(points) for kde in (Narrow(data), Round(data), assigned)]

    expected = densities(scipy.stats.gaussian_kde)
    np.testing.assert_allclose(densities(gaussian_kde), expected, rtol=1e-10)


@pytest.mark.parametrize("n", [20, 900])
@pytest.mark.parametrize(
    "wrap", [np.matrix, pd.DataFrame, lambda array: np.ma.masked_greater(array, 0.5)]
)
@pytest.mark.filterwarnings("ignore:the matrix subclass:PendingDeprecationWarning")
def test_array_likes_are_read_as_scipy_reads_them(wrap, n, rng):
    data = wrap(rng.standard_normal((2, n)))
    points = wrap(rng.standard_normal((2, 30)))
    weights = np.ma.array(rng.random(n))
    theirs = scipy.stats.gaussian_kde(data, weights=weights)
    ours = gaussian_kde(data, weights=weights)
    for method in ("evaluate", "logpdf"):
        found = getattr(ours, method)(points)
        assert type(found) is np.ndarray
        np.testing.assert_allclose(found, getattr(theirs, method)(points), rtol=1e-10, strict=True)


def test_complex_points_get_scipys_error():
    with pytest.raises(ValueError, match="complex"):
        gaussian_kde([0.0, 1.0, 3.0])([1j])


def test_a_zero_first_weight_and_a_looser_tolerance(rng):
    data = rng.standard_normal(50_000)
    kde = gaussian_kde(data, weights=np.arange(50_000) > 0, rtol=1e-3)
    exact = scipy.stats.gaussian_kde(data[1:]).logpdf(data[:200])
    assert abs(kde.logpdf(data)[:200] - exact).max() < 1e-3
    with pinned("all pairs"), tracing() as steps:
        kde.logpdf(data[:200])
    assert steps[0].dtype == np.float32  # which only a loose tolerance allows


@parametrize_with_checks([KernelDensity()])
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "kernel", ["gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"]
)
@pytest.mark.parametrize("bandwidth", [0.9, "scott", "silverman"])
@pytest.mark.parametrize("backend", ["numpy", pytest.param("auto", marks=pytest.mark.slow)])
def test_scikit_learns_numbers(backend, bandwidth, kernel, rng):
    data = rng.standard_normal((200, 3))
    weights = rng.random(200)
    options = {"bandwidth": bandwidth, "kernel": kernel, "leaf_size": 200}
    theirs = TheirKernelDensity(**options).fit(data, sample_weight=weights)
    ours = KernelDensity(**options, backend=backend).fit(data, sample_weight=weights)
    assert ours.bandwidth_ == pytest.approx(theirs.bandwidth_)
    np.testing.assert_allclose(
        ours.score_samples(data + 0.1), theirs.score_samples(data + 0.1), rtol=0, atol=1e-10
    )


def test_scikit_learns_parameters_and_defaults():
    assert TheirKernelDensity().get_params().items() <= KernelDensity().get_params().items()


@pytest.mark.parametrize("bandwidth", [1.0, "scott"])
def test_scikit_learns_defaults_take_linear_time(bandwidth, rng):
    data = rng.standard_normal((100_000, 2))
    ours = KernelDensity(bandwidth=bandwidth).fit(data)
    with tracing() as steps:
        found = ours.score_samples(data)
    assert sum(len(step.served) for step in steps if step.method == "lattice") > 0.95 * len(data)
    exact = KDE(data, ours.bandwidth_, backend="numpy").logpdf(data[:30])
    np.testing.assert_allclose(found[:30], exact, rtol=0, atol=1e-10)


def test_weights_go_by_position_as_in_the_originals(rng):
    data = pd.DataFrame(rng.standard_normal((20, 2)))
    weights = pd.Series(rng.random(20))[::-1]
    ours = KernelDensity().fit(data, sample_weight=weights)
    theirs = TheirKernelDensity().fit(data, sample_weight=weights)
    np.testing.assert_allclose(ours.score_samples(data), theirs.score_samples(data), rtol=1e-10)

    ours = gaussian_kde(data.T, weights=weights)
    theirs = scipy.stats.gaussian_kde(data.T, weights=weights)
    np.testing.assert_allclose(ours(data.T), theirs(data.T), rtol=1e-10)


def test_pipelines_searches_and_joblib(rng, tmp_path):
    data = rng.standard_normal((150, 2))
    choices = [0.01, [0.5, 0.5], 9 * np.eye(2)]
    pipeline = make_pipeline(StandardScaler(), KernelDensity(backend="numpy"))
    search = GridSearchCV(pipeline, {"kerneldensity__bandwidth": choices}, n_jobs=2).fit(data)
    assert search.best_index_ == 1
    joblib.dump(search, tmp_path / "search")
    assert joblib.load(tmp_path / "search").score(data) == search.score(data)


def test_a_selector_and_repeatable_draws(rng):
    data = rng.standard_normal((150, 2))
    fitted = KernelDensity(bandwidth="plugin", backend="numpy").fit(data)
    expected = KDE(data, "plugin", backend="numpy").H
    np.testing.assert_allclose(fitted.bandwidth_, expected, rtol=1e-4)
    np.testing.assert_array_equal(
        fitted.sample(3, random_state=1), fitted.sample(3, random_state=1)
    )


def test_other_metrics_are_refused():
    with pytest.raises(ValueError, match="only the Euclidean"):
        KernelDensity(metric="haversine").fit(np.eye(2))


@pytest.mark.parametrize("offset", [0, 1e12])
def test_a_tiny_job_is_as_accurate_as_a_large_one(offset, rng):
    data, points = offset + rng.standard_normal((2, 2, 10))
    kde = gaussian_kde(data)
    exact = KDE(data.T, kde.covariance, backend="numpy").pdf(points.T)
    np.testing.assert_allclose(kde(points), exact, rtol=1e-10)
    np.testing.assert_array_equal(kde([[np.nan, np.inf], [0, 0]]), [np.nan, 0])
