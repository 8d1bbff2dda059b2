"""The log-density as a PyTorch operation. Both passes are kernel sums, so memory stays O(n + m).

First derivatives in reverse mode are served. Every other kind raises, as PyTorch takes a missing
one for zero. `by_x` is the gradient of the loss by x.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch

from fastkde._inputs import frameworks, parsing
from fastkde._model.coordinates import Coordinates
from fastkde._statistics import vjp
from fastkde._statistics.distribution import distribution_of
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Computing, to_device

_NO_SECOND_DERIVATIVES = (
    "fastkde's logpdf has no second derivatives in PyTorch. Detach its gradient before "
    "differentiating again, or use KDE.hessian and KDE.log_gradient."
)
_NO_FORWARD_MODE = (
    "fastkde's logpdf has no forward-mode gradient (jvp, jacfwd) and no second derivatives "
    "(hessian). Use backward, grad or jacrev."
)


@dataclass(frozen=True, kw_only=True)
class Points:
    """A private copy of the points, and the form that their log-densities are to take."""

    value: torch.Tensor  # (m, d) float64
    residual: Array | None  # the digits that float64 cannot hold
    shape: tuple[int, ...]
    device: torch.device
    result_dtype: np.dtype[Any]


def as_points(points: Any, samples: parsing.ParsedArray) -> Points:
    """`parsing.as_points`, keeping a tensor's place in the graph."""
    if frameworks.is_tensor(points) and points.is_floating_point():
        return _of_float_tensor(points, samples)
    array = frameworks.imported(points, "points")
    with Computing(array):
        parsed = parsing.as_points(array, samples)
        value = torch.utils.dlpack.from_dlpack(parsed.coordinates.value.copy())
    return Points(
        value=value,
        residual=parsed.coordinates.residual,
        shape=parsed.shape,
        device=points.device if frameworks.is_tensor(points) else value.device,
        result_dtype=parsing.result_dtype(samples.dtype, parsed.dtype),
    )


def _of_float_tensor(points: torch.Tensor, samples: parsing.ParsedArray) -> Points:
    d = samples.coordinates.d
    shape = parsing.shape_of_values(tuple(points.shape), d)
    if shape is None:
        raise parsing.shape_mismatch("points", tuple(points.shape), d)
    is_single = points.dtype in (torch.float32, torch.bfloat16)  # NumPy reads both as float32
    dtype = np.dtype(np.float32 if is_single else np.float64)
    widenable = points if frameworks.holds_float64(points.device) else points.cpu()
    return Points(
        value=widenable.to(torch.float64, copy=True).reshape(-1, d),
        residual=None,
        shape=shape,
        device=points.device,
        result_dtype=parsing.result_dtype(samples.dtype, dtype),
    )


def log_density(
    estimate: Estimate, points: Points, data: Any = None, weights: Any = None, bandwidth: Any = None
) -> torch.Tensor:
    """`estimate.logpdf`, differentiable in the points and in what a Gaussian one was made from."""

    def receiver(given: Any) -> torch.Tensor | None:
        """What is to receive a gradient, if the argument wants one."""
        return given.to(points.value.device).double() if frameworks.tracks_gradient(given) else None

    samples = receiver(data)
    if samples is not None:
        samples = samples.reshape(-1, estimate.samples.d)
    bandwidth = receiver(bandwidth)
    call = _Call(
        estimate=estimate,
        residual=points.residual,
        needs_slopes=bandwidth is not None or frameworks.tracks_gradient(points.value),
        bandwidth_ndim=None if bandwidth is None else bandwidth.ndim,
    )
    logs, _ = _logs_and_slopes(points.value, samples, receiver(weights), bandwidth, call)

    is_double = points.result_dtype == np.float64 and frameworks.holds_float64(points.device)
    dtype = torch.float64 if is_double else torch.float32
    # A copy, so that changing the result in place does not disturb the backward pass.
    return logs.reshape(points.shape).to(dtype, copy=True).to(points.device)


@dataclass(frozen=True, kw_only=True)
class _Call:
    """What the operation needs besides its tensors."""

    estimate: Estimate
    residual: Array | None  # of the points
    needs_slopes: bool
    bandwidth_ndim: int | None  # None if the bandwidth needs no gradient

    def coordinates(self, points: torch.Tensor) -> Coordinates:
        return Coordinates(frameworks.imported(points.detach().contiguous()), self.residual)


