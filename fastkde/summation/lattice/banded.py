"""Reads sums from the lattices of all the bands, under one certificate."""

import functools

import numpy as np

from fastkde.arrays import Array, finish_work
from fastkde.backends.protocol import Field
from fastkde.logsum import LogSum
from fastkde.mixture import Query
from fastkde.summation.lattice.bands import Band, Banding
from fastkde.summation.lattice.evaluate import MOST_KEPT_CELLS, excluded_terms, gather, point_blocks, tolerances
from fastkde.summation.lattice.layout import CACHED_CELLS
from fastkde.summation.lattice.spreading import Sweep, spread
from fastkde.summation.workspace import Workspace

DIRECT_SHARE = 1 / 8  # of rtol, for the samples in no band
_UNDERFLOW = 1e-280  # covers the weights that are too small for float64


def banded_sum(workspace: Workspace, query: Query, banding: Banding, others: Array) -> tuple[LogSum, Array]:
    """As `lattice_sum`. `others` are the sums over the samples in no band, with none left out."""
    xp, (rtol, atol) = workspace.xp, tolerances(query)
    values, certified = others - excluded_terms(workspace.mixture, query), xp.empty(len(query), bool)
    spare = atol - (others * (DIRECT_SHARE * query.rtol) + _UNDERFLOW)

    def add(field: Field, block: slice) -> None:
        gather(workspace, query.points[block], field, rtol, spare[block], values[block], certified[block])

    small = sum(band.patch.cells for band in banding.bands) <= MOST_KEPT_CELLS
    kept: dict[Band, Field] = workspace.kept("bands", banding, dict) if small else {}
    for band in banding.bands:
        field = kept.get(band) or _field(workspace, band)
        if small:
            finish_work(xp)
            kept[band] = field
        workspace.each(functools.partial(add, field), point_blocks(workspace, query), "lattice: points")
    return LogSum.plain(xp.maximum(values, 0.0, out=values)), xp.flatnonzero(~certified)


def _field(whole: Workspace, band: Band) -> Field:
    xp, patch, workspace = whole.xp, band.patch, whole.of_samples(band.members)
    mixture, backend = workspace.mixture, workspace.backend
    assert mixture.factors is not None
    sweep = Sweep.along(workspace, mixture.rows) if patch.cells > CACHED_CELLS and xp is np else None

    def filtered(weights: Array | None, taps: Array, coarsen: bool) -> Array:
        lattice = spread(workspace, weights, patch, band.batch, sweep).lattice
        for axis in range(lattice.ndim):
            lattice = backend.filter(lattice, taps, axis, coarsen, overwrite=True)
        return lattice

    values = xp.zeros(patch.shape)
    for share, taps in zip(band.blend.shares(mixture.factors / band.least_factor), band.blend.taps, strict=True):
        values += filtered(share if mixture.weights is None else share * mixture.weights, taps, False)
    covers = filtered(mixture.weights, band.blend.cover, True)
    bounds = xp.concatenate([xp.zeros(1), covers.ravel()]) + band.blend.absolute * mixture.total_weight
    return Field(patch.frame(mixture), values, bounds)
