"""Builds an `Estimate` from the arguments of `KDE`."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastkde import _bandwidth
from fastkde._bandwidth import Observations
from fastkde._engine import Passes, warn_of_fallback
from fastkde._inputs import parsing
from fastkde._inputs.bandwidths import as_bandwidth
from fastkde._inputs.parsing import ParsedArray
from fastkde._model.kernels import Kernel
from fastkde._model.settings import BackendName, Settings
from fastkde._statistics import leave_one_out
from fastkde._statistics.boundary.bounds import as_domain
from fastkde._statistics.estimate import Estimate


def as_settings(backend: BackendName, threads: Any = None, progress: Any = False) -> Settings:
    """Also warns if the backend cannot run here."""
    if threads is not None:
        threads = parsing.as_count(threads, "threads")
    settings = Settings(backend=backend, threads=threads, progress=bool(progress))
    warn_of_fallback(settings)
    return settings


def read_samples(data: Any, settings: Settings, bandwidth: Any, weights: Any) -> ParsedArray:
    """If a rule will ask for their plain moments, the pass that copies them finds those too."""
    passes = Passes.of(settings)
    with_sums = isinstance(bandwidth, str) and weights is None
    return parsing.as_samples(data, lambda table, copy: passes.read(table, copy, with_sums))


def fitted(
    samples: ParsedArray,
    kernel: Kernel,
    settings: Settings,
    *,
    bandwidth: Any,
    weights: Any,
    bounds: Any,
    periodic: Any,
    adaptive: Any,
    rtol: Any,
    atol: Any,
) -> Estimate:
    """The keyword arguments are as the user gave them."""
    rtol, atol = parsing.as_tolerances(rtol, atol, samples.dtype)
    read = Passes.of(settings).read
    weights = parsing.as_weights(weights, samples, read)
    domain = as_domain(bounds, periodic, samples)
    is_switch = isinstance(adaptive, bool | np.bool_)
    local_scales = None if is_switch else parsing.as_local_scales(adaptive, samples, read)

    d = samples.coordinates.d
    rule = bandwidth if isinstance(bandwidth, str) else None
    if rule is None:
        matrix = as_bandwidth(bandwidth, d, samples.names)
    else:
        observations = Observations(
            samples=samples, weights=weights, kernel=kernel, settings=settings, domain=domain
        )
        matrix = _bandwidth.select(observations, rule)
    estimate = Estimate(
        samples=samples.coordinates,
        weights=weights,
        bandwidth=matrix.for_kernel(kernel.spec(d)),
        kernel=kernel,
        rtol=rtol,
        atol=atol,
        settings=settings,
        domain=domain,
        local_scales=local_scales,
        rule=rule,
    )
    if domain is not None:
        estimate = replace(estimate, samples=estimate.wrapped(samples.coordinates))
    if is_switch and adaptive:
        estimate = replace(estimate, local_scales=leave_one_out.abramson_scales(estimate))
    return estimate


def fitted_to_columns(
    whole: Estimate, samples: ParsedArray, axes: list[int], bandwidth: Any
) -> Estimate:
    """From some of the columns, with a rule run afresh or with their block of the given numbers.

    A `bandwidth` of None stands for the whole estimate's own rule or numbers.
    """
    d = whole.samples.d
    coordinates = whole.samples.of_columns(axes)
    domain = whole.domain_of(axes)
    choice = whole.rule if bandwidth is None else bandwidth
    rule = choice if isinstance(choice, str) else None
    if rule is not None:
        # Errors name a column by its place in the whole data.
        all_names = samples.names or range(d)
        names = tuple(all_names[axis] for axis in axes)
        columns = replace(samples, coordinates=coordinates, names=names)
        observations = Observations(
            samples=columns,
            weights=whole.weights,
            kernel=whole.kernel,
            settings=whole.settings,
            domain=domain,
        )
        matrix = _bandwidth.select(observations, rule)
    elif choice is None:
        matrix = whole.bandwidth.block(axes)
    else:
        matrix = as_bandwidth(choice, d, samples.names).block(axes)
    matrix = matrix.for_kernel(whole.kernel.spec(len(axes)))
    return replace(whole, samples=coordinates, bandwidth=matrix, domain=domain, rule=rule)
