"""The all-pairs sum, pinned.

n = 2^15 and m = 2^13, or 2^12 above d = 16; float64 is at `rtol=0`. From d = 64 on, the data are
scaled by 0.17 to keep densities within float32's range. Our times include the covariance and the
whitening, which peers are spared.
"""

from dataclasses import replace

import peers
from race import Entry, Race, Workload, duel, names_of, normal, ours, racing

from fastkde import KDE

OPTIONS = {"float64": {"rtol": 0}, "float32": {}}
MATMUL_TARGETS = {16: 2, 64: 1.7, 256: 1.2}  # by dimension
FLOAT32_KEOPS_TARGETS = {1: 1.2, 2: 1.2, 4: 1.2, 8: 2, 16: 5, 64: 8, 128: 8}


def few_dimensions(d, dtype):
    compilers = [peers.TORCH, peers.JAX_FUSED, peers.JAX_BROADCAST]
    entries = [ours(method="all pairs"), *compilers, peers.SCIPY]
    if d == 2:
        entries.append(ours("our NumPy reference", options={"backend": "numpy"}, points=256))
    workload = Workload(normal(d, dtype), n=2**15, m=2**13, options=OPTIONS[dtype])
    return Race(f"d = {d}, {dtype}", workload, entries, {names_of(compilers): 2, ("SciPy",): 20})


def many_dimensions(d, dtype):
    entries = [ours(method="all pairs"), peers.NUMPY_MATMUL, peers.TORCH_MATMUL]
    if d <= peers.MOST_FUSED_AXES:
        m = 2**13
        entries += [peers.TORCH, replace(peers.JAX_BROADCAST, points=64)]
    else:
        m = 2**12
        entries.append(replace(peers.TORCH, points=512))
    workload = Workload(normal(d, dtype), n=2**15, m=m, options=OPTIONS[dtype])
    return duel(f"d = {d}, {dtype}", workload, entries, MATMUL_TARGETS[d])


def gpu_race(d, dtype):
    entries = [ours(method="all pairs", on_gpu=True), peers.keops(), peers.keops("logsumexp")]
    if d == 16:
        entries.append(peers.FLASH)
    targets = {
        ("KeOps exp().sum()",): 2 if dtype == "float64" else FLOAT32_KEOPS_TARGETS[d],
        ("flash-sd-kde",): 1.5,
    }
    workload = Workload(normal(d, dtype), n=2**18, m=2**18, options=OPTIONS[dtype])
    return Race(f"d = {d}, {dtype}", workload, entries, targets, on_gpu=True)


def prepared(name, **options):
    def set_up(workload):
        kde = KDE(workload.data, "scott", rtol=0, **options)
        points = workload.points
        return lambda: kde.pdf(points)

    return Entry(name, set_up, error=None)


def few_points(m, on_gpu):
    """Busy hardware shows on a CPU as the gain from threads, and on a GPU as a large job's rate."""
    if on_gpu:
        rival = prepared("as many pairs at m = 10^4", backend="cupy")
        rival = replace(rival, workload=Workload(normal(2), n=1000 * m, m=10**4))
    else:
        rival = prepared("one thread", backend="numba", threads=1)
    return Race(
        f"n = 10^7, m = {m}, d = 2, construction apart",
        Workload(normal(2), n=10**7, m=m),
        [prepared("fastkde", backend="cupy" if on_gpu else "numba"), rival],
        on_gpu=on_gpu,
    )


test_all_pairs = racing(
    [
        *(few_dimensions(d, dtype) for d in (1, 2, 4, 8) for dtype in OPTIONS),
        *(many_dimensions(d, dtype) for d in MATMUL_TARGETS for dtype in OPTIONS),
        *(few_points(m, on_gpu=False) for m in (1, 10, 100)),
        *(gpu_race(d, "float64") for d in (1, 2, 4, 8)),
        *(gpu_race(d, "float32") for d in FLOAT32_KEOPS_TARGETS),
        *(few_points(m, on_gpu=True) for m in (1, 10, 100)),
    ]
)
