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
from fastkde._engine import solver
from fastkde.compat import KernelDensity, gaussian_kde


def test_scipys_own_tests_pass_against_our_class(tmp_path):
    theirs = Path(scipy.stats.__file__).parent / "tests/test_kdeoth.py"
    swap = "import scipy.stats, fastkde.compat.scipy as ours\nscipy.stats.gaussian_kde = ours.gaussian_kde\n"
    (tmp_path / "conftest.py").write_text(swap)
    (tmp_path / theirs.name).symlink_to(theirs)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "--rootdir",
        str(tmp_path),
        theirs.name,
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


@pytest.mark.parametrize("bw_method", [None, "silverman", 0.3, lambda kde: kde.n**-0.3])
@pytest.mark.parametrize("d", [1, 3])
def test_scipys_numbers_and_streams_also_after_pickling(d, bw_method, rng):
    data, points, weights = (
        rng.standard_normal((d, 3000)),
        2 * rng.standard_normal((d, 500)),
        rng.random(3000),
    )
    theirs, ours = (
        kind(data, bw_method, weights) for kind in (scipy.stats.gaussian_kde, gaussian_kde)
    )
    ours(points)
    for kde in (ours, pickle.loads(pickle.dumps(ours))):
        np.testing.assert_allclose(kde(points), theirs(points), rtol=1e-10)
        np.testing.assert_allclose(
            kde.logpdf(points), theirs.logpdf(points), rtol=1e-13, atol=1e-10
        )
        np.testing.assert_array_equal(kde.resample(5, seed=3), theirs.resample(5, seed=3))
        assert kde.covariance_factor() == theirs.factor
    assert isinstance(ours.marginal([0]), gaussian_kde)


def test_scipy_idioms(rng):
    def shapes(base):
        class Narrow(base):
            def covariance_factor(self):
                return 0.05

        class Round(base):
            def _compute_covariance(self):
                self.factor, self.covariance, self.cho_cov = 1.0, 0.04 * np.eye(2), 0.2 * np.eye(2)

        assigned = base(data)
        assigned(points)
        assigned.covariance_factor = lambda: 0.7
        assigned._compute_covariance()
        return [kde(points) for kde in (Narrow(data), Round(data), assigned)]

    data, points = rng.standard_normal((2, 2, 300))
    np.testing.assert_allclose(shapes(gaussian_kde), shapes(scipy.stats.gaussian_kde), rtol=1e-10)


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
    kde, rest = (
        gaussian_kde(data, weights=np.arange(50_000) > 0, rtol=1e-3),
        scipy.stats.gaussian_kde(data[1:]),
    )
    assert kde._estimate().rtol == 1e-3
    assert abs(kde.logpdf(data)[:200] - rest.logpdf(data[:200])).max() < 1e-3


@parametrize_with_checks([KernelDensity()])
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "kernel", ["gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"]
)
@pytest.mark.parametrize("bandwidth", [0.9, "scott", "silverman"])
def test_scikit_learns_numbers(bandwidth, kernel, rng):
    data, weights = rng.standard_normal((200, 3)), rng.random(200)
    theirs, ours = (
        kind(bandwidth=bandwidth, kernel=kernel, leaf_size=200).fit(data, sample_weight=weights)
        for kind in (TheirKernelDensity, KernelDensity)
    )
    assert ours.bandwidth_ == pytest.approx(theirs.bandwidth_)
    np.testing.assert_allclose(
        ours.score_samples(data + 0.1), theirs.score_samples(data + 0.1), rtol=0, atol=1e-10
    )
    assert TheirKernelDensity().get_params().items() <= KernelDensity().get_params().items()


@pytest.mark.parametrize("bandwidth", [1.0, "scott"])
def test_scikit_learns_defaults_take_linear_time(bandwidth, rng, monkeypatch):
    data = rng.standard_normal((100_000, 2))
    direct_sum = solver.direct_sum

    def only_for_a_few_points(workspace, query, *plan):
        assert len(query) < 0.05 * len(data)
        return direct_sum(workspace, query, *plan)

    monkeypatch.setattr(runner, "direct_sum", only_for_a_few_points)
    ours = KernelDensity(bandwidth=bandwidth).fit(data)
    exact = KDE(data, ours.bandwidth_, backend="numpy").logpdf(data[:30])
    np.testing.assert_allclose(ours.score_samples(data)[:30], exact, rtol=0, atol=1e-10)


def test_pipelines_searches_and_joblib(rng, tmp_path):
    data, choices = rng.standard_normal((150, 2)), [0.01, [0.5, 0.5], 9 * np.eye(2)]
    pipeline = make_pipeline(StandardScaler(), KernelDensity(backend="numpy"))
    search = GridSearchCV(pipeline, {"kerneldensity__bandwidth": choices}, n_jobs=2).fit(data)
    assert search.best_index_ == 1
    joblib.dump(search, tmp_path / "search")
    assert joblib.load(tmp_path / "search").score(data) == search.score(data)
    fitted = KernelDensity(bandwidth="plugin").fit(data)
    np.testing.assert_allclose(fitted.bandwidth_, KDE(data, "plugin").H, rtol=1e-4)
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
    np.testing.assert_allclose(
        kde(points), KDE(data.T, kde.covariance, backend="numpy").pdf(points.T), rtol=1e-10
    )
    np.testing.assert_array_equal(
        gaussian_kde(data)(np.array([[np.nan, np.inf], [0, 0]])), [np.nan, 0]
    )
