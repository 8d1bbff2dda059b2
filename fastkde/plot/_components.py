"""An estimate as a mixture: where its components lie, how far they go, and what resolves them.

A component is the kernel as it is placed on one sample.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._margins.plot import (
    FUNCTION_STEP,
    GAUSSIAN_STEP,
    MOST_WRAPS,
    ROUGH_STEP,
    UNSEEN_MASS,
    USUAL_TAIL,
)
from fastkde._model.kernels import KernelSpec
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, spread_indices


@dataclass(frozen=True)
class Components:
    """Some of an estimate's components."""

    centres: Array  # (n, d)
    local_scales: Array  # (n,)
    shares: Array  # (n,), of the mass

    @classmethod
    def of_samples(cls, estimate: Estimate, index: Array) -> Self:
        # A conditional's centres can lie beyond a wall.
        centres = estimate.boundary.into_support(estimate.samples[index].rounded)
        if estimate.local_scales is None:
            local_scales = np.ones(len(index))
        else:
            local_scales = estimate.local_scales[index]
        return cls(centres, local_scales, estimate.shares[index])

    @classmethod
    def touching(cls, estimate: Estimate, box: Array, tail: float) -> Self:
        """Those that come within their cutoff of the (d, 2) box, counting periodic copies."""
        with_mass = np.flatnonzero(estimate.shares > UNSEEN_MASS / len(estimate.samples))
        components = cls.of_samples(estimate, with_mass)
        largest_scale = components.local_scales.max()
        domain = estimate.domain
        for axis, cutoff in enumerate(axis_cutoffs(estimate, tail)):
            if domain is not None and domain.periodic[axis]:
                period = domain.length[axis]
                wraps = min(math.ceil(cutoff * largest_scale / period), MOST_WRAPS)
                components = components._repeated(axis, period, wraps)
            components = components._near(axis, box[axis], cutoff)
        return components

    def chosen(self, mask: Array) -> Self:
        return type(self)(self.centres[mask], self.local_scales[mask], self.shares[mask])

    def _repeated(self, axis: int, period: float, wraps: int) -> Self:
        """With so many copies on each side along an axis."""
        d = self.centres.shape[1]
        shifts = np.outer(np.arange(-wraps, wraps + 1), period * np.eye(d)[axis])
        return type(self)(
            centres=np.concatenate([self.centres + shift for shift in shifts]),
            local_scales=np.tile(self.local_scales, len(shifts)),
            shares=np.tile(self.shares, len(shifts)),
        )

    def _near(self, axis: int, ends: Array, cutoff: float) -> Self:
        lower, upper = ends
        centres = self.centres[:, axis]
        cutoffs = cutoff * self.local_scales
        near = (centres + cutoffs >= lower) & (centres - cutoffs <= upper)
        return self.chosen(near)


def samples_to_mark(estimate: Estimate, most: int) -> Array:
    """The (k, d) samples that have weight, as they are smoothed, thinned evenly if many."""
    if estimate.log_weights is None:
        with_weight = np.arange(len(estimate.samples))
    else:
        with_weight = np.flatnonzero(estimate.log_weights > -np.inf)
    chosen = with_weight[spread_indices(len(with_weight), most)]
    return Components.of_samples(estimate, chosen).centres


def is_compact(estimate: Estimate) -> bool:
    return isinstance(estimate.spec, KernelSpec) and estimate.spec.profile.compact


def kernel_cutoff(estimate: Estimate, tail: float) -> float:
    """In bandwidths, the distance beyond which the kernel has well under `tail` of its mass.

    The kernel's own radius serves for the usual tail, and no built-in kernel decays more slowly
    than an exponential.
    """
    if is_compact(estimate):
        return estimate.spec.radius
    return estimate.spec.radius * math.log(tail) / math.log(USUAL_TAIL)


def axis_cutoffs(estimate: Estimate, tail: float) -> Array:
    """`kernel_cutoff` along each axis, in the data's units."""
    return kernel_cutoff(estimate, tail) * estimate.bandwidth.spans(estimate.spec.product)


def resolving_step(estimate: Estimate) -> float:
    """In bandwidths, the longest step between nodes that still follows the kernel's shape."""
    kernel = estimate.spec
    if not isinstance(kernel, KernelSpec):
        return FUNCTION_STEP
    if kernel.in_gaussian_family:
        return GAUSSIAN_STEP / kernel.order
    return ROUGH_STEP * min(math.sqrt(kernel.variance), 1.0) / kernel.order


def resolving_counts(estimate: Estimate, box: Array) -> Array:
    """For each axis, how many evenly spaced nodes across the box resolve every component."""
    lower, upper = box.T
    steps = resolving_step(estimate) * estimate.finest_widths
    return np.ceil((upper - lower) / steps) + 1
