"""A kernel's distribution function as a filter between two B-splines, and the cell size at which that is accurate.

The error sits at the kernel's kinks, so it is small if little weight lies within a few cells of any one place.
"""

import functools
import math

import numpy as np

from fastkde._backends.protocol import STENCIL
from fastkde._methods.boxes.terms import kernel_cdf
from fastkde._methods.lattice.filters import PHASES, between_splines
from fastkde._model.profiles import Profile
from fastkde._util.arrays import Array

_BETWEEN_PHASES = 1.25  # the most that the error can exceed its table
_FEWEST_CELLS, _MOST_CELLS = 4, 2**17  # in one bandwidth, and in one radius


def _sharpening() -> Array:
    """The shortest symmetric taps that undo both splines for every polynomial that they can hold."""
    series = np.polynomial.Polynomial([1, 1 / 6, 3 / 40, 15 / 336]) ** (
        2 * STENCIL
    )  # (x / sin x)^16 in sin^2 x
    taps = np.zeros(STENCIL - 1)
    for coefficient in series.coef[: STENCIL // 2][::-1]:
        taps = np.convolve(taps, [-0.25, 0.5, -0.25], mode="same")
        taps[len(taps) // 2] += coefficient
    return taps


@functools.lru_cache(maxsize=64)
def cdf_filter(profile: Profile, radius: float, cells: int) -> tuple[Array, Array]:
    """The filter's increments, and bounds on one sample's error, by the cells from the point to the sample.

    A bandwidth is `cells` cells long, and the kernel is cut off at `radius` bandwidths.
    """
    half, cdf = math.ceil(radius * cells) + STENCIL // 2, kernel_cdf(profile)
    u = np.arange(-half - 2 * STENCIL, half + 2 * STENCIL + 1) / cells
    values = np.convolve(np.where(np.abs(u) > radius, u < 0, cdf(-u)), _sharpening(), mode="valid")
    computed = between_splines(values)
    phases, distances = np.arange(PHASES) / PHASES, np.arange(len(computed)) - len(computed) // 2
    exact = cdf(-(distances[:, None, None] + phases[:, None] - phases) / cells)
    errors, middle = np.pad(np.abs(computed - exact).max(axis=(1, 2)), 1), len(values) // 2
    # A cell's far end is tabulated as the start of the next.
    errors = _BETWEEN_PHASES * np.max([errors[:-2], errors[1:-1], errors[2:]], axis=0)
    return -np.diff(values[middle - half : middle + half + 2]), errors


def cells_needed(
    profile: Profile, radius: float, places: Array, shares: Array, error: float, most: float
) -> int | None:
    """Per bandwidth, to bring the weighted error below `error` at every point; None if over `most` in all.

    `places` are the samples along one axis, in bandwidths from a node below them all.
    """
    from scipy.signal import fftconvolve

    cells, order = _FEWEST_CELLS, 2 + (1 if profile.power is None else profile.power)
    while radius * cells <= _MOST_CELLS and (places.max() + 2 * radius) * cells <= most:
        histogram = np.bincount((places * cells).astype(np.int64), shares)
        if (
            excess := fftconvolve(histogram, cdf_filter(profile, radius, cells)[1]).max() / error
        ) <= 1:
            return cells
        cells = math.ceil(cells * 2 ** (math.ceil(4 * math.log2(excess) / order) / 4))
    return None
