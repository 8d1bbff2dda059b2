"""Nadaraya and Watson's regression: the mean of the samples' values, weighted by their terms."""

import functools
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from fastkde._engine import Engine
from fastkde._margins import regression as margins
from fastkde._margins.jobs import LARGEST_EXPONENT
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._statistics import capabilities
from fastkde._statistics.distant_means import distant_points, relative_sums
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, namespace


def require_own_rows(estimate: Estimate) -> None:
    """Raises unless each kernel stands for the row of the data that is in its place."""
    capabilities.require(estimate, "regress")
    origins = estimate.origins
    if origins is not None and (origins != estimate.xp.arange(len(origins))).any():
        raise ValueError(
            "regress needs one kernel for each row of the data, and this conditional has dropped "
            "or repeated some. Call it on the original estimate, at points that have the given "
            "values on those axes: the result is the same."
        )


def regress(estimate: Estimate, values: Coordinates, points: Coordinates) -> Array:
    """(m, k): sum_i t_i v_i / sum_i t_i, for each of k finite columns v and the points' terms t.

    It is within `rtol` times a column's largest size, and NaN where the terms add up to 0.
    """
    ranges = _Ranges.of(values)
    kernel_sum = estimate.scaled_sum().solver.kernel_sum
    with_values = replace(kernel_sum, values=_standardised(estimate, values, ranges))
    job = PointsJob(points, estimate.rtol / margins.WIDEST_DEVIATION, value_columns=values.d)
    scaled_sum = Part(Engine(with_values, estimate.settings))  # the constant factor cancels
    means = _means(estimate, estimate.evaluate(job, scaled_sum), ranges)

    has_lobes = isinstance(estimate.spec, KernelSpec) and estimate.spec.order > 1
    if has_lobes and job.rtol > margins.WILD_MEAN_RTOL:
        wild = ranges.wild_rows(means)
        tighter = replace(job[wild], rtol=margins.WILD_MEAN_RTOL)
        means[wild] = _means(estimate, estimate.evaluate(tighter, scaled_sum), ranges)

    distant = distant_points(estimate, points)
    if len(distant):
        sums = estimate.on_support(job[distant], functools.partial(relative_sums, with_values))
        means[distant] = _means(estimate, sums, ranges)
    return means


class _Ranges(NamedTuple):
    """Of each column. The sums take (value - origin) / unit, which is from -1 to 1."""

    least: Array
    greatest: Array
    origins: Array
    units: Array

    @classmethod
    def of(cls, values: Coordinates) -> Self:
        """The origin is the number in the range that is nearest to 0.

        So a large offset costs no digits, and nor does a rare class's tiny probability.
        """
        least, greatest = values.extremes
        origins = np.clip(0.0, least, greatest)
        units = np.maximum(greatest - origins, origins - least)
        return cls(least, greatest, origins, np.where(units > 0, units, 1.0))

    def wild_rows(self, means: Array) -> Array:
        """The indices of those that lie far outside some column's range."""
        xp = namespace(means)
        is_wild = abs(means - xp.asarray(self.origins)) > xp.asarray(margins.WILD_MEAN * self.units)
        return xp.flatnonzero(is_wild.any(axis=1))


def _standardised(estimate: Estimate, values: Coordinates, ranges: _Ranges) -> Array:
    xp = values.xp
    origins, units = xp.asarray(np.array([ranges.origins, ranges.units]))
    standardised: Array = xp.empty(values.table.shape)

    def fill(block: slice) -> None:
        xp.subtract(values.table[block], origins, out=standardised[block])
        standardised[block] /= units

    estimate.passes.in_blocks(fill, standardised)
    return standardised


def _means(estimate: Estimate, sums: LogSum, ranges: _Ranges) -> Array:
    """In the values' own units. The amendments are never merged, which spares several passes."""
    first, amendments = sums.layers()
    means = _ratios(estimate, first, ranges)
    for index, amendment in amendments:
        means[index] = _means(estimate, amendment, ranges)
    return means


def _ratios(estimate: Estimate, sums: LogSum, ranges: _Ranges) -> Array:
    xp = sums.xp
    spec = estimate.spec
    stays_in_range = isinstance(spec, KernelSpec) and spec.order == 1
    least, greatest, origins, units = xp.asarray(np.array(ranges))
    totals = sums.total
    scales, _ = sums.split_scale()
    means: Array = xp.empty((len(totals), len(units)))

    def fill(block: slice) -> None:
        densities = totals[block, :1]
        if not stays_in_range:  # terms may cancel in the density alone
            densities = xp.where(densities == 0, np.nan, densities)
        found = xp.divide(totals[block, 1:], densities, out=means[block])
        if scales is not None and scales.strides[1]:  # the columns have scales of their own
            found *= xp.exp(xp.minimum(scales[block, 1:] - scales[block, :1], LARGEST_EXPONENT))
        found *= units
        found += origins
        if stays_in_range:
            xp.maximum(found, least, out=found)
            xp.minimum(found, greatest, out=found)

    estimate.passes.in_blocks(fill, means)
    return means
