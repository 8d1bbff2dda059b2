"""The log-density as a PyTorch operation. Both passes are kernel sums, so memory stays O(n + m).

First derivatives in reverse mode are served. Every other kind raises, as PyTorch takes a missing one for zero.
"""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch

from fastkde._inputs import frameworks, parsing
from fastkde._model.coordinates import Coordinates
from fastkde._statistics import vjp
from fastkde._statistics.derivatives import log_slope
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Computing, to_device

_NO_SECOND_DERIVATIVES = (
    "fastkde's logpdf has no second derivatives in PyTorch. Detach its gradient before differentiating again, "
    "or use KDE.hessian and KDE.log_gradient."
)
_NO_FORWARD_MODE = (
    "fastkde's logpdf has no forward-mode gradient (jvp, jacfwd) and no second derivatives (hessian). "
    "Use backward, grad or jacrev."
)


@dataclass(frozen=True)
class _Job:
    """What the operation needs besides its tensors."""

    estimate: Estimate
    points_low: Array | None
    needs_slopes: bool
    bandwidth_ndim: int | None  # None if the bandwidth needs no gradient

    def rows(self, points: torch.Tensor) -> Coordinates:
        return Coordinates(frameworks.imported(points.detach().contiguous()), self.points_low)


class _LogDensity(torch.autograd.Function):
    """`estimate.logpdf` and its slopes at (m, d) float64 points.

    `samples`, `weights` and `bandwidth` only receive gradients; their values are the estimate's, which is then
    Gaussian. The slopes are an output, so that differentiating a gradient leads back here and is refused.
    """

    @staticmethod
    def forward(
        points: torch.Tensor, samples: Any, weights: Any, bandwidth: Any, job: _Job
    ) -> tuple[Any, Any]:
        rows = job.rows(points)
        with Computing(rows.value, job.estimate.samples.value):
            if job.needs_slopes:
                logs, slopes = log_slope(job.estimate, rows, "a differentiable logpdf")
            else:
                logs = job.estimate.logpdf(rows)
                slopes = np.empty((len(rows), 0))
            return frameworks.to_torch(points.device, logs), frameworks.to_torch(
                points.device, slopes
            )

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        points, *_, ctx.job = inputs
        ctx.save_for_backward(points, *output)
        ctx.set_materialize_grads(False)

    @staticmethod
    @frameworks.eager
    def backward(
        ctx: Any, by_logs: torch.Tensor | None, by_slopes: torch.Tensor | None
    ) -> tuple[Any, ...]:
        if by_slopes is not None:
            raise RuntimeError(_NO_SECOND_DERIVATIVES)
        points, logs, slopes = ctx.saved_tensors
        wants_points, *wants_parameters, _ = ctx.needs_input_grad
        by_points = None
        by_parameters = [None] * len(wants_parameters)
        if by_logs is not None and wants_points:
            # A point that the loss ignores passes no NaN on.
            ignored = (by_logs[:, None] == 0) & ~slopes.isfinite()
            by_points = by_logs[:, None] * torch.where(ignored, 0.0, slopes)
        if by_logs is not None and any(wants_parameters):
            found = _ParameterGradients.apply(by_logs, points, logs, slopes, ctx.job)  # type: ignore[no-untyped-call]
            by_parameters = [
                each if wanted else None
                for each, wanted in zip(found, wants_parameters, strict=True)
            ]
        return by_points, *by_parameters, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError(_NO_FORWARD_MODE)

    @staticmethod
    def vmap(info: Any, in_dims: Any, points: torch.Tensor, *others: Any) -> tuple[Any, Any]:
        """Only the points can be batched, as making the estimate refuses the rest."""
        points = points.movedim(in_dims[0], 0)
        outputs = _LogDensity.apply(points.flatten(0, 1), *others)  # type: ignore[no-untyped-call]
        return tuple(output.unflatten(0, points.shape[:2]) for output in outputs), (0, 0)


