"""A selector that would take hours in all is refused, though none of its sums alone would."""

import numpy as np
import pytest

from fastkde import KDE, select_bandwidth
from fastkde._util import limits

MANY = np.random.default_rng(0).random((300_000, 4))
FEW = MANY[:300]


@pytest.fixture(autouse=True)
def default_limit(monkeypatch):
    monkeypatch.delenv("FASTKDE_MAX_HOURS", raising=False)


@pytest.mark.parametrize("method", ["plugin", "scv", "lscv", "mlcv"])
def test_the_refusal_names_the_selector_and_the_cause(method):
    message = f'"{method}" would take about .* 300,000 samples with d = 4, on backend="numpy".*auto'
    with pytest.raises(ValueError, match=message):
        select_bandwidth(MANY, method, backend="numpy")


@pytest.mark.parametrize("method", ["plugin", "mlcv"])
def test_sums_among_many_walls_are_judged_too(method, monkeypatch):
    monkeypatch.setenv("FASTKDE_MAX_HOURS", "0.01")
    with pytest.raises(ValueError, match=f'"{method}" would take about'):
        select_bandwidth(MANY, method, bounds=[(0, 1)] * 4)


def test_a_table_too_large_for_the_memory_names_the_selector(monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 2**25)
    with pytest.raises(ValueError, match=r'"mlcv" would need .* GiB'):
        select_bandwidth(MANY, "mlcv", backend="numpy")


def test_a_refusal_leaves_later_jobs_alone(monkeypatch):
    with pytest.raises(ValueError, match="lscv"):
        select_bandwidth(MANY, "lscv", backend="numpy")
    monkeypatch.setenv("FASTKDE_MAX_HOURS", "0.01")
    with pytest.raises(ValueError, match="This job would take"):
        KDE(MANY, 0.1, backend="numpy").pdf(MANY)
    assert np.isfinite(select_bandwidth(FEW, "lscv", backend="numpy")).all()
