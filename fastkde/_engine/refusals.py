"""Refuses a job that would take hours or exhaust the memory, before any of it is done."""

import math
import os
from collections.abc import Callable

import numpy as np

from fastkde._backends import cpu
from fastkde._engine.series import Purpose, current_purpose, current_repeats
from fastkde._methods.base import Choice, Context
from fastkde._methods.features import MOST_LOW_DIMENSIONS
from fastkde._model.jobs import BoxesJob, GridJob, Job, PointsJob
from fastkde._model.kernels import FunctionKernel
from fastkde._model.settings import Settings
from fastkde._tuning import planning
from fastkde._util import limits
from fastkde._util.arrays import Namespace, memory_bytes

LIMIT_VARIABLE = "FASTKDE_MAX_HOURS"
_SECONDS_PER_HOUR = 3600
_HOURS_PER_DAY = 24
_GIB = 2**30
_BYTES_PER_SUM = 2 * np.dtype(np.float64).itemsize  # a scale and a total


def check_memory(job: Job) -> None:
    """Only an answer with many columns can be far larger than the points that it is for."""
    if not isinstance(job, PointsJob):
        return
    d = job.points.d
    columns = job.value_columns + sum(math.comb(d + order - 1, order) for order in job.derivatives)
    needed = len(job) * columns * _BYTES_PER_SUM
    if needed < planning.BYTES_THAT_ALWAYS_FIT:
        return
    available = memory_bytes(job.xp)
    if job.xp is np:
        available = min(available, limits.memory_limit())
    if needed <= available / 2:
        return
    too_much = (
        f"{needed / _GIB:,.1f} GiB, which is over half of the {available / _GIB:,.1f} GiB of memory"
    )
    purpose = current_purpose.get()
    if purpose is not None:
        raise ValueError(f"{purpose.subject} would need {too_much}: {purpose.cause}.")
    raise ValueError(
        f"points: {columns:,} sums at each of {len(job):,} points need {too_much}. Ask for fewer "
        "points at a time."
    )


def check_time(job: Job, choice: Choice, context: Context, is_compiled: bool) -> None:
    """What the method leaves uncertified is checked when its own turn comes."""
    seconds = choice.plan.seconds * current_repeats.get()
    if seconds < planning.SECONDS_NEVER_REFUSED or context.settings.progress:
        return
    if context.xp is np and is_compiled:
        seconds *= planning.MEASURED_CORES / context.backend.workers
    elif context.xp is not np and not is_compiled:
        seconds /= planning.GPU_ARRAY_CODE_GAIN
    _check_hours(seconds, lambda: current_purpose.get() or _described(job, context, is_compiled))


def check_array_code(host_seconds: float, xp: Namespace, settings: Settings) -> None:
    """For work that is no job, on behalf of a purpose."""
    seconds = host_seconds * current_repeats.get()
    purpose = current_purpose.get()
    if purpose is None or seconds < planning.SECONDS_NEVER_REFUSED or settings.progress:
        return
    _check_hours(seconds if xp is np else seconds / planning.GPU_ARRAY_CODE_GAIN, lambda: purpose)


def _check_hours(seconds: float, describe: Callable[[], Purpose]) -> None:
    hours = seconds / _SECONDS_PER_HOUR
    if hours <= _most_hours():
        return
    subject, cause = describe()
    raise ValueError(
        f"{subject} would take about {_duration(hours)}: {cause}. To run it as it is, make the "
        f"estimator with progress=True, or set the environment variable {LIMIT_VARIABLE} to the "
        "most hours that a job may take."
    )


def _described(job: Job, context: Context, is_compiled: bool) -> Purpose:
    samples = context.kernel_sum.samples
    sizes = f"it has {len(samples):,} samples and {len(job):,} {_items(job)} with d = {samples.d}"
    return Purpose("This job", f"{sizes}, and {_cause(job, context, is_compiled)}")


def _most_hours() -> float:
    given = os.environ.get(LIMIT_VARIABLE)
    if not given:
        return planning.MOST_HOURS
    try:
        hours = float(given)
    except ValueError:
        hours = math.nan
    if not hours > 0:
        raise ValueError(f"{LIMIT_VARIABLE}: expected a positive number or inf; got {given!r}.")
    return hours


def _duration(hours: float) -> str:
    if hours < 2 * _HOURS_PER_DAY:
        return f"{hours:.2g} hours"
    return f"{hours / _HOURS_PER_DAY:,.0f} days"


def _items(job: Job) -> str:
    if isinstance(job, GridJob):
        return "nodes"
    return "boxes" if isinstance(job, BoxesJob) else "points"


def _cause(job: Job, context: Context, is_compiled: bool) -> str:
    """Why no method is faster, and what would help."""
    fewer = f"Use fewer samples or {_items(job)}"
    if isinstance(context.kernel_sum.kernel, FunctionKernel):
        return f"a kernel function is called for every pair. {fewer}, or a built-in kernel"
    if context.settings.backend == "numpy":
        return f'backend="numpy" sums every pair. {fewer}, or backend="auto"'
    if not is_compiled:
        return f"NumPy sums every pair. {str(cpu.fault()).rstrip('.')}"
    if not job.rtol:
        return f"rtol=0 sums every pair that can contribute. {fewer}, or an rtol above 0"
    if context.kernel_sum.samples.d > MOST_LOW_DIMENSIONS:
        return f"no method takes linear time in so many dimensions. {fewer}, or fewer axes"
    return f"no method takes linear time for these options. {fewer}, or a narrower bandwidth"
