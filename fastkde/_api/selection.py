"""Bandwidth selection for callers who want only the matrix."""

from __future__ import annotations  # so that help() shows the types by their names

from fastkde import _bandwidth
from fastkde._api.fitting import as_settings, read_samples
from fastkde._api.hints import ArrayLike
from fastkde._bandwidth import Form, Observations
from fastkde._inputs import frameworks, parsing
from fastkde._model.kernels import KernelLike, as_kernel
from fastkde._model.settings import BackendName
from fastkde._util.arrays import Array, Computing


@frameworks.eager
def select_bandwidth(
    data: ArrayLike,
    method: str,
    *,
    weights: ArrayLike | None = None,
    form: Form = "full",
    kernel: KernelLike = "gaussian",
    backend: BackendName = "auto",
) -> Array:
    """Choose the bandwidth matrix H from the data.

    Args:
        data: (n, d) samples, or (n,) in one dimension: an array, a list or a data frame.
        method: "scott" or "silverman" (rules of thumb); "plugin" (two-stage); "scv", "lscv" or
            "mlcv" (smoothed, least-squares or likelihood cross-validation); in one dimension
            also "sj" or "isj" (Sheather and Jones's, and its improved form).
        weights: (n,) non-negative importance weights.
        form: "full", "diagonal", or "scalar" for h^2 I.
        kernel: A built-in kernel's name, or a `Kernel`. H is chosen for the Gaussian, then
            rescaled to give this kernel the same variance.
        backend: "numpy" (the reference), "numba", "cupy", or "auto" to choose for each sum.

    Returns:
        H, as a (d, d) NumPy array.

    Raises:
        TypeError: If the data or the weights are not real numbers, or `method` is not a name.
        ValueError: For an unknown name or a kernel function; for data or weights that `KDE`
            refuses; or if the method cannot serve these data, as they have too many dimensions,
            a constant or collinear column, or too many ties.

    >>> select_bandwidth([0.0, 1.0, 2.0, 4.0], "scott").round(3)
    array([[1.675]])
    """
    if not isinstance(method, str):
        raise TypeError(f"method: expected a rule's name, got {type(method).__name__}.")
    settings = as_settings(backend)
    imported = frameworks.imported(data, "data")
    with Computing(imported):
        samples = read_samples(imported, settings, method, weights)
        weights = parsing.as_weights(weights, samples)
        observations = Observations(
            samples=samples, weights=weights, kernel=as_kernel(kernel), settings=settings
        )
        return _bandwidth.select(observations, method, form).H
