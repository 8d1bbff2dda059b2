"""Local maxima.

Mean shift proposes them, and those that are not plainly peaks are examined to the last digits.
"""

from dataclasses import replace

import numpy as np

from fastkde._margins import modes as margins
from fastkde._statistics import capabilities
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.peaks.ascent import ascend
from fastkde._statistics.peaks.curvature import softest
from fastkde._statistics.peaks.mean_shift import mean_shift
from fastkde._statistics.peaks.sites import Sites, distinct, least_difference
from fastkde._statistics.peaks.walks import higher_ground, summits
from fastkde._statistics.terrain import Terrain
from fastkde._tuning.modes import USUAL_ROUNDS
from fastkde._util.arrays import Array


def modes(estimate: Estimate) -> Array:
    """(k, d) on the host, highest first."""
    capabilities.require(estimate, "modes")
    kernel = estimate.built_in_spec("modes")
    estimate = _planned_for_many_rounds(estimate)

    rough = Terrain.of(estimate, kernel, margins.ROUGH_RTOL)
    sites = mean_shift(rough)
    doubtful = ~_plainly_peaks(rough, sites)
    if doubtful.any():
        tight = Terrain.of(estimate, kernel, margins.TIGHT_RTOL)
        sites = _true_peaks(tight, sites, doubtful)

    points = sites.points.shifted(estimate.samples.middle).rounded
    return estimate.boundary.into_support(points)


def _planned_for_many_rounds(estimate: Estimate) -> Estimate:
    """A lattice or a tree that no one round would pay for can pay over them all."""
    return replace(estimate, settings=replace(estimate.settings, expected_calls=USUAL_ROUNDS))


def _plainly_peaks(terrain: Terrain, sites: Sites) -> Array:
    """Where the density curves down in every direction, so firmly that the top is very near."""
    if not terrain.is_smooth:
        return np.zeros(len(sites), bool)
    found = softest(terrain, sites, margins.ROUGH_SPACING)
    is_firm = found.curvatures < -margins.FIRM_CURVATURE
    greatest_steepness = found.steepness + terrain.estimate.rtol
    return is_firm & (greatest_steepness < -found.curvatures * margins.AT_THE_PEAK)


def _true_peaks(terrain: Terrain, sites: Sites, doubtful: Array) -> Sites:
    """The sites, with each doubtful one taken up to a peak, or dropped if another stands for it."""
    sites = replace(sites, heights=terrain.heights_at(sites.points))
    peaks = sites.where(~doubtful)
    climbers = sites.where(doubtful)
    for _ in range(margins.MOST_PASSES):
        ascent = ascend(terrain, climbers, margins.ROUNDS_PER_PASS, margins.CAUTIOUS_FIRST_STEP)
        stopped = ascent.settled | _no_higher(ascent.heights, climbers)
        climbers = Sites.at(terrain, climbers.points, ascent.offsets, ascent.heights)
        peaks, climbers, survivors = _merged(terrain, peaks, climbers)
        if not len(climbers):
            break

        # A climb also stops on a saddle or a shoulder, whose way up is the softest direction.
        offsets, heights = higher_ground(terrain, climbers)
        done = stopped[survivors] & _no_higher(heights, climbers)
        peaks = peaks.followed_by(climbers.where(done))
        climbers = Sites.at(terrain, climbers.points, offsets, heights).where(~done)
        if not len(climbers):
            break
    return peaks[peaks.highest_first()]


def _merged(terrain: Terrain, peaks: Sites, climbers: Sites) -> tuple[Sites, Sites, Array]:
    """Drops each site for which another stands, and counts a climber on a plain peak as a peak.

    Gives the peaks, the climbers that are still doubtful, and their indices among those given.
    """
    sites = peaks.followed_by(climbers)
    doubtful = np.append(np.zeros(len(peaks), bool), ~_plainly_peaks(terrain, climbers))
    kept = distinct(terrain, sites)
    kept = kept[summits(terrain, sites[kept], doubtful[kept])]
    survivors = kept[doubtful[kept]] - len(peaks)
    return sites[kept[~doubtful[kept]]], climbers[survivors], survivors


def _no_higher(heights: Array, sites: Sites) -> Array:
    return heights <= sites.heights + least_difference(sites.heights)
