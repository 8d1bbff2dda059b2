"""Sorts samples with bandwidths of their own into bands of similar widths, and lays a lattice for each band."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastkde.arrays import Array, namespace, to_host
from fastkde.backends.protocol import Backend
from fastkde.kernels import Shape
from fastkde.mixture import Mixture
from fastkde.rows import take_columns
from fastkde.summation.lattice.blends import Blend, blend
from fastkde.summation.lattice.filters import LEVELS_PER_OCTAVE
from fastkde.summation.lattice.layout import BALL_IN_CUBE, Demand, Patch, anchor_at, most_cells
from fastkde.summation.rounding import coordinate_error

_OCTAVES = (1.0, 1.0, 0.5)  # of widths in one band; margins fit the widest, and cost the most in three dimensions
_MOST_SPLITS = 6


@dataclass(frozen=True, eq=False)
class Band:
    members: Array
    least_factor: float
    blend: Blend
    patch: Patch  # holds all of their kernels
    batch: int  # see `Layout`


@dataclass(frozen=True, eq=False)
class Banding:
    bands: list[Band]
    others: Array  # the samples that are cheaper to sum directly
    building: float  # seconds
    per_point: float

    def covered(self, columns: Array) -> float:
        """See `Layout`. A point is left over only if it is beyond every band."""
        return float(np.any([band.patch.holds(columns) for band in self.bands], axis=0).mean())


def band_samples(mixture: Mixture[Shape], demand: Demand, backend: Backend) -> Banding | None:
    """For a plain Gaussian's values."""
    assert mixture.factors is not None
    xp, search = namespace(mixture.rows.high), _Search(mixture, mixture.factors, demand, backend)
    ranks = (xp.log2(mixture.factors / mixture.least_factor) / _OCTAVES[mixture.rows.d - 1]).astype(np.int16)
    found = [search.cover(xp.flatnonzero(ranks == rank)) for rank in range(int(ranks.max()) + 1)]
    bands, in_none = [band for _, some in found for band in some], xp.ones(len(mixture), bool)
    for band in bands:
        in_none[band.members] = False
    building = sum(sum(search.building(band)) for band in bands)
    per_point = (sum(seconds for seconds, _ in found) - building) / demand.m
    return Banding(bands, xp.flatnonzero(in_none), building, per_point) if bands else None


class _Search:
    def __init__(self, mixture: Mixture[Shape], factors: Array, demand: Demand, backend: Backend) -> None:
        self.mixture, self.factors, self.demand, self.backend = mixture, factors, demand, backend
        self.columns = mixture.whitened(mixture.rows)
        # A lone wide kernel is as much lighter than a narrow one as it is wider.
        spread_of_weights = mixture.rows.d * math.log(float(factors.max()) / mixture.least_factor)
        self.depth = 4 * math.ceil((math.log(len(mixture)) + min(spread_of_weights, 12)) / 4)

    def cover(self, members: Array, splits: int = _MOST_SPLITS) -> tuple[float, list[Band]]:
        """The cheapest way found to sum some samples of similar widths: its seconds, and its bands."""
        if not len(members):
            return 0.0, []
        speeds, m, d = self.backend.speeds, self.demand.m, len(self.columns)
        columns, factors = take_columns(self.columns, members), self.factors[members]
        low, high = to_host(columns.min(axis=1)), to_host(columns.max(axis=1))
        least, most = float(factors.min()), float(factors.max())
        reached = float(np.prod(np.minimum(12 * most / (high - low), 1.0)))
        options: list[tuple[float, list[Band]]] = [(len(members) * m * reached * 30 * speeds.operation[8], [])]
        overhead = m * speeds.stencil[d - 1] + 50 * speeds.call
        if (options[0][0] > overhead or self.demand.forced) and (band := self._band(members, least, most, low, high)):
            rows, cells = self.building(band)
            options.append((overhead + rows + cells, [band]))
            if cells < 4 * (overhead + rows):
                splits = 0
        axis = int(np.argmax(high - low))
        if splits and min(seconds for seconds, _ in options) > 4 * overhead and high[axis] - low[axis] > 50 * most:
            lower = columns[axis] < (low[axis] + high[axis]) / 2
            halves = [self.cover(members[side], splits - 1) for side in (lower, ~lower)]
            options.append((halves[0][0] + halves[1][0], halves[0][1] + halves[1][1]))
        return min(options, key=lambda option: (self.demand.forced and not option[1], option[0]))

    def _band(self, members: Array, least: float, most: float, low: Array, high: Array) -> Band | None:
        mixture, octaves = self.mixture, max(math.ceil(4 * math.log2(most / least) - 1e-12), 1) / 4
        if (found := blend(self.demand.channels, octaves, self.demand.rtol, self.depth)) is None:
            return None
        level, reach = found.finest.level - LEVELS_PER_OCTAVE * math.log2(least), found.reach * least
        design = replace(found.finest, level=level, reach=reach)
        patch = Patch(design, low - reach, high + reach, anchor_at(mixture, mixture.rows[members[:1]]))
        slip = patch.rounding(mixture, 0, width=least)
        blur = coordinate_error(np.dtype(np.float64), mixture.bandwidth) * np.abs([low, high]).sum()  # of the corners
        if slip < found.rounding / 2 and blur < design.step and patch.cells <= most_cells(len(mixture), self.backend):
            return Band(members, least, found, patch, batch=int(found.rounding / 4 * 2**53))
        return None

    def building(self, band: Band) -> tuple[float, float]:
        """The seconds for its samples, and for its cells."""
        speeds, d, n = self.backend.speeds, len(self.columns), len(band.members)
        per_cell = sum(d * (len(taps) * speeds.tap + speeds.element) + 3 * speeds.element for taps in band.blend.taps)
        copies, widths = n // band.batch, len(band.blend.taps) + 1
        cells = band.patch.cells * (BALL_IN_CUBE[d - 1] * per_cell + widths * copies * speeds.element)
        return widths * (n * (speeds.stencil[d - 1] + 6 * speeds.element) + 4 * speeds.call), cells
