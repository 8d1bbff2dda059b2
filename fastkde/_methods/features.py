"""Everything about a job that a method could get wrong by overlooking it."""

import enum
from typing import Any

from fastkde._model.jobs import GridJob, Job, PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import FunctionKernel

MOST_LOW_DIMENSIONS = 3  # a stencil has 8^d nodes, and its loops are written out up to here


class Feature(enum.Flag):
    """A method is given a job only if it declares every feature that the job has.

    A new option gets a new feature, so that no existing method can ignore it in silence.
    """

    # What is asked
    POINTS = enum.auto()
    GRID = enum.auto()
    BOXES = enum.auto()
    DERIVATIVES = enum.auto()
    VALUES = enum.auto()  # the sums of the terms times the samples' values, beside their own
    LEAVE_OUT = enum.auto()
    EXACT = enum.auto()  # rtol is 0

    # What is summed
    KERNEL_FUNCTION = enum.auto()
    WEIGHTS = enum.auto()
    ADAPTIVE = enum.auto()
    RESIDUALS = enum.auto()  # some coordinates have more digits than float64
    HIGH_DIMENSIONS = enum.auto()
    FOLDED = enum.auto()  # each term is summed over the point's images along some axes

    # Where it runs
    ARRAY_CODE = enum.auto()  # with no compiled loops
    CPU_LOOPS = enum.auto()
    GPU_LOOPS = enum.auto()
    OVERSIZED = enum.auto()  # the samples or the points do not fit in the device's memory


COMPILED = Feature.CPU_LOOPS | Feature.GPU_LOOPS

# What a loop over pairs supports. It is a list, not a complement, so that new features stay out.
PAIR_BY_PAIR = (
    Feature.DERIVATIVES
    | Feature.VALUES
    | Feature.LEAVE_OUT
    | Feature.EXACT
    | Feature.WEIGHTS
    | Feature.ADAPTIVE
    | Feature.RESIDUALS
    | Feature.HIGH_DIMENSIONS
)
_NONE = Feature(0)


def features_of_sum(kernel_sum: KernelSum[Any]) -> Feature:
    features = _NONE
    if isinstance(kernel_sum.kernel, FunctionKernel):
        features |= Feature.KERNEL_FUNCTION
    if kernel_sum.log_weights is not None:
        features |= Feature.WEIGHTS
    if kernel_sum.local_scales is not None:
        features |= Feature.ADAPTIVE
    if kernel_sum.folds is not None:
        features |= Feature.FOLDED
    if kernel_sum.samples.residual is not None:
        features |= Feature.RESIDUALS
    if kernel_sum.samples.d > MOST_LOW_DIMENSIONS:
        features |= Feature.HIGH_DIMENSIONS
    return features


def features_of_job(job: Job) -> Feature:
    if isinstance(job, PointsJob):
        features = _features_of_points(job)
    elif isinstance(job, GridJob):
        features = Feature.GRID
    else:
        features = Feature.BOXES if job.residuals is None else Feature.BOXES | Feature.RESIDUALS
    return features if job.rtol else features | Feature.EXACT


def _features_of_points(job: PointsJob) -> Feature:
    features = Feature.POINTS
    if job.derivatives:
        features |= Feature.DERIVATIVES
    if job.value_columns:
        features |= Feature.VALUES
    if job.leave_out is not None:
        features |= Feature.LEAVE_OUT
    if job.points.residual is not None:
        features |= Feature.RESIDUALS
    return features
