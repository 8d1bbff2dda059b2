"""Nodes along one axis that follow an estimate's components, and the nodes of a curve."""

import math

import numpy as np

from fastkde._margins.plot import CURVE_FINENESS, MOST_CURVE_NODES, PEAK_TAIL
from fastkde._statistics.estimate import Estimate
from fastkde._tuning.plot import MOST_EVEN_CURVE_NODES
from fastkde._util.arrays import Array
from fastkde.plot._components import Components, axis_cutoffs, resolving_counts, resolving_step
from fastkde.plot._scales import LOGARITHMIC
from fastkde.plot._views import View

_NODES_PER_DECADE = 16  # towards 0, in case the axis is made logarithmic


def nodes_near(
    centres: Array, local_scales: Array, step: float, cutoff: float, most: int
) -> Array | None:
    """Sorted nodes, at most `a * step` apart within `a * cutoff` of a centre with local scale `a`.

    Components whose scales lie in one octave take their nodes from the multiples of one spacing.
    Spacings double from octave to octave, so that components which overlap share their nodes.

    Returns:
        None if there would be more than `most`.
    """
    origin = np.median(centres)
    least_scale = local_scales.min()
    finest_spacing = least_scale * step
    octaves = np.floor(np.log2(local_scales / least_scale))

    multiples: list[Array] = []  # of the finest spacing, for each octave
    for octave in np.unique(octaves):
        members = octaves == octave
        stride = 2.0**octave
        spacing = stride * finest_spacing
        nearest = np.unique(np.rint((centres[members] - origin) / spacing))
        radius = math.ceil(local_scales[members].max() * cutoff / spacing) + 1
        room = most - sum(len(found) for found in multiples)
        nearby = _whole_numbers_near(nearest, radius, room)
        if nearby is None:
            return None
        multiples.append(stride * nearby)
    return np.unique(origin + finest_spacing * np.concatenate(multiples))


def _whole_numbers_near(middles: Array, radius: int, most: int) -> Array | None:
    """Those within `radius` of any of some ascending whole numbers; None if over `most`."""
    # Each middle adds a run that ends at `middle + radius` and starts after the run before it.
    lengths = np.minimum(np.diff(middles, prepend=-np.inf), 2 * radius + 1)
    if lengths.sum() > most:
        return None
    counts = lengths.astype(np.int64)
    steps_from_end = np.repeat(counts.cumsum(), counts) - np.arange(1, counts.sum() + 1)
    return np.repeat(middles + radius, counts) - steps_from_end


def refined(nodes: Array, extra: Array) -> Array:
    """The nodes, and those of the extra ones that lie between their ends."""
    between = (extra > nodes[0]) & (extra < nodes[-1])
    return np.union1d(nodes, extra[between])


def curve_nodes(
    estimate: Estimate, view: View, size: int, limits: Array | None, log_start: float
) -> Array:
    """`size` nodes across the view, as many within any fixed `limits`, and more on narrow peaks."""
    (axis_scale,) = view.axis_scales
    (ends,) = view.box
    nodes = axis_scale.spaced(ends, size)
    if limits is not None:
        limits = _within_walls(limits, estimate)
        if np.ptp(limits) > 0:
            nodes = np.union1d(nodes, axis_scale.spaced(limits, size))

    (needed,) = resolving_counts(estimate, view.box)
    longest_step = np.ptp(ends) / (needed - 1)
    if np.diff(nodes).max() > longest_step:
        even_count = CURVE_FINENESS * needed
        if axis_scale.is_linear and limits is None and even_count <= MOST_EVEN_CURVE_NODES:
            nodes = axis_scale.spaced(ends, int(even_count))
        else:
            nodes = refined(nodes, _nodes_on_peaks(estimate, nodes[0], nodes[-1]))

    (least_sample,), _ = estimate.samples.extremes
    if axis_scale.is_linear and least_sample >= 0:
        nodes = refined(nodes, _nodes_towards_zero(nodes, log_start))
    return nodes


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


def _nodes_towards_zero(nodes: Array, log_start: float) -> Array:
    """Positive data often get a logarithmic axis afterwards, which magnifies the first steps."""
    first_positive = nodes[nodes > 0][:_NODES_PER_DECADE]
    if not len(first_positive) or not 0 < log_start < first_positive[0]:
        return np.empty(0)
    end = first_positive[-1]
    decades = math.log10(end / log_start)
    count = math.ceil(_NODES_PER_DECADE * decades) + 1
    return LOGARITHMIC.spaced(np.array([log_start, end]), count)
