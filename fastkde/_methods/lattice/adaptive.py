"""Reads sums from the lattices of all the bands, under one certificate."""

import functools

import numpy as np

from fastkde._backends.protocol import Field
from fastkde._methods.lattice.bands import Band, Banding
from fastkde._methods.lattice.fixed import MOST_KEPT_CELLS, excluded_terms, gather, point_blocks, tolerances
from fastkde._methods.lattice.patches import CACHED_CELLS
from fastkde._methods.lattice.spreading import Sweep, spread
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array, finish_work

DIRECT_SHARE = 1 / 8  # of rtol, for the samples in no band
_UNDERFLOW = 1e-280  # covers the weights that are too small for float64


def banded_sum(workspace: Workspace, job: PointsJob, banding: Banding, others: Array) -> tuple[LogSum, Array]:
    """As `lattice_sum`. `others` are the sums over the samples in no band, with none left out."""
    xp, (rtol, atol) = workspace.xp, tolerances(job)
    values, certified = others - excluded_terms(workspace.kernel_sum, job), xp.empty(len(job), bool)
    spare = atol - (others * (DIRECT_SHARE * job.rtol) + _UNDERFLOW)

    def add(field: Field, block: slice) -> None:
        gather(workspace, job.points[block], field, rtol, spare[block], values[block], certified[block])

    small = sum(band.patch.cells for band in banding.bands) <= MOST_KEPT_CELLS
    kept: dict[Band, Field] = workspace.cached("bands", banding, dict) if small else {}
    for band in banding.bands:
        field = kept.get(band) or _field(workspace, band)
        if small:
            finish_work(xp)
            kept[band] = field
        workspace.each(functools.partial(add, field), point_blocks(workspace, job), "lattice: points")
    return LogSum.plain(xp.maximum(values, 0.0, out=values)), xp.flatnonzero(~certified)


def _field(whole: Workspace, band: Band) -> Field:
    xp, patch, workspace = whole.xp, band.patch, whole.of_samples(band.members)
    kernel_sum, backend = workspace.kernel_sum, workspace.backend
    assert kernel_sum.local_scales is not None
    sweep = Sweep.along(workspace, kernel_sum.samples) if patch.cells > CACHED_CELLS and xp is np else None

    def filtered(weights: Array | None, taps: Array, coarsen: bool) -> Array:
        lattice = spread(workspace, weights, patch, band.batch, sweep).lattice
        for axis in range(lattice.ndim):
            lattice = backend.filter(lattice, taps, axis, coarsen, overwrite=True)
        return lattice

    values = xp.zeros(patch.shape)
    for share, taps in zip(
        band.blend.shares(kernel_sum.local_scales / band.least_factor), band.blend.taps, strict=True
    ):
        values += filtered(share if kernel_sum.weights is None else share * kernel_sum.weights, taps, False)
    covers = filtered(kernel_sum.weights, band.blend.cover, True)
    bounds = xp.concatenate([xp.zeros(1), covers.ravel()]) + band.blend.absolute * kernel_sum.total_weight
    return Field(patch.frame(kernel_sum), values, bounds)
