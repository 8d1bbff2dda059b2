from collections import Counter

import numpy as np
import pytest
from helpers import COMPILED

from fastkde import Kernel


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture(params=COMPILED)
def compiled(request):
    """Each backend that is checked against the reference."""
    return request.param


@pytest.fixture(params=["numpy", *COMPILED])
def backend(request):
    return request.param


def pytest_make_parametrize_id(val):
    if isinstance(val, Kernel):
        return f"{val.name_or_function}{'-product' * val.product}-{val.vanishing_moments}"
    return None


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip, where `-rs` would give one for each test."""
    for reason, count in Counter(
        report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])
    ).items():
        terminalreporter.write_line(f"{count} x {reason}")
