"""A Gaussian kernel density estimate that PyTorch can differentiate."""

from typing import Any

import numpy as np
import torch

from fastkde._api import autograd
from fastkde._engine import warn_of_fallback
from fastkde._inputs import frameworks, labels, parsing
from fastkde._inputs.bandwidths import as_bandwidth
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.kernels import Kernel
from fastkde._model.settings import BackendName, Settings
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Computing, to_host

__all__ = ["logpdf"]

_EXACT_PAIRS = 10**6  # small jobs sum every pair, so that finite differences see a smooth function
_SINGLE_RTOL = 1e-5
_DOUBLE_RTOL = 1e-6


@frameworks.eager
def logpdf(
    points: Any,
    data: Any,
    bandwidth: Any,
    weights: Any = None,
    *,
    rtol: float | None = None,
    backend: BackendName = "auto",
) -> torch.Tensor:
    """The log-density, once differentiable in the first four arguments, in O(n + m) memory.

    Args:
        points: (..., d), or (m,) in one dimension.
        data: (n, d), or (n,).
        bandwidth: h, (d,) per-axis h, or the (d, d) matrix H, of which the symmetric part is used.
        weights: (n,) non-negative importance weights.
        rtol: As for `KDE`, in both passes. By default 0 up to a million pairs, then 1e-6, or 1e-5 in float32.
        backend: As for `KDE`.

    Returns:
        One value for each point, on the device of `points`; float32 only if the points and the data both are.

    Raises:
        ValueError: For what `KDE` refuses, and for a list of tensors that track gradients.
        RuntimeError: For forward mode, or when a gradient is differentiated again.
    """
    settings = Settings(backend)
    warn_of_fallback(settings)
    values = frameworks.imported(_detached(data), "data")
    with Computing(values):
        samples = parsing.as_samples(values)
        queries = autograd.as_points(points, samples)
        checked_weights = parsing.as_weights(_detached(weights), samples)
        matrix = _symmetric_bandwidth(_detached(bandwidth), samples)
    if rtol is None:
        rtol = _default_rtol(queries, samples)
    rtol, atol = parsing.as_tolerances(rtol, 0.0, samples.dtype)
    estimate = Estimate(
        samples.coordinates, checked_weights, matrix, Kernel("gaussian"), rtol, atol, settings
    )
    return autograd.log_density(estimate, queries, data, weights, bandwidth)


def _detached(value: Any) -> Any:
    return value.detach() if frameworks.is_tensor(value) else value


def _symmetric_bandwidth(bandwidth: Any, samples: parsing.ParsedArray) -> BandwidthMatrix:
    d = samples.coordinates.d
    ordered = labels.matrix_or_per_axis(bandwidth, samples.names, "bandwidth")
    numbers = to_host(parsing.numeric(ordered, "bandwidth")).astype(np.float64)
    if numbers.shape == (d, d):
        numbers = numbers / 2 + numbers.T / 2
    return as_bandwidth(numbers, d)


def _default_rtol(points: autograd.Points, samples: parsing.ParsedArray) -> float:
    if len(points.high) * len(samples.coordinates) <= _EXACT_PAIRS:
        return 0.0
    return _SINGLE_RTOL if points.single else _DOUBLE_RTOL
