"""Jobs too large for the device, a part of the samples and a chunk of the points at a time."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import COMPILED, PAIR_BY_PAIR, Feature
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part, sum_parts
from fastkde._util.arrays import slices


@dataclass(frozen=True)
class _InChunks:
    """Solves a job for some samples. What it prepares on the device is dropped afterwards."""

    whole: Context
    kernel_sum: KernelSum[Any]

    def context(self) -> Context:
        has_all_samples = len(self.kernel_sum) == len(self.whole.kernel_sum)
        return self.whole if has_all_samples else self.whole.for_sum(self.kernel_sum)

    def solve(self, job: PointsJob) -> LogSum:
        context = self.context()
        sums = job.zero_sums()
        for chunk in _pieces(len(job), context):
            sums[chunk] = context.solve(job[chunk])
        return sums


def _pieces(count: int, context: Context) -> list[slice]:
    return list(slices(count, int(min(context.rows_that_fit, count))))


def _part(span: slice, context: Context) -> Part[_InChunks]:
    if span.stop - span.start == len(context.kernel_sum):
        return Part(_InChunks(context, context.kernel_sum))
    return Part.of_samples(context.kernel_sum, span, functools.partial(_InChunks, context))


def _fits(job: PointsJob, context: Context) -> bool:
    return max(len(job), len(context.kernel_sum)) <= context.rows_that_fit


def _least_seconds(job: PointsJob, context: Context) -> float:
    return math.inf if _fits(job, context) else 0.0


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    """The first part and the first chunk stand for them all."""
    if _fits(job, context):
        return None
    spans = _pieces(len(context.kernel_sum), context)
    chunks = _pieces(len(job), context)
    routing = job.routing.passed_on_by(METHOD.name)
    first_job = replace(job[chunks[0]], routing=routing)
    first = _part(spans[0], context).solver.context().choose(first_job)

    def run(job: PointsJob) -> Result:
        parts = (_part(span, context) for span in spans)
        return Result(sum_parts(parts, len(spans), replace(job, routing=routing)))

    return Plan(
        run=run,
        seconds=first.seconds * len(spans) * len(chunks),
        family=first.plan.family,
        dtype=first.plan.dtype,
    )


METHOD: Method[PointsJob] = Method(
    name="in parts",
    supports=Feature.POINTS | COMPILED | PAIR_BY_PAIR | Feature.FOLDED | Feature.OVERSIZED,
    least_seconds=_least_seconds,
    plan=_plan,
    delegates=True,
)
