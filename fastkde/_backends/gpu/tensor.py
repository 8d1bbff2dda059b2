"""Packs coordinates for the tensor cores: float16 halves, in the order of their fragments."""

import cupy
import numpy as np

from fastkde._backends.gpu.programs import tensor_shape
from fastkde._backends.protocol import Sources
from fastkde._util.arrays import Array

_LARGEST = 3e4  # float16 ends at 65,504. A sample so far out keeps its own norm, and adds nothing.


def _halves(coordinates: Array, multiple: int) -> Array:
    """(2, rows, 16 steps) high and low parts, with the rows padded to a multiple."""
    count, d = coordinates.shape
    halves = cupy.zeros((2, count + -count % multiple, d + -d % 16), np.float16)
    clipped = coordinates.clip(-_LARGEST, _LARGEST)
    halves[0, :count, :d] = clipped
    halves[1, :count, :d] = clipped - halves[0, :count, :d]
    return halves


def packed_samples(sources: Sources) -> Sources:
    steps, _, groups = tensor_shape(sources.loop.d)
    halves = _halves(sources.coordinates, 8 * groups)
    weights = cupy.full(halves.shape[1], -np.inf, np.float32)
    weights[: len(sources.weights)] = sources.weights
    # From (half, group, sample, step, register, thread, pair) to (group, step, lane, half, register, pair).
    fragments = halves.reshape(2, -1, 8, steps, 2, 4, 2).transpose(1, 3, 2, 5, 0, 4, 6)
    return sources._replace(coordinates=fragments.copy().view(np.uint32), weights=weights)


def packed_points(coordinates: Array, multiple: int) -> Array:
    """The high halves, then the low ones."""
    steps, _, _ = tensor_shape(coordinates.shape[1])
    # From (half, block, upper, point, step, right, thread, pair) to (half, block, step, lane, right, upper, pair).
    fragments = (
        _halves(coordinates, multiple)
        .reshape(2, -1, 2, 8, steps, 2, 4, 2)
        .transpose(0, 1, 4, 3, 6, 5, 2, 7)
    )
    return fragments.copy().view(np.uint32)
