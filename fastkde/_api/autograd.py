"""The log-density in PyTorch's graph, for reverse mode, forward mode and `vmap`.

PyTorch takes a missing derivative for zero, so each one is either given here or refused. Tensors
are laid out as in `fastkde._statistics.autodiff.passes`, all with the same number of axes.

PyTorch runs a `jvp` rule with forward mode off, which would drop an outer transform's tangents. So
those rules do no arithmetic of their own, and only apply other functions.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import numpy as np
import torch

from fastkde._inputs import frameworks
from fastkde._statistics.autodiff.passes import (
    NO_SECOND_OF_FORWARD_MODE,
    NO_THIRD_DERIVATIVES,
    NONE_WANTED,
    Arguments,
    Operands,
    Passes,
    need_their_own,
)
from fastkde._util.arrays import Array, Computing

_NO_BACKWARD_PASS = -1  # PyTorch's number for the task that is running, if none is
_NO_DUAL_LEVEL = -1  # likewise, for the level of forward mode


class TensorPasses(Protocol):
    """`Passes`, on tensors."""

    def values(self, given: Arguments, with_slopes: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """The log-densities in the result's dtype, and the values that derivatives take."""

    def derivative(self, operands: Operands, is_wanted: Sequence[bool]) -> Arguments: ...


@dataclass(frozen=True)
class OnArrays:
    """Runs the passes on the tensors' own memory."""

    passes: Passes
    dtype: torch.dtype  # of the result

    def values(self, given: Arguments, with_slopes: bool) -> tuple[torch.Tensor, torch.Tensor]:
        arrays = Arguments._make(map(_array, given))
        with Computing(arrays.data, arrays.points):
            values = self.passes.values(arrays, with_slopes)
            device = given.points.device
            return _tensor(values[..., :1].copy(), device, self.dtype), _tensor(values, device)

    def derivative(self, operands: Operands, is_wanted: Sequence[bool]) -> Arguments:
        if any(map(_is_vectorised, operands.flat)):  # an operator would have been looped over
            raise NotImplementedError(
                "KDE.logpdf cannot take vectorize=True or is_grads_batched=True. Use "
                "torch.func.jacrev, or fastkde.torch.logpdf with tensors."
            )
        arrays = Operands.of_flat([_array(tensor) for tensor in operands.flat])
        with Computing(arrays.given.data, arrays.given.points):
            found = self.passes.derivative(arrays, is_wanted)
            if operands.by_logs is None:
                return Arguments(_tensor(found.points, operands.values.device, self.dtype))
            return Arguments._make(
                None if array is None else _tensor(array, like.device, like.dtype)
                for array, like in zip(found, operands.given, strict=True)
            )


def _array(tensor: torch.Tensor | None) -> Array | None:
    return None if tensor is None else frameworks.tensor_values(tensor)


def _tensor(array: Array, device: torch.device, dtype: torch.dtype = torch.float64) -> torch.Tensor:
    # NumPy narrows on one thread, where PyTorch would wake the others.
    narrowest = np.float32 if dtype == torch.float32 else np.float64
    array = array.astype(narrowest, order="C", copy=False)
    tensor = frameworks.to_torch(device, array)
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def is_single(tensor: torch.Tensor) -> bool:
    """Whether it counts as float32, which is how NumPy reads it."""
    return tensor.dtype in (torch.float32, torch.bfloat16)


def log_densities(passes: TensorPasses, given: Arguments) -> torch.Tensor:
    """(..., m, 1), on the device of the points."""
    device = given.points.device
    # A copy lets the caller change an argument in place before the backward pass. A compiler
    # decides for itself what to keep.
    is_recorded = torch.is_grad_enabled() and any(map(_requires_grad, given))
    needs_copies = is_recorded and not torch.compiler.is_compiling()

    def prepared(tensor: torch.Tensor | None) -> torch.Tensor | None:
        if tensor is None:
            return None
        if not frameworks.holds_float64(tensor.device):
            return tensor.cpu()
        return tensor.clone() if needs_copies else tensor

    logs, _ = _values(passes, Arguments._make(map(prepared, given)))
    return logs if frameworks.holds_float64(device) else logs.float().to(device)


