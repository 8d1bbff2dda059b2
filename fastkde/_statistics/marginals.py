"""Marginals and conditionals, each again a kernel density estimate."""

from dataclasses import replace

import numpy as np

from fastkde._inputs.parsing import FACTOR_RANGE
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import Kernel, KernelSpec, Projection
from fastkde._statistics.boundary.images import cells_between, check_count
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array

_MOST_IMAGE_SAMPLES = 10**8


def _separable(estimate: Estimate, shape: KernelSpec) -> bool:
    return shape.product and estimate.bandwidth.diagonal


def _refusal(estimate: Estimate, action: str) -> ValueError:
    return ValueError(
        f"kernel: the {action} of this estimate is not a sum of kernels that "
        "fastkde has. Use the gaussian kernel, or a product kernel with a diagonal H."
    )


def marginal(estimate: Estimate, axes: list[int]) -> Estimate:
    shape, kernel, d = estimate.built_in_spec("marginal"), estimate.kernel, estimate.samples.d
    if len(axes) < d and not (
        _separable(estimate, shape) or (shape.in_gaussian_family and not shape.product)
    ):
        if shape.product or not shape.profile.squared:
            raise _refusal(estimate, "marginal")
        kernel = Kernel(Projection(shape.profile.projected(d - len(axes)), shape.order))
    bandwidth = estimate.bandwidth.block(axes).for_kernel(kernel.spec(len(axes)))
    domain = estimate.domain and estimate.domain.of_axes(axes)
    return replace(
        estimate,
        samples=estimate.samples.of_columns(axes),
        bandwidth=bandwidth,
        kernel=kernel,
        domain=domain,
    )


def conditional(estimate: Estimate, given: list[int], values: Coordinates) -> Estimate:
    """Each kernel's slice is a kernel again, with a new weight, centre and perhaps size."""
    estimate.require_non_negative("conditional")
    shape, xp, d = estimate.built_in_spec("conditional"), estimate.xp, estimate.samples.d
    profile, kept = shape.profile, [axis for axis in range(d) if axis not in given]
    shrinking = profile.compact and not shape.product
    if not (
        shape.in_gaussian_family
        or _separable(estimate, shape)
        or (shrinking and profile.squared and len(profile.polynomial) == 1)
    ):
        raise _refusal(estimate, "conditional")
    regression, remaining = estimate.bandwidth.regression(kept, given)
    offsets, index = _offsets_to_images(estimate, given, values)
    samples = estimate.of_samples(index)
    u = (xp.asarray(estimate.bandwidth.block(given).whitening) @ offsets).T
    factors = samples.local_scales
    u = u if factors is None else u / factors[:, None]
    log_weights = shape.terms(u).log()
    if factors is not None:
        log_weights -= len(given) * xp.log(factors)
    if estimate.log_weights is not None:
        log_weights += estimate.log_weights[index]
    if shrinking:
        radii = xp.sqrt(xp.maximum(1 - (u * u).sum(axis=1), 0.0))
        log_weights += len(kept) * xp.log(radii)
        factors = (radii if factors is None else radii * factors).clip(*FACTOR_RANGE)
    if not log_weights.max() > -np.inf:
        raise ValueError("values: the density is 0 there, so there is nothing to condition on.")
    sliced = replace(
        samples,
        samples=samples.samples.of_columns(kept),
        bandwidth=remaining,
        domain=estimate.domain and estimate.domain.of_axes(kept),
        local_scales=factors,
        rule=None,
    ).reweighted(log_weights)
    if regression.any():
        centres = sliced.samples.shifted(-(xp.asarray(regression) @ offsets).T).simplified(
            sliced.negligible_lengths
        )
        sliced = replace(sliced, samples=sliced.wrapped(centres))
    return sliced.of_samples(xp.flatnonzero(log_weights > -np.inf))


def _offsets_to_images(
    estimate: Estimate, given: list[int], values: Coordinates
) -> tuple[Array, Array]:
    """(len(given), pairs) offsets of the samples from each image of the values, and each pair's sample."""
    xp, n, rows = estimate.xp, len(estimate.samples), estimate.samples.of_columns(given)
    if domain := estimate.domain and estimate.domain.of_axes(given):
        if domain.outside(values).any():
            raise ValueError("values: outside the bounds, where the density is 0.")
        radius = estimate.built_in_spec("conditional").negligible_radius
        margins = domain.length + radius * estimate.scaled_sum().solver.kernel_sum.spans[given]
        first, last = domain.cells_reaching(
            Coordinates(np.array([domain.lower, domain.upper]), domain.residuals), margins
        )
        check_count(np.prod(last - first + 1) * max(n * 1e7 / _MOST_IMAGE_SAMPLES, 1))
        cells = cells_between(first, last)
        values = domain.image(
            domain.wrapped(values, np.zeros(len(given)))[np.zeros(cells.shape[1], int)], cells
        )
    return rows.offsets_from(values.to_device(xp)).reshape(len(given), -1), xp.tile(
        xp.arange(n), len(values)
    )
