"""Sorts samples with bandwidths of their own into bands of similar widths, and lays a lattice for each band."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastkde._backends.protocol import Backend
from fastkde._methods.direct.precision import coordinate_error
from fastkde._methods.lattice.filters import LEVELS_PER_OCTAVE
from fastkde._methods.lattice.patches import BALL_IN_CUBE, LayoutKey, Patch, anchor_at, most_cells
from fastkde._methods.lattice.width_interpolation import WidthInterpolation, blend
from fastkde._model.coordinates import take_columns
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array, namespace, to_host

_OCTAVES = (
    1.0,
    1.0,
    0.5,
)  # of widths in one band; margins fit the widest, and cost the most in three dimensions
_MOST_SPLITS = 6


@dataclass(frozen=True, eq=False)
class Band:
    members: Array
    least_factor: float
    blend: WidthInterpolation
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


def band_samples(
    kernel_sum: KernelSum[KernelSpec], demand: LayoutKey, backend: Backend
) -> Banding | None:
    """For a plain Gaussian's values."""
    assert kernel_sum.local_scales is not None
    xp, search = (
        namespace(kernel_sum.samples.value),
        _Search(kernel_sum, kernel_sum.local_scales, demand, backend),
    )
    ranks = (
        xp.log2(kernel_sum.local_scales / kernel_sum.least_scale)
        / _OCTAVES[kernel_sum.samples.d - 1]
    ).astype(np.int16)
    found = [search.cover(xp.flatnonzero(ranks == rank)) for rank in range(int(ranks.max()) + 1)]
    bands, in_none = [band for _, some in found for band in some], xp.ones(len(kernel_sum), bool)
    for band in bands:
        in_none[band.members] = False
    building = sum(sum(search.building(band)) for band in bands)
    per_point = (sum(seconds for seconds, _ in found) - building) / demand.m
    return Banding(bands, xp.flatnonzero(in_none), building, per_point) if bands else None


class _Search:
    def __init__(
        self, kernel_sum: KernelSum[KernelSpec], factors: Array, demand: LayoutKey, backend: Backend
    ) -> None:
        self.kernel_sum, self.factors, self.demand, self.backend = (
            kernel_sum,
            factors,
            demand,
            backend,
        )
        self.columns = kernel_sum.whitened(kernel_sum.samples)
        # A lone wide kernel is as much lighter than a narrow one as it is wider.
        spread_of_weights = kernel_sum.samples.d * math.log(
            float(factors.max()) / kernel_sum.least_scale
        )
        self.depth = 4 * math.ceil((math.log(len(kernel_sum)) + min(spread_of_weights, 12)) / 4)

    def cover(self, members: Array, splits: int = _MOST_SPLITS) -> tuple[float, list[Band]]:
        """The cheapest way found to sum some samples of similar widths: its seconds, and its bands."""
        if not len(members):
            return 0.0, []
        speeds, m, d = self.backend.speeds, self.demand.m, len(self.columns)
        columns, factors = take_columns(self.columns, members), self.factors[members]
        low, high = to_host(columns.min(axis=1)), to_host(columns.max(axis=1))
        least, most = float(factors.min()), float(factors.max())
        reached = float(np.prod(np.minimum(12 * most / (high - low), 1.0)))
        options: list[tuple[float, list[Band]]] = [
            (len(members) * m * reached * 30 * speeds.operation[8], [])
        ]
        overhead = m * speeds.stencil[d - 1] + 50 * speeds.call
        if (options[0][0] > overhead or self.demand.forced) and (
            band := self._band(members, least, most, low, high)
        ):
            rows, cells = self.building(band)
            options.append((overhead + rows + cells, [band]))
            if cells < 4 * (overhead + rows):
                splits = 0
        axis = int(np.argmax(high - low))
        if (
            splits
            and min(seconds for seconds, _ in options) > 4 * overhead
            and high[axis] - low[axis] > 50 * most
        ):
            lower = columns[axis] < (low[axis] + high[axis]) / 2
            halves = [self.cover(members[side], splits - 1) for side in (lower, ~lower)]
            options.append((halves[0][0] + halves[1][0], halves[0][1] + halves[1][1]))
        return min(options, key=lambda option: (self.demand.forced and not option[1], option[0]))

    def _band(
        self, members: Array, least: float, most: float, low: Array, high: Array
    ) -> Band | None:
        kernel_sum, octaves = (
            self.kernel_sum,
            max(math.ceil(4 * math.log2(most / least) - 1e-12), 1) / 4,
        )
        if (found := blend(self.demand.channels, octaves, self.demand.rtol, self.depth)) is None:
            return None
        level, reach = (
            found.finest.level - LEVELS_PER_OCTAVE * math.log2(least),
            found.reach * least,
        )
        design = replace(found.finest, level=level, reach=reach)
        patch = Patch(
            design,
            low - reach,
            high + reach,
            anchor_at(kernel_sum, kernel_sum.samples[members[:1]]),
        )
        slip = patch.rounding(kernel_sum, 0, width=least)
        blur = (
            coordinate_error(np.dtype(np.float64), kernel_sum.bandwidth) * np.abs([low, high]).sum()
        )  # of the corners
        if (
            slip < found.rounding / 2
            and blur < design.step
            and patch.cells <= most_cells(len(kernel_sum), self.backend)
        ):
            return Band(members, least, found, patch, batch=int(found.rounding / 4 * 2**53))
        return None

    def building(self, band: Band) -> tuple[float, float]:
        """The seconds for its samples, and for its cells."""
        speeds, d, n = self.backend.speeds, len(self.columns), len(band.members)
        per_cell = sum(
            d * (len(taps) * speeds.tap + speeds.element) + 3 * speeds.element
            for taps in band.blend.taps
        )
        copies, widths = n // band.batch, len(band.blend.taps) + 1
        cells = band.patch.cells * (
            BALL_IN_CUBE[d - 1] * per_cell + widths * copies * speeds.element
        )
        return widths * (n * (speeds.stencil[d - 1] + 6 * speeds.element) + 4 * speeds.call), cells
