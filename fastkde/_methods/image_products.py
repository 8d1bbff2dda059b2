"""For a compact radial kernel, the sum over the samples of their terms at two points, multiplied.

That is no kernel sum, so no `Method` serves it. `stderr` needs it at each pair of a point's images.
"""

import functools
import math
from typing import Any

import numpy as np

from fastkde._backends.wall_loops import ProductLoop, SampleTiles
from fastkde._margins.statistics import NEIGHBOURHOOD_ROUNDING, NEIGHBOURHOOD_WIDENING
from fastkde._margins.walls import LOG_LIGHTEST_IN_PRODUCTS
from fastkde._methods.ordering import spatial_order
from fastkde._methods.workspace import Workspace
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._tuning import walls as tuning
from fastkde._util.arrays import Array, namespace, slices, to_device


def has_image_products(kernel_sum: KernelSum[Any]) -> bool:
    """Whether `image_products` can serve a sum."""
    kernel = kernel_sum.kernel
    if not isinstance(kernel, KernelSpec) or kernel.product or not kernel.profile.compact:
        return False
    logs = kernel_sum.log_weights
    has_light = logs is not None and ((logs < LOG_LIGHTEST_IN_PRODUCTS) & (logs > -np.inf)).any()
    return kernel_sum.samples.residual is None and not has_light


def image_products(workspace: Workspace, first: Coordinates, second: Coordinates) -> LogSum:
    """One for each of the points in `first` and its partner, in their memory."""
    xp = workspace.xp
    kernel_sum = workspace.kernel_sum
    d = first.d
    tiles = workspace.cache.get("sample tiles", None, functools.partial(_tiles, workspace))
    loop = ProductLoop(kernel_sum.kernel.profile, d, kernel_sum.bandwidth.diagonal)
    pairs = xp.zeros((len(first), 2, 2, d))
    for place, points in enumerate([first, second]):
        pairs[:, place, 0] = to_device(points.value, xp)
        if points.residual is not None:
            pairs[:, place, 1] = to_device(points.residual, xp)

    def sum_chunk(chunk: slice) -> Array:
        return workspace.backend.image_products(loop, tiles, pairs[chunk])

    speeds = workspace.backend.speeds
    operations = len(kernel_sum) * d * tuning.PRODUCT_OPERATIONS
    size = math.ceil(speeds.task / operations / speeds.operation[pairs.itemsize])
    sums = workspace.run(sum_chunk, list(slices(len(pairs), size)), "image products")
    return LogSum.plain(xp.concatenate(list(sums))).to_device(first.xp)


def _tiles(workspace: Workspace) -> SampleTiles:
    xp = workspace.xp
    kernel_sum = workspace.kernel_sum
    n = len(kernel_sum)
    order = spatial_order(workspace, workspace.whitened(kernel_sum.samples), tuning.TILE)
    ordered = kernel_sum[_padded(order, tuning.TILE)]
    centres = ordered.samples.value
    ones = xp.ones(len(ordered))
    scales = ones if ordered.local_scales is None else ordered.local_scales
    squared_weights = xp.square(ones if ordered.weights is None else ordered.weights)
    squared_weights[n:] = 0
    records = xp.column_stack([centres, 1 / xp.square(scales), squared_weights])

    bandwidth = kernel_sum.bandwidth
    radii = scales[:, None] * xp.asarray(NEIGHBOURHOOD_WIDENING * bandwidth.widths)
    radii += NEIGHBOURHOOD_ROUNDING * xp.abs(centres)
    tile_boxes = _merged(xp.stack([centres - radii, centres + radii], axis=1), tuning.TILE)
    in_tiles = records.reshape(len(tile_boxes), tuning.TILE, -1).transpose(0, 2, 1)
    triangular = (
        BandwidthMatrix(bandwidth.scales, bandwidth.core) if bandwidth.symmetric else bandwidth
    )
    return SampleTiles(
        samples=xp.ascontiguousarray(in_tiles),
        tile_boxes=tile_boxes,
        group_boxes=_merged(_padded(tile_boxes, tuning.TILES_PER_GROUP), tuning.TILES_PER_GROUP),
        whitening=xp.asarray(np.ascontiguousarray(triangular.whitening)),
    )


def _padded(rows: Array, multiple: int) -> Array:
    """With copies of the last."""
    return namespace(rows).concatenate([rows, rows[-1:].repeat(-len(rows) % multiple, axis=0)])


def _merged(boxes: Array, run: int) -> Array:
    """The box around each run of (count, 2, d) boxes."""
    xp = namespace(boxes)
    runs = xp.ascontiguousarray(boxes.reshape(-1, run, *boxes.shape[1:]).transpose(1, 0, 2, 3))
    return xp.stack([runs.min(axis=0)[:, 0], runs.max(axis=0)[:, 1]], axis=1)
