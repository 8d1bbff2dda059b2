"""`KDE.logpdf`, where the points or the estimate's own arguments track gradients."""

from typing import Any

import numpy as np
import torch

from fastkde._api import autograd, layouts
from fastkde._api.tracking import Tracked
from fastkde._inputs import frameworks, parsing
from fastkde._statistics.autodiff import fitted
from fastkde._statistics.autodiff.passes import Arguments, Passes
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Computing, on_device


def logpdf(
    estimate: Estimate, samples: parsing.ParsedArray, tracked: Tracked | None, points: Any
) -> torch.Tensor:
    d = estimate.samples.d
    residual = None
    if not (frameworks.is_tensor(points) and points.is_floating_point()):
        array = frameworks.imported(points, "points")
        with Computing(array):
            numbers, residual = layouts.of_parsed(parsing.as_points(array, samples))
        points = as_tensor(numbers).to(_device(points, tracked))
    shape = parsing.shape_of_values(tuple(points.shape), d)
    if shape is None:
        raise parsing.shape_mismatch("points", tuple(points.shape), d)

    given = Arguments()
    passes: Passes = fitted.FittedPasses(estimate)
    if tracked is not None and tracked.is_recording:
        given, ndim = _parameters(estimate, tracked.tensors)
        residual = None if residual is None else residual.reshape(-1, d)
        passes = fitted.gaussian_passes(estimate, ndim, residual)
    is_single = samples.dtype == np.float32 and autograd.is_single(points)
    on_arrays = autograd.OnArrays(passes, torch.float32 if is_single else torch.float64)
    logs = autograd.log_densities(on_arrays, given._replace(points=points.reshape(-1, d)))
    return logs.reshape(shape)


def as_tensor(array: Array) -> torch.Tensor:
    """On the array's device. It is a copy, as PyTorch takes no array that is read-only."""
    if array.dtype.kind == "f" and array.dtype != np.float32:
        array = array.astype(np.float64)
    if on_device(array):
        return torch.utils.dlpack.from_dlpack(array.copy())
    return torch.from_numpy(np.array(array, order="C"))


def _device(points: Any, tracked: Tracked | None) -> torch.device:
    """That of the result, unless it has no float64."""
    candidates = [points] if tracked is None else [points, *tracked.tensors]
    device = next(each.device for each in candidates if frameworks.is_tensor(each))
    return device if frameworks.holds_float64(device) else torch.device("cpu")


def _parameters(estimate: Estimate, tracked: Arguments) -> tuple[Arguments, int]:
    """The estimate's, in terms of those that are tracked; and the bandwidth's number of axes."""
    _, data, bandwidth, weights = tracked
    ndim = fitted.bandwidth_ndim(estimate)
    if data is not None:
        data = data.reshape(-1, estimate.samples.d)
    if bandwidth is not None:
        ndim = bandwidth.ndim
        if estimate.adjust != 1:
            bandwidth = _widened(bandwidth) * estimate.adjust ** max(ndim, 1)
        bandwidth = bandwidth if ndim == 2 else bandwidth.reshape(1, -1)
    if weights is not None:
        if estimate.counts is not None:
            weights = _widened(weights)
            weights = weights * as_tensor(estimate.counts).to(weights.device)
        weights = weights[:, None]

    found = Arguments(data=data, bandwidth=bandwidth, weights=weights)
    pairs = zip(found, fitted.arguments_of(estimate), strict=True)
    given = [as_tensor(array) if own is None and array is not None else own for own, array in pairs]
    return Arguments(*given), ndim


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return (tensor if frameworks.holds_float64(tensor.device) else tensor.cpu()).double()
