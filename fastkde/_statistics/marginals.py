"""Marginals and conditionals, each again a kernel density estimate."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastkde._inputs.parsing import LOCAL_SCALE_RANGE
from fastkde._model.coordinates import Coordinates
from fastkde._model.folds import Folds
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import Kernel, Projection
from fastkde._model.reference import pair_terms
from fastkde._statistics import capabilities
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.boundary.routes import foldable_axes
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.weights import effective_size
from fastkde._util.arrays import Array


def marginal(estimate: Estimate, axes: list[int]) -> Estimate:
    """Over these axes, in this order. It keeps their block of H."""
    kernel = _marginal_kernel(estimate, dropped=estimate.samples.d - len(axes))
    part = estimate.of_columns(axes)
    return replace(part, bandwidth=part.bandwidth.for_kernel(kernel.spec(len(axes))), kernel=kernel)


def _marginal_kernel(estimate: Estimate, dropped: int) -> Kernel:
    spec = estimate.built_in_spec("marginal")
    if not dropped:
        return estimate.kernel
    capabilities.require(estimate, "marginal")
    if capabilities.has_own_marginals(estimate):
        return estimate.kernel
    return Kernel(Projection(spec.profile.projected(dropped), spec.order))


def conditional(estimate: Estimate, given: list[int], values: Coordinates) -> Estimate:
    """Over the other axes, where the given ones have the values of one point.

    Each kernel's slice is a kernel again. Its weight is the slice's mass, its centre moves along
    the regression line of H, and its bandwidth is what that regression leaves.
    """
    capabilities.require(estimate, "conditional")
    xp = estimate.xp
    kept = [axis for axis in range(estimate.samples.d) if axis not in given]
    regression, remaining = estimate.bandwidth.regression(kept, given)
    offsets, index, log_folded = _offsets_from_slices(estimate, given, values)
    log_weights, local_scales = _slice_sizes(estimate, given, offsets, index)
    log_weights += log_folded
    if not log_weights.max() > -np.inf:
        raise ValueError("values: the density is 0 there, so there is nothing to condition on.")

    part = estimate.of_columns(kept)
    sliced = replace(
        part,
        samples=part.samples[index],
        counts=None if part.counts is None else part.counts[index],
        bandwidth=remaining,
        local_scales=local_scales,
        origins=index if estimate.origins is None else estimate.origins[index],
        rule=None,
        form=None,
    ).reweighted(log_weights)
    if regression.any():
        shifts = -(xp.asarray(regression) @ offsets).T
        centres = sliced.samples.shifted(shifts).simplified(sliced.negligible_lengths)
        sliced = replace(sliced, samples=sliced.wrapped(centres))
    sliced = sliced.of_samples(xp.flatnonzero(log_weights > -np.inf))
    return replace(sliced, given_n_eff=_size_of_slices(estimate, log_weights))


def _size_of_slices(estimate: Estimate, log_weights: Array) -> float | None:
    """Their effective size, from their log-weights; None if they are independent.

    The slices of one kernel at several images are one observation between them. Those of different
    kernels are taken to depend on each other as much as the whole kernels do.
    """
    n = len(estimate.samples)
    if len(log_weights) == n and estimate.given_n_eff is None:
        return None
    weights = estimate.xp.exp(log_weights - log_weights.max()).reshape(-1, n).sum(axis=0)
    return max(effective_size(weights, n, estimate.counts) / estimate.variance_inflation, 1.0)


def _offsets_from_slices(
    estimate: Estimate, given: list[int], values: Coordinates
) -> tuple[Array, Array, float | Array]:
    """(len(given), slices) offsets of each kernel's centre from a slice of it, and its index.

    With bounds, a kernel is sliced at several images of the values. Along an axis that folds on
    its own those slices coincide, so there is one, with no offset. Last comes the logarithm of
    each slice's factor for such axes.
    """
    xp = estimate.xp
    domain = estimate.domain_of(given)
    if domain is not None and domain.outside(values).any():
        raise ValueError("values: outside the bounds, where the density is 0.")
    kernels = KernelSum(
        samples=estimate.samples,
        bandwidth=estimate.summed_bandwidth,
        kernel=estimate.spec,
        local_scales=estimate.local_scales,
    )
    folded = []
    if estimate.domain is not None:
        is_folded = foldable_axes(kernels, estimate.domain)
        folded = np.flatnonzero(is_folded[given]).tolist()
        estimate = replace(estimate, domain=estimate.domain.only(~is_folded))
    positions = estimate.boundary.slice_positions(kernels, given, values)
    offsets = estimate.samples.of_columns(given).offsets_from(positions.to_device(xp))
    offsets = offsets.reshape(len(given), -1)
    index = xp.tile(xp.arange(len(kernels)), len(positions))
    if domain is None or not folded:
        return offsets, index, 0.0
    for place in folded:
        offsets[place] = 0
    axes = [given[place] for place in folded]
    logs = _log_folded_terms(kernels, axes, domain.of_axes(folded), values.of_columns(folded))
    return offsets, index, logs[index]


def _log_folded_terms(
    kernels: KernelSum[Any], axes: list[int], domain: Domain | None, point: Coordinates
) -> Array:
    """Each kernel's factor for some axes. The domain and the point are on those alone."""
    assert domain is not None
    folded = replace(
        kernels,
        samples=kernels.samples.of_columns(axes),
        bandwidth=kernels.bandwidth.block(axes),
        folds=Folds(domain),
    )
    wrapped = domain.wrapped(point, negligible=np.zeros(len(axes)))
    job = PointsJob(wrapped.to_device(kernels.xp), rtol=0.0)
    return pair_terms(folded, job, slice(0, len(kernels))).log().ravel()


def _slice_sizes(
    estimate: Estimate, given: list[int], offsets: Array, index: Array
) -> tuple[Array, Array | None]:
    """Each slice's log-weight, up to a constant, and its local scale."""
    xp = estimate.xp
    spec = estimate.built_in_spec("conditional")
    # The slices are those that the summed bandwidth needs, so it must weigh them too.
    u = estimate.summed_bandwidth.block(given).whitened(offsets).T
    if estimate.local_scales is None:
        local_scales = None
        log_weights = spec.terms(u).log()
    else:
        local_scales = estimate.local_scales[index]
        u = u / local_scales[:, None]
        log_weights = spec.terms(u).log() - len(given) * xp.log(local_scales)
    if estimate.log_weights is not None:
        log_weights += estimate.log_weights[index]
    if spec.product or not spec.profile.compact:
        return log_weights, local_scales

    # A slice of a ball is a smaller ball.
    radii = xp.sqrt(xp.maximum(1 - (u * u).sum(axis=1), 0.0))
    log_weights += (estimate.samples.d - len(given)) * xp.log(radii)
    if local_scales is not None:
        radii *= local_scales
    return log_weights, radii.clip(*LOCAL_SCALE_RANGE)
