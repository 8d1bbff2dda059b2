"""The default extent of a grid: all of the mass, unless long tails would hide its bulk."""

import math

import numpy as np

from fastkde._margins import summaries as margins
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.thinning import thinned
from fastkde._util.arrays import Array, to_host


def default_extent(estimate: Estimate, sizes: list[int]) -> Array:
    """A (d, 2) box for a grid with so many nodes along each axis."""
    box = estimate.extent()
    centres, shares, local_scale = _subsample(estimate)
    cutoffs = local_scale * estimate.spec.radius * estimate.bandwidth.spans(estimate.spec.product)
    widths = local_scale * estimate.bandwidth.widths
    lengths = np.ptp(estimate.scaled_sum().solver.kernel_sum.extent(estimate.spec.radius), axis=1)
    is_periodic = np.zeros(len(box), bool) if estimate.domain is None else estimate.domain.periodic
    for axis in np.flatnonzero(~is_periodic):
        bulk = _bulk(centres[:, axis], shares, widths[axis], sizes[axis])
        ends = np.clip(bulk + cutoffs[axis] * np.array([-1, 1]), *box[axis])
        if 0 < np.ptp(ends) < margins.MOST_TRIMMED_LENGTH * lengths[axis]:
            box[axis] = ends
    return box


def _subsample(estimate: Estimate) -> tuple[Array, Array, float]:
    """Some of the kernels' centres and their shares, on the host, and a typical local scale."""
    if estimate.weights is None:
        centres = estimate.samples.subsample(margins.BULK_SUBSAMPLE).rounded
        shares = np.full(len(centres), 1 / len(centres))
    else:
        index, shares = thinned(estimate.shares, margins.BULK_SUBSAMPLE)
        centres = to_host(estimate.samples[index].rounded)
    local_scale = 1.0
    if estimate.local_scales is not None:
        log_scales = estimate.xp.log(estimate.local_scales)
        local_scale = math.exp(float((log_scales * estimate.shares).sum()))
    return estimate.boundary.into_support(centres), to_host(shares), local_scale


def _bulk(centres: Array, shares: Array, width: float, size: int) -> Array:
    """The ends of the most samples that `size` nodes can span while resolving the densest half."""
    order = centres.argsort()
    centres = centres[order]
    below = np.concatenate([[0], shares[order].cumsum()])
    densest_half = _shortest_length(centres, below, 0.5) + width
    resolved = densest_half * max(size, margins.USUAL_GRID_SIZE) / margins.NODES_IN_DENSEST_HALF
    length = max(resolved, _shortest_length(centres, below, margins.LEAST_BULK_SHARE))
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
