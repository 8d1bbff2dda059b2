"""Keeps a blob from closing in on a line or a plane that holds many of the rows exactly.

One column that mostly copies another makes such a flat. Like an atom, it has no density, and a
kernel that is as thin as it leaves all the other rows with none either.
"""

import numpy as np

from fastkde._bandwidth.automatic.sample import Sample
from fastkde._margins import automatic as margins
from fastkde._util.arrays import Array

_NORMAL_MEDIAN_SIZE = 0.6745


def thickened(covariance: Array, sample: Sample) -> Array:
    """A blob's (d, d) covariance, widened across any flat by the spread of the rows off it."""
    count = max(
        int(margins.LEAST_FLAT_SHARE * len(sample.rows)), margins.FLAT_ROWS_PER_AXIS * sample.d
    )
    if count >= len(sample.rows):
        return covariance
    widths = np.sqrt(covariance.diagonal())
    variances, directions = np.linalg.eigh(covariance / widths / widths[:, None])
    if variances[0] > margins.THIN_BLOB_VARIANCE:
        return covariance

    rows = sample.rows / widths
    centre, normals = _flat_across(directions[:, 0], rows, count)
    for normal in normals:
        heights = np.abs(np.einsum("ij,j->i", rows - centre, normal))
        thickness = _thickness(heights, sample.shares) * normal * widths
        covariance = covariance + np.outer(thickness, thickness)
    return covariance


def _flat_across(normal: Array, rows: Array, count: int) -> tuple[Array, Array]:
    """A point of a flat that holds so many rows, and its (k, d) normals; k is 0 if there is none.

    The thinnest slab with that many rows gives a better normal, and so a thinner slab.
    """
    for _ in range(margins.FLAT_ROUNDS):
        heights = np.einsum("ij,j->i", rows, normal)
        order = heights.argsort()
        first = (heights[order[count:]] - heights[order[:-count]]).argmin()
        slab = rows[order[first : first + count]]
        variances, directions = np.linalg.eigh(np.cov(slab.T))
        normal = directions[:, 0]
    return slab.mean(axis=0), directions.T[variances < margins.FLAT_THICKNESS**2]


def _thickness(heights: Array, shares: Array) -> float:
    """About the standard deviation across the flat, but with a median for the rows off it."""
    is_off = heights > margins.OFF_FLAT_HEIGHT
    if not is_off.any():
        return 0.0
    return float(np.median(heights[is_off]) / _NORMAL_MEDIAN_SIZE * shares[is_off].sum() ** 0.5)
