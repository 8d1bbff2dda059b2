"""Each column on its own: how widely it spreads, and how coarse its values are."""

import math
from typing import NamedTuple

import numpy as np

from fastkde._bandwidth.automatic import ties
from fastkde._bandwidth.automatic.sample import Sample
from fastkde._bandwidth.gaps import usual_step
from fastkde._margins import automatic as margins
from fastkde._util.arrays import Array

_NORMAL_QUARTILE_RANGE = 1.349


class Columns(NamedTuple):
    spreads: Array  # standard deviations that outliers cannot move
    least_widths: Array  # of a kernel that hides the rounding
    least_blobs: Array  # the standard deviation below which a blob would be closing in on an atom


def columns_of(sample: Sample) -> Columns:
    ordered = np.sort(sample.rows.T, axis=1)
    columns = Columns(_spreads(ordered), np.zeros(sample.d), np.zeros(sample.d))
    has_ties = (ordered[:, 1:] == ordered[:, :-1]).any(axis=1) | sample.has_ties
    for axis in np.flatnonzero(has_ties).tolist():
        column = ordered[axis]
        edges = np.flatnonzero(np.concatenate([[True], column[1:] != column[:-1], [True]]))
        values = column[edges[:-1]]
        counts = np.diff(edges)
        step = usual_step(values, counts)
        columns.least_widths[axis] = margins.LEAST_WIDTH_IN_STEPS * step
        is_atom = ties.are_atoms(counts)
        if is_atom.any() and not is_atom.all():
            rest = column[np.repeat(~is_atom, counts)]
            spread = _spreads(rest)
            columns.least_blobs[axis] = spread * math.sqrt(1 - len(rest) / len(column))
        columns.spreads[axis] = max(columns.spreads[axis], columns.least_blobs[axis], step / 2)
    return columns


def _spreads(ordered: Array) -> Array:
    quarter = ordered.shape[-1] // 2**2
    return (ordered[..., -1 - quarter] - ordered[..., quarter]) / _NORMAL_QUARTILE_RANGE