class _ParameterGradients(torch.autograd.Function):
    """The gradients by the samples, the weights and the bandwidth. `logs` ties them to all that they depend on."""

    @staticmethod
    def forward(
        by_logs: Any, points: Any, logs: Any, slopes: Any, job: _Job
    ) -> tuple[torch.Tensor, ...]:
        xp = job.estimate.xp

        def values(tensor: torch.Tensor) -> Array:
            return to_device(frameworks.imported(tensor.detach()), xp)

        with Computing(job.estimate.samples.value):
            loss = vjp.Loss(
                points=job.rows(points).to_device(xp),
                logs=values(logs),
                slopes=None if job.bandwidth_ndim is None else values(slopes),
                by_logs=values(by_logs),
            )
            found = vjp.gradients(job.estimate, loss, job.bandwidth_ndim)
            by_bandwidth = np.empty(0) if found.by_bandwidth is None else found.by_bandwidth
            arrays = (found.by_samples, found.by_weights, by_bandwidth)
            return tuple(frameworks.to_torch(points.device, array) for array in arrays)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Nothing is kept, as there is no backward pass."""

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> NoReturn:
        raise RuntimeError(_NO_SECOND_DERIVATIVES)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError(_NO_FORWARD_MODE)

    @staticmethod
    def vmap(info: Any, in_dims: Any, *arguments: Any) -> tuple[Any, Any]:
        """One pass for each member of the batch, such as a row of a Jacobian."""
        passes = []
        for member in range(info.batch_size):
            pairs = zip(arguments, in_dims, strict=True)
            own = [
                argument if axis is None else argument.select(axis, member)
                for argument, axis in pairs
            ]
            passes.append(_ParameterGradients.apply(*own))  # type: ignore[no-untyped-call]
        return tuple(torch.stack(gradients) for gradients in zip(*passes, strict=True)), (0, 0, 0)


@dataclass(frozen=True)
class Points:
    """A private copy of the points, and the form that their log-densities are to take."""

    high: torch.Tensor  # (m, d) float64
    low: Array | None  # the digits that float64 cannot hold
    shape: tuple[int, ...]
    device: torch.device
    single: bool  # whether the result is float32


def as_points(points: Any, samples: parsing.ParsedArray) -> Points:
    """`inputs.as_points`, keeping a tensor's place in the graph."""
    if frameworks.is_tensor(points) and points.is_floating_point():
        d = samples.coordinates.d
        shape = parsing.shape_of_values(tuple(points.shape), d)
        if shape is None:
            raise parsing.shape_mismatch("points", tuple(points.shape), d)
        high = _with_float64(points).to(torch.float64, copy=True).reshape(-1, d)
        single = points.dtype in (torch.float32, torch.bfloat16) and samples.dtype == np.float32
        return Points(high, None, shape, points.device, single)

    array = frameworks.imported(points, "points")
    with Computing(array):
        table = parsing.as_points(array, samples)
        high = torch.utils.dlpack.from_dlpack(table.coordinates.value.copy())
    device = points.device if frameworks.is_tensor(points) else high.device
    single = parsing.result_dtype(samples.dtype, table.dtype) == np.float32
    return Points(high, table.coordinates.residual, table.shape, device, single)


def _with_float64(tensor: torch.Tensor) -> torch.Tensor:
    """On a device that has float64."""
    return tensor if frameworks.holds_float64(tensor.device) else tensor.cpu()


def log_density(
    estimate: Estimate, points: Points, data: Any = None, weights: Any = None, bandwidth: Any = None
) -> torch.Tensor:
    """`estimate.logpdf`, differentiable in the points, and in what a Gaussian estimate was made from."""

    def receiver(value: Any) -> torch.Tensor | None:
        return value.to(points.high.device).double() if frameworks.tracks_gradient(value) else None

    data = receiver(data)
    if data is not None:
        data = data.reshape(-1, estimate.samples.d)
    bandwidth = receiver(bandwidth)
    job = _Job(
        estimate,
        points_low=points.low,
        needs_slopes=bandwidth is not None or frameworks.tracks_gradient(points.high),
        bandwidth_ndim=None if bandwidth is None else bandwidth.ndim,
    )
    logs: torch.Tensor
    logs, _ = _LogDensity.apply(points.high, data, receiver(weights), bandwidth, job)  # type: ignore[no-untyped-call]

    single = points.single or not frameworks.holds_float64(points.device)
    # A copy, so that changing the result in place does not disturb the backward pass.
    return (
        logs.reshape(points.shape)
        .to(torch.float32 if single else torch.float64, copy=True)
        .to(points.device)
    )


def logpdf_of_points(estimate: Estimate, samples: parsing.ParsedArray, points: Any) -> torch.Tensor:
    """`KDE.logpdf`, differentiable in the points."""
    return log_density(estimate, as_points(points, samples))
