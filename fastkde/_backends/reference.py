"""The reference: the formula as written, in float64 log space. It also runs users' kernel functions."""

from typing import Any

import numpy as np

from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import namespace


def pair_terms(kernel_sum: KernelSum[Any], job: PointsJob, span: slice) -> LogSum:
    """The weighted term of each point with each sample in `span`: (points, samples), then any derivatives."""
    xp, samples = namespace(job.points.value), kernel_sum[span]
    offsets = samples.samples.offsets_from(job.points)  # (d, points, samples)
    if samples.local_scales is not None:
        offsets /= samples.local_scales
    terms = kernel_sum.terms(offsets.reshape(len(offsets), -1), job.derivatives)
    terms = terms.reshape(*offsets.shape[1:], *terms.total.shape[1:])
    if samples.log_weights is not None:
        terms = terms.times_exp(samples.log_weights[None])
    if job.leave_out is not None:
        terms = terms.times_exp(xp.where(job.leave_out[:, None] == xp.arange(span.start, span.stop), -np.inf, 0.0))
    return terms
