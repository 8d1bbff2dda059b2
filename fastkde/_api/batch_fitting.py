"""Builds a `Batch` from the observations of all its groups."""

from dataclasses import replace

import numpy as np

from fastkde._api import fitting
from fastkde._api.batch_choices import Choices, checked
from fastkde._bandwidth import RULES, SELECTORS, Observations
from fastkde._bandwidth.chains import chain_size
from fastkde._bandwidth.in_bulk import Chosen, by_rule_in_bulk, given_in_bulk
from fastkde._batch import Batch, BeforeLogs, Stack, in_turn, is_in_range, keep_their_digits
from fastkde._inputs.groups import Groups
from fastkde._margins.batches import LEAST_WIDTH
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.bandwidth_stack import BandwidthStack
from fastkde._model.settings import Settings
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.group_weights import GroupWeights
from fastkde._tuning.batches import FEWEST_NUMBERS_FOR_THREADS, MOST_GROUPS_FITTED_ON_GPU
from fastkde._util.arrays import Array, to_device


def fitted(whole: Observations, groups: Groups, choices: Choices) -> Batch:
    """`whole` is in the data's units, and has the rows in the order given."""
    settings = whole.settings
    choices = checked(choices, whole, groups)
    whole = _sorted(replace(whole, settings=replace(settings, progress=False)), groups)
    weights = GroupWeights.of(groups, whole.weights, whole.counts)
    if choices.vary_only_in_bandwidth:
        return Batch(groups, _stacked(whole, weights, choices, settings), settings)

    def alone(group: int) -> Estimate:
        return _fitted_alone(whole, groups, group, choices)

    every = list(range(len(groups)))
    across_threads = _gain_from_threads(whole, groups.sizes, choices)
    members = in_turn(alone, every, groups, settings, across_threads=across_threads)
    return Batch(groups, list(members), settings)


def _stacked(
    whole: Observations, weights: GroupWeights, choices: Choices, settings: Settings
) -> Stack:
    bandwidth = choices.bandwidth
    d = whole.samples.coordinates.d
    rule = bandwidth if isinstance(bandwidth, str) else None
    smoothed = _smoothed(whole, choices)
    if rule is None and not choices.has_each_groups_matrix:
        bandwidths = BandwidthStack.blank(d, 1)
        singles = {0: fitting.chosen_bandwidth(smoothed, bandwidth, choices.form, choices.adjust)}
    else:
        bandwidths, is_sure = _in_bulk(smoothed, weights, choices)
        rest = np.flatnonzero(~is_sure).tolist()
        singles = _one_by_one(whole, weights.groups, rest, choices, settings)
    bandwidths = bandwidths.with_some(singles)

    # No group's kernel is narrower, so wrapping the samples for this one is harmless to all.
    narrowest = np.ones(d)
    if whole.domain is not None and whole.domain.periodic.any():
        narrowest = np.nan_to_num(bandwidths.finest_widths()).min(axis=1).clip(LEAST_WIDTH)
    pooled = fitting.fitted(
        smoothed,
        bandwidth=narrowest,
        form=None,
        adjust=1.0,
        adaptive=False,
        rtol=choices.rtol,
        atol=choices.atol,
    )
    pooled = replace(pooled, rule=rule, form=choices.form, adjust=choices.adjust)
    return Stack(
        pooled=pooled,
        weights=weights,
        bandwidths=bandwidths,
        singles=singles,
        before_logs=_before_logs(whole, choices),
    )


def _in_bulk(smoothed: Observations, weights: GroupWeights, choices: Choices) -> Chosen:
    bandwidth = choices.bandwidth
    samples = smoothed.samples.coordinates
    if isinstance(bandwidth, str) and bandwidth in RULES:
        chosen = by_rule_in_bulk(smoothed, weights, bandwidth, choices.form, choices.rtol)
    elif choices.has_each_groups_matrix and choices.form is None:
        chosen = given_in_bulk(bandwidth, choices.rtol)
    else:
        return Chosen.of_none(samples.d, len(weights.groups))
    is_sure = chosen.is_sure & is_in_range(chosen.bandwidths.widths)
    if smoothed.log_axes is not None:
        is_sure &= keep_their_digits(smoothed.log_axes, samples, chosen.bandwidths, choices.rtol)
    bandwidths = chosen.bandwidths.scaled(choices.adjust)
    return Chosen(bandwidths, is_sure & is_in_range(bandwidths.widths))


