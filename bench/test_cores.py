"""What a second core gains, construction included. `task_times.py` predicts more cores."""

from race import Workload, duel, normal, ours, racing
from task_times import LATTICE_POWERS

TWO_CORE_TARGET = 1.85


def two_cores_over_one(d, power):
    entries = [
        ours(options={"threads": 2}, error=None),
        ours("one thread", options={"threads": 1}, error=None),
    ]
    workload = Workload(normal(d), 10**power, 10**power)
    return duel(f"pdf, n = m = 10^{power}, d = {d}", workload, entries, TWO_CORE_TARGET)


test_cores = racing([two_cores_over_one(d, power) for d, power in LATTICE_POWERS.items()])
