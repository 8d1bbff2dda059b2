"""Timings as tables and as a picture."""

import importlib.metadata
import inspect
import itertools
import math
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
from llvmlite import binding

from fastkde._backends.cpu.threads import usable_cores
from fastkde._util import cuda

HEADINGS = ["Work", "Method", "Ours", "Error", "Against", "Time", "Error", "Speed-up", "Target"]
TIME_UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6}
LARGEST_PLAIN_FIGURE = 1e6
INCHES_PER_BAR = 0.22
LIBRARIES = [
    "numpy",
    "scipy",
    "numba",
    "torch",
    "jax",
    "scikit-learn",
    "KDEpy",
    "finufft",
    "statsmodels",
    "dask",
    "duckdb",
]


class Timing(NamedTuple):
    work: str
    seconds: float
    section: str
    name: str
    methods: list[str]  # of ours that ran
    scale: float  # all the points, over those that were timed
    timed_points: int
    error: float | None
    ours: bool
    targets: list[tuple[list[str], float]]

    @property
    def whole_seconds(self) -> float:
        return self.seconds * self.scale


class Row(NamedTuple):
    ours: Timing
    rival: Timing | None
    target: float | None  # shown beside the fastest of the rivals that it names

    @property
    def ratio(self) -> float:
        return self.rival.whole_seconds / self.ours.whole_seconds

    @property
    def is_met(self) -> bool:
        return self.target is None or self.ratio >= self.target

    @property
    def is_outdone(self) -> bool:
        """Whether a faster rival stands for this one's target."""
        if self.rival is None or self.target is not None:
            return False
        return any(self.rival.name in names for names, _factor in self.ours.targets)


def sections(timings: list[Timing]) -> dict[str, list[Row]]:
    suffix = "_avx2" if os.environ.get("NUMBA_CPU_NAME") == "haswell" else ""
    found: dict[str, list[Row]] = {}
    for _, race in itertools.groupby(timings, lambda timing: (timing.section, timing.work)):
        ours, *rivals = race
        if ours.ours:  # else it was skipped or deselected
            found.setdefault(ours.section + suffix, []).extend(_rows(ours, rivals))
    return found


def _rows(ours: Timing, rivals: list[Timing]) -> list[Row]:
    if not rivals:
        return [Row(ours, rival=None, target=None)]
    targets = {}
    for names, factor in ours.targets:
        present = [rival for rival in rivals if rival.name in names]
        if present:
            fastest = min(present, key=lambda rival: rival.whole_seconds)
            targets[fastest.name] = factor
    return [Row(ours, rival, targets.get(rival.name)) for rival in rivals]


def _figure(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,g}" if value < LARGEST_PLAIN_FIGURE else f"{value:.1e}"


def _time_and_error(timing: Timing) -> list[str]:
    seconds = timing.whole_seconds
    unit = next((unit for unit, size in TIME_UNITS.items() if seconds >= size), "µs")
    time = f"{_figure(seconds / TIME_UNITS[unit])} {unit}"
    if timing.scale > 1:
        time += f" (from {timing.timed_points:,} points)"
    return [time, "" if timing.error is None else f"{timing.error:.0e}"]


def _rival_cells(row: Row) -> list[str]:
    if row.rival is None:
        return []
    cells = [row.rival.name, *_time_and_error(row.rival), _figure(row.ratio)]
    if row.target is not None:
        verdict = "met" if row.is_met else "**missed**"
        cells.append(f"{_figure(row.target)}: {verdict}")
    return cells


def table(rows: list[Row]) -> str:
    lines = [HEADINGS]
    previous = None
    for row in rows:
        cells = [row.ours.work, ", ".join(row.ours.methods), *_time_and_error(row.ours)]
        if row.ours is previous:
            cells = [""] * len(cells)
        cells += _rival_cells(row)
        lines.append(cells + [""] * (len(HEADINGS) - len(cells)))
        previous = row.ours
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.check_output(command, cwd=Path(__file__).parent, text=True).strip()


def machine() -> str:
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    present = [name for name in LIBRARIES if name.lower() in installed]
    versions = ", ".join(f"{name} {installed[name.lower()]}" for name in present)
    device = "no GPU" if cuda.fault() else f"{cuda.description()}, at commit {_commit()}"
    return f"{usable_cores()} cores ({binding.get_host_cpu_name()}), {device}; {versions}."


def published(section: str, rows: list[Row]) -> str:
    """For the appendix. Of several rivals for one target, it keeps the fastest."""
    module = sys.modules[f"test_{section.removesuffix('_avx2').removesuffix('_gpu')}"]
    padded = table([row for row in rows if not row.is_outdone])
    compact = re.sub(r"-{4,}", "---", re.sub(" +", " ", padded))
    held = " Held to AVX2." if section.endswith("_avx2") else ""
    return f"{inspect.getdoc(module)}\n\n{machine()}{held}\n\n{compact}"


def draw(rows: list[Row], path: Path) -> None:
    rows = [row for row in rows if row.target] or [row for row in rows if row.rival]
    places = range(len(rows))
    figure, ax = plt.subplots(figsize=(11, 1 + INCHES_PER_BAR * len(rows)), layout="constrained")
    colours = ["tab:blue" if row.is_met else "tab:red" for row in rows]
    ax.barh(places, [row.ratio - 1 for row in rows], left=1, color=colours)
    ax.plot([row.target or math.nan for row in rows], places, "k|", label="target")
    labels = [f"{row.ours.work}, against {row.rival.name}" for row in rows]
    ax.set_yticks(places, labels, fontsize=7)
    ax.set(xscale="log", xlabel="speed-up", ylim=(len(rows), -1))
    ax.legend()
    figure.savefig(path, dpi=110)
