"""The operators `fastkde::logpdf` and `fastkde::logpdf_derivative`, which compilers can trace."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fastkde._api import autograd
from fastkde._inputs import frameworks
from fastkde._model.settings import BackendName, Settings
from fastkde._statistics.autodiff.gaussian import GaussianPasses
from fastkde._statistics.autodiff.passes import Arguments, Operands

_Kernel = Callable[..., tuple[torch.Tensor, ...]]

_ARGUMENTS = "Tensor points, Tensor data, Tensor bandwidth, Tensor? weights"
_TANGENTS = ", ".join(f"Tensor? {name}_tangent" for name in Arguments._fields)
_OPTIONS = "int bandwidth_ndim, float? rtol, str backend"
_COMPILED_NODE = "CompiledFunctionBackward"  # PyTorch's name for a compiled backward pass


@dataclass(frozen=True)
class ThroughOperators:
    """The Gaussian's passes, as calls that PyTorch's dispatcher sees."""

    bandwidth_ndim: int
    rtol: float | None
    backend: BackendName

    def values(self, given: Arguments, with_slopes: bool) -> tuple[torch.Tensor, torch.Tensor]:
        options = (self.bandwidth_ndim, self.rtol, self.backend)
        logs, values = _unrecorded(_LOGPDF, *given, with_slopes, *options)
        return logs, values

    def derivative(self, operands: Operands, is_wanted: Sequence[bool]) -> Arguments:
        options = (self.bandwidth_ndim, self.rtol, self.backend)
        found = Arguments(*_unrecorded(_DERIVATIVE, *operands.flat, list(is_wanted), *options))
        return Arguments(found.points) if operands.by_logs is None else found.only(is_wanted)


def _unrecorded(operator: _Kernel, *inputs: Any) -> tuple[torch.Tensor, ...]:
    """For a caller that has seen to the derivatives."""
    with torch._C._AutoDispatchBelowAutograd():
        return operator(*inputs)


def result_dtype(given: Arguments) -> torch.dtype:
    is_single = autograd.is_single(given.points) and autograd.is_single(given.data)
    return torch.float32 if is_single else torch.float64


@functools.lru_cache
def _on_arrays(
    dtype: torch.dtype, bandwidth_ndim: int, rtol: float | None, backend: BackendName
) -> autograd.OnArrays:
    passes = GaussianPasses(
        bandwidth_ndim=bandwidth_ndim,
        dtype=np.dtype(np.float32 if dtype == torch.float32 else np.float64),
        rtol=rtol,
        settings=Settings(backend=backend),
    )
    return autograd.OnArrays(passes, dtype)


def _shape_of_logs(given: Arguments) -> tuple[int, ...]:
    batch = torch.broadcast_shapes(*(each.shape[:-2] for each in given if each is not None))  # type: ignore[no-untyped-call]
    return (*batch, given.points.shape[-2])


def _unpacked(inputs: Sequence[Any]) -> tuple[Sequence[Any], Any, tuple[Any, ...]]:
    """Either operator takes tensors, then what it is to find, then the options."""
    *tensors, asked, bandwidth_ndim, rtol, backend = inputs
    return tensors, asked, (bandwidth_ndim, rtol, backend)


def _logpdf(*inputs: Any) -> tuple[torch.Tensor, torch.Tensor]:
    tensors, with_slopes, options = _unpacked(inputs)
    given = Arguments(*tensors)
    return _on_arrays(result_dtype(given), *options).values(given, with_slopes)


def _empty_values(*inputs: Any) -> tuple[torch.Tensor, torch.Tensor]:
    tensors, with_slopes, _ = _unpacked(inputs)
    given = Arguments(*tensors)
    shape = _shape_of_logs(given)
    columns = 1 + given.points.shape[-1] if with_slopes else 1
    logs = given.points.new_empty((*shape, 1), dtype=result_dtype(given))
    return logs, given.points.new_empty((*shape, columns), dtype=torch.float64)


def _recorded_values(*inputs: Any) -> tuple[torch.Tensor, torch.Tensor]:
    tensors, with_slopes, options = _unpacked(inputs)
    return autograd.apply_values(ThroughOperators(*options), with_slopes, *tensors)


def _logpdf_derivative(*inputs: Any) -> tuple[torch.Tensor, ...]:
    if _is_recording_a_compiled_pass():
        raise NotImplementedError(
            "fastkde's logpdf cannot take create_graph=True through torch.compile, which has no "
            "double backward. Call torch.func.grad inside the compiled function instead."
        )
    tensors, is_wanted, options = _unpacked(inputs)
    operands = Operands.of_flat(tensors)
    found = _on_arrays(result_dtype(operands.given), *options).derivative(operands, is_wanted)
    return _filled_out(found, operands)


def _is_recording_a_compiled_pass() -> bool:
    """Whether a compiled backward pass is running under `create_graph=True`.

    PyTorch means to refuse the next derivative, but takes it for zero unless the pass happens to
    have kept an input as it came. It runs such a pass as the `forward` of a function, and so with
    forward mode off.
    """
    node = torch._C._current_autograd_node()
    if node is None or node.name() != _COMPILED_NODE or torch.is_inference_mode_enabled():
        return False
    return torch.is_grad_enabled() or not torch._C._is_fwd_grad_enabled()


def _empty_derivative(*inputs: Any) -> tuple[torch.Tensor, ...]:
    tensors, is_wanted, _ = _unpacked(inputs)
    operands = Operands.of_flat(tensors)
    given = operands.given
    if operands.by_logs is None:
        rates = given.points.new_empty((*_shape_of_logs(given), 1), dtype=result_dtype(given))
        return _filled_out(Arguments(rates), operands)
    found = (None if each is None else each.new_empty(each.shape) for each in given.only(is_wanted))
    return _filled_out(Arguments._make(found), operands)


def _recorded_derivative(*inputs: Any) -> tuple[torch.Tensor, ...]:
    tensors, is_wanted, options = _unpacked(inputs)
    operands = Operands.of_flat(tensors)
    return _filled_out(
        autograd.derivative(ThroughOperators(*options), operands, is_wanted), operands
    )


def _filled_out(found: Arguments, operands: Operands) -> tuple[torch.Tensor, ...]:
    """An operator cannot return None."""
    return tuple(operands.values.new_empty(0) if each is None else each for each in found)


def _registered(name: str, schema: str, *, run: _Kernel, fake: _Kernel, recorded: _Kernel) -> Any:
    """A compiled or exported graph calls the bare operator, so that has derivatives too.

    `torch.library.custom_op` would give it no forward mode, and take its tangents for zero.
    """
    qualified = f"fastkde::{name}"
    # A pass waits for the GPU to choose its method, which a CUDA graph cannot record.
    torch.library.define(qualified, schema, tags=[torch.Tag.cudagraph_unsafe])
    operator = getattr(torch.ops.fastkde, name).default

    def with_autograd(*inputs: Any) -> Any:
        tensors, _, _ = _unpacked(inputs)
        if any(each is not None and frameworks.is_recorded(each) for each in tensors):
            return recorded(*inputs)
        return _unrecorded(operator, *inputs)

    torch.library.impl(qualified, "default", run)
    torch.library.impl(qualified, "Autograd", with_autograd)
    torch.library.register_fake(qualified, fake)
    return operator


_LOGPDF = _registered(
    "logpdf",
    f"({_ARGUMENTS}, bool with_slopes, {_OPTIONS}) -> (Tensor, Tensor)",
    run=_logpdf,
    fake=_empty_values,
    recorded=_recorded_values,
)
_DERIVATIVE = _registered(
    "logpdf_derivative",
    f"({_ARGUMENTS}, Tensor values, Tensor? by_logs, {_TANGENTS}, bool[] is_wanted, {_OPTIONS})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    run=_logpdf_derivative,
    fake=_empty_derivative,
    recorded=_recorded_derivative,
)
