"""Local maxima. Mean shift proposes them, and those that are not plainly peaks are examined to the last digits."""

from dataclasses import replace

import numpy as np

from fastkde._statistics.derivatives import require_differentiable
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.peaks.ascent import ascend
from fastkde._statistics.peaks.curvature import softest
from fastkde._statistics.peaks.mean_shift import USUAL_ROUNDS, mean_shift
from fastkde._statistics.peaks.sites import TIGHT_RTOL, Sites, distinct, least_difference
from fastkde._statistics.peaks.walks import higher_ground, summits
from fastkde._statistics.terrain import Terrain
from fastkde._util.arrays import Array

_ROUGH_RTOL = 1e-7
_SPACING = 1e-3  # of the differences that give the curvature
_FIRM = 1e-4  # a curvature that is far more than the error of those differences
_AT_THE_PEAK = 3e-5  # the longest Newton step from a site that needs no more climbing
_FIRST_STEP = 1e-6  # short, as a valley may be very near
_ROUNDS_PER_PASS = 60
_MOST_PASSES = 100


def modes(estimate: Estimate) -> Array:
    """(k, d) on the host, highest first."""
    estimate.require_non_negative("modes")
    require_differentiable(estimate, 1, "modes")
    shape = estimate.built_in_spec("modes")
    settings = replace(estimate.settings, expected_calls=USUAL_ROUNDS)
    estimate = replace(estimate, settings=settings)
    rough = Terrain.of(estimate, shape, _ROUGH_RTOL)
    sites = mean_shift(rough)
    sites = sites[distinct(rough, sites)]
    doubtful = ~_plainly_peaks(rough, sites)
    if doubtful.any():
        sites = _true_peaks(Terrain.of(estimate, shape, TIGHT_RTOL), sites, doubtful)

    points = sites.points.shifted(estimate.samples.middle).rounded
    return points if estimate.domain is None else estimate.domain.folded(points)


def _plainly_peaks(terrain: Terrain, sites: Sites) -> Array:
    """Where the density curves down in every direction, so firmly that the top must be very near."""
    if not terrain.smooth:
        return np.zeros(len(sites), bool)
    found = softest(terrain, sites, _SPACING)
    steepness = found.steepness + terrain.estimate.rtol
    return (found.curvatures < -_FIRM) & (steepness < -found.curvatures * _AT_THE_PEAK)


def _true_peaks(terrain: Terrain, sites: Sites, doubtful: Array) -> Sites:
    """The sites, with each doubtful one taken up to a peak, or dropped if another stands for that peak."""
    sites = replace(sites, heights=terrain.heights_at(sites.points))
    peaks = sites.where(~doubtful)
    climbers = sites.where(doubtful)
    for _ in range(_MOST_PASSES):
        ascent = ascend(terrain, climbers, _ROUNDS_PER_PASS, _FIRST_STEP)
        stopped = ascent.settled | (
            ascent.heights <= climbers.heights + least_difference(climbers.heights)
        )
        climbers = Sites.at(terrain, climbers.points, ascent.offsets, ascent.heights)
        sites = peaks.followed_by(climbers)
        doubtful = np.append(np.zeros(len(peaks), bool), ~_plainly_peaks(terrain, climbers))
        stopped = np.append(np.ones(len(peaks), bool), stopped)

        kept = distinct(terrain, sites)
        kept = kept[summits(terrain, sites[kept], doubtful[kept])]
        peaks = sites[kept[~doubtful[kept]]]
        kept = kept[doubtful[kept]]
        climbers = sites[kept]
        if not len(climbers):
            break

        # A climb also stops on a saddle or a shoulder, where the way up is along the softest direction.
        offsets, heights = higher_ground(terrain, climbers)
        done = stopped[kept] & (heights <= climbers.heights + least_difference(climbers.heights))
        peaks = peaks.followed_by(climbers.where(done))
        climbers = Sites.at(terrain, climbers.points, offsets, heights).where(~done)
        if not len(climbers):
            break
    return peaks[np.argsort(-peaks.heights, kind="stable")]
