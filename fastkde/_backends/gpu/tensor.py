"""Packs coordinates for the tensor cores: float16 values and residuals, in their fragments' order.

Within a step of 16 axes, each of four threads holds two pairs: one among the first eight axes, and
one among the last.
"""

import cupy
import numpy as np

from fastkde._backends.gpu.pair_programs import (
    FRAGMENT_POINTS,
    GROUP_SAMPLES,
    STEP_AXES,
    THREADS_PER_POINT,
    tensor_shape,
)
from fastkde._backends.pair_loops import Sources
from fastkde._margins.backends import FARTHEST_FLOAT16
from fastkde._util.arrays import Array


def packed_samples(sources: Sources) -> Sources:
    """Padded to whole tiles, with samples of no weight."""
    shape = tensor_shape(sources.loop.d)
    parts = _values_and_residuals(sources.coordinates, multiple=shape.tile)
    weights = cupy.full(parts.shape[1], -np.inf, np.float32)
    weights[: len(sources.weights)] = sources.weights
    fragments = _rearranged(
        parts.reshape(2, -1, GROUP_SAMPLES, shape.steps, 2, THREADS_PER_POINT, 2),
        axes="part group sample step side thread pair",
        into="group step sample thread part side pair",
    )
    return sources._replace(coordinates=fragments, weights=weights)


def packed_points(coordinates: Array) -> tuple[Array, Array]:
    """The values and the residuals, padded to whole blocks."""
    shape = tensor_shape(coordinates.shape[1])
    parts = _values_and_residuals(coordinates, multiple=shape.points_per_block)
    values, residuals = _rearranged(
        parts.reshape(2, -1, 2, FRAGMENT_POINTS // 2, shape.steps, 2, THREADS_PER_POINT, 2),
        axes="part fragment half point step side thread pair",
        into="part fragment step point thread side half pair",
    )
    return values, residuals


def _values_and_residuals(coordinates: Array, multiple: int) -> Array:
    """(2, rows, axes) in float16, padded with zeros to a multiple of rows and to whole steps."""
    count, d = coordinates.shape
    padded_count = count + (-count) % multiple
    padded_d = d + (-d) % STEP_AXES
    parts = cupy.zeros((2, padded_count, padded_d), np.float16)
    clipped = coordinates.clip(-FARTHEST_FLOAT16, FARTHEST_FLOAT16)
    parts[0, :count, :d] = clipped
    parts[1, :count, :d] = clipped - parts[0, :count, :d]
    return parts


def _rearranged(array: Array, axes: str, into: str) -> Array:
    """A copy with its named axes in a new order, and each pair of float16 as one 32-bit word."""
    names = axes.split()
    order = [names.index(name) for name in into.split()]
    return array.transpose(*order).copy().view(np.uint32)
