"""Walks that may not go below their start.

They tell a peak from a shoulder, and find the sites on one plateau. A site's leader is the highest
site known to be on its plateau.
"""

from typing import NamedTuple

import numpy as np

from fastkde._margins import modes as margins
from fastkde._statistics.peaks.ascent import ascend
from fastkde._statistics.peaks.curvature import softest
from fastkde._statistics.peaks.sites import Sites, first_of_each, least_difference, nearest_pairs
from fastkde._statistics.terrain import Terrain
from fastkde._util.arrays import Array, slices

_NO_LEADER = -1  # for a plateau that has proved to lead higher


class _Walk(NamedTuple):
    arrived: Array
    best_offsets: Array  # of the highest point on the way
    best_heights: Array


def higher_ground(terrain: Terrain, sites: Sites) -> tuple[Array, Array]:
    """The offset and height of the highest point that each site reaches by ways that may rise."""
    softest_directions, first_steps = _bearings(terrain, sites)
    candidates = [softest_directions]
    if terrain.kernel.product and not terrain.is_smooth:
        candidates.extend(np.eye(terrain.d))  # such kernels have creases along their axes
    twice = np.tile(np.arange(len(sites)), 2)
    offsets = np.zeros(softest_directions.shape)
    heights = sites.heights.copy()
    for directions in candidates:
        goals = margins.LOOKOUT * sites.scales[:, None] * directions
        walk = _walk(terrain, sites[twice], np.vstack([goals, -goals]), first_steps[twice])
        for way in slices(len(twice), len(sites)):
            higher = walk.best_heights[way] > heights
            offsets[higher] = walk.best_offsets[way][higher]
            heights[higher] = walk.best_heights[way][higher]
    return offsets, heights


def summits(terrain: Terrain, sites: Sites, doubtful: Array) -> Array:
    """Which sites to keep: one for each plateau, and none that can walk to a higher site."""
    if not doubtful.any():
        return np.ones(len(sites), bool)
    _, doubtful_steps = _bearings(terrain, sites.where(doubtful))
    first_steps = np.zeros(len(sites))
    first_steps[doubtful] = doubtful_steps

    leaders = np.arange(len(sites))
    while True:
        standing = np.unique(leaders[leaders != _NO_LEADER])
        chosen = _leaders(terrain, sites[standing], doubtful[standing], first_steps[standing])
        if (chosen == np.arange(len(standing))).all():
            return _central_members(terrain, sites, leaders)
        successors = np.full(len(sites), _NO_LEADER)
        successors[standing] = _followed(chosen, standing)
        leaders = _followed(leaders, successors)


def _followed(leaders: Array, table: Array) -> Array:
    """Each leader's entry in the table."""
    return np.where(leaders == _NO_LEADER, _NO_LEADER, table[leaders])


