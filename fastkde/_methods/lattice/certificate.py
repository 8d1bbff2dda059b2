"""The bound on the error at each place, and the tolerance with which a point compares it."""

from typing import NamedTuple

import numpy as np

from fastkde._backends.splines import STENCIL
from fastkde._margins.jobs import LARGEST_EXPONENT
from fastkde._methods.lattice.patches import FixedPatch, GroupPatch
from fastkde._methods.lattice.spreading import Masses
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array, namespace


class ErrorBounds(NamedTuple):
    inside: Array  # for each coarse cell of a patch, which is a pair of cells along each axis
    outside: float | Array  # one number, for the points beyond the patch, whose value is read as 0


class Tolerance(NamedTuple):
    """A value is certified if its bound is within `rtol * |value| + atol`."""

    rtol: float
    atol: Array  # one entry, or one for each point


def tolerance_on_values(job: PointsJob) -> Tolerance:
    """The job's own refers to the exact sum, which may be smaller than the value by the bound."""
    xp = job.xp
    shrinking = 1 / (1 + job.rtol)
    atol = xp.exp(xp.minimum(xp.asarray(job.log_atol), LARGEST_EXPONENT)).reshape(-1)
    return Tolerance(rtol=job.rtol * shrinking, atol=atol * shrinking)


def fixed_bounds(
    envelope_sums: Array, patch: FixedPatch, masses: Masses, kernel_sum: KernelSum[KernelSpec]
) -> ErrorBounds:
    """From the masses filtered by one output's upper envelopes, which it overwrites.

    Inside the patch there are four parts: the filters' error, rounding, the taps that were dropped,
    and the samples that are off the patch.
    """
    bank = patch.bank
    outside = _most_outside(envelope_sums, patch, masses, kernel_sum)
    inside = envelope_sums
    inside *= bank.relative_error + patch.rounding(kernel_sum, masses.additions)
    inside += bank.absolute_error * kernel_sum.total_weight
    if masses.weight_outside:
        _add_samples_outside(inside, masses.weight_outside, bank.falloff)
    return ErrorBounds(inside=inside, outside=outside)


def group_bounds(envelope_sums: Array, patch: GroupPatch, total_weight: float) -> ErrorBounds:
    """From a width group's masses, filtered by its error envelope. No sample is off its patch."""
    everywhere = patch.interpolation.absolute_error * total_weight
    return ErrorBounds(inside=envelope_sums + everywhere, outside=everywhere)


def waived_below(allowed: Array, bounds: ErrorBounds) -> ErrorBounds:
    """With 0 in the coarse cells where the bound is allowed, whatever a point's value may be."""
    xp = namespace(allowed)
    return bounds._replace(inside=xp.where(bounds.inside <= allowed, 0.0, bounds.inside))


def _most_outside(
    envelope_sums: Array, patch: FixedPatch, masses: Masses, kernel_sum: KernelSum[KernelSpec]
) -> Array:
    """The most that the sum can be at a point beyond the patch."""
    falloff = patch.bank.falloff
    # No sample in the patch adds more to such a point than to the nearest point on a face.
    faces = [
        envelope_sums[(slice(None),) * axis + (end,)].max()
        for axis in range(patch.d)
        for end in (0, -1)
    ]
    within_filters = namespace(envelope_sums).stack(faces).max()
    off_the_patch = masses.weight_outside * falloff[0]
    beyond_filters = kernel_sum.total_weight * falloff[patch.bank.half - STENCIL // 2] * patch.d
    return within_filters + off_the_patch + beyond_filters


def _add_samples_outside(bounds: Array, weight: float, falloff: Array) -> None:
    """Along each axis, as if all their weight were on the nearer face."""
    xp = namespace(bounds)
    for axis, length in enumerate(bounds.shape):
        before = np.arange(length)
        after = before[::-1] - 1  # one less, as the last may be half of a pair
        cells_to_face = 2 * np.minimum(before, after)
        added = weight * falloff[cells_to_face.clip(0, len(falloff) - 1)]
        later_axes = (1,) * (bounds.ndim - 1 - axis)
        bounds += xp.asarray(added).reshape(-1, *later_axes)
