"""PyTorch's and JAX's arrays, in and out. On a GPU they go by DLPack, which orders the streams."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastkde import cuda
from fastkde.arrays import Array, on_device, to_host

_DLPACK_CUDA = 2


def _is(value: object, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


def is_tensor(value: object) -> bool:
    return _is(value, "torch", "Tensor")


def tracks_gradient(value: Any) -> bool:
    return is_tensor(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled()


def imported(value: Any) -> Any:
    """A foreign array as a NumPy or CuPy array on the same memory. Anything else is returned as it is."""
    if type(value) is np.ndarray:
        return value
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


def exporter(like: Any) -> Callable[[Array], Any] | None:
    """What turns a result into an array of `like`'s library on its device, unless it is one already."""
    if is_tensor(like):
        torch, device = sys.modules["torch"], like.device
        return lambda array: (torch.from_dlpack(array) if on_device(array) else torch.as_tensor(array)).to(device)
    if _is(like, "jax", "Array"):
        jax, device = sys.modules["jax"], next(iter(like.devices()))
        return lambda array: (
            jax.dlpack.from_dlpack(array) if on_device(array) else jax.device_put(to_host(array), device)
        )
    return None
