"""From a method's name to H: the table of selectors, and what to do when one has no answer."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastkde._bandwidth import automatic, cross_validation, kernel_order, plugin, univariate
from fastkde._bandwidth.covariance import checked_covariance, pooled_covariance
from fastkde._bandwidth.crowding import with_few_images
from fastkde._bandwidth.forms import FORMS, Form
from fastkde._bandwidth.functionals import StandardisedData
from fastkde._bandwidth.observations import Observations
from fastkde._bandwidth.pair_sums import normal_peak
from fastkde._bandwidth.rules import RULES, by_rule
from fastkde._bandwidth.ties import untied
from fastkde._bandwidth.walls import default_form, suited_to_walls
from fastkde._engine import Purpose, on_behalf_of
from fastkde._margins.selectors import BIAS_ORDER, MOST_MIRRORED_AXES
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.kernels import Kernel, KernelSpec
from fastkde._util.arrays import Array


class Selector(NamedTuple):
    # The Gaussian's H for the standardised data, or None if there is no solution.
    select: Callable[[StandardisedData, Form], Array | None]
    most_axes: int  # for a full or diagonal H
    most_scalar_axes: float  # for a scalar one
    has_pilot: bool = True  # which uses the correlations, whatever H's form


SELECTORS = {
    "plugin": Selector(plugin.plugin, most_axes=8, most_scalar_axes=8),
    "scv": Selector(plugin.smoothed_cross_validation, most_axes=8, most_scalar_axes=8),
    "lscv": Selector(
        cross_validation.least_squares, most_axes=32, most_scalar_axes=128, has_pilot=False
    ),
    "mlcv": Selector(
        cross_validation.likelihood, most_axes=32, most_scalar_axes=math.inf, has_pilot=False
    ),
    "sj": Selector(univariate.sheather_jones, most_axes=1, most_scalar_axes=1),
    "isj": Selector(univariate.improved_sheather_jones, most_axes=1, most_scalar_axes=1),
}


def select(observations: Observations, method: str, form: Form | None = None) -> BandwidthMatrix:
    """H by a rule or a selector. If no form is asked for, the walls have a say in it."""
    unrolled = _unrolled(observations)
    if form is not None:
        return _by_name(unrolled, method, form)
    form = default_form(unrolled)
    if method in SELECTORS and form == "full" and _corners_forbid_correlation(unrolled):
        form = "diagonal"
    suited = suited_to_walls(_by_name(unrolled, method, form), unrolled)
    return with_few_images(suited, observations)


def _unrolled(observations: Observations) -> Observations:
    samples = observations.samples
    if observations.domain is None:
        return observations
    unrolled = observations.domain.unrolled(samples.coordinates, observations.weights)
    return replace(observations, samples=replace(samples, coordinates=unrolled))


def _corners_forbid_correlation(observations: Observations) -> bool:
    """Whether many walls would leave H diagonal anyway, so that a search for more is wasted."""
    domain = observations.domain
    if domain is None or np.count_nonzero(domain.hard) <= MOST_MIRRORED_AXES:
        return False
    with contextlib.suppress(ValueError):  # the selector will name the cause in its own terms
        suited = suited_to_walls(_by_name(observations, "scott", "full"), observations)
        return bool(np.count_nonzero(suited.correlation) == suited.d)
    return False


def _by_name(observations: Observations, method: str, form: Form) -> BandwidthMatrix:
    samples = observations.samples
    check_choice(method, form, observations.kernel, samples.coordinates.d)
    if method == "auto":
        return automatic.select(observations, form)
    if method in RULES:
        moments = observations.moments(diagonal=form != "full")
        return by_rule(moments, samples, method, form, observations.kernel)
    return _by_selector(observations, method, form)


def check_choice(method: str, form: Form, kernel: Kernel, d: int) -> None:
    """Raises for what can be refused without a look at the samples."""
    names = ["auto", *RULES, *SELECTORS]
    if method not in names:
        raise ValueError(
            f"bandwidth: unknown rule {method!r}. Choose from {', '.join(names)}, or pass numbers. "
            "For a column of times pass a timedelta, as a number there means seconds."
        )
    if form not in FORMS:
        raise ValueError(f"form: unknown name {form!r}. Choose from {', '.join(FORMS)}.")
    if not isinstance(kernel.spec(d), KernelSpec):
        raise ValueError(
            "bandwidth: a kernel function needs a numeric bandwidth, "
            f'as "{method}" cannot know its width.'
        )


def _by_selector(observations: Observations, method: str, form: Form) -> BandwidthMatrix:
    d = observations.samples.coordinates.d
    spec = observations.kernel.spec(d)
    assert isinstance(spec, KernelSpec)
    if form == "scalar":
        observations = _of_varying_columns(observations)
    _check_dimensions(observations, method, form)

    with on_behalf_of(_as_purpose(observations, method)):
        data, matrix = _selected(observations, method, form)
        factor = spec.variance**-0.5 if spec.order == 1 else _widening(data, matrix, spec, d)
    if observations.n_eff is not None:
        matrix = _resized(data, matrix, form, spec, observations.n_eff)
    bandwidth = BandwidthMatrix.of_matrix(matrix, data.units)
    if form == "scalar":
        bandwidth = BandwidthMatrix(np.full(d, bandwidth.scales[0]))
    return bandwidth.scaled(factor)


def _as_purpose(observations: Observations, method: str) -> Purpose:
    n, d = observations.samples.coordinates.table.shape
    cause = f"it sums over the pairs of {n:,} samples with d = {d}"
    if observations.settings.backend == "numpy":
        cause += ', on backend="numpy"'
    remedy = 'Use "auto", which is quick at any size, or fewer samples'
    return Purpose(f'bandwidth: "{method}"', f"{cause}. {remedy}")


def _selected(
    observations: Observations, method: str, form: Form
) -> tuple[StandardisedData, Array]:
    """The Gaussian's H, whatever `n_eff`. If a search collapses onto ties, a warier one follows."""
    selector = SELECTORS[method]
    for wary in (False, True):
        distinct = untied(replace(observations, n_eff=None), wary=wary)
        data = StandardisedData.of(distinct, _covariance_for(selector, form, distinct.observations))
        if data.has_many_walls:
            matrix = _among_many_walls(selector, data, form)
        else:
            matrix = selector.select(data, form)
        if matrix is not None:
            return data, matrix
    raise ValueError(
        f'bandwidth: "{method}" has no solution for these {len(observations.samples.coordinates)} '
        f"samples, even with ties set aside. Use {_what_works(observations)}."
    )


