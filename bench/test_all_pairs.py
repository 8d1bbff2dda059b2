"""The all-pairs sum, with the planner's other methods switched off."""

from dataclasses import replace

from peers import FLASH, JAX, MATMUL, SCIPY, TORCH, keops
from race import Entry, Job, Race, normal, ours, racing

from fastkde import KDE

DTYPES = {"float64": {"rtol": 0}, "float32": {}}


def cpu_race(d, dtype):
    job, entry = (
        Job(normal(d, dtype), 2**15, 2**13 if d <= 16 else 2**12, DTYPES[dtype]),
        ours(method="all pairs"),
    )
    work = f"d = {d}, {dtype}"
    if d <= 8:
        fused = [TORCH, *JAX]
        reference = ours("our NumPy reference", backend="numpy", points=256)
        return Race(
            work,
            job,
            [entry, *fused, SCIPY, *[reference] * (d == 2)],
            {tuple(e.name for e in fused): 2, ("SciPy",): 20},
        )
    rivals = [
        *MATMUL,
        replace(TORCH, points=8192 if d == 16 else 512),
        *[replace(JAX[1], points=64)] * (d == 16),
    ]
    return Race(
        work, job, [entry, *rivals], {tuple(e.name for e in rivals): {16: 2, 64: 1.7, 256: 1.2}[d]}
    )


def gpu_race(d, dtype):
    target = 2 if dtype == "float64" else {8: 2, 16: 5, 64: 8, 128: 8}.get(d, 1.2)
    entries = [
        ours(method="all pairs", on_gpu=True),
        keops(),
        keops("logsumexp"),
        *[FLASH] * (d == 16),
    ]
    job = Job(normal(d, dtype), 2**18, 2**18, DTYPES[dtype])
    return Race(
        f"d = {d}, {dtype}",
        job,
        entries,
        {("KeOps exp().sum()",): target, ("flash-sd-kde",): 1.5},
        on_gpu=True,
    )


def prepared(name, **options):
    def set_up(job):
        kde, points = KDE(job.data, rtol=0, **options), job.points
        return lambda: kde.pdf(points)

    return Entry(name, set_up, error=None)


def few_points(m, on_gpu):
    """Busy hardware shows on a CPU as the gain from its threads, and on a GPU as the rate of a large job."""
    work, job = f"n = 10^7, m = {m}, d = 2, construction apart", Job(normal(2), 10**7, m)
    if on_gpu:
        large = replace(
            prepared("as many pairs at m = 10^4", backend="cupy"),
            job=Job(normal(2), 1000 * m, 10**4),
        )
        return Race(work, job, [prepared("fastkde", backend="cupy"), large], on_gpu=True)
    return Race(
        work,
        job,
        [prepared("fastkde", backend="numba"), prepared("one thread", backend="numba", threads=1)],
    )


test_all_pairs = racing(
    [
        *(cpu_race(d, dtype) for d in (1, 2, 4, 8, 16, 64, 256) for dtype in DTYPES),
        *(few_points(m, on_gpu=False) for m in (1, 10, 100)),
        *(gpu_race(d, "float64") for d in (1, 2, 4, 8)),
        *(gpu_race(d, "float32") for d in (1, 2, 4, 8, 16, 64, 128)),
        *(few_points(m, on_gpu=True) for m in (1, 10, 100)),
    ]
)
