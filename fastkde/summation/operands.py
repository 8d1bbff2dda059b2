"""Turns samples and points into what an inner loop reads."""

import functools
import math
from typing import Any

import numpy as np

from fastkde.arrays import Array, namespace, on_device
from fastkde.backends.protocol import Loop, Sources, Targets
from fastkde.kernels import Profile, Shape
from fastkde.logsum import LogSum
from fastkde.mixture import FARTHEST, Mixture, Query
from fastkde.rows import Rows
from fastkde.summation.rounding import LOG_LIGHTEST, SKIPPING


def length_unit(profile: Profile) -> float:
    """What whitened coordinates are multiplied by, so that an envelope that decays becomes 2^-v."""
    return 1.0 if profile.compact else (profile.rate / math.log(2)) ** (0.5 if profile.squared else 1.0)


def farthest(unit: float, dtype: np.dtype[Any]) -> float:
    """Where a loop's coordinates are cut off, so that their squares stay finite."""
    return 1e15 if dtype == np.float32 else FARTHEST * abs(unit)


def narrowed(columns: Array, unit: float, dtype: np.dtype[Any]) -> Array:
    """(d, n) whitened columns as (n, d) rows of a loop's units and dtype."""
    xp = namespace(columns)
    columns = columns * unit
    if dtype == np.float32:
        columns = columns.clip(-farthest(unit, dtype), farthest(unit, dtype)).astype(dtype)
    # NumPy's transposing copy is slow where rows are short.
    short = 1 < len(columns) <= 4 and not on_device(columns)
    return xp.stack(list(columns), axis=1) if short else xp.ascontiguousarray(columns.T)


def raw_coordinates(rows: Rows, loop: Loop) -> Array:
    if not loop.split:
        return rows.high
    xp = namespace(rows.high)
    return xp.hstack([rows.high, xp.zeros_like(rows.high) if rows.low is None else rows.low])


def squared_norms(coordinates: Array) -> Array:
    """What a dot product lacks of the exponent, from the coordinates as they were rounded."""
    return namespace(coordinates).einsum("ij,ij->i", coordinates, coordinates, dtype=np.float64)


def sources(mixture: Mixture[Shape], loop: Loop, coordinates: Array) -> Sources:
    """`coordinates` are the mixture's, raw or narrowed."""
    xp, profile, unit = namespace(coordinates), loop.shape.profile, length_unit(loop.shape.profile)
    if mixture.log_weights is None:
        weights = xp.full(1, float(profile.compact))
    elif profile.compact:
        weights = xp.where(mixture.log_weights >= LOG_LIGHTEST, mixture.weights, 0.0)  # the runner adds the others
    else:
        weights = mixture.log_weights / math.log(2)
    if loop.expanded:
        weights = weights - squared_norms(coordinates)
    narrowing = xp.ones(1) if mixture.factors is None else 1 / mixture.factors
    matrix = mixture.bandwidth.whitening * unit if loop.raw else np.zeros((loop.d, 1))
    polynomials = loop.polynomials / (unit ** (2 if profile.squared else 1)) ** np.arange(loop.polynomials.shape[1])
    moments = loop.expansion.moments if loop.expansion else np.empty((0, 1), np.int32)
    real = functools.partial(xp.asarray, dtype=loop.dtype, order="C")
    return Sources(
        loop, coordinates, real(weights), real(narrowing), real(matrix), real(polynomials), xp.asarray(moments)
    )


def targets(query: Query, columns: Array, loop: Loop, pruned: bool) -> Targets:
    """`columns` are the points, whitened."""
    xp, unit = namespace(query.points.high), length_unit(loop.shape.profile)
    if not loop.raw:
        points = narrowed(columns, -2 * unit if loop.expanded else unit, loop.dtype)
    elif pruned:
        points = xp.hstack([raw_coordinates(query.points, loop), narrowed(columns, unit, loop.dtype)])
    else:
        points = raw_coordinates(query.points, loop)
    log2_atol = xp.empty(len(query) if pruned else 0, loop.dtype)
    if pruned:
        log2_atol[:] = (query.log_atol + math.log(SKIPPING)) / math.log(2)
    return Targets(points, xp.empty(0, np.int64) if query.excluded is None else query.excluded, log2_atol)


def finished(sums: LogSum, loop: Loop, points: Targets) -> LogSum:
    """The sums that were asked for, from those that a loop gives."""
    if loop.expanded:
        return sums.times_exp(-math.log(2) / 4 * squared_norms(points.coordinates))
    if loop.expansion is None:
        return sums
    xp, unit = namespace(sums.total), length_unit(loop.shape.profile)
    sums = sums if sums.scale.shape[1] == 1 else sums.on_row_scales()
    totals = sums.total @ xp.asarray(loop.expansion.mixing / unit ** loop.expansion.degrees[:, None])
    return LogSum(xp.repeat(sums.scale[:, :1], totals.shape[1], axis=1), totals)
