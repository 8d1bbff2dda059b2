"""The part of space that a picture shows: nearly all the mass, without long and nearly empty tails."""

import math
from dataclasses import dataclass

import numpy as np

from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array
from fastkde.plot._kernels import USUAL_TAIL, Kernels, is_compact, reaches
from fastkde.plot._scales import LOGARITHMIC, Scale

_TAIL_OF_REST = 0.05  # of the mass outside the outermost contour
_LEAST_TAIL = 1e-9
_PILOTS_IN_TAIL = 10
_MOST_PILOTS = 10**6
_MARGIN = 0.15  # of the distance between the tails
_OUTER_MARGIN = 2.0
_LEAST_MARGIN = 0.03  # or a tight cluster would hide under the frame
_NARROWEST = 1e-13  # relative to the limits themselves; matplotlib widens any that are closer
_VISIBLE_REACH = 0.8  # of a kernel with no edge, past the outermost sample


@dataclass(frozen=True)
class Side:
    """One axis of a view."""

    low: float
    high: float
    scale: Scale


@dataclass(frozen=True)
class View:
    box: Array  # (d, 2): the low and the high end of each axis
    outer_box: Array  # the same for regions, which on a logarithmic axis go on far past nearly all their mass
    scales: list[Scale]
    tail: float  # the share of the mass that may lie beyond each end

    def holds(self, points: Array) -> Array:
        return ((points >= self.outer_box[:, 0]) & (points <= self.outer_box[:, 1])).all(axis=1)

    def side(self, axis: int) -> Side:
        low, high = self.box[axis]
        return Side(low, high, self.scales[axis])


def tail_for(probabilities: Array) -> float:
    """The share that the view may cut off on each side, if it is to show regions that hold these shares."""
    rest = 1 - probabilities[probabilities < 1].max(initial=0.0)
    return float(np.clip(_TAIL_OF_REST * rest, _LEAST_TAIL, USUAL_TAIL))


def pilot_for(estimate: Estimate, tail: float) -> Array:
    """The indices of a repeatable subsample that follows the weights, and is large enough to find the tails."""
    count = min(math.ceil(_PILOTS_IN_TAIL / tail), _MOST_PILOTS)
    # The jitter keeps the subsample out of step with any pattern in the order of the rows.
    shares = (np.arange(count) + np.random.default_rng(0).random(count)) / count
    cumulative = np.cumsum(estimate.shares)
    return cumulative.searchsorted(shares * cumulative[-1])


def view_of(estimate: Estimate, scales: list[Scale], pilot: Array, tail: float) -> View:
    kernels = Kernels.at(estimate, pilot)
    box = _linear_box(estimate, kernels, tail)
    if (np.ptp(box, axis=1) <= _NARROWEST * np.abs(box).max(axis=1)).any():
        raise ValueError(
            "kde: the mass lies in so narrow a range, for its distance from 0, that an axis cannot show it. "
            "Subtract an offset from the data."
        )
    outer_box = box.copy()
    for axis, scale in enumerate(scales):
        if scale.linear:
            continue
        ends = _ends_on_scale(estimate, kernels, axis, scale, tail)
        if ends is None:
            raise ValueError(
                f"ax: an axis's scale shows only values between {scale.floor} and {scale.ceiling}, "
                "and the estimate has no mass there. Use a linear or a symlog scale."
            )
        outer_box[axis] = scale.widened(ends, _OUTER_MARGIN).clip(*box[axis])
        box[axis] = ends.clip(*box[axis])
    return View(box, outer_box, scales, tail)


def log_start(estimate: Estimate, view: View, pilot: Array, axis: int) -> float:
    """The low end that suits this axis of the view, should its scale be made logarithmic later."""
    low, high = view.box[axis]
    if low > 0 or high <= 0:
        return float(low)
    ends = _ends_on_scale(estimate, Kernels.at(estimate, pilot), axis, LOGARITHMIC, view.tail)
    return float(low if ends is None else min(ends[0], high))


def _ends_on_scale(
    estimate: Estimate, kernels: Kernels, axis: int, scale: Scale, tail: float
) -> Array | None:
    """The ends of the mass that the scale can show, with margins measured on it. None if it can show none."""
    widths = np.outer(kernels.factors, reaches(estimate, USUAL_TAIL))
    noise = np.random.default_rng(0).triangular(-1, 0, 1, widths.shape)
    blurred = kernels.centres + widths * noise
    if estimate.domain is not None:
        blurred = estimate.domain.folded(blurred)
    values = np.concatenate([blurred[:, axis], kernels.centres[:, axis]])
    values = values[scale.shows(values)]
    if len(values) < 2:
        return None
    return scale.widened(np.quantile(values, [tail, 1 - tail]), _MARGIN)


def _linear_box(estimate: Estimate, kernels: Kernels, tail: float) -> Array:
    centres = kernels.centres
    reach = np.outer(kernels.factors, reaches(estimate, tail))
    visible = reach if is_compact(estimate) else _VISIBLE_REACH * reach

    first, last = np.quantile(centres, [tail, 1 - tail], axis=0)
    margin = _MARGIN * (last - first)
    low = np.minimum(first - margin, np.quantile(centres - reach, tail, axis=0))
    high = np.maximum(last + margin, np.quantile(centres + reach, 1 - tail, axis=0))
    visible = np.maximum(visible, _LEAST_MARGIN * (last - first))
    low = np.maximum(low, (centres - visible).min(axis=0))
    high = np.minimum(high, (centres + visible).max(axis=0))

    domain = estimate.domain
    if domain is not None:
        least, greatest = domain.inner_ends
        low = np.where(domain.periodic, least, np.maximum(low, least))
        high = np.where(domain.periodic, greatest, np.minimum(high, greatest))
    return np.column_stack([low, high])
