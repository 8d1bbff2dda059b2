"""The axes of a grid that all of a batch's groups share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastkde._inputs.labels import Names
from fastkde._statistics import grids
from fastkde._statistics.bulk import default_extent
from fastkde._statistics.estimate import Estimate
from fastkde._util import limits
from fastkde._util.arrays import Array, Namespace, memory_bytes


def shared_axes(members: Sequence[Estimate], size: Any, extent: Any, names: Names) -> list[Array]:
    """Each axis's nodes. By default they span the grids that the groups would have alone."""
    first = members[0]
    axes = grids.grid_axes(first, size, extent, names)
    sizes = [len(nodes) for nodes in axes]
    _check_fits(len(members), math.prod(sizes), first.xp)
    if extent is not None:
        return axes

    boxes = np.array([_own_box(member, sizes) for member in members])
    box = np.column_stack([boxes[:, :, 0].min(axis=0), boxes[:, :, 1].max(axis=0)])
    axes = grids.grid_axes(first, sizes, box)
    if first.log_axes is not None:
        for axis in first.log_axes.axes:
            axes[axis] = np.geomspace(*box[axis].clip(np.finfo(np.float64).tiny), sizes[axis])
    return axes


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
