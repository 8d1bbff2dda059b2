"""The mass in boxes, with a term for every sample, in array code on the host."""

import functools

import numpy as np

from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.boxes.plackett import edge_terms
from fastkde._methods.boxes.terms import (
    corners_on_host,
    correlated_mass,
    kernel_cdf,
    separable_mass,
)
from fastkde._methods.costs import reference_box_seconds
from fastkde._methods.features import COMPILED, Feature
from fastkde._model.jobs import BoxesJob
from fastkde._model.logsum import LogSum
from fastkde._model.reference import sum_in_blocks

SUPPORTS = (
    Feature.BOXES
    | Feature.EXACT
    | Feature.WEIGHTS
    | Feature.ADAPTIVE
    | Feature.RESIDUALS
    | Feature.HIGH_DIMENSIONS
    | COMPILED
)


def _run(job: BoxesJob, context: Context) -> Result:
    kernel_sum = context.cache.get("host", None, lambda: context.kernel_sum.to_device(np))
    bandwidth = kernel_sum.bandwidth
    lower_corners, upper_corners = corners_on_host(job)
    if bandwidth.diagonal:
        mass_of = functools.partial(separable_mass, kernel_cdf(kernel_sum.kernel.profile))
    else:
        terms = edge_terms(bandwidth.correlation, job.tolerance)
        mass_of = functools.partial(correlated_mass, terms)

    def block(chunk: slice, span: slice) -> LogSum:
        widths = bandwidth.widths[:, None, None]
        if kernel_sum.local_scales is not None:
            widths = widths * kernel_sum.local_scales[span]
        samples = kernel_sum.samples[span]
        lower = samples.offsets_from(lower_corners[chunk]) / -widths
        upper = samples.offsets_from(upper_corners[chunk]) / -widths
        masses = (mass_of(lower, upper) * kernel_sum.masses[span]).sum(axis=1)
        return LogSum(np.full(len(masses), kernel_sum.log_mass_unit), masses)

    n, d = kernel_sum.samples.value.shape
    masses = sum_in_blocks(block, LogSum.zeros(len(job), np), n, d, context.settings.progress)
    return Result(masses.to_device(job.xp))


def _seconds(job: BoxesJob, context: Context) -> float:
    return reference_box_seconds(context.kernel_sum, job.boxes_in_all)


def _plan(job: BoxesJob, context: Context) -> Plan[BoxesJob]:
    return Plan(run=functools.partial(_run, context=context), seconds=_seconds(job, context))


METHOD: Method[BoxesJob] = Method(
    name="box pairs",
    supports=SUPPORTS | Feature.ARRAY_CODE,
    least_seconds=_seconds,
    plan=_plan,
)
