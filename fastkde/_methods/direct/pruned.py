"""Direct sums that skip the tiles of samples too far from a point to matter."""

from fastkde._methods import costs
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.direct import precision
from fastkde._methods.direct.light_samples import with_light_samples
from fastkde._methods.direct.loops import direct_sum
from fastkde._methods.features import COMPILED, PAIR_BY_PAIR, Feature
from fastkde._model.jobs import PointsJob
from fastkde._tuning import planning


def _least_seconds(job: PointsJob, context: Context) -> float:
    backend = context.backend
    n = len(context.kernel_sum)
    d = job.points.d
    calls = context.settings.expected_calls
    copying = costs.ordering_seconds(backend, n, d, leaf=n) / calls
    estimating = costs.worth_estimating_seconds(d)
    rows = n // calls + len(job)
    ordering = costs.ordering_seconds(backend, rows, d, leaf=n // planning.FEWEST_LEAVES + 1)
    return max(copying + estimating, ordering, costs.looking_seconds(backend))


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    kernel_sum = context.kernel_sum
    if not job.rtol and not kernel_sum.kernel.profile.compact:
        return None  # every pair contributes
    loops = precision.loops(kernel_sum, job, context.backend, pruned=True)
    estimate = costs.estimate_pruned(kernel_sum, job, loops[0], context.backend)

    def run(job: PointsJob) -> Result:
        sums = direct_sum(context.workspace, job, loops, estimate)
        return Result(with_light_samples(sums, job, context))

    building = estimate.building / context.settings.expected_calls
    return Plan(
        run=run,
        seconds=building + len(job) * estimate.per_point,
        preparing_seconds=building,
        family="pruned tiles",
        dtype=loops[0].dtype,
    )


METHOD: Method[PointsJob] = Method(
    name="pruned tiles",
    supports=Feature.POINTS | COMPILED | PAIR_BY_PAIR,
    least_seconds=_least_seconds,
    plan=_plan,
)
