"""Prints a benchmark run's tables, draws its plot, and on request publishes the tables."""

import os
from pathlib import Path
from unittest import mock

import pages
import pytest
import report

OUT = Path(__file__).parent / "out"


def pytest_addoption(parser):
    parser.addoption(
        "--publish",
        action="store_true",
        help="write the sections that were run into the manual",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    session = config._benchmarksession  # pytest-benchmark has no public way to its results
    session.display = lambda _: None  # its own tables know nothing of rivals or errors
    timings = [
        report.Timing(work=each.group, seconds=each.stats.min, **each.extra_info)
        for each in session.benchmarks
        if each.extra_info
    ]
    if not timings:
        return
    sections = report.sections(timings)
    OUT.mkdir(exist_ok=True)
    for name, rows in sections.items():
        table = report.table(rows)
        terminalreporter.section(name)
        terminalreporter.write_line(table)
        (OUT / f"{name}.md").write_text(table, encoding="utf-8")
        if config.getoption("publish"):
            pages.publish(name, report.published(name, rows))
    if config.getoption("publish"):
        pages.summarise()
    report.draw([row for rows in sections.values() for row in rows], OUT / "ratios.png")
    terminalreporter.write_line(f"\n{report.machine()}\nPlot: {OUT / 'ratios.png'}")


@pytest.fixture(autouse=True)
def _environment_restored():
    """Dask sets OMP_NUM_THREADS to 1, which would hold every later peer to one thread."""
    with mock.patch.dict(os.environ):
        yield
