"""A Gaussian kernel density estimate that JAX can differentiate, batch and compile."""

from __future__ import annotations  # so that help() shows the types by their names

from typing import Any

import numpy as np

from fastkde._util.extras import naming_extra

with naming_extra(__name__):
    import jax
    import jax.numpy as jnp

from fastkde._api import layouts, primitives
from fastkde._api.hints import ArrayLike
from fastkde._inputs import frameworks, parsing
from fastkde._model.settings import BackendName
from fastkde._statistics.autodiff.passes import Arguments
from fastkde._util.arrays import Array, on_device

__all__ = ["logpdf"]


def logpdf(
    points: ArrayLike,
    data: ArrayLike,
    bandwidth: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    rtol: float | None = None,
    backend: BackendName = "auto",
) -> jax.Array:
    """The log-density, twice differentiable in the first four arguments, in O(n + m) memory.

    It works under `jit`, `grad` and `vmap`. The axes marked ... are batch axes, and broadcast.
    Without x64, JAX rounds the arguments and the result to float32, but the sums stay in float64.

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
        Shape (..., m). With x64, it is float32 only if the points and the data are.

    Raises:
        TypeError: If an argument is not real numbers, as a rule's name is not; or for a list of
            arrays that are being traced.
        ValueError: For shapes that do not match, or for numbers that `fastkde.KDE` refuses. Under
            `jit`, the latter come as JAX's own error, with the same message.
        NotImplementedError: For a third derivative, or a second of a forward-mode first.

    >>> slope = jax.grad(lambda h: logpdf(1.0, jnp.zeros(1), h))
    >>> float(jax.jit(slope)(0.5))
    6.0
    """
    arguments = Arguments(points, data, bandwidth, weights)
    given, residuals = layouts.converted(arguments, frameworks.is_jax, _as_jax)
    if not residuals.is_empty:
        name = "data" if residuals.points is None else "points"
        raise ValueError(
            f"{name}: has more digits than a JAX array can hold. Subtract a common origin from "
            "the points and the data."
        )
    given = Arguments._make(map(_as_real, given, Arguments._fields))
    layout = layouts.laid_out(given)
    dtype = parsing.result_dtype(given.data.dtype, given.points.dtype)
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    passes = layouts.checked_passes(layout.bandwidth_ndim, dtype, rtol, backend)
    return primitives.log_densities(passes, layout.given).reshape(layout.result_shape)


def _as_jax(array: Array) -> jax.Array:
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        array = array.astype(np.float32)  # as JAX would wrap long integers around
    return jax.dlpack.from_dlpack(array.copy()) if on_device(array) else jnp.asarray(array)


def _as_real(array: Any, name: str) -> Any:
    """In a dtype that NumPy and CuPy have."""
    if array is None:
        return None
    if jnp.iscomplexobj(array):
        raise TypeError(f"{name}: expected real numbers, got {array.dtype} values.")
    is_narrow = jnp.issubdtype(array.dtype, jnp.floating) and array.itemsize < np.float32().itemsize
    return array.astype(np.float32) if is_narrow else array
