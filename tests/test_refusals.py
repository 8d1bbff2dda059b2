"""A job that would take hours or exhaust the memory is refused at once, and says why."""

import numpy as np
import pytest

from fastkde import KDE
from fastkde._util import limits

HUGE = np.random.default_rng(0).standard_normal(2_000_000)


def bell(u):
    return np.exp(-(u[:, 0] ** 2) / 2)


@pytest.fixture(autouse=True)
def default_limit(monkeypatch):
    monkeypatch.delenv("FASTKDE_MAX_HOURS", raising=False)


@pytest.mark.parametrize(
    ("use", "options", "cause"),
    [
        (KDE.pdf, {"backend": "numpy"}, '2,000,000 points with d = 1, and backend="numpy"'),
        (KDE.cdf, {"backend": "numpy"}, '2,000,000 boxes with d = 1, and backend="numpy"'),
        (lambda kde, _: kde.logpdf_loo(), {"kernel": bell}, "a kernel function"),
        (lambda kde, _: kde.grid(10**7, (-1, 1)), {"backend": "numpy"}, "10,000,000 nodes"),
    ],
)
def test_a_job_of_hours_is_refused(use, options, cause):
    with pytest.raises(ValueError, match=f"would take about .*{cause}.*progress=True"):
        use(KDE(HUGE, 0.1, **options), HUGE)


@pytest.mark.parametrize(
    ("d", "options", "cause"), [(1, {"rtol": 0}, "rtol=0"), (8, {}, "so many dimensions")]
)
def test_the_limit_can_be_set_and_counts_the_threads(d, options, cause, monkeypatch):
    data = HUGE.reshape(-1, d)
    monkeypatch.setenv("FASTKDE_MAX_HOURS", "1e-4")
    hours = []
    for threads in (1, 4):
        with pytest.raises(ValueError, match=cause) as refusal:
            KDE(data, 3.0, backend="numba", threads=threads, **options).pdf(data)
        hours.append(float(str(refusal.value).split("about ")[1].split()[0]))
    assert hours[0] == pytest.approx(4 * hours[1], rel=0.1)


@pytest.mark.parametrize(("hours", "progress"), [("", True), ("inf", False), ("1000", False)])
def test_a_deliberate_long_run_starts(hours, progress, monkeypatch):
    class Started(Exception):
        pass

    def kernel(u):
        if len(u) > 1000:
            raise Started
        return bell(u)

    monkeypatch.setenv("FASTKDE_MAX_HOURS", hours)
    kde = KDE(HUGE, 0.1, kernel=kernel, progress=progress)
    with pytest.raises(Started):
        kde.pdf(HUGE)


def test_explain_tells_of_a_job_that_would_be_refused():
    assert "estimated reference" in KDE(HUGE, 0.1, backend="numpy").explain(HUGE).reason


@pytest.mark.parametrize("hours", ["soon", "0", "nan"])
def test_a_bad_limit_is_named(hours, monkeypatch):
    monkeypatch.setenv("FASTKDE_MAX_HOURS", hours)
    with pytest.raises(ValueError, match="FASTKDE_MAX_HOURS: expected a positive number"):
        KDE(HUGE, 0.1, backend="numpy").pdf(HUGE)


def test_hessians_that_the_memory_cannot_hold_are_refused(rng, monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 2**26)
    kde = KDE(rng.standard_normal((3, 64)), 1.0)
    with pytest.raises(ValueError, match=r"2,080 sums at each of 2,000 points.*fewer points"):
        kde.hessian(np.zeros((2000, 64)))
