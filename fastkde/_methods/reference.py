"""The formula as written, in array code. The other methods are checked against it."""

from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.costs import reference_seconds
from fastkde._methods.features import PAIR_BY_PAIR, Feature
from fastkde._model.jobs import PointsJob
from fastkde._model.reference import reference_sum
from fastkde._tuning.walls import REFERENCE_SLOWDOWN


def _seconds(job: PointsJob, context: Context) -> float:
    seconds = reference_seconds(context.kernel_sum, len(job), job.derivatives)
    return seconds if context.kernel_sum.folds is None else REFERENCE_SLOWDOWN * seconds


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob]:
    def run(job: PointsJob) -> Result:
        kernel_sum = context.kernel_sum.to_device(context.xp)
        return Result(reference_sum(kernel_sum, job, context.settings.progress))

    return Plan(run=run, seconds=_seconds(job, context))


METHOD: Method[PointsJob] = Method(
    name="reference",
    supports=(
        Feature.POINTS
        | Feature.ARRAY_CODE
        | PAIR_BY_PAIR
        | Feature.KERNEL_FUNCTION
        | Feature.FOLDED
    ),
    least_seconds=_seconds,
    plan=_plan,
)