class _LogDensity(torch.autograd.Function):
    """`estimate.logpdf` and its slopes at (m, d) float64 points.

    `samples`, `weights` and `bandwidth` only receive gradients; their values are the estimate's,
    which is then Gaussian. The slopes are an output, so that differentiating a gradient leads back
    here and is refused.
    """

    @staticmethod
    def forward(
        points: torch.Tensor, samples: Any, weights: Any, bandwidth: Any, call: _Call
    ) -> tuple[torch.Tensor, torch.Tensor]:
        estimate = call.estimate
        distribution = distribution_of(estimate)
        coordinates = call.coordinates(points)
        with Computing(coordinates.table, estimate.samples.table):
            if call.needs_slopes:
                logs, slopes = distribution.logpdf_and_gradient(
                    coordinates, "a differentiable logpdf"
                )
            else:
                logs = distribution.logpdf(coordinates)
                slopes = np.empty((len(coordinates), 0))
            device = points.device
            return frameworks.to_torch(device, logs), frameworks.to_torch(device, slopes)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        points, *_, call = inputs
        logs, slopes = output
        ctx.call = call
        ctx.save_for_backward(points, logs, slopes)
        ctx.set_materialize_grads(False)

    @staticmethod
    @frameworks.eager
    def backward(
        ctx: Any, by_logs: torch.Tensor | None, by_slopes: torch.Tensor | None
    ) -> tuple[torch.Tensor | None, ...]:
        if by_slopes is not None:
            raise RuntimeError(_NO_SECOND_DERIVATIVES)
        points, logs, slopes = ctx.saved_tensors
        wants_points, *wants_parameters, _ = ctx.needs_input_grad

        by_points = None
        if by_logs is not None and wants_points:
            # A point that the loss ignores passes no NaN on.
            is_ignored = (by_logs == 0) & ~slopes.sum(dim=1).isfinite()
            by_points = by_logs[:, None] * torch.where(is_ignored[:, None], 0.0, slopes)

        by_parameters: list[torch.Tensor | None] = [None] * len(wants_parameters)
        if by_logs is not None and any(wants_parameters):
            gradients = _parameter_gradients(by_logs, points, logs, slopes, ctx.call)
            pairs = zip(gradients, wants_parameters, strict=True)
            by_parameters = [gradient if is_wanted else None for gradient, is_wanted in pairs]
        return by_points, *by_parameters, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError(_NO_FORWARD_MODE)

    @staticmethod
    def vmap(info: Any, in_dims: Any, points: torch.Tensor, *others: Any) -> tuple[Any, Any]:
        """Only the points can be batched, as making the estimate refuses the rest."""
        batch_axis, *_ = in_dims
        batches = points.movedim(batch_axis, 0)
        outputs = _logs_and_slopes(batches.flatten(0, 1), *others)
        return _batched([torch.unflatten(output, 0, batches.shape[:2]) for output in outputs])


class _ParameterGradients(torch.autograd.Function):
    """The gradients by the samples, the weights and the bandwidth.

    `logs` ties them to all that they depend on, so that differentiating one is refused.
    """

    @staticmethod
    def forward(
        by_logs: Any, points: Any, logs: Any, slopes: Any, call: _Call
    ) -> tuple[torch.Tensor, ...]:
        estimate = call.estimate

        def beside_samples(tensor: torch.Tensor) -> Array:
            return to_device(frameworks.imported(tensor.detach()), estimate.xp)

        with Computing(estimate.samples.table):
            loss = vjp.Loss(
                points=call.coordinates(points).to_device(estimate.xp),
                logs=beside_samples(logs),
                slopes=None if call.bandwidth_ndim is None else beside_samples(slopes),
                by_logs=beside_samples(by_logs),
                bandwidth_ndim=call.bandwidth_ndim,
            )
            found = vjp.gradients(estimate, loss)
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
            own_arguments = [
                argument if axis is None else argument.select(axis, member)
                for argument, axis in zip(arguments, in_dims, strict=True)
            ]
            passes.append(_parameter_gradients(*own_arguments))
        return _batched([torch.stack(gradients) for gradients in zip(*passes, strict=True)])


def _batched(outputs: list[torch.Tensor]) -> tuple[tuple[torch.Tensor, ...], tuple[int, ...]]:
    """What a `vmap` rule returns, for outputs that have the batch as their first axis."""
    return tuple(outputs), (0,) * len(outputs)


# PyTorch gives `apply` no types.
_logs_and_slopes: Callable[..., tuple[torch.Tensor, torch.Tensor]] = _LogDensity.apply
_parameter_gradients: Callable[..., tuple[torch.Tensor, ...]] = _ParameterGradients.apply
