"""The reference: the formula as written, in float64 log space. It also runs users' kernel functions."""

from typing import Any

import numpy as np

from fastkde.arrays import namespace
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query


def sum_block(mixture: Mixture[Any], query: Query, span: slice) -> LogSum:
    """The sum over the samples in `span`, with every pair in memory at once."""
    xp, samples = namespace(query.points.high), mixture[span]
    offsets = samples.rows.offsets_from(query.points)  # (d, points, samples)
    if samples.factors is not None:
        offsets /= samples.factors
    u = xp.asarray(mixture.bandwidth.whitening) @ offsets.reshape(len(offsets), -1)
    terms = mixture.shape.terms(u.T)
    scale, total = (part.reshape(offsets.shape[1:]) for part in (terms.scale, terms.total))
    if samples.log_weights is not None:
        scale = scale + samples.log_weights
    if query.excluded is not None:
        scale = xp.where(query.excluded[:, None] == xp.arange(span.start, span.stop), -np.inf, scale)
    return LogSum(scale, total).merged(axis=1)
