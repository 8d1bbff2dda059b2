"""Prints each job's serial share, and the speed-up that its tasks allow on more cores."""

import numpy as np

from fastkde import KDE
from fastkde._backends.cpu.task_times import TaskTimes
from fastkde._engine import timing_tasks

LATTICE_POWERS = {1: 7, 2: 7, 3: 6}  # of ten in n and m, by dimension
SMALLER_POWERS = {1: 6, 2: 6}
CORE_COUNTS = (16, 32)
REPEATS = 5


def fastest_run(d: int, n: int) -> TaskTimes:
    rng = np.random.default_rng(0)
    data = rng.standard_normal((n, d))
    points = rng.standard_normal((n, d))
    runs = []
    for _ in range(REPEATS):
        with timing_tasks() as times:
            KDE(data, backend="numba", threads=max(CORE_COUNTS)).pdf(points)
        runs.append(times)
    return min(runs, key=lambda times: times.seconds)


def main() -> None:
    headings = ["Work", "Serial share", *(f"{cores} cores, predicted" for cores in CORE_COUNTS)]
    rows = [headings, ["---"] * len(headings)]
    for d, power in [*LATTICE_POWERS.items(), *SMALLER_POWERS.items()]:
        times = fastest_run(d, 10**power)
        serial_share = times.serial_seconds / times.seconds
        gains = [f"{times.seconds / times.seconds_on(cores):.1f}" for cores in CORE_COUNTS]
        rows.append([f"pdf, n = m = 10^{power}, d = {d}", f"{serial_share:.1%}", *gains])
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
