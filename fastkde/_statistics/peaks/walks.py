"""Walks that may not go below their start: they tell a peak from a shoulder, and find the sites on one plateau."""

from typing import NamedTuple

import numpy as np

from fastkde._statistics.peaks.ascent import ascend
from fastkde._statistics.peaks.curvature import softest
from fastkde._statistics.peaks.sites import Sites, least_difference, nearest_pairs
from fastkde._statistics.terrain import Terrain
from fastkde._util.arrays import Array, slices

_SPACING = 1e-4  # of the differences that give the curvature
_SHORTEST_STEP = 1e-7
_LONGEST_STEP_SMOOTH = (
    0.25  # a Gaussian estimate's ripples that rounding does not hide are over three times as long
)
_LONGEST_STEP_KINKED = 0.05
_LONG_WALK = 1000  # steps; a longer way is covered in longer steps
_MOST_STEPS = 3 * _LONG_WALK
_LOOKOUT = 8.0  # how far a walk with no goal goes
_NEIGHBOURS = 8
_ROUNDS_TO_THE_CREST = 12


class Walk(NamedTuple):
    arrived: Array
    best_offsets: Array  # of the highest point on the way
    best_heights: Array


def higher_ground(terrain: Terrain, sites: Sites) -> tuple[Array, Array]:
    """The offset and height of the highest point that each site reaches along the directions that may lead up."""
    softest_directions, first_steps = _bearings(terrain, sites)
    candidates = [softest_directions]
    if terrain.shape.product and not terrain.smooth:
        candidates.extend(np.eye(sites.points.d))  # such kernels have creases along their axes
    twice = np.tile(np.arange(len(sites)), 2)
    offsets = np.zeros(softest_directions.shape)
    heights = sites.heights.copy()
    for directions in candidates:
        goals = _LOOKOUT * sites.widths[:, None] * directions
        walk = _walk(terrain, sites[twice], np.vstack([goals, -goals]), first_steps[twice])
        for way in slices(len(twice), len(sites)):
            higher = walk.best_heights[way] > heights
            offsets[higher] = walk.best_offsets[way][higher]
            heights[higher] = walk.best_heights[way][higher]
    return offsets, heights


def summits(terrain: Terrain, sites: Sites, doubtful: Array) -> Array:
    """Which sites to keep: one for each stretch of level ground, and none that can walk to a higher site."""
    if not doubtful.any():
        return np.ones(len(sites), bool)
    first_steps = np.zeros(len(sites))
    _, first_steps[doubtful] = _bearings(terrain, sites.where(doubtful))
    # Each site's leader is the highest site of its plateau so far, or -1 once that has proved to be a slope.
    leaders = np.arange(len(sites))
    while True:
        standing = np.unique(leaders[leaders >= 0])
        merged = _merged(terrain, sites[standing], doubtful[standing], first_steps[standing])
        if (merged == np.arange(len(standing))).all():
            return _central_members(terrain, sites, leaders)
        successors = np.full(len(sites), -1)
        successors[standing] = np.where(merged >= 0, standing[merged], -1)
        leaders = np.where(leaders >= 0, successors[leaders], -1)


