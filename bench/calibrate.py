"""Refits the planner's times in `fastkde/_tuning` to this machine.

    python bench/calibrate.py           prints the present and the fitted values
    python bench/calibrate.py --write   also puts the fitted values in the source

Each method is pinned and timed on a range of jobs. Every constant whose name ends in `_SECONDS` is
then nudged in a copy of the package, to see how the planner's own estimates depend on it, and a
least-squares step moves them all towards the measured times. So the cost models are not repeated
here, and a new constant or method needs at most a new case. Run nothing else meanwhile.
"""

import argparse
import itertools
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fastkde
from fastkde._engine import Engine, pinned
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import BoxesJob, GridJob, Job, PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.settings import Settings
from fastkde._util import cuda

PACKAGE = Path(fastkde.__file__).parent
DEFINITION = re.compile(r"(?m)^(?P<name>\w+_SECONDS) = (?P<value>[\d.e+-]+)")
NUDGE = 1.1
REPEATS = 3
GRID_HALF_SIDE = 5.0
CUBE = math.sqrt(3)  # half the side of one whose variance is 1

# The weight on keeping a constant as it is, where one case has a weight of 1. Without it, those
# that the cases can barely tell apart would drift in opposite directions.
INERTIA = 0.5


class Case(NamedTuple):
    method: str
    d: int
    n: int
    m: int  # points or boxes, or a grid's nodes on each axis
    kernel: str = "gaussian"
    rtol: float = 1e-6
    correlation: float = 0.0
    derivatives: tuple[int, ...] = ()
    has_edges: bool = False  # the samples fill a cube, and the points lie around it


class Constant(NamedTuple):
    module: str
    name: str
    value: float


def cases(backend: str) -> Iterator[Case]:
    for d, n, m in itertools.product((1, 2, 3), (3000, 300_000), (3000, 300_000)):
        yield Case("lattice", d, n, m)
    for d, kernel in itertools.product((1, 2, 4), ("gaussian", "epanechnikov")):
        for n, m in [(300, 300), (10_000, 10_000), (300_000, 100)]:
            yield Case("all pairs", d, n, m, kernel)
        for n, m in [(10_000, 10_000), (200_000, 1000), (1000, 200_000)]:
            yield Case("pruned tiles", d, n, m, kernel)
    for d in (2, 16):
        yield Case("all pairs", d, 20_000, 10_000, rtol=1e-4)
    for d in (64, 256):
        yield Case("screen", d, 10_000, 2000)
    if backend == "numba":
        yield from host_cases()


def host_cases() -> Iterator[Case]:
    for d, n, derivatives in itertools.product((1, 4, 32), (10, 300), [(), (1,)]):
        yield Case("reference", d, n, n, derivatives=derivatives)
    for n, kernel in itertools.product((1000, 30_000, 10**6), ("gaussian", "epanechnikov")):
        yield Case("bins", 1, n, 1024, kernel)
    for n, nodes in itertools.product((3000, 300_000), (128, 512)):
        yield Case("scan lines", 2, n, nodes, "biweight")
    for d, kernel in itertools.product((1, 2, 3), ("epanechnikov", "triweight")):
        for n, m in [(20_000, 20_000), (300_000, 300_000), (300_000, 3000), (3000, 300_000)]:
            yield Case("moment tree", d, n, m, kernel)
    for d, n, m in itertools.product((1, 2), (20_000, 500_000), (20_000, 500_000)):
        yield Case("local series", d, n, m, has_edges=True)
    for d, correlation in [(1, 0.0), (2, 0.0), (2, 0.5)]:
        yield Case("box pairs", d, 300, 100, correlation=correlation)
        for n in (300, 5000):
            yield Case("box tree", d, n, n, correlation=correlation)
            yield Case("cdf table", d, n, n, correlation=correlation)


def kernel_sum_for(case: Case) -> KernelSum:
    """Samples with a variance of 1, under Scott's rule."""
    spec = fastkde.Kernel(case.kernel).spec(case.d)
    rng = np.random.default_rng(0)
    shape = (case.n, case.d)
    samples = rng.uniform(-CUBE, CUBE, shape) if case.has_edges else rng.standard_normal(shape)
    correlations = np.where(np.eye(case.d, dtype=bool), 1.0, case.correlation)
    H = correlations * case.n ** (-2 / (case.d + 4)) / spec.variance
    return KernelSum(Coordinates(samples), BandwidthMatrix.of_matrix(H), spec)


