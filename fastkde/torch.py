"""A Gaussian kernel density estimate that PyTorch can differentiate, batch and compile."""

from __future__ import annotations  # so that help() shows the types by their names

from dataclasses import replace
from typing import Any

import numpy as np

from fastkde._util.extras import naming_extra

with naming_extra(__name__):
    import torch

from fastkde._api import autograd, layouts, operators, tensors
from fastkde._api.hints import ArrayLike
from fastkde._inputs import frameworks
from fastkde._model.settings import BackendName
from fastkde._statistics.autodiff.passes import Arguments

__all__ = ["logpdf"]


def logpdf(
    points: ArrayLike,
    data: ArrayLike,
    bandwidth: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    rtol: float | None = None,
    backend: BackendName = "auto",
) -> torch.Tensor:
    """The log-density, twice differentiable in the first four arguments, in O(n + m) memory.

    It works under `torch.compile(fullgraph=True)`, `vmap` and the rest of `torch.func`. The axes
    marked ... are batch axes, and broadcast.

    Args:
        points: Shape (..., m, d), or (d,) for one point, or (m,) in one dimension.
        data: (..., n, d) samples, or (n,) in one dimension.
        bandwidth: A length h; (d,) lengths, one for each axis; or (..., d, d) matrices H, of which
            the symmetric part is used.
        weights: (..., n) non-negative importance weights.
        rtol: The relative tolerance of the sums in both passes. By default 0, which sums every
            pair, up to a million pairs in each problem; then 1e-6, or 1e-5 in float32.
        backend: "numpy" (the reference), "numba", "cupy", or "auto" to choose for each sum.

    Returns:
        Shape (..., m), on the device of `points`. It is float32 only if the points and the data
        are.

    Raises:
        TypeError: If an argument is not real numbers, as a rule's name is not.
        ValueError: For numbers that `fastkde.KDE` refuses; for shapes that do not match; or for a
            list of tensors that track gradients.
        NotImplementedError: For a third derivative, or a second by forward mode alone; and for
            `create_graph=True` through a compiled function.

    >>> h = torch.tensor(0.5, requires_grad=True)
    >>> logpdf(torch.tensor([1.0]), torch.tensor([0.0]), h).sum().backward()
    >>> h.grad
    tensor(6.)
    """
    given = [_traceable(each) for each in (points, data, bandwidth, weights)]
    present = given[:-1] if weights is None else given
    if all(isinstance(each, torch.Tensor) for each in present):
        return _of_tensors(*given, rtol, backend)
    return _of_anything(Arguments(*given), rtol, backend)


def _traceable(value: Any) -> Any:
    """As a tensor, if a compiler could follow the conversion. Others would break its graph."""
    if not torch.compiler.is_compiling():
        return value
    if isinstance(value, np.ndarray):
        return torch.as_tensor(value)
    return torch.tensor(value, dtype=torch.float64) if _is_plain_numbers(value) else value


def _is_plain_numbers(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(_is_plain_numbers(entry) for entry in value)
    return isinstance(value, (int, float)) and not isinstance(value, bool)


@frameworks.eager
def _of_anything(arguments: Arguments, rtol: Any, backend: BackendName) -> torch.Tensor:
    given, residuals = layouts.converted(arguments, frameworks.is_tensor, tensors.as_tensor)
    return _logpdf(given, residuals, rtol, backend)


# The compiler's front end cannot read a function that has a forward mode. Its back end can.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _of_tensors(
    points: Any, data: Any, bandwidth: Any, weights: Any, rtol: Any, backend: BackendName
) -> torch.Tensor:
    return _logpdf(Arguments(points, data, bandwidth, weights), Arguments(), rtol, backend)


def _logpdf(
    given: Arguments, residuals: Arguments, rtol: Any, backend: BackendName
) -> torch.Tensor:
    for name, tensor in given._asdict().items():
        if tensor is not None and tensor.is_complex():
            raise TypeError(f"{name}: expected real numbers, got {tensor.dtype} values.")
    layout = layouts.laid_out(given)
    dtype = operators.result_dtype(given)
    array_dtype = np.dtype(np.float32 if dtype == torch.float32 else np.float64)
    passes = layouts.checked_passes(layout.bandwidth_ndim, array_dtype, rtol, backend)

    on_tensors: autograd.TensorPasses
    if residuals.is_empty:
        on_tensors = operators.ThroughOperators(layout.bandwidth_ndim, passes.rtol, backend)
    else:
        on_tensors = autograd.OnArrays(replace(passes, residuals=residuals), dtype)
    return autograd.log_densities(on_tensors, layout.given).reshape(layout.result_shape)
