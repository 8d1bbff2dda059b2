"""Timings as tables and as a picture."""

import importlib.metadata
import itertools
import os
import re
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
from llvmlite import binding

from fastkde._backends.cpu.threads import usable_cores
from fastkde._util import cuda

MANUAL = Path(__file__).parents[1] / "docs/benchmarks.md"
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
    scale: float
    timed_points: int
    error: float | None
    ours: bool
    targets: list[tuple[list[str], float]]


class Row(NamedTuple):
    ours: Timing
    rival: Timing | None
    target: float | None  # shown beside the fastest of the rivals that it names

    @property
    def ratio(self) -> float:
        return self.rival.seconds * self.rival.scale / (self.ours.seconds * self.ours.scale)


def sections(timings: list[Timing]) -> dict[str, list[Row]]:
    found: dict[str, list[Row]] = {}
    for (section, _), group in itertools.groupby(
        timings, lambda timing: (timing.section, timing.work)
    ):
        ours, *rivals = group
        if not ours.ours:
            continue
        targets = {}
        for names, factor in ours.targets:
            if present := [rival for rival in rivals if rival.name in names]:
                targets[min(present, key=lambda rival: rival.seconds * rival.scale).name] = factor
        rows = [Row(ours, rival, targets.get(rival.name)) for rival in rivals] or [
            Row(ours, None, None)
        ]
        found.setdefault(
            section + "_avx2" * (os.environ.get("NUMBA_CPU_NAME") == "haswell"), []
        ).extend(rows)
    return found


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}" if value < 1e6 else f"{value:.1e}"


def _cells(timing: Timing | None) -> list[str]:
    if timing is None:
        return ["", ""]
    seconds = timing.seconds * timing.scale
    unit, size = next(
        (unit, size)
        for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6))
        if seconds >= size or unit == "µs"
    )
    scaled = f" (from {timing.timed_points:,} points)" * (timing.scale > 1)
    return [
        f"{_figure(seconds / size)} {unit}{scaled}",
        "" if timing.error is None else f"{timing.error:.0e}",
    ]


def table(rows: list[Row]) -> str:
    lines = [["Work", "Ours", "Error", "Against", "Time", "Error", "Speed-up", "Target"]]
    for previous, row in zip([None, *rows], rows, strict=False):
        ours = (
            ["", "", ""]
            if previous and previous.ours is row.ours
            else [row.ours.work, *_cells(row.ours)]
        )
        verdict = (
            ""
            if row.target is None
            else f"{_figure(row.target)}: {'met' if row.ratio >= row.target else '**missed**'}"
        )
        lines.append(
            [
                *ours,
                row.rival.name if row.rival else "",
                *_cells(row.rival),
                _figure(row.ratio) if row.rival else "",
                verdict,
            ]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def machine() -> str:
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    versions = ", ".join(
        f"{name} {installed[name.lower()]}" for name in LIBRARIES if name.lower() in installed
    )
    device = "no GPU" if cuda.fault() else cuda.description()
    return f"{usable_cores()} cores ({binding.get_host_cpu_name()}), {device}; {versions}."


def publish(section: str, rows: list[Row]) -> None:
    """Replaces the section's block. Of several rivals for one target, it keeps the fastest."""
    contested = [
        row
        for row in rows
        if row.target
        or not any(row.rival and row.rival.name in names for names, _ in row.ours.targets)
    ]
    compact = re.sub(r"-{4,}", "---", re.sub(" +", " ", table(contested)))
    text = MANUAL.read_text(encoding="utf-8")
    for name, content in (
        (section, compact),
        ("machine_gpu" if section.endswith("_gpu") else "machine", machine()),
    ):
        text, found = re.subn(
            rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)",
            lambda m, new=content: f"{m[1]}{new}\n{m[2]}",
            text,
        )
        if not found:
            raise LookupError(f"{MANUAL} has no block for {name}")
    MANUAL.write_text(text, encoding="utf-8")


def draw(rows: list[Row], path: Path) -> None:
    rows = [row for row in rows if row.target] or [row for row in rows if row.rival]
    figure, ax = plt.subplots(figsize=(11, 1 + 0.22 * len(rows)), layout="constrained")
    colours = ["tab:blue" if row.ratio >= (row.target or 0) else "tab:red" for row in rows]
    ax.barh(range(len(rows)), [row.ratio - 1 for row in rows], left=1, color=colours)
    ax.plot([row.target or float("nan") for row in rows], range(len(rows)), "k|", label="target")
    ax.set_yticks(
        range(len(rows)), [f"{row.ours.work}, against {row.rival.name}" for row in rows], fontsize=7
    )
    ax.set(xscale="log", xlabel="speed-up", ylim=(len(rows), -1))
    ax.legend()
    figure.savefig(path, dpi=110)
