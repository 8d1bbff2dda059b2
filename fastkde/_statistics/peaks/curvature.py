"""The direction in which the log-density falls most slowly, from differences of its slopes."""

from typing import NamedTuple

import numpy as np

from fastkde._margins.modes import MOST_LANCZOS_VECTORS, UNEXPLAINED_SHARE
from fastkde._statistics.peaks.sites import Sites
from fastkde._statistics.terrain import Terrain
from fastkde._tuning.modes import NUMBERS_PER_LANCZOS_VECTOR
from fastkde._util.arrays import Array, slices


class Softest(NamedTuple):
    directions: Array  # unit vectors
    curvatures: Array  # along them, on the side where it is greater; negative at a peak
    steepness: Array  # the length of the slope at the site itself


def softest(terrain: Terrain, sites: Sites, spacing: float) -> Softest:
    """From slopes at this distance on both sides of each site."""
    directions = np.empty((len(sites), terrain.d))
    for block in slices(len(sites), max(NUMBERS_PER_LANCZOS_VECTOR // terrain.d, 1)):
        index = np.arange(block.start, block.stop)
        directions[block] = _top_eigenvectors(terrain, sites[index], spacing)
    behind, here, ahead = _slopes_along(terrain, sites, directions, [-spacing, 0.0, spacing])
    bending = np.maximum(np.vecdot(directions, ahead - here), np.vecdot(directions, here - behind))
    return Softest(
        directions=directions,
        curvatures=bending / spacing,
        steepness=np.linalg.norm(here, axis=1),
    )


def _slopes_along(
    terrain: Terrain, sites: Sites, directions: Array, distances: list[float]
) -> Array:
    """(distances, sites, d), in one sum."""
    scales = sites.scales[:, None]
    offsets = np.multiply.outer(distances, scales * directions)
    anchors = sites.points[np.tile(np.arange(len(sites)), len(distances))]
    _, slopes = terrain.survey(anchors, offsets.reshape(-1, terrain.d))
    return slopes.reshape(offsets.shape) * scales


def _top_eigenvectors(terrain: Terrain, sites: Sites, spacing: float) -> Array:
    """Of the Hessians, by Lanczos's method. A difference of slopes gives a product with one."""
    shape = (len(sites), terrain.d)
    if terrain.d == 1:
        return np.ones(shape)
    rng = np.random.default_rng(0)
    basis: list[Array] = []
    products: list[Array] = []
    direction = _unit(rng.standard_normal(shape))
    for _ in range(min(terrain.d, MOST_LANCZOS_VECTORS)):
        behind, ahead = _slopes_along(terrain, sites, direction, [-spacing, spacing])
        product = (ahead - behind) / (2 * spacing)
        basis.append(direction)
        products.append(product)

        remainder = _perpendicular(product, basis)
        negligible = UNEXPLAINED_SHARE * np.linalg.norm(product, axis=1)
        is_explained = np.linalg.norm(remainder, axis=1) <= negligible
        if is_explained.all():
            break
        remainder[is_explained] = rng.standard_normal(shape)[is_explained]
        direction = _unit(_perpendicular(remainder, basis))

    projected = np.einsum("ikd,jkd->kij", basis, products)
    _, eigenvectors = np.linalg.eigh(np.nan_to_num(projected + projected.mT))
    return np.einsum("ki,ikd->kd", eigenvectors[:, :, -1], basis)


def _perpendicular(vectors: Array, basis: list[Array]) -> Array:
    for direction in basis:
        vectors = vectors - direction * np.vecdot(direction, vectors)[:, None]
    return vectors


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
