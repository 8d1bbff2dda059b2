"""What the other public modules may ask of a `KDE`, beyond its public methods."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from fastkde._api.fitting import fitted_to_columns
from fastkde._api.kde import KDE
from fastkde._engine import warn_of_fallback
from fastkde._inputs.parsing import ParsedArray
from fastkde._model.forms import Form
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.leave_one_out import abramson_scales


def estimate_of(kde: KDE) -> Estimate:
    """The estimate behind a `KDE`."""
    return kde._estimate


def samples_of(kde: KDE) -> ParsedArray:
    """Its samples, with the dtype and the column names that they came with."""
    return kde._samples


def on_host(kde: KDE) -> KDE:
    """The same estimate, answering in NumPy arrays."""
    if kde._export is None and kde._estimate.xp is np:
        return kde
    return copy.copy(kde)  # by way of its pickled state, which holds only host arrays


def refitted(
    kde: KDE,
    axes: list[int],
    bandwidth: Any = None,
    form: Form | None = None,
    adaptive: bool = False,
) -> KDE:
    """A new estimate from some of the columns, with a fresh rule or the given numbers' block.

    With no `bandwidth` or `form`, it is chosen as the whole estimate's was. With `adaptive`, the
    local scales are found afresh too.
    """
    with kde._on_data():
        estimate = fitted_to_columns(kde._estimate, kde._samples, axes, bandwidth, form)
        if adaptive:
            estimate = replace(estimate, local_scales=abramson_scales(estimate))
    return kde._derived(estimate, axes)


def with_settings(kde: KDE, **settings: Any) -> KDE:
    """The same estimate, to be run with another `backend`, `threads` or `progress`."""
    estimate = replace(kde._estimate, settings=replace(kde._estimate.settings, **settings))
    warn_of_fallback(estimate.settings)
    changed = object.__new__(type(kde))
    changed._adopt(estimate, kde._samples, kde._export)
    return changed