def job_for(case: Case) -> Job:
    if case.method in ("bins", "scan lines"):
        axes = [np.linspace(-GRID_HALF_SIDE, GRID_HALF_SIDE, case.m)] * case.d
        return GridJob(axes, case.rtol, log_atol=math.log(case.rtol), xp=np)
    rng = np.random.default_rng(1)
    points = rng.standard_normal((case.m, case.d))
    if case.has_edges:
        points = rng.uniform(-3 * CUBE, 3 * CUBE, points.shape)
    if case.method in ("box pairs", "box tree", "cdf table"):
        lower = np.full_like(points.T, -np.inf)
        return BoxesJob(lower, points.T.copy(), case.rtol, images_per_axis=1)
    return PointsJob(Coordinates(points), case.rtol, derivatives=case.derivatives)


def settings_for(case: Case, backend: str) -> Settings:
    return Settings("numpy" if case.method == "reference" else backend)


def measured_seconds(case: Case, backend: str) -> float:
    """With nothing prepared, as the planner assumes."""
    kernel_sum = kernel_sum_for(case)
    job = job_for(case)

    def run() -> None:
        Engine(kernel_sum, settings_for(case, backend)).solve(job)

    with pinned(case.method), np.errstate(all="ignore"):
        run()
        return min(timeit.repeat(run, number=1, repeat=REPEATS))


def estimated_seconds(case: Case, backend: str) -> float:
    engine = Engine(kernel_sum_for(case), settings_for(case, backend))
    with pinned(case.method), np.errstate(all="ignore"):
        return engine.preview(job_for(case)).estimates[case.method]


def constants() -> list[Constant]:
    return [
        Constant(path.name, match["name"], float(match["value"]))
        for path in sorted((PACKAGE / "_tuning").glob("*.py"))
        for match in DEFINITION.finditer(path.read_text(encoding="utf-8"))
    ]


def write(constant: Constant, package: Path) -> None:
    path = package / "_tuning" / constant.module

    def redefined(match: re.Match[str]) -> str:
        is_wanted = match["name"] == constant.name
        return f"{constant.name} = {constant.value!r}" if is_wanted else match[0]

    path.write_text(DEFINITION.sub(redefined, path.read_text(encoding="utf-8")), encoding="utf-8")


def log_estimates(changed: list[Constant], backend: str) -> np.ndarray:
    """For every case, from a copy of the package with some constants changed."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / PACKAGE.name
        shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(PACKAGE.parent / "kernels_cuda", copy.parent / "kernels_cuda")
        for constant in changed:
            write(constant, copy)
        command = [sys.executable, __file__, "--backend", backend, "--print-estimates"]
        printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folder})
    return np.log(json.loads(printed))


def fitted(residuals: np.ndarray, present: np.ndarray, backend: str) -> dict[Constant, Constant]:
    """One Gauss-Newton step in the logarithms, for the constants that some estimate depends on."""
    slopes = {}
    for constant in constants():
        nudged = constant._replace(value=constant.value * NUDGE)
        # An estimate is a sum of terms, so a slope outside 0 to 1 means that the plan changed.
        slope = ((log_estimates([nudged], backend) - present) / math.log(NUDGE)).clip(0, 1)
        if slope.any():
            slopes[constant] = slope
    design = np.vstack([np.column_stack(list(slopes.values())), INERTIA * np.eye(len(slopes))])
    steps, *_ = np.linalg.lstsq(design, np.pad(residuals, (0, len(slopes))))
    return {
        constant: constant._replace(value=float(f"{constant.value * math.exp(step):.2g}"))
        for constant, step in zip(slopes, steps, strict=True)
    }


def typical_factor(log_ratios: np.ndarray) -> str:
    return f"{math.exp(np.sqrt(np.mean(log_ratios**2))):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", choices=["numba", "cupy"], default="numba")
    parser.add_argument("--write", action="store_true", help="put the fitted values in the source")
    parser.add_argument("--print-estimates", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    backend = options.backend
    if backend == "cupy" and cuda.fault():
        parser.error(cuda.fault())
    if options.print_estimates:
        print(json.dumps([estimated_seconds(case, backend) for case in cases(backend)]))
        return

    measured = np.log([measured_seconds(case, backend) for case in cases(backend)])
    present = log_estimates([], backend)
    changes = fitted(measured - present, present, backend)
    for old, new in changes.items():
        print(f"{old.module:<12} {old.name:<34} {old.value:8.2g} -> {new.value:.2g}")
    refitted = log_estimates(list(changes.values()), backend)
    print(f"Estimates are off by a factor of {typical_factor(measured - present)} (rms) now,")
    print(f"and by {typical_factor(measured - refitted)} with the fitted values.")
    if options.write:
        for constant in changes.values():
            write(constant, PACKAGE)


if __name__ == "__main__":
    main()