def _leaders(terrain: Terrain, sites: Sites, doubtful: Array, first_steps: Array) -> Array:
    """Each site's leader, after the doubtful ones have tried to walk to their neighbours."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    heights = sites.heights
    starts, ends = _open_ways(terrain, sites, doubtful, first_steps)
    is_level = heights[ends] <= heights[starts] + least_difference(heights[starts])
    level_ways = (starts[is_level], ends[is_level])
    links = coo_array((np.ones(is_level.sum()), level_ways), shape=(len(sites), len(sites)))
    _, plateaus = connected_components(links, directed=False)

    order = sites.highest_first()
    tops = order[first_of_each(plateaus[order])]
    leads_higher = heights[ends] > heights[tops[plateaus[starts]]]
    tops[plateaus[starts[leads_higher]]] = _NO_LEADER
    return tops[plateaus]


def _open_ways(
    terrain: Terrain, sites: Sites, doubtful: Array, first_steps: Array
) -> tuple[Array, Array]:
    """The starts and ends of the walks from a doubtful site that reach a neighbour no lower."""
    starts, ends = nearest_pairs(terrain, sites, np.flatnonzero(doubtful), margins.NEIGHBOURS)
    is_uphill = sites.heights[ends] >= sites.heights[starts]
    starts = starts[is_uphill]
    ends = ends[is_uphill]
    goals = terrain.offsets_between(sites.points[starts], sites.points[ends])
    arrived = _walk(terrain, sites[starts], goals, first_steps[starts]).arrived
    return starts[arrived], ends[arrived]


def _central_members(terrain: Terrain, sites: Sites, leaders: Array) -> Array:
    """Marks, for each leader, the site level with it that is nearest to the middle of all such."""
    least_level_heights = sites.heights - least_difference(sites.heights)
    is_level = sites.heights >= least_level_heights[leaders]
    members = np.flatnonzero((leaders != _NO_LEADER) & is_level)
    leaders = leaders[members]
    offsets = terrain.offsets_between(sites.points[leaders], sites.points[members])

    lower = np.zeros((len(sites), terrain.d))
    upper = np.zeros((len(sites), terrain.d))
    np.minimum.at(lower, leaders, offsets)
    np.maximum.at(upper, leaders, offsets)
    middles = (lower + upper) / 2
    order = np.argsort(np.linalg.norm(offsets - middles[leaders], axis=1), kind="stable")
    nearest = order[first_of_each(leaders[order])]

    is_central = np.zeros(len(sites), bool)
    is_central[members[nearest]] = True
    return is_central


def _bearings(terrain: Terrain, sites: Sites) -> tuple[Array, Array]:
    """The softest directions, and the shortest steps along them in which a fall could show."""
    found = softest(terrain, sites, margins.TIGHT_SPACING)
    if not terrain.is_smooth:
        return found.directions, np.full(len(sites), margins.SHORTEST_WALKING_STEP)
    steps = 2 * np.sqrt(least_difference(sites.heights) / np.abs(found.curvatures))
    return found.directions, steps.clip(margins.SHORTEST_WALKING_STEP, _longest_step(terrain))


def _longest_step(terrain: Terrain) -> float:
    if terrain.is_smooth:
        return margins.LONGEST_WALKING_STEP_SMOOTH
    return margins.LONGEST_WALKING_STEP_KINKED


def _walk(terrain: Terrain, sites: Sites, goals: Array, first_steps: Array) -> _Walk:
    """Towards the offsets `goals` in steps that double, until the ground is below the start."""
    least_heights = sites.heights - least_difference(sites.heights)
    long_walk_steps = np.linalg.norm(goals, axis=1) / margins.STEPS_OF_A_LONG_WALK
    longest = np.maximum(sites.scales * _longest_step(terrain), long_walk_steps)
    lengths = first_steps * sites.scales
    offsets = np.zeros(goals.shape)
    walk = _Walk(
        arrived=np.zeros(len(sites), bool),
        best_offsets=offsets.copy(),
        best_heights=sites.heights.copy(),
    )
    active = np.arange(len(sites))
    for _ in range(margins.MOST_WALKING_STEPS):
        ahead = goals[active] - offsets[active]
        distances = np.linalg.norm(ahead, axis=1)
        is_there = distances <= lengths[active]
        walk.arrived[active[is_there]] = True
        active = active[~is_there]
        if not len(active):
            break

        steps = ahead[~is_there] * (lengths[active] / distances[~is_there])[:, None]
        offsets[active] += steps
        heights = terrain.heights(sites.points[active], offsets[active])
        fell = heights < least_heights[active]
        if terrain.is_smooth and terrain.d > 1 and fell.any():
            astray = active[fell]
            points = terrain.located(sites.points[astray], offsets[astray])
            fallen = Sites(points=points, heights=heights[fell], scales=sites.scales[astray])
            detours, crest_heights = _to_the_crest(terrain, fallen, steps[fell])
            offsets[astray] += detours
            heights[fell] = crest_heights

        higher = heights > walk.best_heights[active]
        walk.best_offsets[active[higher]] = offsets[active[higher]]
        walk.best_heights[active[higher]] = heights[higher]
        lengths[active] = np.minimum(2 * lengths[active], longest[active])
        active = active[heights >= least_heights[active]]
    return walk


def _to_the_crest(terrain: Terrain, sites: Sites, steps: Array) -> tuple[Array, Array]:
    """A straight step falls off a ridge that curves. Gives the offsets and heights sideways back.

    A crest more than a step away is another ridge, and its height is given as -inf.
    """
    lengths = np.linalg.norm(steps, axis=1)
    crest = ascend(terrain, sites, margins.ROUNDS_TO_THE_CREST, normals=steps / lengths[:, None])
    is_near = np.linalg.norm(crest.offsets, axis=1) <= lengths
    return crest.offsets, np.where(is_near, crest.heights, -np.inf)
