"""PyTorch's and JAX's arrays, in and out. On a GPU they go by DLPack, which orders the streams.

Neither library is imported here: whoever holds one of its arrays has imported it already.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from fastkde._inputs import nesting
from fastkde._util import cuda
from fastkde._util.arrays import (
    Array,
    Computing,
    Namespace,
    finish_work,
    is_instance,
    on_device,
    to_host,
)

DLPACK_CUDA = 2  # DLPack's number for that type of device
_COMPILER = "torch._dynamo"  # torch.compile imports it
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Export(Protocol):
    """Hands a result to another library."""

    def __call__(self, array: Array, coordinates: bool = False) -> Any:
        """`coordinates` marks positions, which must keep every digit."""


def is_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def is_jax(value: object) -> bool:
    return is_instance(value, "jax", "Array")


def _is_foreign(value: object) -> bool:
    return is_tensor(value) or is_jax(value)


def _is_tracer(value: object) -> bool:
    return is_instance(value, "jax.core", "Tracer")


def eager(function: _Function) -> _Function:
    """Keeps `torch.compile` out of `function`, whose NumPy calls it would rewrite as PyTorch's.

    A method whose parameters are named `(self, points)` gets a cheaper wrapper.
    """
    modules = sys.modules

    def call(*args: Any, **kwargs: Any) -> Any:
        if _COMPILER in modules and _compiling():
            return modules["torch"].compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    # Packing the arguments would add a tenth to the time of a call at one point.
    def call_at_points(self: Any, points: Any) -> Any:
        if _COMPILER in modules and _compiling():
            return call(self, points)
        return function(self, points)

    takes_points = list(inspect.signature(function).parameters) == ["self", "points"]
    wrapper = call_at_points if takes_points else call
    return cast(_Function, functools.wraps(function)(wrapper))


def _compiling() -> bool:
    """Whether `torch.compile` is tracing this call, or is waiting to trace the next."""
    if sys.modules["torch.compiler"].is_dynamo_compiling():
        return True
    # Setting the hook is the only way to read it that is sound in every release.
    set_hook = sys.modules["torch._C._dynamo.eval_frame"].set_eval_frame
    hook = set_hook(None)
    set_hook(hook)
    return hook is not None


def _arrays_in(value: Any) -> list[Any]:
    """PyTorch's and JAX's arrays in `value`, however deep in lists and in arrays of objects."""
    if "torch" not in sys.modules and "jax" not in sys.modules:
        return []
    may_hold_objects = isinstance(value, np.ndarray) or is_instance(value, "pandas", "Series")
    if may_hold_objects and value.dtype == object:
        value = value.tolist()
    if not isinstance(value, nesting.LISTS):
        return [value] if _is_foreign(value) else []
    found = []
    for entries, kinds in nesting.levels(value):
        if not kinds.issubset(nesting.LISTS):
            found += [entry for entry in entries if _is_foreign(entry)]
    return found


def tracks_gradient(value: Any) -> bool:
    """Whether it is or holds a tensor that needs a gradient, has a tangent or is under `vmap`."""
    return any(is_tensor(array) and _is_tracked(array) for array in _arrays_in(value))


def _is_tracked(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    if torch._C._are_functorch_transforms_active():
        return _probed(tensor).tracked
    return is_recorded(tensor)


def is_recorded(tensor: Any) -> bool:
    """In reverse or in forward mode, leaving aside the transforms of `torch.func`."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


@dataclass
class _Probing:
    """What a tensor turns out to be beneath `torch.func`'s transforms."""

    recording: bool  # whether the caller has gradients switched on
    tracked: bool = False
    values: Array | None = None


def _probed(tensor: Any) -> _Probing:
    probing = _Probing(recording=sys.modules["torch"].is_grad_enabled())
    _probe().apply(tensor, probing)
    return probing


@functools.cache
def _probe() -> Any:
    torch = sys.modules["torch"]

    class Probe(torch.autograd.Function):  # type: ignore[misc, name-defined]
        """An operation hears from every transform, where a tensor shows only the innermost."""

        @staticmethod
        def forward(tensor: Any, probing: _Probing) -> Any:
            probing.values = tensor_values(tensor)
            return torch.zeros(())

        @staticmethod
        def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
            tensor, ctx.probing = inputs
            if tensor.requires_grad and ctx.probing.recording:
                ctx.probing.tracked = True

        @staticmethod
        def jvp(ctx: Any, *tangents: Any) -> Any:
            ctx.probing.tracked = True
            return torch.zeros(())

        @staticmethod
        def vmap(info: Any, in_dims: Any, tensor: Any, probing: _Probing) -> Any:
            probing.tracked = True
            return torch.zeros(()), None

    return Probe


