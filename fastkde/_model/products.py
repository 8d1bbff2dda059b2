"""Products of matrices on the host that do not wake BLAS's threads.

Once woken, those would spin for a tenth of a second on the cores that the kernel sums need next.
"""

import numpy as np

from fastkde._tuning.model import MOST_QUIET_PRODUCTS, TILE_AXES
from fastkde._util.arrays import Array, slices


def quiet_product(left: Array, right: Array) -> Array:
    """`left @ right`, a few rows at a time. A very wide `right` is left to BLAS."""
    rows = TILE_AXES
    while rows > 1 and rows * right.size > MOST_QUIET_PRODUCTS:
        rows //= 2
    width = right.shape[1]
    if rows == 1 and width > TILE_AXES:
        return left @ right
    right = np.ascontiguousarray(right)
    product = np.empty((len(left), width), np.result_type(left, right))
    count = len(left) // rows
    end = count * rows
    pieces = left[:end].reshape(count, rows, len(right))
    np.matmul(pieces, right, out=product[:end].reshape(count, rows, width))
    np.matmul(left[end:], right, out=product[end:])
    return product


def quiet_images(rows: Array, matrix: Array, is_lower_triangle: bool) -> Array:
    """`rows @ matrix.T`, for a square matrix."""
    images = np.empty(rows.shape)
    for panel in slices(len(matrix), TILE_AXES):
        used = slice(panel.stop if is_lower_triangle else None)
        images[:, panel] = quiet_product(rows[:, used], matrix[panel, used].T)
    return images
