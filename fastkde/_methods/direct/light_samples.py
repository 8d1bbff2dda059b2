"""A compact kernel's loop has no exponent for tiny weights, so those get a pass of their own."""

import math
from dataclasses import replace

from fastkde._margins.direct import LOG_LIGHTEST
from fastkde._methods.base import Context
from fastkde._methods.direct import precision
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part


def with_light_samples(sums: LogSum, job: PointsJob, context: Context) -> LogSum:
    """Completes a direct sum in place, wherever the samples that its loop left out could matter."""
    kernel_sum = context.kernel_sum
    if kernel_sum.log_weights is None or not kernel_sum.kernel.profile.compact:
        return sums
    light = context.cache.get("light samples", None, lambda: _light_part(context))
    if light is None:
        return sums
    faint = context.xp.flatnonzero(precision.needs_light_samples(sums))
    if len(faint):
        sums[faint] += light.solve(job[faint])
    return sums


def _light_part(context: Context) -> Part[Context] | None:
    # The heavy samples stay, with no weight, so that a sample to leave out keeps its index.
    kernel_sum = context.workspace.kernel_sum
    assert kernel_sum.log_weights is not None
    is_light = kernel_sum.log_weights < LOG_LIGHTEST
    log_weights = context.xp.where(is_light, kernel_sum.log_weights, -math.inf)
    light = replace(kernel_sum, log_weights=log_weights)
    return Part.of(light, context.for_sum) if light.has_weight else None
