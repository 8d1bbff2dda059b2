"""Finds the sample on which a point sits.

Such a sample adds nothing to a Gaussian's gradient, but in many dimensions it is nearly all of the
sum, and its rounding swamps a second product. Once it is left out, the same loop serves again.
In any loop it also sets the offset, beside which the other terms of a gradient may underflow.
"""

from dataclasses import replace

import numpy as np

from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates
from fastkde._model.logsum import NO_SCALE, LogSum
from fastkde._util.arrays import Array

_HALF_WORD_BITS = 32


def twins_of(workspace: Workspace, points: Coordinates) -> Array:
    """For each point, the index of a sample with the very same coordinates, or -1."""
    xp = workspace.xp
    samples = workspace.kernel_sum.samples
    order, hashes = _sorted_hashes(workspace)
    places = xp.searchsorted(hashes, _hashes(workspace, points))
    candidates = order[places.clip(0, len(order) - 1)]
    differs = samples[candidates].paired_offsets_from(points).any(axis=0)
    return xp.where(differs, -1, candidates)


def have_copies(workspace: Workspace) -> Array:
    """Whether each sample that `twins_of` can find is repeated, as far as the hashes tell."""
    order, hashes = _sorted_hashes(workspace)
    result = workspace.xp.zeros(len(order), bool)
    result[order[:-1]] = hashes[1:] == hashes[:-1]
    return result


def merged_copies(workspace: Workspace) -> tuple[Workspace, float]:
    """The same sum, in which the sample that `twins_of` finds has the weight of all its copies.

    Also the logarithm of a factor that was taken out, to keep the weights at most 1.
    """
    xp = workspace.xp
    kernel_sum = workspace.kernel_sum
    n = len(kernel_sum)
    twins = twins_of(workspace, kernel_sum.samples)
    is_copy = twins >= 0
    if kernel_sum.local_scales is not None:
        is_copy &= kernel_sum.local_scales[twins] == kernel_sum.local_scales
    owners = xp.where(is_copy, twins, xp.arange(n))

    log_weights = xp.zeros(n) if kernel_sum.log_weights is None else kernel_sum.log_weights
    heaviest = xp.full(n, NO_SCALE)
    xp.maximum.at(heaviest, owners, log_weights)
    totals = xp.bincount(owners, xp.exp(log_weights - heaviest[owners]), minlength=n)
    merged, log_factor = replace(kernel_sum, log_weights=heaviest + xp.log(totals)).rescaled()
    return Workspace(merged, workspace.backend, progress=False), log_factor


def with_twins(workspace: Workspace, sums: LogSum, twins: Array) -> LogSum:
    """Adds their terms to values and gradients that were summed without them."""
    xp = workspace.xp
    log_weights = workspace.kernel_sum.log_weights
    scales = xp.zeros(len(twins)) if log_weights is None else log_weights[twins]
    values = sums[:, 0] + LogSum(xp.maximum(scales, NO_SCALE), xp.ones(len(twins)))
    sums.scale[:, 0] = values.scale
    sums.total[:, 0] = values.total
    return sums


def _sorted_hashes(workspace: Workspace) -> tuple[Array, Array]:
    """The samples' order by their hashes, and those in that order."""

    def build() -> tuple[Array, Array]:
        hashes = _hashes(workspace, workspace.kernel_sum.samples)
        order = workspace.xp.argsort(hashes)
        return order, hashes[order]

    return workspace.cache.get("hashes", None, build)


def _hashes(workspace: Workspace, coordinates: Coordinates) -> Array:
    """In integers, which wrap, and add up the same in any order."""
    xp = workspace.xp
    limit = np.iinfo(np.int64).max
    multipliers = xp.asarray(np.random.default_rng(0).integers(limit, size=coordinates.d) | 1)

    def of_block(block: slice) -> Array:
        bits = (coordinates[block].value + 0.0).view(np.int64)  # which turns -0 into 0
        # Round numbers end in zeros, which a product would keep.
        hashes: Array = ((bits ^ (bits >> _HALF_WORD_BITS)) * multipliers).sum(axis=1)
        return hashes

    blocks = workspace.blocks(len(coordinates), coordinates.d)
    return xp.concatenate(list(workspace.run(of_block, blocks)))
