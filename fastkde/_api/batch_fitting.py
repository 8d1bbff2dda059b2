"""Builds a `Batch` from the observations of all its groups."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastkde._api import fitting
from fastkde._bandwidth import RULES, Observations, check_choice
from fastkde._bandwidth.chains import chain_size
from fastkde._bandwidth.in_bulk import Chosen, by_rule_in_bulk
from fastkde._batch import Batch, Stack, in_turn, is_in_range
from fastkde._engine import Passes
from fastkde._inputs import options, parsing, reals
from fastkde._inputs.groups import Groups
from fastkde._margins.batches import LEAST_WIDTH
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.bandwidth_stack import BandwidthStack
from fastkde._model.settings import Settings
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.group_weights import GroupWeights
from fastkde._statistics.log_axes import as_log_axes
from fastkde._tuning.batches import MOST_GROUPS_FITTED_ON_GPU
from fastkde._util.arrays import Array, namespace, to_device, to_host

_STACK_AXES = 3  # groups, and H's own two


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The arguments of `KDEBatch` that each group takes on its own, as the user gave them."""

    bandwidth: Any
    form: Any
    adjust: Any
    is_chain: bool
    log: Any
    adaptive: Any
    rtol: Any
    atol: Any

    @property
    def vary_only_in_bandwidth(self) -> bool:
        """Whether the groups' estimates differ in nothing else but their rows."""
        is_fixed = isinstance(self.adaptive, bool | np.bool_) and not self.adaptive
        return is_fixed and not (self.log or self.is_chain)

    def bandwidth_of(self, group: int) -> Any:
        return self.bandwidth[group] if _is_stack(self.bandwidth) else self.bandwidth


def fitted(whole: Observations, groups: Groups, choices: Choices) -> Batch:
    """`whole` is in the data's units, and has the rows in the order given."""
    settings = whole.settings
    choices = _checked(choices, whole, groups)
    whole = _sorted(replace(whole, settings=replace(settings, progress=False)), groups)
    weights = GroupWeights.of(groups, whole.weights, whole.counts)
    if choices.vary_only_in_bandwidth:
        return Batch(groups, _stacked(whole, weights, choices, settings), settings)

    def alone(group: int) -> Estimate:
        return _fitted_alone(whole, groups, group, choices)

    members = in_turn(
        alone, range(len(groups)), groups, settings, across_threads=_is_on_host(whole)
    )
    return Batch(groups, list(members), settings)


def _stacked(
    whole: Observations, weights: GroupWeights, choices: Choices, settings: Settings
) -> Stack:
    bandwidth = choices.bandwidth
    d = whole.samples.coordinates.d
    rule = bandwidth if isinstance(bandwidth, str) else None
    if rule is None and not _is_stack(bandwidth):
        bandwidths = BandwidthStack.blank(d, 1)
        singles = {0: fitting.chosen_bandwidth(whole, bandwidth, choices.form, choices.adjust)}
    else:
        bandwidths, is_sure = _in_bulk(whole, weights, choices)
        rest = np.flatnonzero(~is_sure).tolist()
        singles = _one_by_one(whole, weights.groups, rest, choices, settings)
    bandwidths = bandwidths.with_some(singles)

    # No group's kernel is narrower, so wrapping the samples for this one is harmless to all.
    narrowest = np.ones(d)
    if whole.domain is not None and whole.domain.periodic.any():
        narrowest = np.nan_to_num(bandwidths.finest_widths()).min(axis=1).clip(LEAST_WIDTH)
    pooled = fitting.fitted(
        whole,
        bandwidth=narrowest,
        form=None,
        adjust=1.0,
        adaptive=False,
        rtol=choices.rtol,
        atol=choices.atol,
    )
    pooled = replace(pooled, rule=rule, form=choices.form, adjust=choices.adjust)
    return Stack(pooled=pooled, weights=weights, bandwidths=bandwidths, singles=singles)


