"""The density on a regular grid."""

import math
from typing import Any

import numpy as np

from fastkde._inputs import labels, parsing
from fastkde._model.jobs import GridJob
from fastkde._model.kernels import KernelSpec
from fastkde._statistics.estimate import Estimate
from fastkde._util import limits
from fastkde._util.arrays import Array, memory_bytes, to_host


def grid_axes(
    estimate: Estimate, size: Any, extent: Any, names: labels.Names = None
) -> list[Array]:
    """Each axis's nodes, on the host."""
    d = estimate.samples.d
    size = labels.per_axis(size, names, "size")
    extent = labels.per_axis(extent, names, "extent")
    sizes = [
        parsing.as_count(each, "size", least=2) for each in (size if np.ndim(size) else [size] * d)
    ]
    if len(sizes) != d:
        raise ValueError(
            f"size: expected an integer, or one for each of the {d} axes; got {len(sizes)}."
        )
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
        raise ValueError(
            f"extent: expected shape ({d}, 2), a (low, high) for each axis; got {ends.shape}."
        )
    ends = ends.reshape(d, 2)
    if not (np.isfinite(ends).all() and (ends[:, 0] < ends[:, 1]).all()):
        raise ValueError(
            f"extent: each axis needs finite ends with low < high; got {ends.tolist()}."
        )
    return ends


def grid_density(
    estimate: Estimate, axes: list[Array], log_volume: float = 0.0, n: int | None = None
) -> Array:
    """The density at every node, times `exp(log_volume)`, where the samples live.

    `n` counts the samples, if these are only a part of them.
    """
    job = GridJob(axes, estimate.rtol, _log_atol(estimate, n), estimate.xp, log_unit=-log_volume)
    if estimate.domain is None:
        sums = estimate.scaled_sum().solve(job)
    else:
        sums = job.assembled(estimate.evaluate(job.nodes_in(block)) for block in job.blocks())
    return sums.value(log_volume, overwrite=True).reshape(job.shape)


def _log_atol(estimate: Estimate, n: int | None) -> float:
    """An error of rtol times one average sample's peak is invisible in a picture or an integral."""
    asked = math.log(estimate.atol) if estimate.atol else -math.inf
    if not (estimate.rtol and isinstance(estimate.spec, KernelSpec)):
        return asked
    density = estimate.scaled_sum()
    log_peak = density.log_factor + density.solver.kernel_sum.log_average_peak(n)
    if estimate.domain is not None:  # a kernel may be wider than the one that is summed
        log_peak += estimate.summed_bandwidth.log_volume - estimate.bandwidth.log_volume
    return max(asked, log_peak + math.log(estimate.rtol))
