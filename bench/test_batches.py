"""Many small estimates at once."""

import numpy as np
import pytest
import scipy.stats
from race import Entry, Race, Workload, racing

from fastkde import KDE, KDEBatch

GROUPS = 10**4
CHECKED_GROUPS = 16


def groups_in(d):
    """A workload's rows are its groups."""
    return lambda rng, count: rng.standard_normal((count, 100, d))


def points_in(d):
    return lambda rng, count: rng.standard_normal((count, d))


def error(workload, densities):
    groups = workload.data[:CHECKED_GROUPS]
    exact = [KDE(rows, "scott", backend="numpy").pdf(workload.points) for rows in groups]
    return float(np.max(abs(np.asarray(densities[:CHECKED_GROUPS]) / exact - 1)))


def batch(workload):
    data = workload.data
    points = workload.points
    return lambda: KDEBatch(data, "scott", backend="numba").pdf(points)


def jax_vmap(workload):
    """Compiled, in its default float32, from arrays that are already its own."""
    jax = pytest.importorskip("jax")
    from jax.scipy.stats import gaussian_kde

    def density(rows, points):
        return gaussian_kde(rows.T).evaluate(points.T)

    mapped = jax.jit(jax.vmap(density, in_axes=(0, None)))
    data = jax.numpy.asarray(workload.data)
    points = jax.numpy.asarray(workload.points)
    return lambda: mapped(data, points).block_until_ready()


def scipy_loop(workload):
    data = workload.data
    points = workload.points.T
    return lambda: [scipy.stats.gaussian_kde(rows.T)(points) for rows in data]


def races():
    entries = [
        Entry("fastkde", batch, error),
        Entry("jax.vmap", jax_vmap, error),
        Entry("a loop over SciPy", scipy_loop, error, once=True),
    ]
    for d in (1, 2):
        workload = Workload(groups_in(d), n=GROUPS, m=64, draw_points=points_in(d))
        targets = {("jax.vmap",): 5, ("a loop over SciPy",): 25}
        yield Race(f"10^4 estimates, n = 100, m = 64, d = {d}", workload, entries, targets)


test_batches = racing(list(races()))
