"""Keeps a chosen H from giving each point a crowd of images.

A Gaussian folds cheaply along a bounded axis that H ties to no other. On the tied axes each image
costs a sum of its own, and their number grows exponentially with those axes.
"""

import bisect

import numpy as np

from fastkde._bandwidth import walls
from fastkde._bandwidth.observations import Observations
from fastkde._engine import Engine
from fastkde._margins import walls as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.bandwidth_stack import BandwidthStack
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.boundary.routes import Router, by_axes
from fastkde._util.arrays import Array


def with_few_images(bandwidth: BandwidthMatrix, observations: Observations) -> BandwidthMatrix:
    """The same H, or one of the same volume in which the worst axes lose their correlations."""
    domain = observations.domain
    if domain is None or bandwidth.diagonal or not may_be_crowded(domain):
        return bandwidth
    spec = observations.kernel.spec(bandwidth.d)
    if not spec.is_gaussian:  # no other kernel folds by axes
        return bandwidth
    negligible = margins.CROWDING_RTOL * bandwidth.finest_widths()
    samples = domain.wrapped(observations.with_weight().samples.coordinates, negligible)
    at_extremes = nearness(samples.exact_extremes, domain, bandwidth.widths)
    is_crowding = crowding_axes(bandwidth, at_extremes.max(axis=1))
    if np.count_nonzero(is_crowding) <= margins.MOST_FREELY_TIED_AXES:
        return bandwidth
    worst_first = _worst_first(bandwidth, samples, domain, np.flatnonzero(is_crowding))

    def without_worst(count: int) -> BandwidthMatrix:
        is_worst = np.isin(np.arange(bandwidth.d), worst_first[:count])
        return walls.decoupled(bandwidth, is_worst) if count else bandwidth

    def is_enough(count: int) -> bool:
        engine = Engine(KernelSum(samples, without_worst(count), spec), observations.settings)
        return _usual_cost(engine, domain) <= margins.MOST_DEFAULT_IMAGES

    if is_enough(0):
        return bandwidth
    # Folding at all has a price, but each further axis that is folded lowers the cost.
    # If no smaller count is enough, the search gives them all.
    count = bisect.bisect_left(range(len(worst_first)), True, lo=1, key=is_enough)
    return without_worst(count)


def may_be_crowded(domain: Domain) -> bool:
    return len(domain.bounded) > margins.MOST_FREELY_TIED_AXES


def nearness(rows: Coordinates, domain: Domain, widths: Array) -> Array:
    """(d, m): 1 for a row at a bound, falling to 0 where its image ceases to matter.

    `widths` are (d,), or (d, m) if each row has its own.
    """
    return walls.nearness(rows, domain, domain.bounded, margins.CROWDING_REACH * widths)


def crowding_axes(bandwidth: BandwidthMatrix | BandwidthStack, greatest_nearness: Array) -> Array:
    """Marks those on which images are summed one by one."""
    is_tied = np.count_nonzero(bandwidth.correlation, axis=0) > 1
    is_crowding: Array = is_tied & (greatest_nearness > 0)
    return is_crowding


def _worst_first(
    bandwidth: BandwidthMatrix, samples: Coordinates, domain: Domain, axes: Array
) -> Array:
    """By how near the samples are to an axis's bounds, for what its correlations are worth.

    Without them, a kernel swells by the ratio of its width to its finest width.
    """
    rows = samples.subsample(margins.CROWDING_SAMPLES)
    mean_nearness = nearness(rows, domain, bandwidth.widths).mean(axis=1)
    log_swellings = np.log(bandwidth.widths / bandwidth.finest_widths())
    ratios = mean_nearness / log_swellings.clip(margins.LEAST_CORRELATION_WORTH)
    ordered: Array = axes[np.argsort(-ratios[axes], kind="stable")]
    return ordered


def _usual_cost(engine: Engine, domain: Domain) -> float:
    """Of a point like the samples, in plain sums, once every axis that can be is folded."""
    samples = engine.kernel_sum.samples
    # In many dimensions a new point's sum is far below one kernel's peak, so more images matter.
    job = PointsJob(samples, margins.CROWDING_RTOL)
    router = Router(job, log_size=-samples.d / 2)
    folded = by_axes(engine, domain)
    if folded is None:
        return router.usual_count(engine, domain)
    images = 1.0 if folded.domain is None else router.usual_count(folded.engine, folded.domain)
    return images * margins.IMAGES_PER_FOLDED_SUM
