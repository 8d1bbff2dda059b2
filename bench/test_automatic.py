"""The time that the default bandwidth takes. closeness.py measures how good it is."""

from processes import in_new_process, limit_of
from race import Entry, Workload, duel, normal, ours, racing

from fastkde import select_bandwidth

SECONDS_AT_1000 = {1: 0.0005, 2: 0.002, 50: 0.03}  # by dimension
SECONDS_IN_A_NEW_PROCESS = 0.1

CHOICE = Entry("fastkde", lambda workload: lambda: select_bandwidth(workload.data), error=None)


def large_races():
    pdf = ours("pdf", options={"bandwidth": "scott"}, error=None)
    for d in (1, 2, 3):
        workload = Workload(normal(d), n=10**6, m=10**6)
        yield duel(f"auto, n = 10^6, d = {d}", workload, [CHOICE, pdf], 1)


def small_races():
    for d, seconds in SECONDS_AT_1000.items():
        workload = Workload(normal(d), n=1000, m=1)
        work = f"auto, n = 1,000, d = {d}"
        yield duel(work, workload, [CHOICE, limit_of(seconds)], 1)

        prelude = f"import fastkde; x = rng.standard_normal((1000, {d}))"
        first_call = in_new_process("fastkde", "fastkde.KDE(x)", prelude, cached=False)
        entries = [first_call, limit_of(SECONDS_IN_A_NEW_PROCESS)]
        yield duel(f"{work}, first call with no compile cache", workload, entries, 1)


test_automatic = racing([*large_races(), *small_races()])
