"""In one dimension, the width that misplaces the least mass.

The sample is smoothed on a grid with a ladder of Gaussians, each of twice the variance of the one
before. The difference between two rungs is a band of detail. A kernel's bias is all the detail in
the bands below it, and its noise follows from the sample's.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastkde._bandwidth.automatic.sample import Sample
from fastkde._bandwidth.automatic.shapes import Proposal
from fastkde._bandwidth.gaps import usual_step
from fastkde._margins import automatic as margins
from fastkde._util.arrays import Array

_RATE = 1 / 5  # the best width goes as n to minus this power
_RUNG = math.sqrt(2)
_WIDTHS = _RUNG ** np.arange(margins.RUNGS_PER_GRID + 1)  # in a grid's own cells
_MEAN_SIZE = math.sqrt(2 / math.pi)  # of a standard normal
_ROUGHNESS = 1 / math.sqrt(4 * math.pi)  # the integral of its squared density
_BAND_NOISE = math.sqrt(1 + 1 / _RUNG - 2 * math.sqrt(2 / 3))  # over that of the rung below
_DEEPEST_FILTER = 100  # exp(-this) is as good as 0, and far from underflow


class _Circle(NamedTuple):
    """The sample, laid on a circle."""

    positions: Array
    length: float
    is_mirrored: bool  # whether each position stands for its negative too


class _Rungs(NamedTuple):
    """Each of the last three is an integral over the line."""

    widths: Array
    bands: Array  # the size of the estimate's difference from that of the next rung
    noise: Array  # the mean size of the estimate's noise
    stretches: Array  # about how many independent values that noise has

    def between(self, narrowest: float, widest: float) -> "_Rungs":
        """Those that are of use, and a few more on top, whose bands tell of the detail below."""
        first, last = self.widths.searchsorted([narrowest, widest]).tolist()
        first = max(first, int(np.count_nonzero(self.noise > margins.MOST_NOISE)))
        first = min(first, len(self.widths) - margins.SPARE_RUNGS)
        return _Rungs(*(part[first : max(first, last) + margins.SPARE_RUNGS] for part in self))


def proposal(sample: Sample) -> Proposal:
    values = sample.rows[:, 0]
    least = 0.0
    if sample.has_ties:
        least = margins.LEAST_WIDTH_IN_STEPS * usual_step(values, sample.shares)
    cells = 2 ** round(math.log2(min(max(len(values), margins.FEWEST_CELLS), margins.MOST_CELLS)))
    circle = _on_circle(sample, _bulk(sample, cells // margins.CELLS_PER_QUANTILE))
    widest = _oversmoothed(circle, sample)
    rungs = _rungs(circle, sample, 2 * cells if circle.is_mirrored else cells)
    rungs = rungs.between(least, widest)

    width = min(_best_width(rungs), widest)
    gain = sample.full_size / sample.size
    noise = float(np.interp(width, rungs.widths, rungs.noise))
    return Proposal(
        covariance=np.square([width * gain**-_RATE]),
        least_widths=np.array([least]),
        blob_size=gain * noise ** (-1 / (2 * _RATE)),
    )


def _bulk(sample: Sample, quantiles: int) -> float:
    """The length that the samples would fill, if all were as dense as a fairly sparse one."""
    values = sample.rows[:, 0]
    gaps = np.diff(values[sample.quantile_rows(quantiles)])
    gaps = np.sort(gaps[gaps > 0])
    if not len(gaps):
        return usual_step(values, sample.shares)
    return float(len(gaps) * gaps[int(margins.BULK_QUANTILE * len(gaps))])


def _on_circle(sample: Sample, bulk: float) -> _Circle:
    values = sample.rows[:, 0]
    lower = sample.lower.item()
    upper = sample.upper.item()
    longest_gap = margins.LONGEST_GAP * bulk
    gaps = np.empty(len(values) + 1)
    gaps[1:-1] = values[1:] - values[:-1]
    gaps[0] = values[0] - lower
    gaps[-1] = upper - values[-1]
    is_mirrored = bool(min(gaps[0], gaps[-1]) < longest_gap)
    if sample.periodic.item():
        is_mirrored = False
        gaps[-1] += gaps[0]
    if not is_mirrored:
        gaps[0] = 0
    positions = np.minimum(gaps, longest_gap).cumsum()
    length = positions[-1] / math.ceil(positions[-1] / (margins.GRID_IN_BULKS * bulk))
    if is_mirrored:
        return _Circle(positions[:-1], 2 * length, is_mirrored)
    # With a node midway between the extremes, the samples' mirror image has the same width.
    return _Circle(positions[:-1] + (positions[-1] - positions[-2] / 2), length, is_mirrored)


def _oversmoothed(circle: _Circle, sample: Sample) -> float:
    deviation = float(sample.deviations(circle.positions))
    width = margins.OVERSMOOTHED_WIDTH * deviation * sample.size**-_RATE
    may_be_flat = circle.is_mirrored or sample.periodic.item()
    return width * margins.FLAT_ALLOWANCE if may_be_flat else width


def _rungs(circle: _Circle, sample: Sample, cells: int) -> _Rungs:
    """The wider ones need only the lower frequencies, and so a coarser grid."""
    shares, noise = _spectra(circle, sample, cells)
    cell = circle.length / cells
    bands = []
    deviations = []
    while cells >= 2:
        filters = _filters(cells)
        kept = slice(cells // 2 + 1)
        bands.append(np.abs(np.fft.irfft(shares[kept] * (filters[:-1] - filters[1:]))).sum(axis=1))
        # Spread by the next rung, a lone sample's noise is about as large as its band.
        deviations.append(np.sqrt(np.abs(np.fft.irfft(noise[kept] * filters[1:]))).sum(axis=1))
        cells //= 2 ** (margins.RUNGS_PER_GRID // 2)

    in_own_cells = np.ravel(deviations) / np.tile(np.sqrt(_WIDTHS[:-1]), len(deviations))
    if circle.is_mirrored:
        in_own_cells /= math.sqrt(2)
    return _Rungs(
        widths=cell * _RUNG ** np.arange(len(in_own_cells)),
        bands=np.ravel(bands),
        noise=_MEAN_SIZE * math.sqrt(_ROUGHNESS) * in_own_cells,
        stretches=np.square(in_own_cells) / noise[0].real,
    )


@functools.cache
def _filters(cells: int) -> Array:
    """The Fourier transforms of a grid's rungs, and of the next one."""
    exponents = np.square(np.outer(_WIDTHS, math.tau * np.fft.rfftfreq(cells))) / 2
    return np.exp(-exponents.clip(max=_DEEPEST_FILTER))


