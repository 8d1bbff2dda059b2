"""The bulk of the mass, which grids and pictures keep to where long tails would hide it."""

import math

import numpy as np

from fastkde._margins import summaries as margins
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.leave_one_out import weighted_mean
from fastkde._statistics.thinning import thinned
from fastkde._util.arrays import Array, to_host


def default_extent(estimate: Estimate, sizes: list[int]) -> Array:
    """A (d, 2) box for a grid with so many nodes along each axis."""
    box = estimate.extent()
    spec = estimate.spec
    deviations = typical_deviations(estimate)
    node_counts = np.maximum(sizes, margins.USUAL_GRID_SIZE)
    may_trim = np.ptp(box, axis=1) > node_counts * deviations  # or the grid resolves every kernel
    if estimate.domain is not None:
        may_trim &= ~estimate.domain.periodic
    if not may_trim.any():
        return box

    centres, shares = _subsample(estimate)
    cutoffs = _typical_scale(estimate) * spec.radius * estimate.bandwidth.spans(spec.product)
    for axis in np.flatnonzero(may_trim):
        bulk = bulk_ends(centres[:, axis], shares, deviations[axis], node_counts[axis])
        ends = np.clip(bulk + cutoffs[axis] * np.array([-1, 1]), *box[axis])
        if 0 < np.ptp(ends) < margins.MOST_TRIMMED_LENGTH * np.ptp(box[axis]):
            box[axis] = ends
    return box


def typical_deviations(estimate: Estimate) -> Array:
    """A typical kernel's standard deviation along each axis."""
    return _typical_scale(estimate) * math.sqrt(estimate.spec.variance) * estimate.bandwidth.widths


def _typical_scale(estimate: Estimate) -> float:
    """The geometric mean of the local scales."""
    if estimate.local_scales is None:
        return 1.0
    return math.exp(weighted_mean(estimate, estimate.xp.log(estimate.local_scales)))


def _subsample(estimate: Estimate) -> tuple[Array, Array]:
    """Some of the kernels' centres and their shares, on the host."""
    if estimate.weights is None:
        centres = estimate.samples.subsample(margins.BULK_SUBSAMPLE).rounded
        shares = np.full(len(centres), 1 / len(centres))
    else:
        index, shares = thinned(estimate.shares, margins.BULK_SUBSAMPLE)
        centres = to_host(estimate.samples[index].rounded)
    return estimate.boundary.into_support(centres), to_host(shares)


def bulk_ends(
    centres: Array,
    shares: Array,
    deviation: float,
    size: int,
    least_share: float = margins.LEAST_BULK_SHARE,
) -> Array:
    """The ends of the most samples that `size` nodes can span while resolving the densest half.

    They hold `least_share` of the samples in any case, and have a margin.
    """
    order = centres.argsort()
    centres = centres[order]
    below = np.concatenate([[0], shares[order].cumsum()])
    densest_half = _shortest_length(centres, below, 0.5) + deviation
    resolved = densest_half * size / margins.NODES_IN_DENSEST_HALF
    length = max(resolved, _shortest_length(centres, below, least_share))
    stops = centres.searchsorted(centres + length, side="right")
    start = (below[stops] - below[:-1]).argmax()
    first = centres[start]
    last = centres[stops[start] - 1]
    margin = margins.BULK_MARGIN * (last - first)
    return np.array([first - margin, last + margin])


def _shortest_length(centres: Array, below: Array, share: float) -> float:
    """Of a stretch that holds this share, given sorted centres and the share below each."""
    stops = below.searchsorted(below[:-1] + share)
    starts = np.flatnonzero(stops < len(below))
    return float((centres[stops[starts] - 1] - centres[starts]).min())
