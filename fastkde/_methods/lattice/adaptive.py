"""Reads sums from the lattices of all the bands, under one certificate."""

import functools
import math

import numpy as np

from fastkde._backends.protocol import Field
from fastkde._margins.jobs import LARGEST_EXPONENT
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import COMPILED, Feature
from fastkde._methods.lattice.bands import Band, Banding, band_samples
from fastkde._methods.lattice.filters import separable
from fastkde._methods.lattice.fixed import (
    MOST_KEPT_CELLS,
    excluded_terms,
    gather,
    point_blocks,
    tolerances,
)
from fastkde._methods.lattice.patches import CACHED_CELLS, LayoutKey
from fastkde._methods.lattice.spreading import Sweep, spread
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob, Routing
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._tuning import planning
from fastkde._util.arrays import Array, finish_work

DIRECT_SHARE = 1 / 8  # of rtol, for the samples in no band
_UNDERFLOW = 1e-280  # covers the weights that are too small for float64


def banded_sum(
    workspace: Workspace, job: PointsJob, banding: Banding, others: Array
) -> tuple[LogSum, Array]:
    """As `lattice_sum`. `others` are the sums over the samples in no band, with none left out."""
    xp, (rtol, atol) = workspace.xp, tolerances(job)
    values, certified = others - excluded_terms(workspace.kernel_sum, job), xp.empty(len(job), bool)
    spare = atol - (others * (DIRECT_SHARE * job.rtol) + _UNDERFLOW)

    def add(field: Field, block: slice) -> None:
        gather(
            workspace, job.points[block], field, rtol, spare[block], values[block], certified[block]
        )

    small = sum(band.patch.cells for band in banding.bands) <= MOST_KEPT_CELLS
    kept: dict[Band, Field] = workspace.cache.get("bands", banding, dict) if small else {}
    for band in banding.bands:
        field = kept.get(band) or _field(workspace, band)
        if small:
            finish_work(xp)
            kept[band] = field
        workspace.each(
            functools.partial(add, field), point_blocks(workspace, job), "lattice: points"
        )
    return LogSum.plain(xp.maximum(values, 0.0, out=values)), xp.flatnonzero(~certified)


def _field(whole: Workspace, band: Band) -> Field:
    xp, patch, workspace = whole.xp, band.patch, whole.of_samples(band.members)
    kernel_sum, backend = workspace.kernel_sum, workspace.backend
    assert kernel_sum.local_scales is not None
    sweep = (
        Sweep.along(workspace, kernel_sum.samples)
        if patch.cells > CACHED_CELLS and xp is np
        else None
    )

    def filtered(weights: Array | None, taps: Array, coarsen: bool) -> Array:
        lattice = spread(workspace, weights, patch, band.batch, sweep).lattice
        for axis in range(lattice.ndim):
            lattice = backend.filter(lattice, taps, axis, coarsen, overwrite=True)
        return lattice

    values = xp.zeros(patch.shape)
    for share, taps in zip(
        band.blend.shares(kernel_sum.local_scales / band.least_factor), band.blend.taps, strict=True
    ):
        values += filtered(
            share if kernel_sum.weights is None else share * kernel_sum.weights, taps, False
        )
    covers = filtered(kernel_sum.weights, band.blend.cover, True)
    bounds = (
        xp.concatenate([xp.zeros(1), covers.ravel()])
        + band.blend.absolute * kernel_sum.total_weight
    )
    return Field(patch.frame(kernel_sum), values, bounds)


def _unbanded_sums(job: PointsJob, banding: Banding, context: Context) -> Array:
    """Over the samples in no band, with none left out."""
    if not len(banding.others):
        return context.xp.zeros(len(job))

    def prepare() -> Part[Context]:
        return Part.of(context.kernel_sum[banding.others], context.for_sum)

    part = context.cache.get("unbanded", banding, prepare)
    routing = Routing(failed=(METHOD.name,))
    share = PointsJob(job.points, DIRECT_SHARE * job.rtol, -LARGEST_EXPONENT, routing=routing)
    return part.solve(share).value()


def _least_seconds(job: PointsJob, context: Context) -> float:
    if context.kernel_sum.local_scales is None:
        return math.inf
    speeds = context.backend.speeds
    spreading = len(context.kernel_sum) * speeds.stencil[job.points.d - 1]
    spreading *= planning.ADAPTIVE_SPREADINGS / context.settings.expected_calls
    return spreading + planning.ADAPTIVE_CALLS * speeds.call


def _plan(job: PointsJob, context: Context) -> Plan[PointsJob] | None:
    kernel_sum = context.kernel_sum
    if kernel_sum.local_scales is None or not kernel_sum.kernel.is_gaussian:
        return None
    outputs = separable(kernel_sum.kernel, job.points.d, ())
    assert outputs is not None
    key = LayoutKey.of(job, outputs, False, job.routing.pinned == METHOD.name)
    banding = context.cache.get(
        "banding", key, lambda: band_samples(kernel_sum, key, context.backend)
    )
    if banding is None:
        return None

    def run(job: PointsJob) -> Result:
        others = _unbanded_sums(job, banding, context)
        return Result(*banded_sum(context.workspace, job, banding, others))

    points = kernel_sum.whitened(job.points.subsample(planning.POINTS_TO_TEST_COVERAGE))
    return Plan(
        run=run,
        seconds=banding.building / context.settings.expected_calls + len(job) * banding.per_point,
        uncertified_share=1 - banding.covered(points),
        family="lattice",
    )


METHOD: Method[PointsJob] = Method(
    name="adaptive lattice",
    supports=(
        Feature.POINTS
        | COMPILED
        | Feature.ADAPTIVE
        | Feature.LEAVE_OUT
        | Feature.WEIGHTS
        | Feature.RESIDUALS
    ),
    least_seconds=_least_seconds,
    plan=_plan,
)
