"""Finds the sample on which a point sits.

Such a sample adds nothing to a Gaussian's gradient, but in many dimensions it is nearly all of the
sum, and its rounding swamps a second product. Once it is left out, the same loop serves again.
"""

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

    def sorted_hashes() -> tuple[Array, Array]:
        hashes = _hashes(workspace, samples)
        order = xp.argsort(hashes)
        return order, hashes[order]

    order, hashes = workspace.cache.get("hashes", None, sorted_hashes)
    places = xp.searchsorted(hashes, _hashes(workspace, points))
    candidates = order[places.clip(0, len(order) - 1)]
    differs = samples[candidates].paired_offsets_from(points).any(axis=0)
    return xp.where(differs, -1, candidates)


def with_twins(workspace: Workspace, sums: LogSum, twins: Array) -> LogSum:
    """Adds their terms to values and gradients that were summed without them."""
    xp = workspace.xp
    log_weights = workspace.kernel_sum.log_weights
    scales = xp.zeros(len(twins)) if log_weights is None else log_weights[twins]
    values = sums[:, 0] + LogSum(xp.maximum(scales, NO_SCALE), xp.ones(len(twins)))
    sums.scale[:, 0] = values.scale
    sums.total[:, 0] = values.total
    return sums


def _hashes(workspace: Workspace, coordinates: Coordinates) -> Array:
    """In integers, which wrap, and add up the same in any order."""
    xp = workspace.xp
    limit = np.iinfo(np.int64).max
    multipliers = xp.asarray(np.random.default_rng(0).integers(limit, size=coordinates.d) | 1)

    def of_block(block: slice) -> Array:
        bits = coordinates[block].value.view(np.int64)
        # Round numbers end in zeros, which a product would keep.
        hashes: Array = ((bits ^ (bits >> _HALF_WORD_BITS)) * multipliers).sum(axis=1)
        return hashes

    blocks = workspace.blocks(len(coordinates), coordinates.d)
    return xp.concatenate(list(workspace.run(of_block, blocks)))
