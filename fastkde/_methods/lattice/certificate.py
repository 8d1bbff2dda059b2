"""The bound on the error at each place, and the tolerance with which a point compares it."""

import math
from typing import NamedTuple

import numpy as np

from fastkde._backends.lattice_loops import BoundTerms
from fastkde._backends.splines import coarse_length
from fastkde._margins.jobs import LARGEST_EXPONENT
from fastkde._methods.lattice.patches import FixedPatch, GroupPatch
from fastkde._methods.lattice.sharing import mapped
from fastkde._methods.lattice.spreading import Masses
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array, namespace


class Tolerance(NamedTuple):
    """A value is certified if its bound is within `rtol * |value| + atol`."""

    rtol: float
    atol: float | Array  # for all points or for each


def tolerance_on_values(job: PointsJob) -> Tolerance:
    """The job's own refers to the exact sum, which may be smaller than the value by the bound."""
    if isinstance(job.log_atol, float):
        atol = math.exp(min(job.log_atol, LARGEST_EXPONENT))
    else:
        atol = job.xp.exp(job.xp.minimum(job.log_atol, LARGEST_EXPONENT))
    return Tolerance(rtol=rtol_on_values(job), atol=atol / (1 + job.rtol))


def rtol_on_values(job: PointsJob) -> float:
    return job.rtol / (1 + job.rtol)


def fixed_terms(
    patch: FixedPatch, masses: Masses, kernel_sum: KernelSum[KernelSpec], from_outside: Array
) -> BoundTerms:
    """What makes bounds of the masses, once an output's upper envelopes have filtered them.

    Inside the patch there are four parts: the filters' error, rounding, the taps that were dropped,
    and the samples that are off the patch. Beyond it the value is read as 0, so the bound is on the
    sum itself. No sample in the patch adds more there than to the nearest point on a face.

    `from_outside` is `added_from_outside`, in the masses' memory.
    """
    bank = patch.bank
    beyond_filters = bank.falloff[bank.half - patch.stencil // 2] * patch.d
    return BoundTerms(
        scale=bank.relative_error + patch.rounding(kernel_sum, masses.additions),
        inside=bank.absolute_error * kernel_sum.total_weight,
        outside=beyond_filters * kernel_sum.total_weight,
        weight=masses.weight_outside,
        per_weight=from_outside,
    )


def added_from_outside(patch: FixedPatch, kernel_sum: KernelSum[KernelSpec]) -> Array:
    """The most that a unit weight off the patch can add, as `BoundTerms.per_weight` lists it.

    Along each axis, that is as if it were on the nearer of the faces that a sample may be beyond.
    """
    cells_to_face = [np.zeros(1, np.int64)]  # a point off the patch may be right beside it
    is_clear_below, is_clear_above = patch.clear_faces(kernel_sum)
    out_of_reach = len(patch.bank.falloff)
    for axis, length in enumerate(patch.shape):
        before = np.arange(coarse_length(length, patch.stencil))
        after = before[::-1] - 1  # one less, as the last may be half of a pair
        before = np.where(is_clear_below[axis], out_of_reach, before)
        after = np.where(is_clear_above[axis], out_of_reach, after)
        cells_to_face.append(2 * np.minimum(before, after))
    return patch.bank.falloff.take(np.concatenate(cells_to_face), mode="clip")


def group_bounds(envelope_sums: Array, patch: GroupPatch, total_weight: float | Array) -> Array:
    """From a width group's masses, filtered by its error envelope. No sample is off its patch."""
    xp = namespace(envelope_sums)
    bounds = xp.empty(1 + envelope_sums.size)
    xp.multiply(total_weight, patch.interpolation.absolute_error, out=bounds)
    inside = bounds[1:]
    inside += envelope_sums.ravel()
    return bounds


def waive_below(workspace: Workspace, rtol: float, least_sizes: Array, bounds: Array) -> None:
    """Puts 0 in the coarse cells where the bound is within `rtol` of the terms' magnitudes."""
    inside = bounds[1:]
    sizes = least_sizes.ravel()

    def waive(block: slice) -> None:
        is_allowed = inside[block] <= rtol * sizes[block]
        inside[block] = workspace.xp.where(is_allowed, 0.0, inside[block])

    mapped(workspace.backend, waive, workspace.blocks(len(inside), 1))
