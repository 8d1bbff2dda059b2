"""Nodes along one axis that follow the kernels, and the nodes of a curve."""

import math

import numpy as np

from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array
from fastkde.plot._kernels import Kernels, reaches, resolving_counts, resolving_step
from fastkde.plot._scales import LOGARITHMIC
from fastkde.plot._views import View

_MOST_EVEN_NODES = 2**12
_MOST_CURVE_NODES = 2**16
_CURVE_FINENESS = (
    2  # a peak that is added to a curve gets this many times the nodes that resolve it
)
_PEAK_TAIL = (
    1e-6  # a peak is followed this far down, as a long straight line may start from its last node
)
_NODES_PER_DECADE = 16


def nodes_near(
    centres: Array, factors: Array, step: float, reach: float, most: int
) -> Array | None:
    """Sorted nodes, at most `factor * step` apart within `factor * reach` of each centre. None if over `most`."""
    origin = np.median(centres)
    least = factors.min()
    finest = least * step
    # Kernels within a factor of two share a lattice, whose nodes also belong to every finer one.
    octaves = np.floor(np.log2(factors / least))
    parts: list[Array] = []
    for octave in np.unique(octaves):
        members = octaves == octave
        stride = 2.0**octave
        radius = math.ceil(factors[members].max() * reach / (stride * finest)) + 1
        nearest = np.unique(np.rint((centres[members] - origin) / (stride * finest)))
        # Each centre adds only the nodes that the one before it has not.
        added = np.minimum(np.diff(nearest, prepend=-np.inf), 2 * radius + 1)
        if added.sum() + sum(len(part) for part in parts) > most:
            return None
        counts = added.astype(np.int64)
        steps_back = np.repeat(counts.cumsum(), counts) - np.arange(1, counts.sum() + 1)
        parts.append(stride * (np.repeat(nearest + radius, counts) - steps_back))
    return np.unique(origin + finest * np.concatenate(parts))


def merged(base: Array, extra: Array) -> Array:
    """The base nodes, and the others that lie between its ends."""
    return np.union1d(base, extra[(extra > base[0]) & (extra < base[-1])])


def curve_nodes(
    estimate: Estimate, view: View, size: int, limits: Array | None, log_start: float
) -> Array:
    """`size` nodes spaced in the view's scale and as many within fixed `limits`, and more where peaks need them."""
    (scale,) = view.scales
    (ends,) = view.box
    nodes = scale.spaced(ends, size)
    if limits is not None:
        domain = estimate.domain
        if domain is not None and domain.hard[0]:
            limits = limits.clip(*domain.inner_ends)
        if limits[0] < limits[1]:
            nodes = np.union1d(nodes, scale.spaced(limits, size))

    (needed,) = resolving_counts(estimate, view.box)
    longest_step = (ends[1] - ends[0]) / (needed - 1)
    if np.diff(nodes).max() > longest_step:
        if scale.linear and limits is None and _CURVE_FINENESS * needed <= _MOST_EVEN_NODES:
            nodes = scale.spaced(ends, _CURVE_FINENESS * int(needed))
        else:
            nodes = merged(nodes, _nodes_on_peaks(estimate, nodes[np.newaxis, [0, -1]]))

    if scale.linear and estimate.samples.extremes[0, 0] >= 0:
        nodes = merged(nodes, _nodes_towards_zero(nodes, log_start))
    return nodes


def _nodes_on_peaks(estimate: Estimate, box: Array) -> Array:
    kernels = Kernels.reaching(estimate, box, _PEAK_TAIL)
    centres = kernels.centres[:, 0]
    step = resolving_step(estimate) * estimate.bandwidth.widths[0] / _CURVE_FINENESS
    (reach,) = reaches(estimate, _PEAK_TAIL)
    nodes = nodes_near(centres, kernels.factors, step, reach, _MOST_CURVE_NODES)
    if nodes is not None:
        return nodes
    # There are far more peaks than pixels. Coarser nodes find the troughs, and a sample between each two a peak.
    while nodes is None:
        step *= 2
        nodes = nodes_near(centres, kernels.factors, step, reach, _MOST_CURVE_NODES)
    tallest_first = centres[np.argsort(kernels.factors / kernels.shares)]
    _, chosen = np.unique(nodes.searchsorted(tallest_first), return_index=True)
    return np.concatenate([nodes, tallest_first[chosen]])


def _nodes_towards_zero(nodes: Array, start: float) -> Array:
    """Positive data often get a logarithmic axis after they are drawn, which magnifies the first few steps."""
    positive = nodes[nodes > 0][:_NODES_PER_DECADE]
    if not len(positive) or not 0 < start < positive[0]:
        return np.empty(0)
    decades = math.log10(positive[-1] / start)
    return LOGARITHMIC.spaced(
        np.array([start, positive[-1]]), math.ceil(_NODES_PER_DECADE * decades) + 1
    )
