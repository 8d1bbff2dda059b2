"""The plain call at default tolerances, construction included."""

import tracemalloc
from dataclasses import replace

import peers
import shapes
from race import Race, Workload, duel, normal, ours, ours_on_grid, racing

from fastkde import KDE

N = 10**6
GRID_SIZES = {1: 1024, 2: 256, 3: 128}  # by dimension
FINUFFT_TARGETS = {1: 2, 2: 3, 3: 2}
KEOPS_TARGETS = {
    (1, "float64"): 50,
    (2, "float64"): 50,
    (3, "float64"): 50,
    (4, "float32"): 5,
    (6, "float32"): 2.5,
}
PLAIN = Workload(normal(2), N, N)


def heat_map():
    size = 1024
    half_side = 5.2
    step = 2 * half_side / (size - 1)
    workload = Workload(normal(2), N, m=1, options={"kernel": "biweight", "bandwidth": 20 * step})
    entries = [ours_on_grid(size, [(-half_side, half_side)] * 2), peers.kdepy(size)]
    return duel("biweight heat map 1024^2, radius 20, n = 10^6", workload, entries, 2)


def cpu_races():
    for d, target in FINUFFT_TARGETS.items():
        yield Race(
            f"pdf, n = m = 10^6, d = {d}",
            Workload(normal(d), N, N),
            [ours(), peers.FINUFFT, peers.kdepy_interpolated(GRID_SIZES[d])],
            {("FINUFFT",): target, ("KDEpy + interpolation",): 4},
        )
    by_default = Workload(normal(2), N, N, {"bandwidth": "auto"})
    entries = [ours(), replace(peers.FINUFFT, workload=PLAIN, error=None)]
    yield duel("pdf by default, n = m = 10^6, d = 2", by_default, entries, 2)
    for d, size in GRID_SIZES.items():
        entries = [ours_on_grid(size), peers.kdepy(size)]
        target = 1 if d == 1 else 4
        yield duel(f"grid {size}^{d}, n = 10^6", Workload(normal(d), N, m=1), entries, target)
    for d, kernel in [(4, "gaussian"), (2, "epanechnikov"), (3, "epanechnikov")]:
        workload = Workload(normal(d), n=10**5, m=10**5, options={"kernel": kernel})
        yield duel(f"{kernel}, n = m = 10^5, d = {d}", workload, [ours(), peers.SKLEARN], 100)
    yield heat_map()


def gpu_races():
    for (d, dtype), target in KEOPS_TARGETS.items():
        work = f"pdf, n = m = 10^6, d = {d}, {dtype}"
        entries = [ours(on_gpu=True), peers.keops(dtype="float32")]
        yield duel(work, Workload(normal(d, dtype), N, N), entries, target, on_gpu=True)


def races_with_ourselves(on_gpu):
    planned = ours(on_gpu=on_gpu)
    for name, draw in {"Student t3": shapes.student, "200 clusters": shapes.clusters}.items():
        entries = [planned, ours("normal data", on_gpu=on_gpu, workload=PLAIN)]
        yield duel(f"{name}, n = m = 10^6, d = 2", Workload(draw, N, N), entries, 1 / 5, on_gpu)

    slow_options = {"adaptive": {"adaptive": True}, "exponential": {"kernel": "exponential"}}
    for name, options in slow_options.items():
        entries = [planned, ours("plain pdf", on_gpu=on_gpu, workload=PLAIN)]
        workload = Workload(normal(2), N, N, options)
        yield Race(f"{name}, n = m = 10^6, d = 2", workload, entries, on_gpu=on_gpu)

    workload = Workload(shapes.square, N, N, draw_points=shapes.around_the_square)
    timed_points = N // 10 if on_gpu else 8192
    entries = [
        planned,
        ours("our all pairs", method="all pairs", on_gpu=on_gpu, points=timed_points),
    ]
    yield duel("hard edges, most points outside, n = m = 10^6", workload, entries, 50, on_gpu)

    for d in (1, 2, 3):
        tenth = ours("10^6", on_gpu=on_gpu, workload=Workload(normal(d), N, N), error=None)
        entries = [ours(on_gpu=on_gpu, error=None), tenth]
        workload = Workload(normal(d), 10 * N, 10 * N)
        yield duel(f"pdf, n = m = 10^7, d = {d}", workload, entries, 1 / 13, on_gpu)


test_linear_time = racing(
    [
        *cpu_races(),
        *races_with_ourselves(on_gpu=False),
        *gpu_races(),
        *races_with_ourselves(on_gpu=True),
    ]
)


def test_peak_memory_is_under_four_times_the_inputs(capsys):
    workload = Workload(normal(2), 10 * N, 10 * N)
    data = workload.data
    points = workload.points
    tracemalloc.start()
    KDE(data, "scott", backend="numba").pdf(points)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    ratio = peak / (data.nbytes + points.nbytes)
    with capsys.disabled():
        print(f"\nPeak memory at n = m = 10^7, d = 2: {ratio:.2f} times the inputs")
    assert ratio < 4
