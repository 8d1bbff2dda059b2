"""The bandwidths of many small groups at once, by a rule of thumb or as given.

It serves only the plain cases, in which it is sure of the H that `select` would give. The rest,
among them all that raise an error, are left to `select`.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastkde._bandwidth import crowding, walls
from fastkde._bandwidth.covariance import roundoff_of
from fastkde._bandwidth.forms import Form
from fastkde._bandwidth.observations import Observations
from fastkde._bandwidth.rules import RULES
from fastkde._engine import BatchEngine
from fastkde._margins import batches as margins
from fastkde._margins import selectors
from fastkde._margins.statistics import CORNER_SAMPLES
from fastkde._margins.walls import MOST_FREELY_TIED_AXES
from fastkde._model.bandwidth_stack import BandwidthStack
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import KernelSpec
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.group_weights import GroupWeights
from fastkde._tuning import batches as tuning
from fastkde._util.arrays import Array


class Chosen(NamedTuple):
    bandwidths: BandwidthStack
    is_sure: Array  # the other groups' matrices mean nothing

    @classmethod
    def of_none(cls, d: int, count: int) -> "Chosen":
        return cls(BandwidthStack.blank(d, count), np.zeros(count, bool))


def by_rule_in_bulk(
    whole: Observations, weights: GroupWeights, method: str, form: Form | None, rtol: float
) -> Chosen:
    """`whole` has the rows of one group after another."""
    samples = whole.samples.coordinates
    groups = weights.groups
    d = samples.d
    spec = whole.kernel.spec(d)
    diagonal = _is_diagonal(form, d)
    products = groups.sizes * float(d if diagonal else d * d)
    engine = BatchEngine.of(
        whole.settings,
        spec,
        is_on_gpu=samples.xp is not np,
        groups=len(groups),
        operations=float(products.sum()),
    )
    if engine is None or not (diagonal or d <= tuning.MOST_CORRELATED_AXES):
        return Chosen.of_none(d, len(groups))
    assert isinstance(spec, KernelSpec)

    is_sure = (products <= engine.loops.sizes.most_moment_products) & ~weights.has_light_rows
    is_sure &= groups.sizes <= tuning.MOST_ROWS
    domain = whole.domain
    in_domain = samples
    if domain is not None and domain.periodic.any():
        samples, is_clear = _unrolled(samples.to_device(np), domain, weights)
        whole = replace(whole, samples=replace(whole.samples, coordinates=samples))
        is_sure &= is_clear

    covariances, is_sure = _covariances(engine, whole, weights, form, is_sure, rtol)
    n = weights.effective_sizes if whole.n_eff is None else whole.n_eff
    bandwidths = covariances.scaled(RULES[method](n, d) * spec.variance**-0.5)
    chosen = Chosen(bandwidths, is_sure)
    if form is not None or domain is None or diagonal:
        return chosen
    if domain.hard.any():
        chosen = _suited_to_walls(chosen, samples, domain, spec, weights, n)
    if spec.is_gaussian and crowding.may_be_crowded(domain):
        return _unless_crowded(chosen, in_domain, domain, weights)
    return chosen


def given_in_bulk(matrices: Array, rtol: float) -> Chosen:
    """From the user's (B, d, d) H. It is sure of the symmetric and well conditioned ones."""
    count, d, _ = matrices.shape
    matrices = np.moveaxis(matrices, 0, -1).astype(np.float64)
    if not matrices[~np.eye(d, dtype=bool)].any():
        bandwidths = BandwidthStack.of_matrices(np.einsum("iig->ig", matrices))
        return Chosen(bandwidths, np.ones(count, bool))
    if d > tuning.MOST_CORRELATED_AXES:
        return Chosen.of_none(d, count)
    bandwidths = BandwidthStack.of_matrices(matrices)
    is_symmetric = (matrices == matrices.swapaxes(0, 1)).all(axis=(0, 1))
    is_accurate = bandwidths.inflation <= margins.most_magnification(rtol)
    return Chosen(bandwidths, is_symmetric & is_accurate)


def _is_diagonal(form: Form | None, d: int) -> bool:
    return d == 1 or form not in (None, "full")


