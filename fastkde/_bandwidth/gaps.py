"""The gaps between a column's distinct values, by which both "auto" and the selectors see ties."""

import numpy as np

from fastkde._margins.automatic import STEP_QUANTILE
from fastkde._util.arrays import Array


def to_nearest(gaps: Array) -> Array:
    """For each of the values that the gaps lie between, the lesser of those on its two sides."""
    padded = np.concatenate([[np.inf], gaps, [np.inf]])
    return np.minimum(padded[:-1], padded[1:])


def usual_step(values: Array, counts: Array) -> float:
    """The distance within which most observations have another value. The values ascend."""
    nearest = to_nearest(np.diff(values))
    order = nearest.argsort()
    running_counts = counts[order].cumsum()
    rank = running_counts.searchsorted(STEP_QUANTILE * running_counts[-1])
    return float(nearest[order[rank]])
