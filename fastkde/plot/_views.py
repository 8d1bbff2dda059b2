"""The part of space that a picture shows: nearly all the mass, without long, nearly empty tails."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._margins.plot import (
    LARGEST_SUBSAMPLE,
    STRAY_GRID_SIZE,
    STRAY_ROWS,
    STRAY_SHARE,
    SUBSAMPLE_IN_TAIL,
    TAIL_PER_OUTSIDE_MASS,
    THINNEST_TAIL,
    USUAL_TAIL,
)
from fastkde._margins.summaries import LEAST_BULK_SHARE, MOST_TRIMMED_LENGTH, USUAL_GRID_SIZE
from fastkde._statistics.bulk import bulk_ends, typical_deviations
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.thinning import drawn_by_weight
from fastkde._util.arrays import Array
from fastkde.plot._components import Components, axis_cutoffs, is_compact
from fastkde.plot._scales import LOGARITHMIC, AxisScale

_MARGIN = 0.15  # of the distance between the tails
_LEAST_MARGIN = 0.03  # of the same, or a tight cluster would hide under the frame
_OUTER_MARGIN = 2.0  # of a view's length, for its outer box
_VISIBLE_CUTOFF = 0.8  # the share of its cutoff that a kernel with no edge is seen to reach
_NARROWEST = 1e-13  # relative to the limits themselves; matplotlib widens any that are closer


@dataclass(frozen=True, kw_only=True)
class View:
    box: Array  # (d, 2): the lower and the upper end of each axis
    # The same for what is drawn. It goes on to any outliers, and contours on a logarithmic axis go
    # on far past nearly all their mass.
    outer_box: Array
    axis_scales: list[AxisScale]
    tail: float  # the share of the mass that may lie beyond each end
    subsample: Components  # from which it was found

    @property
    def is_linear(self) -> bool:
        return all(axis_scale.is_linear for axis_scale in self.axis_scales)

    def without_strays(self) -> Self:
        """With no more in its outer box than is in view, if that loses only a sliver of mass."""
        inner = replace(self, outer_box=self.box)
        left_out = 1 - inner.holds(self.subsample.centres).mean()
        return inner if self.is_linear and left_out <= STRAY_SHARE else self

    def holds(self, points: Array) -> Array:
        """Whether each point is in the outer box."""
        lower, upper = self.outer_box.T
        return ((points >= lower) & (points <= upper)).all(axis=1)

    def could_show(self, points: Array) -> Array:
        """Whether the axes' scales have a position for each point, whatever their limits."""
        pairs = zip(self.axis_scales, points.T, strict=True)
        return np.all([axis_scale.shows(values) for axis_scale, values in pairs], axis=0)


def view_of(estimate: Estimate, axis_scales: list[AxisScale], probs: Array) -> View:
    """The view on axes with these scales, with room for the regions that hold any `probs`.

    Raises:
        ValueError: If the axes could show none of the mass.
    """
    outside = max(1 - probs[probs < 1].max(initial=0.0), THINNEST_TAIL)
    tail = float(np.clip(TAIL_PER_OUTSIDE_MASS * outside, THINNEST_TAIL, USUAL_TAIL))
    subsample = _subsample_for(estimate, tail)
    box = _linear_box(estimate, subsample, tail)
    if (np.ptp(box, axis=1) <= _NARROWEST * np.abs(box).max(axis=1)).any():
        raise ValueError(
            "kde: the mass lies in so narrow a range, for its distance from 0, that an axis cannot "
            "show it. Subtract an offset from the data."
        )
    outer_box = box.copy()
    for axis, axis_scale in enumerate(axis_scales):
        if axis_scale.is_linear:
            bulk = _bulk_of(estimate, subsample, axis, outside)
            if bulk is not None:
                box[axis] = _trimmed(box[axis], _linear_box(estimate, bulk, tail)[axis])
            continue
        ends = _ends_on_scale(estimate, subsample, axis, axis_scale, tail)
        if ends is None:
            raise ValueError(
                f"ax: an axis's scale shows only values between {axis_scale.lower} and "
                f"{axis_scale.upper}, and the estimate has no mass there. "
                "Use a linear or a symlog scale."
            )
        lower, upper = box[axis]
        outer_box[axis] = axis_scale.widened(ends, _OUTER_MARGIN).clip(lower, upper)
        box[axis] = ends.clip(lower, upper)
    return View(
        box=box, outer_box=outer_box, axis_scales=axis_scales, tail=tail, subsample=subsample
    )