def _among_many_walls(selector: Selector, data: StandardisedData, form: Form) -> Array | None:
    """Only a diagonal kernel's images can be summed there.

    So a full H is chosen without the walls, then stretched as they stretch a diagonal one.
    """
    uncorrelated = data.uncorrelated()
    if form != "full":
        return selector.select(uncorrelated, form)
    walled = selector.select(uncorrelated, "diagonal")
    unwalled = selector.select(uncorrelated.unbounded(), "diagonal")
    full = selector.select(data.unbounded(), "full")
    if walled is None or unwalled is None or full is None:
        return None
    stretches = np.sqrt(walled.diagonal() / unwalled.diagonal())
    return data.limits.clamped(full * stretches * stretches[:, None])


def _widening(data: StandardisedData, matrix: Array, spec: KernelSpec, d: int) -> float:
    """From the Gaussian's widths to those of a higher-order kernel in d dimensions."""
    if data.d > SELECTORS["lscv"].most_scalar_axes or data.is_one_observation:
        return kernel_order.widening(spec, data.n_eff, d)  # the sums below would vanish
    if data.has_many_walls and np.count_nonzero(matrix) > data.d:
        data = data.unbounded()
    share_near = data.mean_over_others(matrix, with_slope=False).value / normal_peak(matrix)
    n = kernel_order.equivalent_size(data.n_eff * share_near, data.d, most=data.n_eff)
    return kernel_order.widening(spec, n, d) * cross_validation.share_of_widening(data, matrix, n)


def _resized(
    data: StandardisedData, matrix: Array, form: Form, spec: KernelSpec, size: float
) -> Array:
    """For another sample size, by the rate at which the kernel's best H shrinks.

    Put into a criterion, that size would be at odds with the noise that the sums really have.
    """
    resized = matrix * (data.n_eff / size) ** (2 / (data.d + BIAS_ORDER * spec.order))
    if size <= data.n_eff:
        return resized
    return data.limits.of_form(form, data.units).clamped(resized)


def _of_varying_columns(observations: Observations) -> Observations:
    """To a selector, a constant column is all ties. Raises if there is no other."""
    moments = observations.moments(diagonal=True)
    pooled_covariance(moments)
    samples = observations.samples
    axes = np.flatnonzero(moments.variances > 0).tolist()
    if len(axes) == samples.coordinates.d:
        return observations
    # Errors name a column by its place in the whole data.
    all_names = samples.names or range(samples.coordinates.d)
    columns = replace(
        samples,
        coordinates=samples.coordinates.of_columns(axes),
        names=tuple(all_names[axis] for axis in axes),
    )
    domain = None if observations.domain is None else observations.domain.of_axes(axes)
    return replace(observations, samples=columns, domain=domain)


def _covariance_for(selector: Selector, form: Form, observations: Observations) -> BandwidthMatrix:
    """No more of it than is needed, so that the rest may be singular."""
    samples = observations.samples
    if form == "full":
        return checked_covariance(observations.moments(), samples, diagonal=False)
    if selector.has_pilot:
        with contextlib.suppress(ValueError):
            return checked_covariance(observations.moments(), samples, diagonal=False)
    moments = observations.moments(diagonal=True)
    if form == "diagonal":
        return checked_covariance(moments, samples, diagonal=True)
    return pooled_covariance(moments)


def _check_dimensions(observations: Observations, method: str, form: Form) -> None:
    selector = SELECTORS[method]
    most = selector.most_scalar_axes if form == "scalar" else selector.most_axes
    d = observations.samples.coordinates.d
    if d > most:
        dimensions = "dimension" if most == 1 else "dimensions"
        raise ValueError(
            f'bandwidth: "{method}" serves at most {most} {dimensions} here, and the data have '
            f"{d}. Use {_what_works(observations)}."
        )


def _what_works(observations: Observations) -> str:
    """For error messages: a choice of bandwidth that these data allow."""
    samples = observations.samples
    has_enough_rows = len(samples.coordinates) > samples.coordinates.d
    moments = observations.moments(diagonal=not has_enough_rows)
    if has_enough_rows:
        with contextlib.suppress(ValueError):
            checked_covariance(moments, samples, diagonal=False)
            return '"auto"'
    with contextlib.suppress(ValueError):
        pooled_covariance(moments)
        return '"auto" with form="scalar"'
    return "a numeric bandwidth"
