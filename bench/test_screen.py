"""Many dimensions, with the method left to the planner.

n = 2^15 and m = 2^12, or m = n for a backward pass. "Normal" has Scott's factor as a scalar
bandwidth, and "full H" has Scott's rule, whose covariance and whitening the bare product is spared.
The error is in the logarithm.
"""

import functools

import numpy as np
import peers
import pytest
from race import CHECKED_POINTS, Entry, Race, Workload, duel, ours, racing

from fastkde import KDE
from fastkde._util.arrays import to_host

DTYPES = ("float64", "float32")
PRODUCT_TARGETS = {256: {"float64": 1.5, "float32": 1}, 768: {"float64": 3, "float32": 1.4}}
GPU_TARGETS = {"normal": 2, "embeddings": 5}
MOST_BACKWARD_FACTOR = 3
CPU_BLOCK_POINTS = 1024
GPU_BLOCK_POINTS = 2048

CLUSTERS = 100
LATENT_AXES = 24
EMBEDDING_BANDWIDTH = 1.0  # about the nearest sample's distance along one axis


@functools.cache
def draw(is_clustered, d, dtype):
    def normal(rng, count):
        return rng.standard_normal((count, d)).astype(dtype)

    def embeddings(rng, count):
        """Clusters near a subspace."""
        layout = np.random.default_rng(7)
        basis = layout.standard_normal((LATENT_AXES, d)) / LATENT_AXES**0.5
        centres = 1.5 * layout.standard_normal((CLUSTERS, LATENT_AXES))
        latent = centres[rng.integers(CLUSTERS, size=count)]
        latent += rng.standard_normal(latent.shape)
        return (latent @ basis + 0.3 * rng.standard_normal((count, d))).astype(dtype)

    return embeddings if is_clustered else normal


def workload_of(kind, d, dtype, n, m):
    """Normal data have Scott's factor as a scalar, or times their covariance for a full H."""
    bandwidths = {
        "normal": n ** (-1 / (d + 4)),
        "normal, full H": "scott",
        "embeddings": EMBEDDING_BANDWIDTH,
    }
    return Workload(draw(kind == "embeddings", d, dtype), n, m, {"bandwidth": bandwidths[kind]})


def log_error(workload, logs):
    exact = workload.reference().logpdf(workload.points[:CHECKED_POINTS].astype(np.float64))
    return float(np.max(abs(to_host(logs)[:CHECKED_POINTS] - exact)))


def our_logpdf(name="fastkde", on_gpu=False):
    return ours(name, use=KDE.logpdf, on_gpu=on_gpu, error=log_error)


def bare_product(workload):
    data = workload.data
    blocks = np.split(workload.points, workload.m // CPU_BLOCK_POINTS)
    out = np.empty((CPU_BLOCK_POINTS, workload.n), data.dtype)

    def call():
        for block in blocks:
            np.matmul(block, data.T, out=out)

    return call


def product_and_logsumexp(workload):
    torch = pytest.importorskip("torch")
    whitened = peers.Whitened.of(workload)
    data = torch.tensor(whitened.data, device="cuda")
    points = torch.tensor(whitened.points, device="cuda")

    def call():
        norms = -0.5 * data.square().sum(1)
        for block in points.split(GPU_BLOCK_POINTS):
            torch.addmm(norms, block, data.T).logsumexp(1)
        torch.cuda.synchronize()

    return call


def forward_and_backward(device, workload):
    """By the points, the samples and the bandwidth."""
    torch = pytest.importorskip("torch")
    from fastkde.torch import logpdf

    arrays = (workload.points, workload.data, workload.options["bandwidth"])
    tensors = [torch.tensor(array, device=device, requires_grad=True) for array in arrays]

    def call():
        *_, by_bandwidth = torch.autograd.grad(logpdf(*tensors).sum(), tensors)
        return by_bandwidth.item()  # waits for a GPU

    return call


def cpu_race(kind, d, dtype):
    entries = [our_logpdf(), Entry("NumPy's bare product", bare_product, error=None)]
    workload = workload_of(kind, d, dtype, n=2**15, m=2**12)
    return duel(f"{kind}, d = {d}, {dtype}", workload, entries, PRODUCT_TARGETS[d][dtype])


def gpu_race(kind, d, dtype):
    rival = Entry("PyTorch addmm and logsumexp", product_and_logsumexp, error=None, points=2**14)
    entries = [our_logpdf(on_gpu=True), rival]
    workload = workload_of(kind, d, dtype, n=2**17, m=2**17)
    return duel(f"{kind}, d = {d}, {dtype}", workload, entries, GPU_TARGETS[kind], on_gpu=True)


def backward_race(kind, d, dtype, on_gpu):
    n = 10**5 if on_gpu else 2**15
    set_up = functools.partial(forward_and_backward, "cuda" if on_gpu else "cpu")
    return Race(
        f"forward and backward, {kind}, d = {d}, {dtype}",
        workload_of(kind, d, dtype, n, n),
        [Entry("fastkde", set_up, error=None), our_logpdf("our logpdf alone", on_gpu)],
        {("our logpdf alone",): 1 / MOST_BACKWARD_FACTOR},
        on_gpu,
    )


def races():
    for kind in ("normal", "normal, full H", "embeddings"):
        yield from (cpu_race(kind, d, dtype) for d in PRODUCT_TARGETS for dtype in DTYPES)
    for kind in GPU_TARGETS:
        yield from (gpu_race(kind, d, dtype) for d in (128, 256, 768) for dtype in DTYPES)
    for on_gpu in (False, True):
        for kind in GPU_TARGETS:
            yield from (
                backward_race(kind, d, dtype, on_gpu) for d in (64, 256) for dtype in DTYPES
            )


test_screen = racing(list(races()))
