"""A kernel's distribution function as a filter between two B-splines, and the cells that it needs.

The error sits at the kernel's kinks, so it is small if little weight lies near any one place.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from fastkde._backends.splines import STENCIL
from fastkde._margins.lattice import BETWEEN_PHASES, PHASES
from fastkde._methods.boxes.terms import kernel_cdf
from fastkde._methods.lattice.splines import between_splines
from fastkde._model.profiles import Profile
from fastkde._tuning import boxes as tuning
from fastkde._util.arrays import Array

_ARCSINE_SERIES = (1, 1 / 6, 3 / 40, 15 / 336)  # x / sin x, in powers of sin^2 x
_SINE_SQUARED_TAPS = (-0.25, 0.5, -0.25)  # their spectrum is sin^2 x, at a frequency of 2x


class CdfFilter(NamedTuple):
    increments: Array  # centred taps, whose running sum is the filter
    errors: Array  # centred bounds for one sample, by the cells from the point to the sample


def _sharpening() -> Array:
    """The shortest symmetric taps that undo both splines for every polynomial that they can hold.

    The two splines multiply the spectrum by (sin x / x)^(2 STENCIL).
    """
    series = Polynomial(_ARCSINE_SERIES) ** (2 * STENCIL)
    taps = np.zeros(STENCIL - 1)
    for coefficient in reversed(series.coef[: STENCIL // 2]):  # Horner's rule
        taps = np.convolve(taps, _SINE_SQUARED_TAPS, mode="same")
        taps[len(taps) // 2] += coefficient
    return taps


@functools.lru_cache(maxsize=64)
def cdf_filter(profile: Profile, radius: float, cells: int) -> CdfFilter:
    """For a kernel that is cut off at `radius` bandwidths, each `cells` cells long."""
    cdf = kernel_cdf(profile)
    filter_radius = math.ceil(radius * cells) + STENCIL // 2
    padded_radius = filter_radius + 2 * STENCIL
    offsets = np.arange(-padded_radius, padded_radius + 1) / cells  # of a sample from a point
    all_or_nothing = np.where(offsets < 0, 1.0, 0.0)
    masses = np.where(np.abs(offsets) > radius, all_or_nothing, cdf(-offsets))
    taps = np.convolve(masses, _sharpening(), mode="valid")

    computed = between_splines(taps)
    phases = np.arange(PHASES) / PHASES
    whole_cells = np.arange(len(computed)) - len(computed) // 2
    exact = cdf(-(whole_cells[:, None, None] + phases[:, None] - phases) / cells)
    tabulated = np.pad(np.abs(computed - exact).max(axis=(1, 2)), 1)
    # A cell's far end is tabulated as the start of the next.
    with_neighbours = np.max([tabulated[:-2], tabulated[1:-1], tabulated[2:]], axis=0)

    middle = len(taps) // 2
    increments = -np.diff(taps[middle - filter_radius : middle + filter_radius + 2])
    return CdfFilter(increments, BETWEEN_PHASES * with_neighbours)


def cells_needed(
    profile: Profile, radius: float, places: Array, shares: Array, error: float, most_cells: float
) -> int | None:
    """Per bandwidth, to bring the weighted error below `error` at every point of one axis.

    `places` are the samples, in bandwidths from a node below them all, and `shares` their parts of
    the mass. None if the axis would have over `most_cells`.
    """
    from scipy.signal import fftconvolve

    # A sample at a kink is off by cell^(power + 1), and the weight that is so near falls as the
    # cell does. The exponential's tip is a kink of power 1.
    convergence_order = 2 + (1 if profile.power is None else profile.power)
    length = places.max() + 2 * radius
    cells = tuning.FEWEST_CELLS
    while radius * cells <= tuning.MOST_CELLS_IN_A_RADIUS and length * cells <= most_cells:
        histogram = np.bincount((places * cells).astype(np.int64), shares)
        excess = fftconvolve(histogram, cdf_filter(profile, radius, cells).errors).max() / error
        if excess <= 1:
            return cells
        rungs = math.ceil(tuning.REFINEMENTS_PER_OCTAVE * math.log2(excess) / convergence_order)
        cells = math.ceil(cells * 2 ** (rungs / tuning.REFINEMENTS_PER_OCTAVE))
    return None
