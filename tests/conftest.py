import functools
from collections import Counter

import numpy as np
import pytest
from helpers import COMPILED

from fastkde import Kernel

collect_ignore = ["cuda_on_cpu"]  # collecting it would put the stand-in on the path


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


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs a command in an empty folder."""
    from cli_helpers import run_command  # which needs pandas, as most tests do not

    monkeypatch.chdir(tmp_path)
    return functools.partial(run_command, capfd)


def pytest_make_parametrize_id(val):
    if not isinstance(val, Kernel):
        return None
    form = "-product" if val.product else ""
    return f"{val.name_or_function}{form}-{val.vanishing_moments}"


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip, where `-rs` would give one for each test."""
    places_and_reasons = (report.longrepr for report in terminalreporter.stats.get("skipped", []))
    counts = Counter(reason for _path, _line, reason in places_and_reasons)
    for reason, count in counts.items():
        terminalreporter.write_line(f"{count} x {reason}")