def _requires_grad(tensor: torch.Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad


def _values(passes: TensorPasses, given: Arguments) -> tuple[torch.Tensor, torch.Tensor]:
    needs_slopes = _requires_grad(given.points) or _requires_grad(given.bandwidth)
    return apply_values(passes, needs_slopes and torch.is_grad_enabled(), *given)


def derivative(
    passes: TensorPasses, operands: Operands, is_wanted: Sequence[bool] = NONE_WANTED
) -> Arguments:
    if operands.by_logs is None:
        if operands.tangents.is_empty:
            return Arguments()
    elif not any(is_wanted):
        return Arguments()
    if not _may_be_differentiated():
        return passes.derivative(operands, is_wanted)
    if _is_recording_a_backward_pass() and any(map(_is_vectorised, operands.flat)):
        raise NotImplementedError(
            "fastkde's logpdf cannot record a graph under vectorize=True or is_grads_batched=True. "
            "Leave out one of that and create_graph, or use torch.func."
        )
    if operands.is_second_order:
        operands = operands._replace(
            given=Arguments._make(map(_refusing, operands.given)),
            by_logs=_refusing(operands.by_logs),
        )
    return Arguments(*_apply_derivative(passes, _Wanted(tuple(is_wanted)), *operands.flat))


def _may_be_differentiated() -> bool:
    """Not so in an ordinary backward pass, which is quicker without a place in the graph."""
    if torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
        return True
    return torch.autograd.forward_ad._current_level != _NO_DUAL_LEVEL


def _is_recording_a_backward_pass() -> bool:
    """As under `create_graph=True`."""
    return torch.is_grad_enabled() and torch._C._current_graph_task_id() != _NO_BACKWARD_PASS


def _is_vectorised(tensor: torch.Tensor | None) -> bool:
    """By PyTorch's older `vmap`, which drops a function's place in the graph."""
    return tensor is not None and torch._C._functorch.is_legacy_batchedtensor(tensor)


def _refusing(tensor: torch.Tensor | None) -> torch.Tensor | None:
    return None if tensor is None else _apply_refusal(tensor)


@dataclass(frozen=True)
class _Wanted:
    """`torch.func` would take a bare tuple for several inputs."""

    flags: tuple[bool, ...]


class _Values(torch.autograd.Function):
    @staticmethod
    def forward(passes: TensorPasses, with_slopes: bool, *given: Any) -> tuple[Any, Any]:
        return passes.values(Arguments(*given), with_slopes)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.passes, _, *given = inputs
        _, values = output
        ctx.mark_non_differentiable(values)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*given, values)
        ctx.save_for_forward(*given, values)

    @staticmethod
    @frameworks.eager
    def backward(ctx: Any, by_logs: Any, _by_values: None) -> tuple[Any, ...]:
        _, _, *is_wanted = ctx.needs_input_grad
        *given, values = ctx.saved_tensors
        operands = Operands(Arguments(*given), values, by_logs)
        return None, None, *derivative(ctx.passes, operands, is_wanted)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, None]:
        *given, values = ctx.saved_tensors
        _, _, *steps = tangents
        operands = Operands(Arguments(*given), values, tangents=Arguments(*steps))
        return derivative(ctx.passes, operands).points, None

    @staticmethod
    def vmap(info: Any, in_dims: Any, passes: TensorPasses, _: bool, *given: Any) -> Any:
        _, _, *axes = in_dims
        batched = [_batch_first(*pair) for pair in zip(given, axes, strict=True)]
        return _values(passes, Arguments(*batched)), (0, 0)


