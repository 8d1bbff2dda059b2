"""Each job's serial share, and the speed-up that its tasks allow on more cores.

These are predicted, not measured. `python bench/task_times.py --publish` runs the tasks one by one,
and adds the serial time to each stage's longest task or its even share. It cannot see the GIL or
the memory's bandwidth, so real cores will gain less. The targets for the first three rows are 4%,
and 10 times on 16 cores.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pages

from fastkde import KDE
from fastkde._backends.cpu.task_times import TaskTimes
from fastkde._engine import timing_tasks

LATTICE_POWERS = {1: 7, 2: 7, 3: 6}  # of ten in n and m, by dimension
CORE_COUNTS = (16, 32)
REPEATS = 5
CLUSTERS = 8


def far_clusters(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    centres = 1000 * rng.standard_normal((CLUSTERS, shape[-1]))
    return centres[rng.integers(CLUSTERS, size=shape[:-1])] + rng.standard_normal(shape)


DRAWS: dict[str, Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]] = {
    "normal": np.random.Generator.standard_normal,
    "Student t3": lambda rng, shape: rng.standard_t(3, shape),
    "far clusters": far_clusters,
}


class Job(NamedTuple):
    d: int
    power: int  # of ten in n and m
    data: str = "normal"
    bandwidth: str | float = "scott"
    is_weighted: bool = False
    is_adaptive: bool = False

    def __str__(self) -> str:
        words = [f"pdf, n = m = 10^{self.power}, d = {self.d}, {self.data}"]
        if self.is_weighted:
            words.append("weights")
        if self.is_adaptive:
            words.append("adaptive")
        return ", ".join(words)


JOBS = [
    *(Job(d, power) for d, power in LATTICE_POWERS.items()),
    Job(d=1, power=6),
    Job(d=2, power=6),
    Job(d=2, power=7, is_weighted=True),
    Job(d=2, power=7, data="Student t3"),
    Job(d=2, power=7, data="far clusters", bandwidth=0.07),
    Job(d=2, power=6, is_adaptive=True),
]


def fastest_run(job: Job) -> TaskTimes:
    rng = np.random.default_rng(0)
    n = 10**job.power
    data, points = DRAWS[job.data](rng, (2, n, job.d))
    options: dict[str, Any] = {
        "weights": rng.random(n) if job.is_weighted else None,
        "adaptive": job.is_adaptive,
        "backend": "numba",
        "threads": max(CORE_COUNTS),
    }
    runs = []
    for _ in range(REPEATS):
        with timing_tasks() as times:
            KDE(data, job.bandwidth, **options).pdf(points)
        runs.append(times)
    return min(runs, key=lambda times: times.seconds)


def main() -> None:
    headings = ["Work", "Serial share", *(f"{cores} cores, predicted" for cores in CORE_COUNTS)]
    rows = [headings]
    for job in JOBS:
        times = fastest_run(job)
        serial_share = times.serial_seconds / times.seconds
        gains = [f"{times.seconds / times.seconds_on(cores):.1f}" for cores in CORE_COUNTS]
        rows.append([str(job), f"{serial_share:.1%}", *gains])
    pages.show("task_times", __doc__, rows)


if __name__ == "__main__":
    main()
