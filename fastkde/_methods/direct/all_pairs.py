"""A term for every sample at every point, in compiled loops."""

import numpy as np

from fastkde._methods import costs
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.direct import precision
from fastkde._methods.direct.light_samples import with_light_samples
from fastkde._methods.direct.loops import direct_sum, likely_loop, worthwhile
from fastkde._methods.features import COMPILED, PAIR_BY_PAIR, Feature
from fastkde._model.jobs import PointsJob
from fastkde._tuning.direct import FEWEST_TASK_CALLS
from fastkde._tuning.planning import FEWEST_PAIR_OPERATIONS, MEASURED_CORES


def _with_idle_cores(seconds: float, context: Context) -> float:
    """The CPU's speeds are for all its cores, but work too short to split runs on one."""
    if context.xp is not np:
        return seconds
    call = context.backend.speeds.call
    unsplit = min(seconds - call, FEWEST_TASK_CALLS * call)
    return seconds + (MEASURED_CORES - 1) * unsplit


def _least_seconds(job: PointsJob, context: Context) -> float:
    speeds = context.backend.speeds
    operations = len(context.kernel_sum) * len(job) * FEWEST_PAIR_OPERATIONS
    return _with_idle_cores(speeds.call + operations * min(speeds.operation.values()), context)


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob]:
    kernel_sum = context.kernel_sum
    backend = context.backend
    loops = precision.loops(kernel_sum, job, backend, pruned=False)
    if job.routing.pinned != METHOD.name:  # a pin is a way to reach the fast loops with few points
        loops = worthwhile(kernel_sum, loops, backend, len(job))

    def run(job: PointsJob) -> Result:
        sums = direct_sum(context.workspace, job, loops, pruned=None)
        return Result(with_light_samples(sums, job, context))

    likely = likely_loop(kernel_sum, job, loops, backend)
    seconds = costs.all_pairs_seconds(kernel_sum, likely, backend, len(job))
    return Plan(run=run, seconds=_with_idle_cores(seconds, context), dtype=loops[0].dtype)


METHOD: Method[PointsJob] = Method(
    name="all pairs",
    supports=Feature.POINTS | COMPILED | PAIR_BY_PAIR,
    least_seconds=_least_seconds,
    plan=_plan,
)