def _in_bulk(whole: Observations, weights: GroupWeights, choices: Choices) -> Chosen:
    method = choices.bandwidth
    if not (isinstance(method, str) and method in RULES):
        return Chosen.of_none(whole.samples.coordinates.d, len(weights.groups))
    bandwidths, is_sure = by_rule_in_bulk(whole, weights, method, choices.form, choices.rtol)
    bandwidths = bandwidths.scaled(choices.adjust)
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

    matrices = in_turn(alone, rest, groups, settings, across_threads=_is_on_host(whole))
    return dict(zip(rest, matrices, strict=True))


def _is_on_host(whole: Observations) -> bool:
    """If not, a helper thread would be on the wrong stream, and perhaps on the wrong GPU."""
    return whole.samples.coordinates.xp is np and whole.settings.backend != "cupy"


def _checked(choices: Choices, whole: Observations, groups: Groups) -> Choices:
    """Read once, so that no group is blamed for a fault that they all share."""
    samples = whole.samples
    d = samples.coordinates.d
    log_axes = as_log_axes(choices.log, samples, whole.domain)
    rtol, atol = parsing.as_tolerances(choices.rtol, choices.atol, samples.dtype)
    adjust = options.as_adjust(choices.adjust)

    bandwidth = choices.bandwidth
    if isinstance(bandwidth, str):
        check_choice(bandwidth, "full" if choices.form is None else choices.form, whole.kernel, d)
    elif _is_stack(bandwidth):
        bandwidth = _as_stack(bandwidth, len(groups), d)
    else:
        in_logs = replace(whole, log_axes=log_axes)
        fitting.chosen_bandwidth(in_logs, bandwidth, choices.form, adjust)

    adaptive = choices.adaptive
    if not isinstance(adaptive, bool | np.bool_):
        read = Passes.of(whole.settings).read
        adaptive = _in_order(parsing.as_local_scales(adaptive, samples, read), groups)
    log = () if log_axes is None else tuple(log_axes.axes)
    return replace(
        choices,
        bandwidth=bandwidth,
        adjust=adjust,
        log=log,
        adaptive=adaptive,
        rtol=rtol,
        atol=atol,
    )


def _is_stack(bandwidth: Any) -> bool:
    """Whether it has an H for each group."""
    if isinstance(bandwidth, list | tuple) and bandwidth:
        return np.ndim(bandwidth[0]) == _STACK_AXES - 1
    return getattr(bandwidth, "ndim", 0) == _STACK_AXES


def _as_stack(bandwidth: Any, count: int, d: int) -> Array:
    stack = to_host(reals.numeric(bandwidth, "bandwidth"))
    if stack.shape != (count, d, d):
        raise ValueError(
            f"bandwidth: expected shape ({count}, {d}, {d}), an H for each group; "
            f"got {stack.shape}."
        )
    return stack


def _in_order(values: Array, groups: Groups) -> Array:
    return values if groups.order is None else values[to_device(groups.order, namespace(values))]


def _sorted(whole: Observations, groups: Groups) -> Observations:
    samples = whole.samples
    coordinates = samples.coordinates
    if groups.order is not None:
        coordinates = coordinates[groups.order]
    return replace(
        whole,
        samples=replace(samples, coordinates=coordinates, index=None, kept=None),
        weights=None if whole.weights is None else _in_order(whole.weights, groups),
        counts=None if whole.counts is None else _in_order(whole.counts, groups),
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
    # Logarithms keep their digits only in a unit that suits the group's own values.
    log_axes = as_log_axes(choices.log, samples, whole.domain)
    if log_axes is not None:
        own.samples = replace(samples, coordinates=log_axes.smoothed(coordinates))
        own.domain = log_axes.smoothed_domain(whole.domain)
        own.log_axes = log_axes
    if choices.is_chain:
        own.n_eff = chain_size(own)
    return own
