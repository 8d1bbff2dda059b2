"""Reads the arguments of `KDEBatch` that each group then takes on its own."""

from collections.abc import Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastkde._api import fitting
from fastkde._bandwidth import Observations, check_choice
from fastkde._engine import Passes
from fastkde._inputs import options, parsing, reals
from fastkde._inputs.groups import Groups
from fastkde._statistics.log_axes import as_log_axes
from fastkde._util.arrays import Array, to_host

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
        return is_fixed and not self.is_chain

    @property
    def has_each_groups_matrix(self) -> bool:
        return _is_stack(self.bandwidth)

    def bandwidth_of(self, group: int) -> Any:
        return self.bandwidth[group] if self.has_each_groups_matrix else self.bandwidth


def checked(choices: Choices, whole: Observations, groups: Groups) -> Choices:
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
        _check_shared(bandwidth, replace(whole, log_axes=log_axes), len(groups), choices)

    adaptive = choices.adaptive
    if not isinstance(adaptive, bool | np.bool_):
        read = Passes.of(whole.settings).read
        adaptive = groups.in_order(parsing.as_local_scales(adaptive, samples, read))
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


def _check_shared(bandwidth: Any, whole: Observations, count: int, choices: Choices) -> None:
    """Numbers for all the groups. They may have been meant as one entry for each."""
    try:
        fitting.chosen_bandwidth(whole, bandwidth, choices.form, choices.adjust)
    except (TypeError, ValueError) as error:
        d = whole.samples.coordinates.d
        has_entries = isinstance(bandwidth, Sized) and getattr(bandwidth, "ndim", 1) > 0
        if not has_entries or count == d or len(bandwidth) != count:
            raise
        raise type(error)(
            f"{error} To give each group its own, pass the matrices H in shape "
            f"({count}, {d}, {d}), with squared widths on their diagonals."
        ) from None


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
