"""Builds a `Batch` from the observations of all its groups."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastkde._api import fitting
from fastkde._bandwidth import Observations, check_choice
from fastkde._bandwidth.chains import chain_size
from fastkde._batch import Batch, in_turn
from fastkde._engine import Passes
from fastkde._inputs import options, parsing, reals
from fastkde._inputs.groups import Groups
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.log_axes import as_log_axes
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


def fitted(whole: Observations, groups: Groups, choices: Choices) -> Batch:
    """`whole` is in the data's units, and has the rows in the order given."""
    settings = whole.settings
    choices = _checked(choices, whole, groups)
    whole = _sorted(replace(whole, settings=replace(settings, progress=False)), groups)
    _check_weights(whole, groups)

    def alone(group: int) -> Estimate:
        return _fitted_alone(whole, groups, group, choices)

    is_on_host = whole.samples.coordinates.xp is np
    members = in_turn(alone, range(len(groups)), groups, settings, across_threads=is_on_host)
    return Batch(groups, list(members), settings)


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


def _check_weights(whole: Observations, groups: Groups) -> None:
    if whole.weights is None:
        return
    heaviest = groups.reduced(np.maximum, to_host(whole.weights))
    if not heaviest.all():
        argument = "weights" if whole.counts is None else "counts, weights"
        raise ValueError(
            f"{argument}: in group {groups.name(int(heaviest.argmin()))}, no row has any weight, "
            "so it is empty. Give it some, or leave it out."
        )


def _fitted_alone(whole: Observations, groups: Groups, group: int, choices: Choices) -> Estimate:
    """As a `KDE` of the group's rows would be."""
    rows = groups.rows(group)
    bandwidth = choices.bandwidth
    adaptive = choices.adaptive
    return fitting.fitted(
        _observed_alone(whole, rows, choices),
        bandwidth=bandwidth[group] if _is_stack(bandwidth) else bandwidth,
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
