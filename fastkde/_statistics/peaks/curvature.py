"""The direction in which the log-density falls most slowly, from differences of its slopes."""

from typing import NamedTuple

import numpy as np

from fastkde._statistics.peaks.sites import Sites
from fastkde._statistics.terrain import Terrain
from fastkde._util.arrays import Array, slices

_MOST_DIRECTIONS = 8  # above this d, a Krylov subspace stands in for the whole Hessian
_EXPLAINED = 1e-6  # a smaller share of the Hessian's action outside the subspace is rounding
_NUMBERS_PER_BLOCK = 2**20


class Softest(NamedTuple):
    directions: Array  # unit vectors
    curvatures: Array  # along them, on the side where it is greater; negative at a peak
    steepness: Array  # the length of the slope at the site itself


def softest(terrain: Terrain, sites: Sites, spacing: float) -> Softest:
    """From slopes at this distance on both sides of each site."""
    directions = np.empty(sites.points.value.shape)
    for block in slices(len(sites), max(_NUMBERS_PER_BLOCK // sites.points.d, 1)):
        directions[block] = _top_eigenvectors(
            terrain, sites[np.arange(block.start, block.stop)], spacing
        )
    behind, here, ahead = _slopes_along(terrain, sites, directions, [-spacing, 0.0, spacing])
    bending = np.maximum(np.vecdot(directions, ahead - here), np.vecdot(directions, here - behind))
    return Softest(directions, bending / spacing, np.linalg.norm(here, axis=1))


def _slopes_along(
    terrain: Terrain, sites: Sites, directions: Array, distances: list[float]
) -> Array:
    """(distances, sites, d), in one sum."""
    widths = sites.widths[:, None]
    offsets = np.multiply.outer(distances, widths * directions)
    anchors = sites.points[np.tile(np.arange(len(sites)), len(distances))]
    _, slopes = terrain.survey(anchors, offsets.reshape(-1, sites.points.d))
    return slopes.reshape(offsets.shape) * widths


def _top_eigenvectors(terrain: Terrain, sites: Sites, spacing: float) -> Array:
    """Of the Hessians, by Lanczos's method."""
    shape = sites.points.value.shape
    if sites.points.d == 1:
        return np.ones(shape)
    rng = np.random.default_rng(0)
    basis: list[Array] = []
    images: list[Array] = []
    direction = _unit(rng.standard_normal(shape))
    for _ in range(min(sites.points.d, _MOST_DIRECTIONS)):
        behind, ahead = _slopes_along(terrain, sites, direction, [-spacing, spacing])
        basis.append(direction)
        images.append((ahead - behind) / (2 * spacing))
        residual = _perpendicular(images[-1], basis)
        explained = np.linalg.norm(residual, axis=1) <= _EXPLAINED * np.linalg.norm(
            images[-1], axis=1
        )
        if explained.all():
            break
        residual[explained] = rng.standard_normal(shape)[explained]
        direction = _unit(_perpendicular(residual, basis))

    projected = np.einsum("ikd,jkd->kij", basis, images)
    _, eigenvectors = np.linalg.eigh(np.nan_to_num(projected + projected.mT))
    return np.einsum("ki,ikd->kd", eigenvectors[:, :, -1], basis)


def _perpendicular(vectors: Array, basis: list[Array]) -> Array:
    for direction in basis:
        vectors = vectors - direction * np.vecdot(direction, vectors)[:, None]
    return vectors


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
