"""The planner against each method forced. It should never be 1.5 times slower than the best."""

from race import Job, Race, normal, ours, racing

SIZES = [(2000, 2000), (20_000, 20_000), (300, 300_000), (300_000, 300), (200_000, 5000)]


def race(n, m, d, h, on_gpu):
    scale = 16 if on_gpu else 1
    job = Job(normal(d), n * scale, m * scale, {"bandwidth": h})
    methods = ["all pairs", "pruned tiles", *["lattice"] * (d <= 3 and (h != 0.01 or d < 3))]
    entries = [
        ours(on_gpu=on_gpu),
        *(ours(method, method=method, on_gpu=on_gpu) for method in methods),
    ]
    return Race(
        f"n = {job.n:,}, m = {job.m:,}, d = {d}, h = {h}",
        job,
        entries,
        {tuple(methods): 1 / 1.5},
        on_gpu,
    )


test_planner = racing(
    [
        race(n, m, d, h, on_gpu)
        for on_gpu in (False, True)
        for d in (1, 2, 3, 5)
        for n, m in SIZES
        for h in (0.01, "scott", 1)
    ]
)