def imported(value: Any, argument: str = "an argument") -> Any:
    """A foreign array as a NumPy or CuPy array, on the same memory if it can be.

    Those in a list come to the host. Anything else is returned as it is.

    Raises:
        ValueError: If PyTorch tracks a gradient through `value`, as that would be cut.
        TypeError: If JAX is tracing `value`, or if it is on a GPU and CuPy cannot run.
    """
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value
    if is_tensor(value):
        return _imported_tensor(value, argument)
    if is_jax(value):
        return _imported_jax(value, argument)
    arrays = _arrays_in(value)
    if arrays and isinstance(value, nesting.LISTS):
        return nesting.mapped(lambda entry: to_host(imported(entry, argument)), value)
    for array in arrays:  # only checked, as their holder may have labels to keep
        imported(array, argument)
    return value


def _imported_tensor(tensor: Any, argument: str) -> Array:
    under_transforms = sys.modules["torch"]._C._are_functorch_transforms_active()
    if _is_tracked(tensor):
        batching = " or is batched by vmap" if under_transforms else ""
        raise ValueError(
            f"{argument}: tracks a gradient{batching}, which cannot be passed on from here. "
            "Detach it. fastkde.torch.logpdf and KDE.logpdf are differentiable in points, data, "
            "bandwidth and weights that are each one tensor. Only the first takes "
            "parameters that vmap batches."
        )
    if not under_transforms:
        return tensor_values(tensor)
    values = _probed(tensor).values
    assert values is not None  # only vmap skips the forward pass, and that counts as tracking
    return values


def tensor_values(tensor: Any) -> Array:
    """`imported`, for a caller that passes the gradient on itself."""
    if tensor.dtype == sys.modules["torch"].bfloat16:
        tensor = tensor.detach().float()
    if tensor.is_cuda and _is_on_cuda(tensor):
        return _as_cupy(tensor.detach())
    return tensor.numpy(force=True)


def _imported_jax(array: Any, argument: str) -> Array:
    if _is_tracer(array):
        raise TypeError(
            f"{argument}: is being traced by JAX, and neither a gradient nor a trace can be passed "
            "on from here. Under jit, grad and vmap, use fastkde.jax.logpdf, with one array for "
            "each argument."
        )
    device = _only_device(array)
    if device is not None and device.platform == "gpu" and _is_on_cuda(array):
        return _as_cupy(_without_bfloat16(array))
    return _without_bfloat16(np.asarray(array))


def _without_bfloat16(array: Any) -> Any:
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _only_device(array: Any) -> Any:
    """The device of a JAX array; None if it is sharded or traced."""
    if _is_tracer(array) or len(array.devices()) > 1:
        return None
    return next(iter(array.devices()))


def _is_on_cuda(array: Any) -> bool:
    kind, _ = array.__dlpack_device__()
    return bool(kind == DLPACK_CUDA)


def require_cupy() -> Namespace:
    """For an array that is on a GPU."""
    fault = cuda.fault()
    if fault:
        raise TypeError(f"an array is on a GPU, but {fault} Or move the array to the CPU.")
    return cuda.cupy()


def _as_cupy(array: Any) -> Array:
    cupy = require_cupy()
    _, number = array.__dlpack_device__()
    with cupy.cuda.Device(number):
        return cupy.from_dlpack(array)


def exporter(like: Any) -> Export | None:
    """What moves a result to the library and device of `like`; None for NumPy and CuPy."""
    if is_tensor(like):
        return functools.partial(to_torch, like.device)
    if is_jax(like):
        return functools.partial(_to_jax, _only_device(like))
    return None


def holds_float64(device: Any) -> bool:
    """Whether a PyTorch device has that dtype."""
    return bool(device.type != "mps")


def to_torch(device: Any, array: Array, coordinates: bool = False) -> Any:
    """Where the device has no float64, values are narrowed and coordinates stay on the CPU."""
    torch = sys.modules["torch"]
    tensor = torch.from_dlpack(array) if on_device(array) else torch.from_numpy(np.asarray(array))
    if tensor.dtype == torch.float64 and not holds_float64(device):
        return tensor if coordinates else tensor.float().to(device)
    return tensor.to(device)


def _to_jax(device: Any, array: Array, coordinates: bool = False) -> Any:
    """Without x64, values are narrowed and coordinates stay in NumPy.

    With no device, the result is committed to none, and so combines with sharded arrays.
    """
    jax = sys.modules["jax"]
    would_narrow = jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype
    if coordinates and would_narrow:
        return to_host(array)[()]
    if on_device(array) and device is not None:
        # JAX does not compute on the stream that DLPack orders, so it could reuse the memory of an
        # argument that CuPy has yet to read.
        with Computing(array):
            finish_work(cuda.cupy())
        return jax.dlpack.from_dlpack(array)
    return jax.device_put(to_host(array), device)
