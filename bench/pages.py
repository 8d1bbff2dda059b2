"""Writes results into the manual: whole tables into the appendix, and from it the users' page."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
APPENDIX = DOCS / "benchmark_tables.md"
SUMMARY = DOCS / "benchmarks.md"
CHART = DOCS / "images/speed.png"
INTRODUCTION = """# Appendix: every benchmark

`make bench ARGS="bench --publish"` writes this page, so do not edit it. [Benchmarks](benchmarks.md)
has the method and the summary. Each section is a file in `bench/`. A target is the speed-up that we
aim for, so one below 1 limits how much longer we may take. Where a target names several rivals, the
table shows the fastest.
"""
PEERS = re.compile(
    "SciPy|scipy|scikit|KDEpy|FINUFFT|statsmodels|ks |seaborn|GetDist|KeOps|flash|NumPy matmul"
    "|NumPy's|a bare NumPy|torch|PyTorch|plain PyTorch|jax|JAX|a loop over SciPy"
)
# The chart's label for each of some rows, which are given by their section and their work.
HEADLINES = {
    "A million points, 1-d": ("linear_time", "pdf, n = m = 10^6, d = 1"),
    "A million points, 2-d": ("linear_time", "pdf, n = m = 10^6, d = 2"),
    "A million points, 3-d": ("linear_time", "pdf, n = m = 10^6, d = 3"),
    "A million samples on a 1-d grid": ("linear_time", "grid 1024^1, n = 10^6"),
    "A million samples on a 2-d grid": ("linear_time", "grid 256^2, n = 10^6"),
    "Every pair, 4-d": ("all_pairs", "d = 4, float64"),
    "Every pair, 16-d": ("all_pairs", "d = 16, float64"),
    "Embeddings, 768-d": ("screen", "embeddings, d = 768, float64"),
    "10,000 small estimates, 2-d": ("batches", "10^4 estimates, n = 100, m = 64, d = 2"),
    "A gradient in JAX, 2-d": (
        "training",
        "jax.grad in the points and the data, n = m = 5,000, d = 2",
    ),
    "One point, in a loop": ("embedding", "logpdf of one point, n = 1,000, d = 4"),
    "Ten samples, Scott's rule": ("embedding", "KDE, n = m = 10, d = 2"),
}


class Duel(NamedTuple):
    section: str
    work: str
    ours: str
    peer: str
    theirs: str
    speed_up: float


def publish(section: str, text: str) -> None:
    """Adds or replaces a section of the appendix."""
    sections = _sections() | {section: text.strip()}
    parts = [f"## {name}\n\n{sections[name]}\n" for name in sorted(sections)]
    APPENDIX.write_text("\n".join([INTRODUCTION, *parts]), encoding="utf-8")


def show(section: str, introduction: str, rows: list[list[str]]) -> None:
    """Prints a script's table, whose first row is its headings. `--publish` also publishes it."""
    headings, *others = rows
    lines = [f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *others]]
    print(*lines, sep="\n")
    if "--publish" in sys.argv:
        publish(section, "\n".join([introduction, *lines]))


def _sections() -> dict[str, str]:
    text = APPENDIX.read_text(encoding="utf-8") if APPENDIX.exists() else ""
    found = re.findall(r"(?s)\n## (\w+)\n(.*?)(?=\n## |\Z)", text)
    return {name: body.strip() for name, body in found}


def summarise() -> None:
    """Redraws the chart, and lists the races that we lose."""
    duels = _against_fastest_peers()
    _draw(duels)
    rows = ["| Work | Ours | Fastest peer | Its time | We take |", "|---|---|---|---|---|"]
    for duel in sorted(duels.values(), key=lambda duel: duel.speed_up):
        if duel.speed_up < 1:
            work = f"[{duel.work}]({APPENDIX.name}#{duel.section})"
            if duel.section.endswith("_avx2"):
                work += ", AVX2 only"
            slower = f"{1 / duel.speed_up:.3g} times as long"
            rows.append(f"| {work} | {duel.ours} | {duel.peer} | {duel.theirs} | {slower} |")
    before, _old, after = re.split(r"<!-- losses -->|<!-- end -->", SUMMARY.read_text("utf-8"))
    losses = "\n".join(["<!-- losses -->", *rows, "<!-- end -->"])
    SUMMARY.write_text(before + losses + after, encoding="utf-8")


def _against_fastest_peers() -> dict[tuple[str, str], Duel]:
    duels = {}
    for section, text in _sections().items():
        if "| Speed-up |" not in text:
            continue
        _headings, _rule, *lines = re.findall(r"(?m)^\|(.*)\|$", text)
        for line in lines:
            cells = [cell.strip() for cell in line.split("|")]
            if cells[0]:  # else it is another rival for the same work
                work, _method, ours, *_ = cells
            *_, peer, theirs, _error, speed_up, _target = cells
            if not PEERS.match(peer):
                continue
            duel = Duel(section, work, ours, peer, theirs, float(speed_up.replace(",", "")))
            known = duels.get((section, work), duel)
            duels[section, work] = min(duel, known, key=lambda each: each.speed_up)
    return duels


def _draw(duels: dict[tuple[str, str], Duel]) -> None:
    shown = [duels[row] for row in HEADLINES.values()]
    figure, ax = plt.subplots(figsize=(9, 0.9 + 0.3 * len(shown)), layout="constrained")
    colours = ["tab:blue" if duel.speed_up >= 1 else "tab:red" for duel in shown]
    ax.barh(list(HEADLINES), [duel.speed_up - 1 for duel in shown], left=1, color=colours)
    for place, duel in enumerate(shown):
        note = f" {duel.speed_up:.2g}× {duel.peer}, in {duel.ours}"  # noqa: RUF001
        ax.text(max(duel.speed_up, 1), place, note, va="center", fontsize=9)
    ticks = [1, 2, 5, 10, 20, 50]
    ax.set(xscale="log", xlim=(0.6, 300), xlabel="speed-up over the fastest peer")
    ax.set_xticks(ticks, map(str, ticks))
    ax.axvline(1, color="black", linewidth=0.8)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(CHART, dpi=100)
