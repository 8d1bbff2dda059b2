"""Products of matrices on the host that do not wake BLAS's threads.

Once woken, those would spin for a tenth of a second on the cores that the kernel sums need next.
"""

import numpy as np

from fastkde._tuning.model import MOST_QUIET_PRODUCTS, TILE_AXES
from fastkde._util.arrays import Array, slices


def quiet_product(left: Array, right: Array) -> Array:
    """`left @ right`, a few rows at a time. `right` should be at most a panel wide."""
    rows = TILE_AXES
    while rows > 1 and rows * right.size > MOST_QUIET_PRODUCTS:
        rows //= 2
    right = np.ascontiguousarray(right)
    count = len(left) // rows
    whole, rest = np.split(left, [count * rows])
    pieces = whole.reshape(count, rows, len(right)) @ right
    return np.concatenate([pieces.reshape(len(whole), right.shape[1]), rest @ right])


def quiet_images(rows: Array, matrix: Array, is_lower_triangle: bool) -> Array:
    """`rows @ matrix.T`, for a square matrix."""
    images = np.empty(rows.shape)
    for panel in slices(len(matrix), TILE_AXES):
        used = slice(panel.stop if is_lower_triangle else None)
        images[:, panel] = quiet_product(rows[:, used], matrix[panel, used].T)
    return images
