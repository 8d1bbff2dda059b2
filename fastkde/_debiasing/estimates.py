"""From an estimate to the fit of a mixture, and back."""

import math
from dataclasses import replace

import numpy as np

from fastkde._debiasing.choice import best_mixture
from fastkde._debiasing.cuts import Cuts
from fastkde._debiasing.fit import Fitter, Freedom
from fastkde._debiasing.folds import Folds, dealt, without_fold
from fastkde._debiasing.mixture import Mixture
from fastkde._debiasing.table import Table
from fastkde._inputs.parsing import LOCAL_SCALE_RANGE
from fastkde._margins import debiasing as margins
from fastkde._margins.statistics import LONE_DEPTH, LONE_DEPTH_OF_ERROR
from fastkde._model.coordinates import Coordinates
from fastkde._statistics import capabilities
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.leave_one_out import weighted_mean
from fastkde._util.arrays import Array, Namespace, to_device


def debiased(estimate: Estimate) -> Estimate:
    """The mixture that best predicts held-out samples, or the same kernels if none beats them."""
    capabilities.require(estimate, "debiased")
    if estimate.weights is not None:
        estimate = estimate.of_samples(estimate.xp.flatnonzero(estimate.shares))
    folds = dealt(estimate.on_host())
    mixture = _fitted_mixture(folds)
    if mixture is not None:
        estimate = _with_kernels(folds.estimate, mixture, estimate.xp)
    return replace(
        estimate,
        counts=None,
        given_n_eff=None,
        origins=None,
        is_debiased=True,
        rule=None,
        form=None,
        adjust=1.0,
    )


def _fitted_mixture(folds: Folds) -> Mixture | None:
    if not folds.shares.any(axis=1).all():
        return None
    fitter = _fitter(folds)
    fitters = [fitter]
    cuts = _cuts(fitter)
    if cuts is not None:
        fitters.append(replace(fitter, domain=cuts.other_bounds, cuts=cuts))

    return best_mixture(fitters, _own_logs(folds, fitter.table))


def _fitter(folds: Folds) -> Fitter:
    estimate = folds.estimate
    spec = estimate.built_in_spec("debiased")
    typical_scale = 1.0
    if estimate.local_scales is not None:
        typical_scale = math.exp(weighted_mean(estimate, np.log(estimate.local_scales)))
    base = estimate.bandwidth.scaled(typical_scale * spec.variance**0.5)
    domain = estimate.domain
    return Fitter(
        table=Table.of(folds, base),
        size=folds.size,
        base=base,
        spec=spec,
        freedom=_freedom(estimate),
        most_pairs=max(margins.MOST_PAIRS, margins.MOST_PAIRS_PER_SAMPLE * len(estimate.samples)),
        domain=None if domain is None else domain.relative_to(estimate.samples.middle),
    )


def _freedom(estimate: Estimate) -> Freedom:
    """H keeps its form, and with it all that can be asked of the estimate."""
    bandwidth = estimate.bandwidth
    if not 1 < bandwidth.d <= margins.MOST_SHAPED_AXES or estimate.form == "scalar":
        return "none"
    if bandwidth.diagonal:
        return "diagonal"
    return "none" if estimate.spec.product else "full"


def _cuts(fitter: Fitter) -> Cuts | None:
    """At the walls that the samples reach, if the kernels can be cut there."""
    domain = fitter.domain
    is_reshapable = fitter.freedom != "none" or fitter.base.d == 1
    if domain is None or not (fitter.spec.is_gaussian and is_reshapable):
        return None
    points = fitter.table.points
    clearances = np.minimum(points - domain.lower, domain.upper - points)
    is_near = clearances < margins.WALL_WIDTHS * fitter.base.widths
    counts = fitter.size * fitter.table.shares @ is_near
    axes = np.flatnonzero(domain.hard & (counts >= margins.FEWEST_AT_WALL)).tolist()
    return Cuts(domain, axes) if 0 < len(axes) <= margins.MOST_CUT_AXES else None


def _own_logs(folds: Folds, table: Table) -> Array:
    """(folds, m): the estimate's own log-densities at the rows, without each held-out fold."""
    estimate = folds.estimate
    rows = _in_coordinates(estimate, table.points)
    own = replace(estimate, rtol=margins.RTOL, atol=0.0, counts=None, wide_log_weights=None)
    shares = folds.shares
    if table.is_whole and estimate.local_scales is None:
        own = replace(own, samples=rows)
        shares = table.fitted
    logs = []
    for fold in range(len(table.held_out)):
        weights = without_fold(shares, fold)
        # Where rounded rows are spread, most have no weight.
        fitted = replace(own, weights=weights).of_samples(np.flatnonzero(weights))
        logs.append(_logs_at(fitted, rows))
    return np.array(logs)


def _logs_at(estimate: Estimate, rows: Coordinates) -> Array:
    """A row with too many images to sum, as it is so far from the samples, gets no density."""
    if not estimate.has_far_images:
        return estimate.logpdf(rows)
    log_peak = -estimate.bandwidth.log_volume
    job = estimate.density_job(rows).with_atol(log_peak - LONE_DEPTH_OF_ERROR)
    logs = estimate.logarithm(estimate.evaluate(job))
    return np.where(logs < log_peak - LONE_DEPTH, -np.inf, logs)


def _in_coordinates(estimate: Estimate, offsets: Array) -> Coordinates:
    """Offsets from the samples' middle, as points of the domain."""
    middles = Coordinates(np.tile(estimate.samples.middle, (len(offsets), 1)))
    points = middles.shifted(offsets).simplified(estimate.negligible_lengths)
    domain = estimate.domain
    if domain is not None:
        # Rounding can take a point on a wall just beyond it.
        is_beyond = domain.outside(points).T
        values = np.where(is_beyond, points.value.clip(*domain.inner_ends), points.value)
        residuals = None if points.residual is None else np.where(is_beyond, 0.0, points.residual)
        points = Coordinates(values, residuals)
    return estimate.wrapped(points)


def _with_kernels(estimate: Estimate, mixture: Mixture, xp: Namespace) -> Estimate:
    """H is that of the typical kernel."""
    spec = estimate.built_in_spec("debiased")
    typical_scale = math.exp(mixture.shares @ np.log(mixture.scales))
    bandwidth = mixture.shape.scaled(typical_scale / spec.variance**0.5)
    local_scales = (mixture.scales / typical_scale).clip(*LOCAL_SCALE_RANGE)
    return replace(
        estimate,
        samples=_in_coordinates(estimate, mixture.centres).to_device(xp),
        weights=to_device(mixture.shares, xp),
        wide_log_weights=None,
        counts=None,
        bandwidth=bandwidth.for_kernel(spec),
        local_scales=to_device(local_scales, xp),
    )
