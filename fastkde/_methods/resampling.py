"""Reads a sum of Gaussians at any points, from its values on a regular grid, with a certificate.

Along one axis, a short filter turns the values into a B-spline's coefficients, and the spline is
read as a lattice's is. Together they give the nodes weights w. For a Gaussian g at any distance,
and of any width that spans enough cells, the *envelope* V satisfies both

    sum |w| g <= sum V g    and    |sum w g - g(x)| <= A sum V g.

Along an axis any Gaussian is such a one, whatever its correlations. Both sides are linear, so with
nodes that are within a share e of the sum, the error is at most ((1 + A)^d - 1 + e) times the
nodes' values, filtered by V on each axis.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from fastkde._backends.lattice_loops import Field, Frame, Reading
from fastkde._backends.splines import STENCIL, spline_polynomials
from fastkde._margins import walls as margins
from fastkde._methods.base import Result
from fastkde._methods.lattice.certificate import tolerance_on_values
from fastkde._methods.lattice.reading import in_blocks, in_whole_job, read_field
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array

_CENTRE = STENCIL // 2 - 1  # a point in cell c reads the nodes from c less this
_ENVELOPE_RADIUS = margins.PREFILTER_DEGREE + STENCIL // 2 + margins.ENVELOPE_OVERHANG
PADDING = _ENVELOPE_RADIUS + 1  # nodes that are needed beyond each end of the cells


class Resampler(NamedTuple):
    """For Gaussians that are at least so many cells wide."""

    cells_per_width: float
    prefilter: Array
    envelope: Array  # V, about the middle of a pair of cells
    error: float  # A

    @staticmethod
    def within(rtol: float) -> "Resampler":
        """The error goes as the cell size to the power of the spline's order."""
        cells = (margins.RESAMPLING_ERROR_AT_ONE_CELL / rtol) ** (1 / STENCIL)
        return _resampler(max(math.ceil(2 * cells) / 2, margins.FEWEST_CELLS_PER_WIDTH))

    def gain(self, d: int) -> float:
        """The most by which the bound magnifies an error that all the nodes have."""
        return float(self.envelope.sum()) ** d


class Nodes(NamedTuple):
    """A sum's values on a grid, each within `rtol` of it plus `atol`."""

    values: Array  # with `PADDING` at both ends of each axis
    start: Array  # (d,): where the first cell begins
    steps: Array
    rtol: float
    atol: float


@functools.cache
def _resampler(cells_per_width: float) -> Resampler:
    prefilter = _prefilter()
    places = np.linspace(-1, 1, 2 * margins.RESAMPLING_PHASES + 1)
    weights = np.array([_weights(prefilter, place) for place in places.tolist()])
    envelope = margins.BETWEEN_PHASES * np.abs(weights).max(axis=0).clip(margins.ENVELOPE_FLOOR)

    nodes = np.arange(-_ENVELOPE_RADIUS, _ENVELOPE_RADIUS + 1)
    distances = np.linspace(0, margins.RESAMPLING_DISTANCE, margins.RESAMPLING_DISTANCES)[:, None]
    error = 0.0
    for width in cells_per_width * np.array(margins.RESAMPLING_WIDTHS):
        at_nodes, at_places = (
            np.exp(distances * each / width - np.square(each / width) / 2)
            for each in (nodes, places)
        )
        errors = np.abs(at_nodes @ weights.T - at_places).max(axis=1)
        error = max(error, float((errors / (at_nodes @ envelope)).max()))
    return Resampler(cells_per_width, prefilter, envelope, margins.BETWEEN_TABULATED * error)


def _prefilter() -> Array:
    """It undoes the spline's spectrum, (s / arcsin s)^8 for s = sin(w / 2), as a series in s^2."""
    terms = range(margins.PREFILTER_DEGREE + 1)
    arcsine = [math.comb(2 * k, k) / 2 ** (2 * k) / (2 * k + 1) for k in terms]
    series = polynomial.polypow(arcsine, STENCIL)[: len(terms)]
    squared_sine = np.array([-1, 2, -1]) / 2**2
    taps = series[-1:]
    for coefficient in series[-2::-1]:
        taps = np.convolve(taps, squared_sine)
        taps[len(taps) // 2] += coefficient
    return taps


def _weights(prefilter: Array, place: float) -> Array:
    """Of the nodes within the envelope's radius of 0, for a point at a place from -1 to 1."""
    cell = min(math.floor(place), 0)
    spline = np.zeros(2 * _ENVELOPE_RADIUS + 1)
    first = _ENVELOPE_RADIUS + cell - _CENTRE
    spline[first : first + STENCIL] = polynomial.polyval(place - cell, spline_polynomials())
    return np.convolve(spline, prefilter, mode="same")


def resampled(workspace: Workspace, resampler: Resampler, nodes: Nodes, job: PointsJob) -> Result:
    """Points beyond the cells are left uncertified."""
    xp = workspace.xp
    field = _field(workspace, resampler, nodes)
    job = job.to_device(xp)
    values = xp.empty(len(job))

    def read(block: slice) -> Array:
        rtol, atol = tolerance_on_values(job[block])
        reading = Reading(values=values[block], rtol=rtol, atol=atol, least=0.0)
        return in_whole_job(read_field(workspace, field, job.points[block], reading), block)

    return Result(LogSum.plain(values), xp.concatenate(in_blocks(workspace, len(job), read)))


def _field(workspace: Workspace, resampler: Resampler, nodes: Nodes) -> Field:
    xp = workspace.xp
    d = nodes.values.ndim

    def filtered(taps: Array, kept: slice) -> Array:
        values = nodes.values
        for axis in range(d):
            values = workspace.backend.filter(values, xp.asarray(taps), axis, False, False)
        return xp.ascontiguousarray(values[(kept,) * d])

    coefficients = filtered(resampler.prefilter, slice(PADDING - _CENTRE, STENCIL // 2 - PADDING))
    # The middles of the pairs of cells. The last node begins a cell of its own.
    sizes = filtered(resampler.envelope, slice(PADDING + 1, 1 - PADDING, 2)).ravel()
    from_atol = nodes.atol * resampler.gain(d)
    share = ((1 + resampler.error) ** d - 1 + nodes.rtol) / (1 - nodes.rtol)
    bounds = xp.concatenate([xp.full(1, np.inf), share * (sizes + from_atol) + from_atol])
    return Field(Frame(nodes.start, np.diag(1 / nodes.steps), np.zeros(d)), coefficients, bounds)
