"""The density on a regular grid."""

import math
from typing import Any

import numpy as np

from fastkde._inputs import labels, parsing
from fastkde._model.jobs import GridJob
from fastkde._model.kernels import KernelSpec
from fastkde._statistics.bulk import default_extent
from fastkde._statistics.estimate import Estimate
from fastkde._util import limits
from fastkde._util.arrays import Array, Namespace, memory_bytes, to_host

_BYTES_PER_NODE = np.dtype(np.float64).itemsize
_GIB = 2**30


def grid_axes(
    estimate: Estimate, size: Any, extent: Any, names: labels.Names = None
) -> list[Array]:
    """Each axis's nodes, on the host, from the arguments of `KDE.grid`."""
    d = estimate.samples.d
    size = labels.per_axis(size, names, "size")
    extent = labels.per_axis(extent, names, "extent")
    sizes = _as_sizes(size, d)
    _check_fits(math.prod(sizes), estimate.xp)
    box = default_extent(estimate, sizes) if extent is None else _as_extent(extent, d)
    _check_in_range(box)
    return [
        np.linspace(lower, upper, count) for (lower, upper), count in zip(box, sizes, strict=True)
    ]


def _as_sizes(size: Any, d: int) -> list[int]:
    given = size if np.ndim(size) else [size] * d
    sizes = [parsing.as_count(each, "size", least=2) for each in given]
    if len(sizes) != d:
        raise ValueError(
            f"size: expected an integer, or one for each of the {d} axes; got {len(sizes)}."
        )
    return sizes


def _check_fits(nodes: int, xp: Namespace) -> None:
    available = memory_bytes(xp)
    if xp is np:
        available = min(available, limits.memory_limit())
    if _BYTES_PER_NODE * nodes > available / 2:
        raise ValueError(
            f"size: a grid of 10^{math.log10(nodes):.1f} nodes does not fit in half of the "
            f"{available / _GIB:.1f} GiB of memory. Lower the size, or take a marginal of fewer "
            "axes."
        )


def _as_extent(extent: Any, d: int) -> Array:
    box = to_host(parsing.numeric(extent, "extent")).astype(np.float64)
    is_bare_pair = d == 1 and box.shape == (2,)
    if box.shape != (d, 2) and not is_bare_pair:
        raise ValueError(
            f"extent: expected shape ({d}, 2), a (low, high) for each axis; got {box.shape}."
        )
    box = box.reshape(d, 2)
    if not (np.isfinite(box).all() and (box[:, 0] < box[:, 1]).all()):
        raise ValueError(
            f"extent: each axis needs finite ends with low < high; got {box.tolist()}."
        )
    return box


def _check_in_range(box: Array) -> None:
    """An end or a length that overflows would make the nodes NaN."""
    for axis, (lower, upper) in enumerate(box.tolist()):
        if not math.isfinite(upper - lower):
            raise ValueError(
                f"extent: axis {axis} would run from {lower:.3g} to {upper:.3g}, which is further "
                "than float64 can measure. Pass a narrower extent, or change the data's units."
            )


def grid_density(
    estimate: Estimate, axes: list[Array], log_volume: float = 0.0, n: int | None = None
) -> Array:
    """The density at every node, times `exp(log_volume)`, in the samples' memory.

    `n` counts the samples, if these are only a part of them.
    """
    job = GridJob(
        axes=axes,
        rtol=estimate.rtol,
        log_atol=_log_atol(estimate, n),
        xp=estimate.xp,
        log_unit=-log_volume,
    )
    if estimate.boundary.leaves_sum_alone:
        sums = estimate.scaled_sum().solve(job)
    else:
        sums = job.assembled(estimate.evaluate(job.nodes_in(block)) for block in job.blocks())
    return sums.value(log_volume, overwrite=True).reshape(job.shape)


def _log_atol(estimate: Estimate, n: int | None) -> float:
    """An error of rtol times one average sample's peak is invisible in a picture or an integral."""
    if not (estimate.rtol and isinstance(estimate.spec, KernelSpec)):
        return estimate.log_atol
    scaled_sum = estimate.scaled_sum()
    log_peak = scaled_sum.log_factor + scaled_sum.solver.kernel_sum.log_average_peak(n)
    # The promise is for the estimate's own kernel, which may be wider than the one that is summed.
    log_peak += estimate.summed_bandwidth.log_volume - estimate.bandwidth.log_volume
    return max(estimate.log_atol, log_peak + math.log(estimate.rtol))
