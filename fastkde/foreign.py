"""PyTorch's and JAX's arrays, in and out. On a GPU they go by DLPack, which orders the streams."""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, Protocol, TypeVar

import numpy as np

from fastkde import cuda
from fastkde.arrays import Array, on_device

_DLPACK_CUDA = 2
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Export(Protocol):
    """Hands a result to another library. `coordinates` marks positions, which must keep every digit."""

    def __call__(self, array: Array, coordinates: bool = False) -> Any: ...


def _is(value: object, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


def is_tensor(value: object) -> bool:
    return _is(value, "torch", "Tensor")


def eager(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keeps `torch.compile` from tracing into `function`, whose NumPy calls it would rewrite as PyTorch's."""

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        uncompiled: Callable[_Arguments, _Result] = sys.modules["torch"].compiler.disable(function)
        return uncompiled(*args, **kwargs)

    return call


def _tensors_in(value: Any) -> Iterator[Any]:
    """The tensors in `value`, however deep in lists and tuples."""
    if "torch" not in sys.modules:
        return
    level = [value]
    while level:
        yield from filter(is_tensor, level)
        level = list(itertools.chain.from_iterable(entry for entry in level if isinstance(entry, list | tuple)))


def tracks_gradient(value: Any) -> bool:
    """Whether `value` is or holds a tensor that PyTorch is differentiating, in reverse or forward mode."""
    for tensor in _tensors_in(value):
        torch = sys.modules["torch"]
        if tensor.requires_grad and torch.is_grad_enabled():
            return True
        if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
            return True
    return False


def imported(value: Any, argument: str = "an argument") -> Any:
    """A foreign array as a NumPy or CuPy array on the same memory. Anything else is returned as it is.

    Raises:
        ValueError: If that would cut a gradient.
    """
    if type(value) is np.ndarray:
        return value
    if tracks_gradient(value):
        raise ValueError(
            f"{argument}: tracks a gradient, which would be lost here. Use fastkde.torch.logpdf, which is "
            "differentiable in its points, data, bandwidth and weights, or pass a detached tensor."
        )
    if is_tensor(value):
        value = value.detach()
        value = value.float() if value.dtype == sys.modules["torch"].bfloat16 else value
    elif _is(value, "jax", "Array"):
        value = value.astype(np.float32) if value.dtype.name == "bfloat16" else value
    else:
        return value
    if value.__dlpack_device__()[0] != _DLPACK_CUDA:
        return np.asarray(value.cpu() if is_tensor(value) else value)
    if fault := cuda.fault():
        raise TypeError(f"an array is on a GPU, but {fault} Or move the array to the CPU.")
    with cuda.cupy().cuda.Device(value.__dlpack_device__()[1]):
        return cuda.cupy().from_dlpack(value)


def exporter(like: Any) -> Export | None:
    """What turns a result into an array of `like`'s library on its device, unless it is one already."""
    if is_tensor(like):
        return functools.partial(_to_torch, like.device)
    if _is(like, "jax", "Array"):
        return functools.partial(_to_jax, next(iter(like.devices())))
    return None


def _to_torch(device: Any, array: Array, coordinates: bool = False) -> Any:
    torch = sys.modules["torch"]
    return (torch.from_dlpack(array) if on_device(array) else torch.as_tensor(array)).to(device)


def _to_jax(device: Any, array: Array, coordinates: bool = False) -> Any:
    jax = sys.modules["jax"]
    return jax.dlpack.from_dlpack(array) if on_device(array) else jax.device_put(array, device)
