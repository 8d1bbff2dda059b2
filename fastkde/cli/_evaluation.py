"""The numbers that `eval` and `grid` write, for one estimate or for groups."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastkde import KDE, KDEBatch
from fastkde._api import samples_of
from fastkde._util.arrays import Array
from fastkde.cli import _groups
from fastkde.cli._loading import Rows
from fastkde.cli._tables import Table, along


class Request(NamedTuple):
    logarithm: bool
    debias: bool


def left_out_scores(fit: KDE | KDEBatch, request: Request) -> Array:
    """At each sample, the density of the others in its group."""
    if request.debias:
        raise ValueError("--loo: needs the centres to be the samples, which --debias moves.")
    scores: Array = fit.logpdf_loo()
    return scores if request.logarithm else np.exp(scores)


def at_points(fit: KDE | KDEBatch, points: Table, request: Request) -> Array:
    """(m,); or (B, m), with a row for each group."""
    if not request.debias:
        return fit.logpdf(points) if request.logarithm else fit.pdf(points)
    plain = request._replace(debias=False)
    if isinstance(fit, KDE):
        return at_points(fit.debiased(), points, plain)
    return np.array([at_points(kde.debiased(), points, plain) for kde in fit])


def in_own_groups(batch: KDEBatch, samples: Rows, points: Rows, request: Request) -> Array:
    """For points with labels. One with a missing value gets NaN, whatever its group."""
    assert points.labels is not None
    values = np.full(len(points.coordinates), np.nan)
    rows = np.flatnonzero(~points.is_incomplete())
    members = _groups.members(points.labels.take(rows), samples.labels)
    coordinates = points.coordinates.combine_chunks()  # or else each `take` would
    for kde, own in zip(batch, members, strict=True):
        if len(own):
            values[rows[own]] = at_points(kde, coordinates.take(rows[own]), request)
    return values


def on_grid(
    fit: KDE | KDEBatch, names: list[str], size: Any, extent: Any, request: Request
) -> tuple[Callable[[], Table], Array]:
    """What lists the nodes, and the values in the grid's shape, after an axis for any groups."""
    if isinstance(fit, KDE) and request.debias:
        fit = fit.debiased()
        request = request._replace(debias=False)
    axes, values = fit.grid(size, extent)
    samples = samples_of(fit if isinstance(fit, KDE) else next(iter(fit)))

    def nodes() -> Table:
        meshes = np.meshgrid(*axes, indexing="ij")
        columns = [along(mesh.ravel(), samples.time_axis(k)) for k, mesh in enumerate(meshes)]
        return pa.table(columns, names)

    # A grid's tails are accurate only beside a sample's peak, which is too little for logarithms.
    if request.logarithm or request.debias:
        values = at_points(fit, nodes(), request).reshape(values.shape)
    return nodes, values
