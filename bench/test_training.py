"""Training steps in PyTorch and JAX, against the frameworks' own operations."""

import numpy as np
import pytest
from race import Entry, Race, Workload, duel, normal, racing

from fastkde import KDE

BATCH = 1000


def our_logpdf(points, data, h):
    from fastkde.torch import logpdf

    return logpdf(points, data, h)


def our_estimate(points, data, h):
    return KDE(data, h).logpdf(points)


def plain_logpdf(points, data, h):
    import torch

    return (-0.5 * torch.cdist(points / h, data / h).square()).logsumexp(-1)


def step(name, logpdf, batch=()):
    """Forward and backward, in the points, the data and the bandwidth."""

    def set_up(workload):
        torch = pytest.importorskip("torch")
        d = workload.data.shape[1]
        arrays = [each.reshape(*batch, -1, d) for each in (workload.points, workload.data)]
        tensors = [torch.tensor(each, requires_grad=True) for each in (*arrays, np.float32(1))]
        return lambda: torch.autograd.grad(logpdf(*tensors).sum(), tensors)

    return Entry(name, set_up, error=None)


def pytorch_races():
    for route, logpdf in [("torch.logpdf", our_logpdf), ("KDE.logpdf", our_estimate)]:
        for dtype in ("float32", "float64"):
            entries = [step("fastkde", logpdf), step("plain PyTorch", plain_logpdf)]
            work = f"A PyTorch step by {route}, n = m = 512, d = 32, {dtype}"
            yield duel(work, Workload(normal(32, dtype), 512, 512), entries, 1)

    entries = [step("fastkde", our_logpdf, (BATCH,)), step("plain PyTorch", plain_logpdf, (BATCH,))]
    work = f"A PyTorch step, {BATCH:,} estimates of n = 100 at m = 64, d = 2"
    yield Race(work, Workload(normal(2, "float32"), 100 * BATCH, 64 * BATCH), entries)


def our_jax_logpdf(points, data):
    """With Scott's rule, which JAX differentiates too."""
    import jax.numpy as jnp

    from fastkde.jax import logpdf

    n, d = data.shape
    return logpdf(points, data, jnp.cov(data.T) * n ** (-2 / (d + 4)))


def jaxs_own_logpdf(points, data):
    from jax.scipy.stats import gaussian_kde

    return gaussian_kde(data.T).logpdf(points.T)


def jax_gradient(name, logpdf):
    def set_up(workload):
        jax = pytest.importorskip("jax")
        gradients = jax.jit(jax.grad(lambda *given: logpdf(*given).sum(), argnums=(0, 1)))
        arrays = jax.device_put((workload.points, workload.data))
        return lambda: jax.block_until_ready(gradients(*arrays))

    return Entry(name, set_up, error=None)


def jax_race(d):
    entries = [jax_gradient("fastkde", our_jax_logpdf), jax_gradient("JAX", jaxs_own_logpdf)]
    work = f"jax.grad in the points and the data, n = m = 5,000, d = {d}"
    return duel(work, Workload(normal(d, "float32"), 5000, 5000), entries, 20)


test_training = racing([*pytorch_races(), jax_race(2), jax_race(16)])
