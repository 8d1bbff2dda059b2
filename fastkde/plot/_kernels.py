"""Where an estimate's kernels lie, how far they reach, and how closely nodes must stand to resolve them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._model.kernels import KernelSpec
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, spread_indices

USUAL_TAIL = 1e-3  # the share of the mass that a picture may leave out on each side

_GAUSSIAN_STEP = (
    0.5  # in bandwidths. Straight lines between such nodes miss a lone peak by 3% at most.
)
_ROUGH_STEP = 0.2  # in standard deviations, for kernels with edges or cusps
_FUNCTION_STEP = 0.1  # in bandwidths, for a kernel whose width is unknown
_NEGLIGIBLE_MASS = 1e-6
_MOST_WRAPS = 3  # a kernel that is more periods long than this is flat along the period


@dataclass(frozen=True)
class Kernels:
    """Some of an estimate's kernels."""

    centres: Array  # (n, d), within the bounds
    factors: Array  # (n,), on the bandwidth
    shares: Array  # (n,), of the mass

    @classmethod
    def at(cls, estimate: Estimate, index: Array) -> Self:
        centres = estimate.samples[index].rounded
        if estimate.domain is not None:
            centres = estimate.domain.folded(
                centres
            )  # a conditional's centres can lie beyond a wall
        factors = (
            np.ones(len(index)) if estimate.local_scales is None else estimate.local_scales[index]
        )
        return cls(centres, factors, estimate.shares[index])

    @classmethod
    def reaching(cls, estimate: Estimate, box: Array, tail: float) -> Self:
        """Those with mass in the (d, 2) box, and their copies across periodic seams."""
        kernels = cls.at(estimate, _with_mass(estimate))
        centres = kernels.centres
        index = np.arange(len(centres))
        for axis, reach in enumerate(reaches(estimate, tail)):
            if estimate.domain is not None and estimate.domain.periodic[axis]:
                period = estimate.domain.length[axis]
                wraps = min(math.ceil(reach * kernels.factors.max() / period), _MOST_WRAPS)
                shifts = np.outer(
                    np.arange(-wraps, wraps + 1), period * np.eye(estimate.samples.d)[axis]
                )
                centres = np.concatenate([centres + shift for shift in shifts])
                index = np.tile(index, len(shifts))
            low, high = box[axis]
            margins = reach * kernels.factors[index]
            near = (centres[:, axis] + margins >= low) & (centres[:, axis] - margins <= high)
            centres = centres[near]
            index = index[near]
        return cls(centres, kernels.factors[index], kernels.shares[index])


def marks(estimate: Estimate, most: int) -> Array:
    """The samples that have weight, thinned evenly if they are many."""
    if estimate.log_weights is None:
        chosen = np.arange(len(estimate.samples))
    else:
        chosen = np.flatnonzero(estimate.log_weights > -np.inf)
    return Kernels.at(estimate, chosen[spread_indices(len(chosen), most)]).centres


def is_compact(estimate: Estimate) -> bool:
    return isinstance(estimate.spec, KernelSpec) and estimate.spec.profile.compact


def radius(estimate: Estimate, tail: float) -> float:
    """In bandwidths, how far a kernel reaches with well under `tail` of its mass left beyond."""
    if is_compact(estimate):
        return estimate.spec.radius
    return estimate.spec.radius * math.log(tail) / math.log(USUAL_TAIL)


def reaches(estimate: Estimate, tail: float) -> Array:
    """The same along each axis, in the data's units."""
    return radius(estimate, tail) * estimate.bandwidth.spans(estimate.spec.product)


def resolving_step(estimate: Estimate) -> float:
    """In bandwidths, the longest step between nodes that still follows a kernel's shape."""
    shape = estimate.spec
    if not isinstance(shape, KernelSpec):
        return _FUNCTION_STEP
    if shape.in_gaussian_family:
        return _GAUSSIAN_STEP / shape.order
    return _ROUGH_STEP * min(math.sqrt(shape.variance), 1.0) / shape.order


def resolving_counts(estimate: Estimate, box: Array) -> Array:
    """For each axis, how many evenly spaced nodes across the box resolve even the narrowest kernel."""
    steps = resolving_step(estimate) * estimate.finest_widths
    return np.ceil((box[:, 1] - box[:, 0]) / steps) + 1


def _with_mass(estimate: Estimate) -> Array:
    """The indices of all samples, but for some that together have a negligible share."""
    return np.flatnonzero(estimate.shares > _NEGLIGIBLE_MASS / len(estimate.samples))
