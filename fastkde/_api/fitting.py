"""Builds an `Estimate` from the arguments of `KDE`, which reach it as the user gave them."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastkde import _bandwidth
from fastkde._bandwidth import Form, Observations
from fastkde._bandwidth.chains import chain_size
from fastkde._engine import Passes, warn_of_fallback
from fastkde._inputs import missing, options, parsing
from fastkde._inputs.bandwidths import adjusted, as_bandwidth, widths_in_seconds
from fastkde._inputs.parsing import ParsedArray
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import Kernel
from fastkde._model.settings import BackendName, Settings
from fastkde._statistics import capabilities, leave_one_out
from fastkde._statistics.boundary.bounds import as_domain
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.log_axes import as_log_axes
from fastkde._util.arrays import Array


def as_settings(backend: BackendName, threads: Any = None, progress: Any = False) -> Settings:
    """Also warns if the backend cannot run here."""
    if threads is not None:
        threads = parsing.as_count(threads, "threads")
    settings = Settings(backend=backend, threads=threads, progress=bool(progress))
    warn_of_fallback(settings)
    return settings


def observed(
    data: Any,
    kernel: Kernel,
    settings: Settings,
    *,
    bandwidth: Any,
    form: Any,
    weights: Any,
    counts: Any,
    n_eff: Any,
    bounds: Any,
    periodic: Any,
    log: Any,
    dropna: Any = False,
    among: Array | None = None,
) -> Observations:
    """`bandwidth` and `form` only tell which moments to find while the samples are copied.

    `dropna` keeps only the rows in the mask `among`, if one is given.
    """
    if isinstance(weights, str) or isinstance(counts, str):
        data, weights, counts = options.split_columns(data, weights, counts)
    passes = Passes.of(settings)
    needs_moments = isinstance(bandwidth, str) and bandwidth != "auto"
    with_sums = needs_moments and weights is None and counts is None
    diagonal = isinstance(form, str) and form != "full"

    def read(table: Array, copy: bool) -> Coordinates:
        return passes.read(table, copy, with_sums, diagonal)

    samples = parsing.as_table(data, read)
    if missing.as_switch(dropna):
        per_row = {"weights": weights, "counts": counts}
        samples = missing.complete_rows(samples, per_row, read, among)
    parsing.check_usable(samples, missing.WAY_OUT)
    weights = parsing.as_weights(weights, samples, passes.read)
    counts = options.as_counts(counts, samples)
    domain = as_domain(bounds, periodic, samples)
    log_axes = as_log_axes(log, samples, domain)
    if log_axes is not None:
        samples = replace(samples, coordinates=log_axes.smoothed(samples.coordinates))
        domain = log_axes.smoothed_domain(domain)

    is_chain = isinstance(n_eff, str) and n_eff == options.CHAIN
    observations = Observations(
        samples=samples,
        weights=options.counted_weights(weights, counts),
        kernel=kernel,
        settings=settings,
        domain=domain,
        counts=counts,
        n_eff=None if is_chain else options.as_n_eff(n_eff),
        log_axes=log_axes,
    )
    return replace(observations, n_eff=chain_size(observations)) if is_chain else observations


def chosen_bandwidth(
    observations: Observations, bandwidth: Any, form: Form | None, adjust: float
) -> BandwidthMatrix:
    """From a rule's name, or from numbers."""
    if isinstance(bandwidth, str):
        return adjusted(_bandwidth.select(observations, bandwidth, form), adjust)
    _check_no_form(form)
    samples = observations.samples
    log_axes = [] if observations.log_axes is None else observations.log_axes.axes
    widths = widths_in_seconds(bandwidth, samples, log_axes)
    return adjusted(as_bandwidth(widths, samples.coordinates.d, samples.names), adjust)


def _check_no_form(form: Form | None) -> None:
    if form is not None:
        raise ValueError(
            "form: is for a named rule, and this bandwidth is numbers, which have their own form. "
            "Leave out one of the two."
        )


def fitted(
    observations: Observations,
    *,
    bandwidth: Any,
    form: Any,
    adjust: Any,
    adaptive: Any,
    rtol: Any,
    atol: Any,
) -> Estimate:
    samples = observations.samples
    rtol, atol = parsing.as_tolerances(rtol, atol, samples.dtype)
    adjust = options.as_adjust(adjust)
    is_switch = isinstance(adaptive, bool | np.bool_)
    local_scales = None
    if not is_switch:
        read = Passes.of(observations.settings).read
        local_scales = parsing.as_local_scales(adaptive, samples, read)

    matrix = chosen_bandwidth(observations, bandwidth, form, adjust)
    estimate = Estimate(
        samples=samples.coordinates,
        weights=observations.weights,
        counts=observations.counts,
        given_n_eff=observations.n_eff,
        bandwidth=matrix.for_kernel(observations.kernel.spec(matrix.d)),
        kernel=observations.kernel,
        rtol=rtol,
        atol=atol,
        settings=observations.settings,
        domain=observations.domain,
        local_scales=local_scales,
        log_axes=observations.log_axes,
        rule=bandwidth if isinstance(bandwidth, str) else None,
        form=form,
        adjust=adjust,
    )
    if estimate.domain is not None:
        estimate = replace(estimate, samples=estimate.wrapped(samples.coordinates))
    if is_switch and adaptive:
        estimate = replace(estimate, local_scales=leave_one_out.abramson_scales(estimate))
    return estimate


def fitted_to_columns(
    whole: Estimate, samples: ParsedArray, axes: list[int], bandwidth: Any, form: Form | None
) -> Estimate:
    """From some of the columns, with a rule run afresh or with their block of the given numbers.

    A `bandwidth` or a `form` of None stands for the whole estimate's own. Its `adjust` is kept.
    """
    if bandwidth is not None:
        capabilities.centred_on_observations(whole, "bandwidth: a new one")
    part = whole.of_columns(axes)
    choice = whole.rule if bandwidth is None else bandwidth
    rule = choice if isinstance(choice, str) else None
    if rule is not None:
        # Errors name a column by its place in the whole data.
        all_names = samples.names or range(whole.samples.d)
        columns = replace(samples, names=tuple(all_names)).of_axes(axes)
        form = form or whole.form
        matrix = chosen_bandwidth(Observations.of(part, columns), rule, form, whole.adjust)
    elif choice is None:
        _check_no_form(form)
        matrix = part.bandwidth
    else:
        observations = Observations.of(whole, samples)
        matrix = chosen_bandwidth(observations, choice, form, whole.adjust).block(axes)
    matrix = matrix.for_kernel(whole.kernel.spec(len(axes)))
    return replace(part, bandwidth=matrix, rule=rule, form=form)
