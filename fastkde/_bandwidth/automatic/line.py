"""In one dimension, the width that misplaces the least mass.

The sample is smoothed on a grid with a ladder of Gaussians, each of twice the variance of the one
before. The difference between two rungs is a band of detail. A kernel's bias is all the detail in
the bands below it, and its noise follows from the sample's.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastkde._bandwidth.automatic import ties
from fastkde._bandwidth.automatic.sample import Sample
from fastkde._margins import automatic as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._util.arrays import Array

_RATE = 1 / 5  # the best width goes as n to minus this power
_RUNG = math.sqrt(2)
_MEAN_SIZE = math.sqrt(2 / math.pi)  # of a standard normal
_ROUGHNESS = 1 / math.sqrt(4 * math.pi)  # the integral of its squared density
_BAND_NOISE = math.sqrt(1 + 1 / _RUNG - 2 * math.sqrt(2 / 3))  # over that of the rung below
_DEEPEST_FILTER = 100  # exp(-this) is as good as 0, and far from underflow


class _Circle(NamedTuple):
    """The sample, laid on a circle."""

    positions: Array
    length: float
    is_mirrored: bool  # whether each position stands for its negative too


class _Ladder(NamedTuple):
    widths: Array  # in cells
    filters: Array  # each rung's Fourier transform

    def between(self, narrowest: float, widest: float) -> "_Ladder":
        """With a few more rungs on top, whose bands tell of the detail below."""
        first, last = self.widths.searchsorted([narrowest, widest]).tolist()
        first = min(first, len(self.widths) - margins.SPARE_RUNGS)
        rungs = slice(first, max(first, last) + margins.SPARE_RUNGS)
        return _Ladder(self.widths[rungs], self.filters[rungs])


def best_bandwidth(sample: Sample) -> tuple[BandwidthMatrix, float]:
    """H for all the observations, and the number of normal samples that would be as noisy."""
    values = sample.rows[:, 0]
    least = 0.0
    if sample.has_ties:
        least = margins.LEAST_WIDTH_IN_STEPS * ties.step(values, sample.shares)
    cells = margins.FEWEST_CELLS if len(values) <= margins.MOST_CELLS else margins.MOST_CELLS
    circle = _on_circle(sample, _bulk(sample, cells // margins.CELLS_PER_QUANTILE))
    if circle.is_mirrored:
        cells *= 2
    cell = circle.length / cells
    widest = _oversmoothed(circle.positions, sample)
    ladder = _ladder(cells).between(least / cell, widest / cell)
    bias, noise = _errors(_spectra(circle, sample, cells), ladder, circle.is_mirrored)

    errors = bias**margins.ERROR_NORM + noise**margins.ERROR_NORM
    width = min(cell * _lowest(errors, ladder.widths), widest)
    gain = sample.full_size / sample.size
    noise_at_width = float(np.interp(width / cell, ladder.widths[:-1], noise))
    bandwidth = BandwidthMatrix(np.array([max(width * gain**-_RATE, least)]))
    return bandwidth, gain * noise_at_width ** (-1 / (2 * _RATE))


def _bulk(sample: Sample, quantiles: int) -> float:
    """The length that the samples would fill, if all were as dense as a fairly sparse one."""
    values = sample.rows[:, 0]
    gaps = np.diff(values[sample.quantile_rows(quantiles)])
    gaps = np.sort(gaps[gaps > 0])
    if not len(gaps):
        return ties.step(values, sample.shares)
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
    return _Circle(positions[:-1], 2 * length if is_mirrored else length, is_mirrored)


def _oversmoothed(positions: Array, sample: Sample) -> float:
    offsets = positions - sample.shares @ positions
    variance = sample.shares @ np.square(offsets)
    width = margins.OVERSMOOTHED_WIDTH * math.sqrt(variance) * sample.size**-_RATE
    is_closed = math.isfinite(sample.upper.item() - sample.lower.item())
    return width * margins.FLAT_ALLOWANCE if is_closed else width


@functools.cache
def _ladder(cells: int) -> _Ladder:
    widths = margins.NARROWEST_IN_CELLS * _RUNG ** np.arange(2 * math.log2(cells) - 1)
    frequencies = math.tau * np.fft.rfftfreq(cells)
    exponents = np.square(np.outer(widths, frequencies)) / 2
    return _Ladder(widths, np.exp(-exponents.clip(max=_DEEPEST_FILTER)))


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


def _errors(spectra: Array, ladder: _Ladder, is_mirrored: bool) -> tuple[Array, Array]:
    """For each rung but the last, the integrals of the bias's size and of the noise's mean size."""
    widths = ladder.widths[:-1]
    wider = ladder.filters[1:]
    bands = np.abs(np.fft.irfft(spectra[0] * (ladder.filters[:-1] - wider))).sum(axis=1)
    variances = np.abs(np.fft.irfft(spectra[1] * wider))
    if is_mirrored:
        variances /= 2
    deviations = np.sqrt(variances).sum(axis=1)
    noise = _MEAN_SIZE * deviations * np.sqrt(_ROUGHNESS / widths)

    stretches = np.square(deviations) / spectra[1, 0].real / widths
    by_chance = _BAND_NOISE * noise * (1 + margins.BAND_STANDARD_ERRORS / np.sqrt(stretches))
    detail = np.sqrt((np.square(bands) - np.square(by_chance)).clip(0))
    # Curvature only grows as the kernel narrows, so a band has at least half the next one's detail.
    curvatures = np.maximum.accumulate((detail / widths**2)[::-1])[::-1]
    detail = curvatures * widths**2
    below_the_ladder = detail[0]  # a half, a quarter, and so on
    return below_the_ladder + detail.cumsum() - detail, noise


def _lowest(errors: Array, widths: Array) -> float:
    """The width at the foot of a parabola through the least error and its neighbours."""
    best = int(errors.argmin())
    if best in (0, len(errors) - 1):
        return float(widths[best])
    below, least, above = errors[best - 1 : best + 2].tolist()
    return float(widths[best] * _RUNG ** ((below - above) / (below - 2 * least + above) / 2))