def _covariances(
    engine: BatchEngine,
    whole: Observations,
    weights: GroupWeights,
    form: Form | None,
    is_wanted: Array,
    rtol: float,
) -> Chosen:
    """Unbiased, and held to the form. They are sure where little cancels, in any direction."""
    samples = whole.samples.coordinates
    d = samples.d
    diagonal = _is_diagonal(form, d)
    origin, offsets, products = engine.moments(
        samples,
        weights.relative,
        weights.groups.edges,
        is_wanted=is_wanted,
        origins=weights.heaviest_rows,
        diagonal=diagonal,
    )
    mean = offsets / weights.totals
    squares = products if diagonal else np.einsum("iig->ig", products)
    scatter = products - (
        offsets * mean if diagonal else offsets * offsets[:, None] / weights.totals
    )
    if form == "scalar":
        squares = squares.mean(axis=0, keepdims=True)
        scatter = scatter.mean(axis=0, keepdims=True).repeat(d, axis=0)

    share_of_pairs = 1 - 1 / weights.effective_sizes
    covariances = BandwidthStack.of_matrices(scatter / (weights.totals * share_of_pairs))
    variances = np.square(covariances.widths)
    cancellation = (squares / variances).max(axis=0) / (weights.totals * share_of_pairs**2)
    inflation = covariances.inflation
    is_in_range = squares > selectors.SMALLEST_PLAIN_SQUARES
    is_in_range &= squares < selectors.LARGEST_PLAIN_SQUARES

    # The least eigenvalue of the correlations is at least 1 / (d inflation).
    noise = roundoff_of(whole.samples) ** 2 * (1 + np.square(origin + mean) / variances).max(axis=0)
    is_clear_of_noise = margins.RANK_CLEARANCE * noise * d * inflation < 1
    is_accurate = cancellation * inflation <= margins.most_magnification(rtol)
    return Chosen(
        covariances, is_wanted & is_in_range.all(axis=0) & is_clear_of_noise & is_accurate
    )


def _unrolled(
    samples: Coordinates, domain: Domain, weights: GroupWeights
) -> tuple[Coordinates, Array]:
    """Each group about its own circular mean, and whether rounding had no say in its seams."""
    groups = weights.groups
    is_in_doubt = np.zeros(len(samples), bool)

    def resultant(sines: Array, cosines: Array) -> tuple[Array, Array]:
        sine = groups.spread(weights.means(sines))
        cosine = groups.spread(weights.means(cosines))
        along = sines * sine + cosines * cosine
        across = sines * cosine - cosines * sine
        is_in_doubt[np.maximum(along, np.abs(across)) < margins.SEAM_CLEARANCE] = True
        return sine, cosine

    unrolled = domain.unrolled_towards(samples, resultant)
    return unrolled, ~groups.reduced(np.logical_or, is_in_doubt)


def _suited_to_walls(
    chosen: Chosen,
    samples: Coordinates,
    domain: Domain,
    spec: KernelSpec,
    weights: GroupWeights,
    n: Array | float,
) -> Chosen:
    """What `walls.suited_to_walls` makes of each group's H, from all of its rows."""
    bandwidths, is_sure = chosen
    groups = weights.groups
    must_lie_along_axes = walls.must_lie_along_axes(spec)
    if np.count_nonzero(domain.hard) == 1 and not must_lie_along_axes:
        return chosen
    reaches = walls.reaches_of(spec, bandwidths.widths)
    spills = walls.spills(samples.to_device(np), domain, reaches.repeat(groups.sizes, axis=1))
    if must_lie_along_axes:
        does_spill = weights.means(spills.max(axis=0)) > 0
        return Chosen(walls.decoupled(bandwidths, domain.hard[:, None] & does_spill), is_sure)

    corner_masses = np.zeros((samples.d, samples.d, len(groups)))
    hard_axes = np.flatnonzero(domain.hard).tolist()
    for place, axis in enumerate(hard_axes):
        for other in hard_axes[:place]:
            masses = weights.means(spills[axis] * spills[other])
            corner_masses[axis, other] = masses
            corner_masses[other, axis] = masses
    is_sure = is_sure & (groups.sizes <= CORNER_SAMPLES)  # or some rows would stand for the rest
    return Chosen(walls.without_skew(bandwidths, corner_masses * is_sure, n), is_sure)


def _unless_crowded(
    chosen: Chosen, samples: Coordinates, domain: Domain, weights: GroupWeights
) -> Chosen:
    """It is not sure of a group whose images `crowding.with_few_images` would have to count."""
    bandwidths, is_sure = chosen
    groups = weights.groups
    widths = bandwidths.widths.repeat(groups.sizes, axis=1)
    nearness = crowding.nearness(samples.to_device(np), domain, widths)
    greatest = np.array([groups.reduced(np.maximum, along_axis) for along_axis in nearness])
    counts = crowding.crowding_axes(bandwidths, greatest).sum(axis=0)
    return Chosen(bandwidths, is_sure & (counts <= MOST_FREELY_TIED_AXES))
