"""The reference: the formula as written, in float64 log space. It also runs users' kernel functions."""

from typing import Any

import numpy as np

from fastkde.arrays import namespace
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query


def pair_terms(mixture: Mixture[Any], query: Query, span: slice) -> LogSum:
    """The weighted term of each point with each sample in `span`: (points, samples), then any derivatives."""
    xp, samples = namespace(query.points.high), mixture[span]
    offsets = samples.rows.offsets_from(query.points)  # (d, points, samples)
    if samples.factors is not None:
        offsets /= samples.factors
    terms = mixture.terms(offsets.reshape(len(offsets), -1), query.orders)
    terms = terms.reshape(*offsets.shape[1:], *terms.total.shape[1:])
    if samples.log_weights is not None:
        terms = terms.times_exp(samples.log_weights[None])
    if query.excluded is not None:
        terms = terms.times_exp(xp.where(query.excluded[:, None] == xp.arange(span.start, span.stop), -np.inf, 0.0))
    return terms