def log_start_of(estimate: Estimate, view: View, axis: int) -> float:
    """The lower end that would suit this axis, should its scale be made logarithmic later."""
    lower, upper = view.box[axis]
    if lower > 0 or upper <= 0:
        return float(lower)
    ends = _ends_on_scale(estimate, view.subsample, axis, LOGARITHMIC, view.tail)
    if ends is None:
        return float(lower)
    return float(min(ends[0], upper))


def _subsample_for(estimate: Estimate, tail: float) -> Components:
    """A repeatable one that follows the weights, so that its members count equally."""
    count = min(math.ceil(SUBSAMPLE_IN_TAIL / tail), LARGEST_SUBSAMPLE)
    return Components.of_samples(estimate, drawn_by_weight(estimate.shares, count))


def _bulk_of(
    estimate: Estimate, subsample: Components, axis: int, most_share: float
) -> Components | None:
    """The subsample without its outliers along an axis, up to this share; None if it has none."""
    centres = subsample.centres[:, axis]
    shares = np.full(len(centres), 1 / len(centres))
    deviation = typical_deviations(estimate)[axis]
    far_share = min(1 - LEAST_BULK_SHARE, most_share)
    stray_share = min(max(STRAY_SHARE, STRAY_ROWS / len(estimate.samples)), far_share)

    is_kept = np.ones(len(centres), bool)
    for size, share in [(USUAL_GRID_SIZE, far_share), (STRAY_GRID_SIZE, stray_share)]:
        lower, upper = bulk_ends(centres, shares, deviation, size, least_share=1 - share)
        is_kept &= (centres >= lower) & (centres <= upper)
    return None if is_kept.all() else subsample.chosen(is_kept)


def _trimmed(whole: Array, bulk: Array) -> Array:
    """The ends of the bulk if it gains enough by them, and an axis can show them."""
    bulk = bulk.clip(*whole)
    narrowest = _NARROWEST * np.abs(bulk).max()
    return bulk if narrowest < np.ptp(bulk) < MOST_TRIMMED_LENGTH * np.ptp(whole) else whole


def _linear_box(estimate: Estimate, components: Components, tail: float) -> Array:
    centres = components.centres
    cutoffs = np.outer(components.local_scales, axis_cutoffs(estimate, tail))
    first, last = np.quantile(centres, [tail, 1 - tail], axis=0)
    lengths = last - first

    # Past the tails by a margin, or by the kernel's cutoff if that is more.
    lower = np.minimum(first - _MARGIN * lengths, np.quantile(centres - cutoffs, tail, axis=0))
    upper = np.maximum(last + _MARGIN * lengths, np.quantile(centres + cutoffs, 1 - tail, axis=0))

    # But no further than anything can be seen.
    visible = cutoffs if is_compact(estimate) else _VISIBLE_CUTOFF * cutoffs
    visible = np.maximum(visible, _LEAST_MARGIN * lengths)
    lower = np.maximum(lower, (centres - visible).min(axis=0))
    upper = np.minimum(upper, (centres + visible).max(axis=0))

    domain = estimate.domain
    if domain is not None:
        least, greatest = domain.inner_ends
        lower = np.where(domain.periodic, least, np.maximum(lower, least))
        upper = np.where(domain.periodic, greatest, np.minimum(upper, greatest))
    return np.column_stack([lower, upper])


def _ends_on_scale(
    estimate: Estimate, components: Components, axis: int, axis_scale: AxisScale, tail: float
) -> Array | None:
    """The ends of the mass that the scale can show, with margins measured on it; None if none."""
    # Rough draws, which serve for any kernel, find the mass between the samples and the bound.
    cutoffs = np.outer(components.local_scales, axis_cutoffs(estimate, USUAL_TAIL))
    noise = np.random.default_rng(0).triangular(-1, 0, 1, cutoffs.shape)
    blurred = estimate.boundary.into_support(components.centres + cutoffs * noise)

    values = np.concatenate([blurred[:, axis], components.centres[:, axis]])
    values = values[axis_scale.shows(values)]
    if len(values) < 2:
        return None
    return axis_scale.widened(np.quantile(values, [tail, 1 - tail]), _MARGIN)
