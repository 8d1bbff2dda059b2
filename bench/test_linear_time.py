"""The plain call at default tolerances, construction included."""

import tracemalloc

import shapes
from peers import FINUFFT, SKLEARN, grid_error, kdepy, keops
from race import Job, Race, normal, ours, racing

from fastkde import KDE

N, SIZES = 10**6, {1: 1024, 2: 256, 3: 128}


def on_grid(size, extent=None):
    return ours(use=lambda kde, _: kde.grid(size, extent), error=grid_error)


def cpu_races():
    for d, target in ((1, 2), (2, 3), (3, 2)):
        rivals, targets = (
            [FINUFFT, kdepy(SIZES[d], interpolate=True)],
            {("FINUFFT",): target, ("KDEpy + interpolation",): 4},
        )
        yield Race(f"pdf, n = m = 10^6, d = {d}", Job(normal(d), N, N), [ours(), *rivals], targets)
    for d, size in SIZES.items():
        yield Race(
            f"grid {size}^{d}, n = 10^6",
            Job(normal(d), N, 1),
            [on_grid(size), kdepy(size)],
            {("KDEpy",): 1 if d == 1 else 4},
        )
    for d, kernel in ((4, "gaussian"), (2, "epanechnikov"), (3, "epanechnikov")):
        job = Job(normal(d), 10**5, 10**5, {"kernel": kernel})
        yield Race(
            f"{kernel}, n = m = 10^5, d = {d}", job, [ours(), SKLEARN], {("scikit-learn",): 100}
        )
    job = Job(normal(2), N, 1, {"kernel": "biweight", "bandwidth": 20 * 10.4 / 1023})
    yield Race(
        "biweight heat map 1024^2, radius 20, n = 10^6",
        job,
        [on_grid(1024, [(-5.2, 5.2)] * 2), kdepy(1024)],
        {("KDEpy",): 2},
    )


def gpu_races():
    for d, dtype, target in (
        (1, "float64", 50),
        (2, "float64", 50),
        (3, "float64", 50),
        (4, "float32", 5),
        (6, "float32", 2.5),
    ):
        entries = [ours(on_gpu=True), keops(dtype="float32")]
        yield Race(
            f"pdf, n = m = 10^6, d = {d}, {dtype}",
            Job(normal(d, dtype), N, N),
            entries,
            {("KeOps exp().sum()",): target},
            True,
        )


def races_with_ourselves(on_gpu):
    us, usual = ours(on_gpu=on_gpu), ours("normal data", on_gpu=on_gpu, job=Job(normal(2), N, N))
    for name, draw in (("Student t3", shapes.student), ("200 clusters", shapes.clusters)):
        yield Race(
            f"{name}, n = m = 10^6, d = 2",
            Job(draw, N, N),
            [us, usual],
            {("normal data",): 1 / 5},
            on_gpu,
        )
    for name, options in (
        ("adaptive", {"adaptive": True}),
        ("exponential", {"kernel": "exponential"}),
    ):
        entries = [us, ours("plain pdf", on_gpu=on_gpu, job=Job(normal(2), N, N))]
        yield Race(
            f"{name}, n = m = 10^6, d = 2", Job(normal(2), N, N, options), entries, on_gpu=on_gpu
        )
    job = Job(shapes.square, N, N, draw_points=shapes.around_the_square)
    every_pair = ours(
        "our all pairs", method="all pairs", on_gpu=on_gpu, points=N // 10 if on_gpu else 8192
    )
    yield Race(
        "hard edges, most points outside, n = m = 10^6",
        job,
        [us, every_pair],
        {("our all pairs",): 50},
        on_gpu,
    )
    for d in (1, 2, 3):
        entries = [
            ours(on_gpu=on_gpu, error=None),
            ours("10^6", on_gpu=on_gpu, job=Job(normal(d), N, N), error=None),
        ]
        yield Race(
            f"pdf, n = m = 10^7, d = {d}",
            Job(normal(d), 10 * N, 10 * N),
            entries,
            {("10^6",): 1 / 13},
            on_gpu,
        )


test_linear_time = racing(
    [*cpu_races(), *races_with_ourselves(False), *gpu_races(), *races_with_ourselves(True)]
)


def test_peak_memory_is_under_four_times_the_inputs(capsys):
    job = Job(normal(2), 10 * N, 10 * N)
    data, points = job.data, job.points
    tracemalloc.start()
    KDE(data, backend="numba").pdf(points)
    ratio = tracemalloc.get_traced_memory()[1] / (data.nbytes + points.nbytes)
    tracemalloc.stop()
    with capsys.disabled():
        print(f"\nPeak memory at n = m = 10^7, d = 2: {ratio:.2f} times the inputs")
    assert ratio < 4
