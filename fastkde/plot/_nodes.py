"""Nodes along one axis that follow an estimate's components, and the nodes of a curve."""

import math

import numpy as np

from fastkde._margins.plot import CURVE_FINENESS, MOST_CURVE_NODES, PEAK_TAIL
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.nodes import nodes_near
from fastkde._tuning.plot import MOST_EVEN_CURVE_NODES
from fastkde._util.arrays import Array
from fastkde.plot._components import Components, axis_cutoffs, resolving_counts, resolving_step
from fastkde.plot._scales import LOGARITHMIC
from fastkde.plot._views import View

_NODES_PER_DECADE = 16  # towards 0, in case the axis is made logarithmic


def refined(nodes: Array, extra: Array) -> Array:
    """The nodes, and those of the extra ones that lie between their ends."""
    between = (extra > nodes[0]) & (extra < nodes[-1])
    return np.union1d(nodes, extra[between])


def curve_nodes(estimate: Estimate, view: View, size: int, limits: Array | None) -> Array:
    """`size` nodes across the view, as many across any other `limits`, and more on narrow peaks."""
    (axis_scale,) = view.axis_scales
    (ends,) = view.box
    nodes = axis_scale.spaced(ends, size)
    if axis_scale.is_linear:
        nodes = np.union1d(nodes, view.outer_box)
    if limits is not None:
        limits = _within_walls(limits, estimate)
        if np.ptp(limits) > 0:
            nodes = np.union1d(nodes, axis_scale.spaced(limits, size))

    (needed,) = resolving_counts(estimate, view.box)
    longest_step = np.ptp(ends) / (needed - 1)
    if np.diff(nodes).max() <= longest_step:
        return nodes
    even_count = CURVE_FINENESS * needed
    is_even = axis_scale.is_linear and len(nodes) == size
    if is_even and even_count <= MOST_EVEN_CURVE_NODES:
        return axis_scale.spaced(ends, int(even_count))
    return refined(nodes, _nodes_on_peaks(estimate, nodes[0], nodes[-1]))


def with_nodes_towards_zero(nodes: Array, log_start: float) -> Array:
    """Positive data often get a logarithmic axis afterwards, which magnifies the first steps."""
    first_positive = nodes[nodes > 0][:_NODES_PER_DECADE]
    if not len(first_positive) or not 0 < log_start < first_positive[0]:
        return nodes
    end = first_positive[-1]
    decades = math.log10(end / log_start)
    count = math.ceil(_NODES_PER_DECADE * decades) + 1
    return refined(nodes, LOGARITHMIC.spaced(np.array([log_start, end]), count))


def _within_walls(limits: Array, estimate: Estimate) -> Array:
    domain = estimate.domain
    if domain is None or not domain.hard[0]:
        return limits
    least, greatest = domain.inner_ends
    return limits.clip(least, greatest)


def _nodes_on_peaks(estimate: Estimate, lower: float, upper: float) -> Array:
    components = Components.touching(estimate, np.array([[lower, upper]]), PEAK_TAIL)
    centres = components.centres[:, 0]
    local_scales = components.local_scales
    (cutoff,) = axis_cutoffs(estimate, PEAK_TAIL)
    step = resolving_step(estimate) * estimate.bandwidth.widths[0] / CURVE_FINENESS
    nodes = nodes_near(centres, local_scales, step, cutoff, MOST_CURVE_NODES)
    if nodes is not None:
        return nodes

    # There are far more peaks than pixels. Coarser nodes find the troughs, and the tallest
    # component between each two of them a peak.
    while nodes is None:
        step *= 2
        nodes = nodes_near(centres, local_scales, step, cutoff, MOST_CURVE_NODES)
    tallest_first = centres[np.argsort(local_scales / components.shares)]
    _, first_in_gap = np.unique(nodes.searchsorted(tallest_first), return_index=True)
    return np.concatenate([nodes, tallest_first[first_in_gap]])
