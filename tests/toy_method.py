"""A whole method in one module: exact sums for a one-dimensional uniform kernel, by counting."""

import numpy as np

from fastkde._methods.base import Method, Plan, Result
from fastkde._methods.features import Feature
from fastkde._model.logsum import LogSum
from fastkde._model.profiles import PROFILES

SECONDS_PER_ROW = 1e-9


def least_seconds(job, context):
    return (len(context.kernel_sum) + len(job)) * SECONDS_PER_ROW


def plan(job, context):
    kernel_sum = context.kernel_sum
    if job.points.d > 1 or kernel_sum.kernel.profile != PROFILES["uniform"]:
        return None

    def run(job):
        samples = kernel_sum.samples.value[:, 0]
        ordered = context.cache.get("sorted samples", None, lambda: np.sort(samples))
        points = job.points.value[:, 0]
        radius = kernel_sum.bandwidth.widths[0]
        counts = ordered.searchsorted(points + radius) - ordered.searchsorted(points - radius)
        # This toy does not trust a count of 0, so the engine redoes those points.
        return Result(LogSum.plain(counts.astype(float)), uncertified=np.flatnonzero(counts == 0))

    return Plan(run=run, seconds=least_seconds(job, context))


METHOD = Method(
    name="counting",
    supports=Feature.POINTS | Feature.CPU_LOOPS,
    least_seconds=least_seconds,
    plan=plan,
)