def _spectra(circle: _Circle, sample: Sample, cells: int) -> Array:
    """The Fourier transforms of the shares and of the noise, each split between two cells."""
    fractions, whole = np.modf(circle.positions * (cells / circle.length))
    index = whole.astype(np.int64) % cells
    binned = np.empty((2, cells))
    for row, masses in zip(binned, (sample.shares, sample.noise), strict=True):
        above = np.bincount(index, masses * fractions, cells)
        row[:] = np.bincount(index, masses, cells) - above
        row[1:] += above[:-1]
        row[0] += above[-1]
    spectra = np.fft.rfft(binned)
    return spectra.real if circle.is_mirrored else spectra


def _bias(rungs: _Rungs) -> Array:
    """The integral of its size, at each rung."""
    widths = rungs.widths
    allowance = 1 + margins.BAND_STANDARD_ERRORS / np.sqrt(rungs.stretches)
    by_chance = _BAND_NOISE * rungs.noise * allowance
    power = margins.ERROR_NORM
    detail = (rungs.bands**power - by_chance**power).clip(0) ** (1 / power)
    # Curvature only grows as the kernel narrows, so a band has at least half the next one's detail.
    curvatures = np.maximum.accumulate((detail / widths**2)[::-1])[::-1]
    detail = curvatures * widths**2
    bias = [float(detail[0]) / (2 - margins.BAND_OVERLAP)]  # from the halving bands below
    for band in detail[:-1].tolist():
        bias.append(margins.BAND_OVERLAP * bias[-1] + band)
    return np.maximum.accumulate(bias)


def _best_width(rungs: _Rungs) -> float:
    power = margins.ERROR_NORM
    bias = _bias(rungs)
    errors = bias**power + rungs.noise**power
    best = int(errors.argmin())
    width = float(rungs.widths[best])
    if best == len(errors) - 1:
        return width
    if best == 0:
        # Below the ladder, bias goes as h^2 and noise as h^(-1/2).
        balance = 2 ** (-2 / power) * rungs.noise[0] / bias[0]
        return width * float(balance ** (2 * _RATE))
    # The foot of a parabola through the least error and its neighbours.
    below, least, above = errors[best - 1 : best + 2].tolist()
    return width * float(_RUNG ** ((below - above) / (below - 2 * least + above) / 2))
