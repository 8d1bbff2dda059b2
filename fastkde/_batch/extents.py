"""The axes of a grid that all of a batch's groups share."""

import math
from typing import Any

import numpy as np

from fastkde._batch.stack import Stack
from fastkde._inputs.labels import Names
from fastkde._statistics import grids
from fastkde._statistics.bulk import default_extent
from fastkde._statistics.estimate import Estimate
from fastkde._util import limits
from fastkde._util.arrays import Array, Namespace, memory_bytes, to_host


def shared_axes(
    members: Stack | list[Estimate], size: Any, extent: Any, names: Names
) -> list[Array]:
    """Each axis's nodes. By default they span the grids that the groups would have alone."""
    first = members[0]
    axes = grids.grid_axes(first, size, extent, names)
    sizes = [len(nodes) for nodes in axes]
    _check_fits(len(members), math.prod(sizes), first.xp)
    if extent is not None:
        return axes

    box = _union(members, sizes)
    axes = grids.grid_axes(first, sizes, box)
    if first.log_axes is not None:
        for axis in first.log_axes.axes:
            low, high = box[axis].clip(np.finfo(np.float64).tiny)
            axes[axis] = np.geomspace(low, high, sizes[axis])
    return axes


def _union(members: Stack | list[Estimate], sizes: list[int]) -> Array:
    """The (d, 2) box around the groups' own. Only a group that could widen it is looked at."""
    lows, highs = _outer_ends(members)
    box = _own_box(members[0], sizes)
    is_unseen = np.arange(len(members)) > 0
    for axis in range(len(box)):
        for side, sign, ends in ((0, -1, lows), (1, 1, highs)):
            reaches = sign * ends[axis]
            for group in np.argsort(-reaches):
                if reaches[group] <= sign * box[axis, side]:
                    break
                if is_unseen[group]:
                    is_unseen[group] = False
                    own = _own_box(members[int(group)], sizes)
                    box[:, 0] = np.minimum(box[:, 0], own[:, 0])
                    box[:, 1] = np.maximum(box[:, 1], own[:, 1])
    return box


def _outer_ends(members: Stack | list[Estimate]) -> tuple[Array, Array]:
    """The (d, B) lower and upper corners of boxes that hold the groups' own."""
    if not (isinstance(members, Stack) and members.has_frames):
        far = np.full((members[0].samples.d, len(members)), np.inf)
        return -far, far
    pooled = members.pooled
    frames = members.frames
    reaches = np.where(frames.is_accurate, pooled.spec.radius * frames.spans, np.inf)
    rows = to_host(pooled.samples.rounded)
    lows = members.groups.reduced(np.minimum, rows).T - reaches
    highs = members.groups.reduced(np.maximum, rows).T + reaches
    if pooled.domain is not None:
        least, greatest = pooled.domain.inner_ends
        lows[pooled.domain.closed] = -np.inf  # a grid runs from one bound to the other
        highs[pooled.domain.closed] = np.inf
        lows = np.maximum(lows, least[:, None])
        highs = np.minimum(highs, greatest[:, None])
    if pooled.log_axes is None:
        return lows, highs
    return pooled.log_axes.in_data_units(lows.T).T, pooled.log_axes.in_data_units(highs.T).T


def _own_box(member: Estimate, sizes: list[int]) -> Array:
    """(d, 2), in the data's units."""
    box = default_extent(member, sizes)
    return box if member.log_axes is None else member.log_axes.in_data_units(box.T).T


def _check_fits(count: int, nodes: int, xp: Namespace) -> None:
    available = min(memory_bytes(xp), limits.memory_limit() if xp is np else math.inf)
    if count * nodes * np.dtype(np.float64).itemsize > available / 2:
        raise ValueError(
            f"size: {count} grids of {nodes} nodes do not fit in half of the memory. "
            "Lower the size, or take fewer groups at a time."
        )
