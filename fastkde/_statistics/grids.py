"""The density on a regular grid."""

import math
from typing import Any

import numpy as np

from fastkde._inputs import labels, parsing
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._statistics.estimate import Estimate
from fastkde._util import limits
from fastkde._util.arrays import Array, memory_bytes, slices, to_host

_NODES_PER_CALL = 2**22


def grid_axes(estimate: Estimate, size: Any, extent: Any, names: labels.Names = None) -> list[Array]:
    """Each axis's nodes, on the host."""
    d = estimate.samples.d
    size = labels.per_axis(size, names, "size")
    extent = labels.per_axis(extent, names, "extent")
    sizes = [parsing.as_count(each, "size", least=2) for each in (size if np.ndim(size) else [size] * d)]
    if len(sizes) != d:
        raise ValueError(f"size: expected an integer, or one for each of the {d} axes; got {len(sizes)}.")
    needed = 8 * math.prod(sizes)
    available = memory_bytes(estimate.xp)
    if estimate.xp is np:
        available = min(available, limits.memory_limit())
    if 2 * needed > available:
        raise ValueError(
            f"size: a grid of 10^{math.log10(needed // 8):.1f} nodes does not fit in half of the "
            f"{available / 2**30:.1f} GiB of memory. Lower the size, or take a marginal of fewer axes."
        )
    ends = estimate.extent() if extent is None else _as_extent(extent, d)
    return [np.linspace(low, high, count) for (low, high), count in zip(ends, sizes, strict=True)]


def _as_extent(extent: Any, d: int) -> Array:
    ends = to_host(parsing.numeric(extent, "extent")).astype(np.float64)
    if ends.shape != (d, 2) and (d, ends.shape) != (1, (2,)):
        raise ValueError(f"extent: expected shape ({d}, 2), a (low, high) for each axis; got {ends.shape}.")
    ends = ends.reshape(d, 2)
    if not (np.isfinite(ends).all() and (ends[:, 0] < ends[:, 1]).all()):
        raise ValueError(f"extent: each axis needs finite ends with low < high; got {ends.tolist()}.")
    return ends


def grid_density(estimate: Estimate, axes: list[Array], log_volume: float = 0.0, n: int | None = None) -> Array:
    """The density at every node, times `exp(log_volume)`, where the samples live.

    `n` counts the samples, if these are only a part of them.
    """
    xp, log_atol = estimate.xp, _log_atol(estimate, n or len(estimate.samples))

    def at(nodes: Array) -> Array:
        job = estimate.density_job(Coordinates(nodes.reshape(-1, len(axes))))
        return estimate.evaluate(job.with_atol(max(job.log_atol, log_atol))).value(log_volume, overwrite=True)

    engine, log_factor = estimate.summation()
    tolerances = estimate.rtol, math.exp(log_atol - log_factor)
    if estimate.domain is None and estimate.rtol and (found := engine.gridded(axes, *tolerances)):
        density = LogSum.plain(found[0], log_factor).value(log_volume, overwrite=True)
        if len(found[1]):
            doubtful = np.unravel_index(found[1], density.shape)
            density[doubtful] = at(np.column_stack([axis[index] for axis, index in zip(axes, doubtful, strict=True)]))
        return density
    density = xp.empty([len(axis) for axis in axes])
    for block in _blocks(density.shape):
        nodes = xp.empty((*density[block].shape, len(axes)))
        for k, (axis, part) in enumerate(zip(axes, block, strict=True)):
            nodes[..., k] = xp.asarray(axis[part]).reshape(-1, *[1] * (len(axes) - 1 - k))
        density[block] = at(nodes).reshape(nodes.shape[:-1])
    return density


def _log_atol(estimate: Estimate, n: int) -> float:
    """An error of rtol times one average sample's peak is invisible in a picture or an integral."""
    if not (estimate.rtol and isinstance(estimate.spec, KernelSpec)):
        return -math.inf
    widest = 1.0 if estimate.local_scales is None else float(estimate.local_scales.max())
    log_peak = estimate.spec.log_normaliser - estimate.bandwidth.log_volume - estimate.samples.d * math.log(widest)
    return log_peak + math.log(estimate.rtol / n)


def _blocks(shape: tuple[int, ...]) -> list[tuple[slice, ...]]:
    """Boxes of nearly equal size that tile the grid, so that its nodes need never all be listed at once."""
    rest = math.prod(shape[1:])
    parts = min(math.ceil(shape[0] * rest / _NODES_PER_CALL), shape[0])
    later = _blocks(shape[1:]) if len(shape) > 1 else [()]
    return [(first, *others) for first in slices(shape[0], math.ceil(shape[0] / parts)) for others in later]
