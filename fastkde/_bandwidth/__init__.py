"""Bandwidths chosen from the data."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, get_args

import numpy as np

from fastkde._bandwidth import cross_validation, plugin, univariate
from fastkde._bandwidth.descent import Form
from fastkde._bandwidth.functionals import StandardisedData
from fastkde._bandwidth.moments import Moments, checked_covariance, sample_moments
from fastkde._inputs.parsing import ParsedArray, column_label
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import Kernel, KernelSpec
from fastkde._model.settings import Settings
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, namespace


class Selector(NamedTuple):
    select: Callable[[StandardisedData, Form], Array | None]
    most_axes: int  # for a full or diagonal H
    most_axes_scalar: float


_FORMS = get_args(Form)
# Each gives h / sigma from n_eff and d.
RULES: dict[str, Callable[[float, int], float]] = {
    "scott": lambda n, d: float(n ** (-1 / (d + 4))),
    "silverman": lambda n, d: float((n * (d + 2) / 4) ** (-1 / (d + 4))),
}
SELECTORS = {
    "plugin": Selector(plugin.plugin, 8, 8),
    "scv": Selector(plugin.smoothed_cross_validation, 8, 8),
    "lscv": Selector(
        functools.partial(cross_validation.cross_validated, cross_validation.least_squares), 32, 128
    ),
    "mlcv": Selector(
        functools.partial(cross_validation.cross_validated, cross_validation.likelihood),
        32,
        math.inf,
    ),
    "sj": Selector(lambda sample, _: univariate.sheather_jones(sample), 1, 1),
    "isj": Selector(lambda sample, _: univariate.improved_sheather_jones(sample), 1, 1),
}


def select(
    samples: ParsedArray,
    weights: Array | None,
    method: str,
    form: Form,
    kernel: Kernel,
    settings: Settings,
) -> BandwidthMatrix:
    """H for the Gaussian, rescaled to give `kernel` the same variance."""
    check_choice(method, form, kernel, samples.coordinates.d)
    moments = sample_moments(samples.coordinates, weights)
    if method in RULES:
        return by_rule(moments, samples, method, form, kernel)
    _check_dimensions(method, form, moments, samples)
    if form == "scalar" and method == "mlcv":
        spread = _pooled_spread(moments)
    else:
        spread = checked_covariance(
            moments, samples, diagonal=form != "full" and method in ("lscv", "mlcv")
        )
    sample = _standardised(samples.coordinates, weights, moments, spread, settings)
    matrix = SELECTORS[method].select(sample, form)
    if matrix is None and (grouped := sample.without_duplicates()):
        matrix = SELECTORS[method].select(grouped, form)
    if matrix is None:
        raise ValueError(_ties_message(sample, moments, samples, method))
    return _for_kernel(BandwidthMatrix.of_matrix(matrix, sample.units), form, kernel)


def check_choice(method: str, form: Form, kernel: Kernel, d: int) -> None:
    if method not in RULES and method not in SELECTORS:
        raise ValueError(
            f"bandwidth: unknown rule {method!r}. Choose from {', '.join([*RULES, *SELECTORS])}, or pass numbers."
        )
    if form not in _FORMS:
        raise ValueError(f"form: unknown name {form!r}. Choose from {', '.join(_FORMS)}.")
    if not isinstance(kernel.spec(d), KernelSpec):
        raise ValueError(
            f'bandwidth: a kernel function needs a numeric bandwidth, as "{method}" cannot know its width.'
        )


def _check_dimensions(method: str, form: Form, moments: Moments, samples: ParsedArray) -> None:
    selector = SELECTORS[method]
    most = selector.most_axes_scalar if form == "scalar" else selector.most_axes
    if samples.coordinates.d > most:
        raise ValueError(
            f'bandwidth: "{method}" serves at most {most} dimension{"s" if most > 1 else ""} here, and the data have '
            f'{samples.coordinates.d}. Use {_what_works(moments, samples)}, or select_bandwidth(data, "mlcv", form="scalar").'
        )


def _what_works(moments: Moments, samples: ParsedArray) -> str:
    """For error messages: choices of bandwidth that these data allow."""
    try:
        checked_covariance(moments, samples, diagonal=False)
    except ValueError:
        return "a numeric bandwidth"
    return (
        '"plugin" or "scott"'
        if samples.coordinates.d <= SELECTORS["plugin"].most_axes
        else '"scott"'
    )


def by_rule(
    moments: Moments, samples: ParsedArray, method: str, form: Form, kernel: Kernel
) -> BandwidthMatrix:
    covariance = checked_covariance(moments, samples, diagonal=form != "full")
    if form == "scalar":
        covariance = _pooled_spread(moments)
    return _for_kernel(covariance.scaled(RULES[method](moments.n_eff, covariance.d)), form, kernel)


def _for_kernel(gaussian: BandwidthMatrix, form: Form, kernel: Kernel) -> BandwidthMatrix:
    shape = kernel.spec(gaussian.d)
    assert isinstance(shape, KernelSpec)
    if form == "scalar":
        gaussian = BandwidthMatrix(
            np.full(gaussian.d, gaussian.scales[0])
        )  # equal already, but for rounding
    return gaussian if shape.variance == 1 else gaussian.scaled(shape.variance**-0.5)


def _pooled_spread(moments: Moments) -> BandwidthMatrix:
    """The mean variance on every axis. It exists even where some columns are constant."""
    top = moments.units.max()
    variance = (
        np.mean(moments.covariance.diagonal() * np.square(moments.units / top))
        if moments.pair_weight
        else 0.0
    )
    if not variance > 0:
        raise ValueError(
            "data: all samples with weight are identical, with no variance. Pass a numeric bandwidth."
        )
    return BandwidthMatrix(np.full(len(moments.units), top * math.sqrt(variance)))


def _standardised(
    rows: Coordinates,
    weights: Array | None,
    moments: Moments,
    spread: BandwidthMatrix,
    settings: Settings,
) -> StandardisedData:
    xp, units = namespace(rows.value), spread.widths
    if weights is not None:
        kept = xp.flatnonzero(weights / weights.max())
        rows, weights = rows[kept], weights[kept]
    columns = rows.columns_from(rows.middle)
    columns /= xp.asarray(units)[:, None]
    covariance = BandwidthMatrix.of_matrix(spread.correlation)
    estimate = Estimate(
        Coordinates(columns.T.copy()), weights, covariance, Kernel("gaussian"), 1e-6, 0.0, settings
    )
    return StandardisedData(estimate, moments.n_eff, units)


def _ties_message(
    sample: StandardisedData, moments: Moments, samples: ParsedArray, method: str
) -> str:
    columns = sample.estimate.on_host().samples.value.T
    n = columns.shape[1]
    distinct = [len(np.unique(column)) for column in columns]
    varying = [axis for axis, count in enumerate(distinct) if count > 1]
    worst = min(varying, key=distinct.__getitem__)
    way_out = _what_works(moments, samples)
    if distinct[worst] == n:
        return f'bandwidth: "{method}" has no solution for these {n} samples. Use {way_out}.'
    return (
        f'bandwidth: "{method}" collapses onto ties: column {column_label(worst, samples.names)} has only '
        f"{distinct[worst]} distinct values in {n} rows. Use {way_out}, or add noise as wide as the rounding."
    )
