"""Prints the table of a benchmark run, draws its plot, and on request publishes both in the manual."""

import os
from pathlib import Path
from unittest import mock

import pytest
import report

OUT = Path(__file__).parent / "out"


def pytest_addoption(parser):
    parser.addoption(
        "--publish",
        action="store_true",
        help="write the sections that were run into docs/benchmarks.md",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    timed = [each for each in config._benchmarksession.benchmarks if each.extra_info]
    config._benchmarksession.display = lambda _: (
        None
    )  # its own tables know nothing of rivals or errors
    if not timed:
        return
    sections = report.sections(
        [report.Timing(each.group, each.stats.min, **each.extra_info) for each in timed]
    )
    OUT.mkdir(exist_ok=True)
    for name, rows in sections.items():
        terminalreporter.section(name)
        terminalreporter.write_line(report.table(rows))
        (OUT / f"{name}.md").write_text(report.table(rows), encoding="utf-8")
        if config.getoption("publish"):
            report.publish(name, rows)
    report.draw([row for rows in sections.values() for row in rows], OUT / "ratios.png")
    terminalreporter.write_line(f"\n{report.machine()}\nPlot: {OUT / 'ratios.png'}")


@pytest.fixture(autouse=True)
def _environment_restored():
    """Dask sets OMP_NUM_THREADS to 1 for its workers, which would hold every later peer to one thread."""
    with mock.patch.dict(os.environ):
        yield
