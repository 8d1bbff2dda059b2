"""From a method's name to H: the table of selectors, and what to do when one has no answer."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastkde._bandwidth import automatic, cross_validation, plugin, univariate
from fastkde._bandwidth.covariance import checked_covariance, pooled_covariance
from fastkde._bandwidth.forms import FORMS, Form
from fastkde._bandwidth.functionals import StandardisedData
from fastkde._bandwidth.moments import Moments
from fastkde._bandwidth.observations import Observations
from fastkde._bandwidth.rules import RULES, by_rule, matching_variance
from fastkde._bandwidth.walls import default_form, suited_to_walls
from fastkde._inputs.parsing import ParsedArray, column_label
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.kernels import Kernel, KernelSpec
from fastkde._util.arrays import Array


class Selector(NamedTuple):
    # The Gaussian's H for the standardised data, or None if there is no solution.
    select: Callable[[StandardisedData, Form], Array | None]
    most_axes: int  # for a full or diagonal H
    most_scalar_axes: float  # for a scalar one
    needs_correlations: bool = True  # even for an H that has none
    needs_every_variance: bool = True  # even for a scalar H


SELECTORS = {
    "plugin": Selector(plugin.plugin, most_axes=8, most_scalar_axes=8),
    "scv": Selector(plugin.smoothed_cross_validation, most_axes=8, most_scalar_axes=8),
    "lscv": Selector(
        cross_validation.least_squares,
        most_axes=32,
        most_scalar_axes=128,
        needs_correlations=False,
    ),
    "mlcv": Selector(
        cross_validation.likelihood,
        most_axes=32,
        most_scalar_axes=math.inf,
        needs_correlations=False,
        needs_every_variance=False,
    ),
    "sj": Selector(univariate.sheather_jones, most_axes=1, most_scalar_axes=1),
    "isj": Selector(univariate.improved_sheather_jones, most_axes=1, most_scalar_axes=1),
}


def select(observations: Observations, method: str, form: Form | None = None) -> BandwidthMatrix:
    """H for the Gaussian, by a rule or a selector, rescaled to give the kernel its variance."""
    samples = observations.samples
    if observations.domain is not None:
        unrolled = observations.domain.unrolled(samples.coordinates, observations.weights)
        observations = replace(observations, samples=replace(samples, coordinates=unrolled))
    if form is not None:
        return _by_name(observations, method, form)
    bandwidth = _by_name(observations, method, default_form(observations))
    return suited_to_walls(bandwidth, observations)


def _by_name(observations: Observations, method: str, form: Form) -> BandwidthMatrix:
    samples = observations.samples
    weights = observations.weights
    kernel = observations.kernel
    settings = observations.settings
    check_choice(method, form, kernel, samples.coordinates.d)
    if method == "auto":
        return automatic.select(observations, form)
    moments = observations.moments(diagonal=method in RULES and form != "full")
    if method in RULES:
        return by_rule(moments, samples, method, form, kernel)

    _check_dimensions(method, form, moments, samples)
    selector = SELECTORS[method]
    data = StandardisedData.of(
        samples.coordinates,
        weights,
        n_eff=moments.n_eff,
        covariance=_covariance_for(selector, form, moments, samples),
        settings=settings,
    )
    matrix = _selected(selector, data, form)
    if matrix is None:
        raise _no_solution(method, data, moments, samples)
    return matching_variance(BandwidthMatrix.of_matrix(matrix, data.units), form, kernel)


def check_choice(method: str, form: Form, kernel: Kernel, d: int) -> None:
    """Raises for what can be refused without a look at the samples."""
    names = ["auto", *RULES, *SELECTORS]
    if method not in names:
        raise ValueError(
            f"bandwidth: unknown rule {method!r}. Choose from {', '.join(names)}, or pass numbers."
        )
    if form not in FORMS:
        raise ValueError(f"form: unknown name {form!r}. Choose from {', '.join(FORMS)}.")
    if not isinstance(kernel.spec(d), KernelSpec):
        raise ValueError(
            "bandwidth: a kernel function needs a numeric bandwidth, "
            f'as "{method}" cannot know its width.'
        )


def _check_dimensions(method: str, form: Form, moments: Moments, samples: ParsedArray) -> None:
    selector = SELECTORS[method]
    most = selector.most_scalar_axes if form == "scalar" else selector.most_axes
    d = samples.coordinates.d
    if d > most:
        dimensions = "dimension" if most == 1 else "dimensions"
        raise ValueError(
            f'bandwidth: "{method}" serves at most {most} {dimensions} here, and the data have '
            f"{d}. Use {_what_works(moments, samples)}, "
            'or select_bandwidth(data, "mlcv", form="scalar").'
        )


def _covariance_for(
    selector: Selector, form: Form, moments: Moments, samples: ParsedArray
) -> BandwidthMatrix:
    """No more of it than is needed, so that the rest may be singular."""
    if form == "scalar" and not selector.needs_every_variance:
        return pooled_covariance(moments)
    diagonal = form != "full" and not selector.needs_correlations
    return checked_covariance(moments, samples, diagonal=diagonal)


def _selected(selector: Selector, data: StandardisedData, form: Form) -> Array | None:
    """Where duplicates may be what left it with no solution, it tries again with them merged."""
    matrix = selector.select(data, form)
    if matrix is not None:
        return matrix
    merged = data.with_duplicates_merged()
    return None if merged is None else selector.select(merged, form)


def _no_solution(
    method: str, data: StandardisedData, moments: Moments, samples: ParsedArray
) -> ValueError:
    """Names the column with the most ties, if there is one."""
    columns = data.estimate.on_host().samples.value.T
    n = columns.shape[1]
    distinct_counts = [len(np.unique(column)) for column in columns]
    varying_axes = [axis for axis, count in enumerate(distinct_counts) if count > 1]
    worst = min(varying_axes, key=distinct_counts.__getitem__)
    way_out = _what_works(moments, samples)
    if distinct_counts[worst] == n:
        return ValueError(
            f'bandwidth: "{method}" has no solution for these {n} samples. Use {way_out}.'
        )
    return ValueError(
        f'bandwidth: "{method}" collapses onto ties: column {column_label(worst, samples.names)} '
        f"has only {distinct_counts[worst]} distinct values in {n} rows. "
        f"Use {way_out}, or add noise as wide as the rounding."
    )


def _what_works(moments: Moments, samples: ParsedArray) -> str:
    """For error messages: choices of bandwidth that these data allow."""
    try:
        checked_covariance(moments, samples, diagonal=False)
    except ValueError:
        return "a numeric bandwidth"
    if samples.coordinates.d <= SELECTORS["plugin"].most_axes:
        return '"plugin" or "scott"'
    return '"scott"'
