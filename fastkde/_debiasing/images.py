"""The table's rows with their images, through which folded kernels reach them."""

from typing import NamedTuple

import numpy as np

from fastkde._margins import debiasing as margins
from fastkde._model.coordinates import Coordinates
from fastkde._statistics.boundary.cells import cells_within, overshoots, rounded_image
from fastkde._statistics.boundary.domain import Domain
from fastkde._util.arrays import Array


class RowImages(NamedTuple):
    """Row i and its images are `points[edges[i] : edges[i + 1]]`, with the row itself first."""

    points: Array
    edges: Array


def images_within(points: Array, domain: Domain | None, reaches: Array) -> RowImages | None:
    """Those within an ellipsoid of (d,) `reaches` beyond the bounds. None if too many are."""
    owners = np.arange(len(points))
    depths = np.zeros(len(points))  # squared, in reaches
    if domain is None:
        return RowImages(points, np.arange(len(points) + 1))

    for axis in domain.bounded:
        count = int(cells_within(domain, axis, reaches[axis]))
        parts = [(points, owners, depths)]
        for cell in [*range(-count, 0), *range(1, count + 1)]:
            cells = np.full(len(points), cell)
            beyond = overshoots(domain, Coordinates(points), axis, cells) / reaches[axis]
            deeper = depths + np.square(beyond)
            near = np.flatnonzero(deeper < 1)
            images = points[near]
            images[:, axis] = rounded_image(domain, axis, images[:, axis], cells[near])
            parts.append((images, owners[near], deeper[near]))
        points, owners, depths = (np.concatenate(each) for each in zip(*parts, strict=True))
        if len(points) > margins.MOST_IMAGE_ROWS:
            return None
    order = owners.argsort(kind="stable")
    return RowImages(points[order], np.append(0, np.bincount(owners).cumsum()))
