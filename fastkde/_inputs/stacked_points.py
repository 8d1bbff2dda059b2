"""The points of a batch: one table for all the groups, or one for each."""

from typing import Any

import numpy as np

from fastkde._inputs import frames, nesting, parsing
from fastkde._inputs.stacks import as_array
from fastkde._util.arrays import on_device


def as_stacked_points(points: Any, samples: parsing.ParsedArray, count: int) -> parsing.ParsedArray:
    """Their `shape` is (count, m) if each of so many groups has its own, and otherwise shorter."""
    d = samples.coordinates.d
    if d == 1 and _has_a_row_for_each(points, count):
        points = as_array(points)[..., None]
    parsed = parsing.as_points(points, samples)
    if len(parsed.shape) > 1 and parsed.shape[:-1] != (count,):
        raise ValueError(
            f"points: expected shape (m, {d}) for all the groups, or ({count}, m, {d}) for each of "
            f"them; got {(*parsed.shape, d)}."
        )
    return parsed


def _has_a_row_for_each(points: Any, count: int) -> bool:
    """Whether they are (count, m) plain values. One column is m points for all the groups."""
    if isinstance(points, nesting.LISTS) and points and not frames.holds_labels(points):
        shape = (len(points), *np.shape(points[0]))
    elif isinstance(points, np.ndarray) or on_device(points):
        shape = np.shape(points)
    else:
        return False
    return len(shape) == 2 and shape[0] == count and shape[1] != 1