class _Derivative(torch.autograd.Function):
    """D(g, t), which is linear in each vector that it has, and whose Hessian is symmetric.

    So its own derivatives are of the same family. With a cotangent c:

        D(g) by g is D(c), and by the arguments D(g, c);
        D(t) by t is D(c), and by the arguments D(c, t);
        D(g, t) by t is D(g, c). The rest is refused by `_Refusal`.
    """

    @staticmethod
    def forward(passes: TensorPasses, wanted: _Wanted, *flat: Any) -> tuple[Any, ...]:
        return tuple(passes.derivative(Operands.of_flat(flat), wanted.flags))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.passes, ctx.wanted, *flat = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*flat)
        ctx.save_for_forward(*flat)

    @staticmethod
    @frameworks.eager
    def backward(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        _, _, *flags = ctx.needs_input_grad
        needs = Operands.of_flat(flags)
        operands = Operands.of_flat(ctx.saved_tensors)
        cotangents = Arguments(*incoming)
        passes = ctx.passes
        found = Operands(Arguments(), values=None)
        if cotangents.is_empty:
            return None, None, *found.flat

        if operands.by_logs is None:
            both = operands._replace(by_logs=cotangents.points)
            found = found._replace(
                given=derivative(passes, both, needs.given),
                tangents=derivative(passes, both._replace(tangents=Arguments()), needs.tangents),
            )
            return None, None, *found.flat

        both = operands._replace(tangents=cotangents)
        if operands.is_second_order:
            found = found._replace(tangents=derivative(passes, both, needs.tangents))
        else:
            found = found._replace(given=derivative(passes, both, needs.given))
            if needs.by_logs:
                rates = derivative(passes, both._replace(by_logs=None))
                found = found._replace(by_logs=rates.points)
        return None, None, *found.flat

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        _, _, *flat = tangents
        steps = Operands.of_flat(flat)
        operands = Operands.of_flat(ctx.saved_tensors)
        is_wanted = ctx.wanted.flags
        if not steps.tangents.is_empty or operands.by_logs is None:
            if not steps.given.is_empty:
                raise NotImplementedError(NO_SECOND_OF_FORWARD_MODE)
            return tuple(
                derivative(ctx.passes, operands._replace(tangents=steps.tangents), is_wanted)
            )

        found = derivative(ctx.passes, operands._replace(by_logs=steps.by_logs), is_wanted)
        if steps.given.is_empty:
            return tuple(found)
        curvature = derivative(ctx.passes, operands._replace(tangents=steps.given), is_wanted)
        return tuple(_added(*pair) for pair in zip(found, curvature, strict=True))

    @staticmethod
    def vmap(info: Any, in_dims: Any, passes: TensorPasses, wanted: _Wanted, *flat: Any) -> Any:
        _, _, *axes = in_dims
        are_repeated = need_their_own(Operands.of_flat(axes), wanted.flags).flat
        batched = [
            _batch_first(tensor, axis, info.batch_size if is_repeated else -1)
            for tensor, axis, is_repeated in zip(flat, axes, are_repeated, strict=True)
        ]
        found = derivative(passes, Operands.of_flat(batched), wanted.flags)
        return tuple(found), tuple(None if each is None else 0 for each in found)


def _batch_first(tensor: Any, axis: int | None, size: int = -1) -> Any:
    """A tensor that `vmap` does not batch gains an axis of this size, or of size 1."""
    if tensor is None:
        return None
    if axis is not None:
        return tensor.movedim(axis, 0)
    return tensor[None].expand(size, *tensor.shape)


class _Refusal(torch.autograd.Function):
    """The identity, which raises only if the derivative that is asked for leads through it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.view_as(tensor)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Nothing is kept, as there is no backward pass."""

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> NoReturn:
        raise NotImplementedError(NO_THIRD_DERIVATIVES)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError(NO_THIRD_DERIVATIVES)


class _Sum(torch.autograd.Function):
    """An addition that a `jvp` rule may use."""

    generate_vmap_rule = True

    @staticmethod
    def forward(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return first + second

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Nothing is needed."""

    @staticmethod
    def backward(ctx: Any, incoming: Any) -> tuple[Any, Any]:
        return incoming, incoming

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return _added(*tangents)


def _added(first: Any, second: Any) -> Any:
    return second if first is None else _apply_sum(first, second)


def _applying(function: Any) -> Callable[..., Any]:
    """`apply` works out the signature of `forward` on every call, unless that carries one."""
    function.forward.__signature__ = inspect.signature(function.forward)
    return function.apply


apply_values = _applying(_Values)
_apply_derivative = _applying(_Derivative)
_apply_refusal = _applying(_Refusal)
_apply_sum = _applying(_Sum)
