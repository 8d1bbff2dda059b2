"""Bandwidth selection for callers who want only the matrix."""

from __future__ import annotations  # so that help() shows the types by their names

from fastkde._api import fitting
from fastkde._api.hints import ArrayLike, Axes, Bounds, EffectiveSize
from fastkde._inputs import frameworks, options
from fastkde._model.forms import Form
from fastkde._model.kernels import KernelLike, as_kernel
from fastkde._model.settings import BackendName
from fastkde._util.arrays import Array, Computing


@frameworks.eager
def select_bandwidth(
    data: ArrayLike,
    method: str = "auto",
    *,
    form: Form | None = None,
    adjust: float = 1.0,
    kernel: KernelLike = "gaussian",
    weights: ArrayLike | str | None = None,
    counts: ArrayLike | str | None = None,
    n_eff: EffectiveSize = None,
    bounds: Bounds = None,
    periodic: Axes = (),
    log: Axes = (),
    dropna: bool = False,
    backend: BackendName = "auto",
) -> Array:
    """Choose the bandwidth matrix H from the data, as `KDE` does with the same arguments.

    Args:
        data: (n, d) samples, or (n,) in one dimension: an array, a list or a data frame.
        method: "auto" (robust, and quick at any size); "scott" or "silverman" (rules of thumb);
            "plugin" (two-stage); "scv", "lscv" or "mlcv" (smoothed, least-squares or likelihood
            cross-validation); in one dimension also "sj" or "isj" (Sheather and Jones's, and its
            improved form).
        form: "full", "diagonal", or "scalar" for h^2 I. None leaves it to the method.
        adjust: Multiplies the kernel's width, and so H by its square.
        kernel: A built-in kernel's name, or a `Kernel`. H is chosen for the Gaussian, then
            rescaled to give this kernel the same variance.
        weights: (n,) non-negative importance weights, or the name of a frame's column.
        counts: How many times each row was observed: (n,) whole numbers, or a column's name.
        n_eff: The effective number of samples, or "chain" to find it from the rows' order.
        bounds: For each axis, None or (low, high), with None for an open end. A bare pair if d = 1.
            Or `{axis: (low, high)}`, for the axes that have bounds.
        periodic: The axes whose bounds wrap around.
        log: The axes to smooth in log space. Their part of H is in natural logarithms.
        dropna: Leave out the rows with a missing value.
        backend: "numpy" (the reference), "numba", "cupy", or "auto" to choose for each sum.

    Returns:
        H, as a (d, d) NumPy array. On an axis of dates or durations it is in seconds.

    Raises:
        TypeError: If the data or the weights are not real numbers, or `method` is not a name.
        ValueError: For an unknown name or a kernel function; for an argument that `KDE`
            refuses; or if the method cannot serve these data, as they have too many dimensions,
            a constant or collinear column, or too many ties.

    >>> select_bandwidth([0.0, 1.0, 2.0, 4.0], "scott").round(3)
    array([[1.675]])
    """
    if not isinstance(method, str):
        raise TypeError(f"method: expected a rule's name, got {type(method).__name__}.")
    settings = fitting.as_settings(backend)
    imported = frameworks.imported(data, "data")
    with Computing(imported):
        observations = fitting.observed(
            imported,
            as_kernel(kernel),
            settings,
            bandwidth=method,
            form=form,
            weights=weights,
            counts=counts,
            n_eff=n_eff,
            bounds=bounds,
            periodic=periodic,
            log=log,
            dropna=dropna,
        )
        return fitting.chosen_bandwidth(observations, method, form, options.as_adjust(adjust)).H
