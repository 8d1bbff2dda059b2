"""The planner against each method pinned. It should never be 1.5 times slower than the best."""

import itertools

from race import Workload, duel, normal, ours, racing

SIZES = [(2000, 2000), (20_000, 20_000), (300, 300_000), (300_000, 300), (200_000, 5000)]
GPU_SCALE = 16
NARROW = 0.01


def race(n, m, d, h, on_gpu):
    scale = GPU_SCALE if on_gpu else 1
    workload = Workload(normal(d), n * scale, m * scale, {"bandwidth": h})
    methods = ["all pairs", "pruned tiles"]
    if d < 3 or (d == 3 and h != NARROW):  # else no lattice fits in memory
        methods.append("lattice")
    pinned = [ours(method, method=method, on_gpu=on_gpu) for method in methods]
    work = f"n = {workload.n:,}, m = {workload.m:,}, d = {d}, h = {h}"
    return duel(work, workload, [ours(on_gpu=on_gpu), *pinned], 1 / 1.5, on_gpu)


CASES = itertools.product((False, True), (1, 2, 3, 5), SIZES, (NARROW, "scott", 1))
test_planner = racing([race(n, m, d, h, on_gpu) for on_gpu, d, (n, m), h in CASES])