def _merged(terrain: Terrain, sites: Sites, doubtful: Array, first_steps: Array) -> Array:
    """Each site's leader, after the doubtful ones have tried to walk to their neighbours."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    heights = sites.heights
    margins = least_difference(heights)
    starts, ends = nearest_pairs(terrain, sites, np.flatnonzero(doubtful), _NEIGHBOURS)
    uphill = heights[ends] >= heights[starts]
    starts, ends = starts[uphill], ends[uphill]
    goals = terrain.offsets_between(sites.points[starts], sites.points[ends])
    arrived = _walk(terrain, sites[starts], goals, first_steps[starts]).arrived
    starts, ends = starts[arrived], ends[arrived]

    level = heights[ends] <= heights[starts] + margins[starts]
    links = coo_array(
        (np.ones(level.sum()), (starts[level], ends[level])), shape=(len(sites), len(sites))
    )
    _, plateaus = connected_components(links, directed=False)
    order = np.argsort(-heights, kind="stable")
    tops = order[np.unique(plateaus[order], return_index=True)[1]]
    overtopped = heights[ends] > heights[tops[plateaus[starts]]]
    tops[plateaus[starts[overtopped]]] = -1
    return tops[plateaus]


def _central_members(terrain: Terrain, sites: Sites, leaders: Array) -> Array:
    """Marks, for each leader, the site that is level with it and nearest to the middle of all such."""
    members = np.flatnonzero(
        (leaders >= 0)
        & (sites.heights >= (sites.heights - least_difference(sites.heights))[leaders])
    )
    leaders = leaders[members]
    offsets = terrain.offsets_between(sites.points[leaders], sites.points[members])
    lowest = np.zeros(sites.points.value.shape)
    highest = np.zeros(sites.points.value.shape)
    np.minimum.at(lowest, leaders, offsets)
    np.maximum.at(highest, leaders, offsets)
    middles = (lowest + highest) / 2
    order = np.argsort(np.linalg.norm(offsets - middles[leaders], axis=1), kind="stable")
    central = np.zeros(len(sites), bool)
    central[members[order[np.unique(leaders[order], return_index=True)[1]]]] = True
    return central


def _bearings(terrain: Terrain, sites: Sites) -> tuple[Array, Array]:
    """The softest directions, and the shortest steps along them in which a fall could show."""
    found = softest(terrain, sites, _SPACING)
    if not terrain.smooth:
        return found.directions, np.full(len(sites), _SHORTEST_STEP)
    steps = 2 * np.sqrt(least_difference(sites.heights) / np.abs(found.curvatures))
    return found.directions, steps.clip(_SHORTEST_STEP, _LONGEST_STEP_SMOOTH)


def _walk(terrain: Terrain, sites: Sites, goals: Array, first_steps: Array) -> Walk:
    """Towards the offsets `goals` in steps that double, until the ground is lower than at the start."""
    floors = sites.heights - least_difference(sites.heights)
    longest = sites.widths * (_LONGEST_STEP_SMOOTH if terrain.smooth else _LONGEST_STEP_KINKED)
    longest = np.maximum(longest, np.linalg.norm(goals, axis=1) / _LONG_WALK)
    lengths = first_steps * sites.widths
    offsets = np.zeros(goals.shape)
    walk = Walk(np.zeros(len(sites), bool), offsets.copy(), sites.heights.copy())
    active = np.arange(len(sites))
    for _ in range(_MOST_STEPS):
        ahead = goals[active] - offsets[active]
        distances = np.linalg.norm(ahead, axis=1)
        there = distances <= lengths[active]
        walk.arrived[active[there]] = True
        active = active[~there]
        if not len(active):
            break

        steps = ahead[~there] * (lengths[active] / distances[~there])[:, None]
        offsets[active] += steps
        heights = terrain.heights(sites.points[active], offsets[active])
        fallen = heights < floors[active]
        if terrain.smooth and sites.points.d > 1 and fallen.any():
            astray = active[fallen]
            points = terrain.located(sites.points[astray], offsets[astray])
            detours, heights[fallen] = _to_the_crest(
                terrain, Sites(points, heights[fallen], sites.widths[astray]), steps[fallen]
            )
            offsets[astray] += detours

        higher = heights > walk.best_heights[active]
        walk.best_offsets[active[higher]] = offsets[active[higher]]
        walk.best_heights[active[higher]] = heights[higher]
        lengths[active] = np.minimum(2 * lengths[active], longest[active])
        active = active[heights >= floors[active]]
    return walk


def _to_the_crest(terrain: Terrain, sites: Sites, steps: Array) -> tuple[Array, Array]:
    """A straight step falls off a ridge that curves. These offsets lead back sideways, to these heights."""
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    crest = ascend(terrain, sites, _ROUNDS_TO_THE_CREST, normals=steps / lengths)
    near = np.linalg.norm(crest.offsets, axis=1) <= lengths[:, 0]
    return crest.offsets, np.where(near, crest.heights, -np.inf)
