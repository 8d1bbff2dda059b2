"""A Gaussian kernel density estimate that PyTorch can differentiate."""

from typing import Any

import numpy as np
import torch

from fastkde import foreign, inputs
from fastkde.arrays import Computing
from fastkde.autograd import log_density
from fastkde.bandwidth import Bandwidth, as_bandwidth
from fastkde.distribution.estimate import Estimate
from fastkde.kernels import Kernel
from fastkde.rows import Rows
from fastkde.summation.engine import Settings

__all__ = ["logpdf"]

_EXACT_PAIRS = 10**6  # small jobs sum every pair, so that finite differences see a smooth function


def logpdf(points: Any, data: Any, bandwidth: Any, weights: Any = None) -> torch.Tensor:
    """The log-density, once differentiable in all four arguments, in O(n + m) memory.

    Args:
        points: (..., d), or (m,) in one dimension.
        data: (n, d), or (n,).
        bandwidth: h, (d,) per-axis h, or the (d, d) matrix H, of which the symmetric part is used.
        weights: (n,) non-negative importance weights.

    The result is on the device of `points`, and is float32 only if the points and the data both are.
    """
    points, data = (_as_tensor(value, name) for value, name in ((points, "points"), (data, "data")))
    width = _as_tensor(bandwidth, "bandwidth").to(data.device, torch.float64)
    width = (width + width.mT) / 2 if width.ndim == 2 and width.shape[0] == width.shape[1] else width
    with Computing(foreign.imported(data.detach())):
        table = inputs.as_samples(data.detach())
        shape, d = inputs.as_points(points.detach(), table).shape, table.rows.d
        checked_weights = inputs.as_weights(weights.detach() if foreign.is_tensor(weights) else weights, table)
        as_bandwidth(width.detach(), d)
        middle = torch.as_tensor(table.rows.middle, device=data.device)

    # PyTorch differentiates the whitening, so the kernel sums only ever see H = I.
    offsets = [part.to(data.device, torch.float64).reshape(-1, d) - middle for part in (points, data)]
    if width.ndim == 2:
        root = torch.linalg.cholesky(width)
        queries, samples = (torch.linalg.solve_triangular(root.mT, part, upper=True, left=False) for part in offsets)
        log_volume = root.diagonal().log().sum()
    else:
        (queries, samples), log_volume = (part / width for part in offsets), width.expand(d).log().sum()

    single = points.dtype == data.dtype == torch.float32
    rtol = 0.0 if len(queries) * len(samples) <= _EXACT_PAIRS else 1e-5 if single else 1e-6
    rows = Rows(foreign.imported(samples.detach().contiguous()))
    estimate = Estimate(rows, checked_weights, Bandwidth(np.ones(d)), Kernel("gaussian"), rtol, 0.0, Settings())
    weights = None if weights is None else _as_tensor(weights, "weights").to(data.device, torch.float64)
    logs: torch.Tensor = log_density(queries, samples, weights, estimate) - log_volume
    return logs.reshape(shape).to(points.device, torch.float32 if single else torch.float64)


def _as_tensor(value: Any, argument: str) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    array = inputs.numeric(value, argument)
    return torch.utils.dlpack.from_dlpack(array.copy())