def _one_by_one(
    whole: Observations, groups: Groups, rest: list[int], choices: Choices, settings: Settings
) -> dict[int, BandwidthMatrix]:
    """The bandwidths of these groups. Many that are on a GPU come to the host in one read."""
    if len(rest) > MOST_GROUPS_FITTED_ON_GPU:
        samples = replace(whole.samples, coordinates=whole.samples.coordinates.to_device(np))
        weights = to_device(whole.weights, np)
        whole = replace(whole, samples=samples, weights=weights, counts=to_device(whole.counts, np))

    def alone(group: int) -> BandwidthMatrix:
        own = _observed_alone(whole, groups.rows(group), choices)
        bandwidth = choices.bandwidth_of(group)
        return fitting.chosen_bandwidth(own, bandwidth, choices.form, choices.adjust)

    across_threads = _gain_from_threads(whole, groups.sizes[rest], choices)
    matrices = in_turn(alone, rest, groups, settings, across_threads=across_threads)
    return dict(zip(rest, matrices, strict=True))


def _gain_from_threads(whole: Observations, sizes: Array, choices: Choices) -> bool:
    """For fits to groups of these sizes. A helper thread would be on a GPU's wrong stream."""
    samples = whole.samples.coordinates
    if samples.xp is not np or whole.settings.backend == "cupy":
        return False
    if isinstance(choices.bandwidth, str) and choices.bandwidth in SELECTORS:
        return True
    return bool(sizes.sum() * samples.d >= FEWEST_NUMBERS_FOR_THREADS * len(sizes))


def _sorted(whole: Observations, groups: Groups) -> Observations:
    samples = whole.samples
    coordinates = samples.coordinates
    if groups.order is not None:
        coordinates = coordinates[groups.order]
    return replace(
        whole,
        samples=replace(samples, coordinates=coordinates, index=None, kept=None),
        weights=None if whole.weights is None else groups.in_order(whole.weights),
        counts=None if whole.counts is None else groups.in_order(whole.counts),
    )


def _fitted_alone(whole: Observations, groups: Groups, group: int, choices: Choices) -> Estimate:
    """As a `KDE` of the group's rows would be."""
    rows = groups.rows(group)
    adaptive = choices.adaptive
    return fitting.fitted(
        _observed_alone(whole, rows, choices),
        bandwidth=choices.bandwidth_of(group),
        form=choices.form,
        adjust=choices.adjust,
        adaptive=adaptive if isinstance(adaptive, bool | np.bool_) else adaptive[rows],
        rtol=choices.rtol,
        atol=choices.atol,
    )


def _observed_alone(whole: Observations, rows: slice, choices: Choices) -> Observations:
    coordinates = whole.samples.coordinates[rows]
    samples = replace(whole.samples, coordinates=coordinates, shape=(len(coordinates),))
    own = replace(
        whole,
        samples=samples,
        weights=None if whole.weights is None else whole.weights[rows],
        counts=None if whole.counts is None else whole.counts[rows],
    )
    own = _smoothed(own, choices)
    return replace(own, n_eff=chain_size(own)) if choices.is_chain else own


def _before_logs(observations: Observations, choices: Choices) -> BeforeLogs | None:
    if not choices.log:
        return None
    return BeforeLogs(observations.samples, observations.domain, choices.log)


def _smoothed(observations: Observations, choices: Choices) -> Observations:
    """From the data's units to the coordinates in which the samples are smoothed."""
    before_logs = _before_logs(observations, choices)
    if before_logs is None:
        return observations
    coordinates, domain, log_axes = before_logs.in_logs(slice(None))
    samples = replace(observations.samples, coordinates=coordinates)
    return replace(observations, samples=samples, domain=domain, log_axes=log_axes)
