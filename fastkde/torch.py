"""A Gaussian kernel density estimate that PyTorch can differentiate."""

from __future__ import annotations  # so that help() shows the types by their names

from typing import Any

import numpy as np
import torch

from fastkde._api import autograd
from fastkde._api.fitting import as_settings
from fastkde._api.hints import ArrayLike
from fastkde._inputs import frameworks, parsing
from fastkde._inputs.bandwidths import as_bandwidth, bandwidth_numbers
from fastkde._margins.api import default_rtol
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.kernels import Kernel
from fastkde._model.settings import BackendName
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Computing

__all__ = ["logpdf"]


@frameworks.eager
def logpdf(
    points: ArrayLike,
    data: ArrayLike,
    bandwidth: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    rtol: float | None = None,
    backend: BackendName = "auto",
) -> torch.Tensor:
    """The log-density, once differentiable in the first four arguments, in O(n + m) memory.

    Args:
        points: Shape (..., d), or (m,) in one dimension.
        data: (n, d) samples, or (n,) in one dimension.
        bandwidth: A length h; (d,) lengths, one for each axis; or the (d, d) matrix H, of which
            the symmetric part is used.
        weights: (n,) non-negative importance weights.
        rtol: The relative tolerance of the sums in both passes. By default 0, which sums every
            pair, up to a million pairs; then 1e-6, or 1e-5 in float32.
        backend: "numpy" (the reference), "numba", "cupy", or "auto" to choose for each sum.

    Returns:
        Shape (...), on the device of `points`. It is float32 only if the points and the data are.

    Raises:
        TypeError: If an argument is not real numbers, as a rule's name is not.
        ValueError: For what `fastkde.KDE` refuses, apart from tensors that track gradients; for
            a list of such tensors; or under `vmap` over anything but the points.
        RuntimeError: For forward mode, or when a gradient is differentiated again.

    >>> h = torch.tensor(0.5, requires_grad=True)
    >>> logpdf(torch.tensor([1.0]), torch.tensor([0.0]), h).sum().backward()
    >>> h.grad
    tensor(6.)
    """
    settings = as_settings(backend)
    imported = frameworks.imported(_detached(data), "data")
    with Computing(imported):
        samples = parsing.as_samples(imported)
        parsed_points = autograd.as_points(points, samples)
        parsed_weights = parsing.as_weights(_detached(weights), samples)
        matrix = _symmetric_bandwidth(_detached(bandwidth), samples)
    if rtol is None:
        pairs = len(parsed_points.value) * len(samples.coordinates)
        rtol = default_rtol(parsed_points.result_dtype, pairs_to_differentiate=pairs)
    rtol, atol = parsing.as_tolerances(rtol, 0.0, samples.dtype)
    estimate = Estimate(
        samples=samples.coordinates,
        weights=parsed_weights,
        bandwidth=matrix,
        kernel=Kernel("gaussian"),
        rtol=rtol,
        atol=atol,
        settings=settings,
    )
    return autograd.log_density(estimate, parsed_points, data, weights, bandwidth)


def _detached(value: Any) -> Any:
    return value.detach() if frameworks.is_tensor(value) else value


def _symmetric_bandwidth(bandwidth: Any, samples: parsing.ParsedArray) -> BandwidthMatrix:
    d = samples.coordinates.d
    numbers = bandwidth_numbers(bandwidth, samples.names).astype(np.float64)
    if numbers.shape == (d, d):
        numbers = numbers / 2 + numbers.T / 2
    return as_bandwidth(numbers, d)
