"""The samples as the fit sees them: few rows, on the host, with a weight in each fold."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._debiasing.folds import Folds
from fastkde._debiasing.partition import Groups, halved, hashed
from fastkde._margins import debiasing as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix, times
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.thinning import thinned
from fastkde._tuning.debiasing import BLOCK_ROWS
from fastkde._util.arrays import Array
from fastkde._util.caching import cached_property

_TINY = np.finfo(np.float64).tiny


@dataclass(frozen=True, kw_only=True)
class Table:
    """Its rows are in blocks of neighbours."""

    points: Array  # (m, d), from the samples' middle
    fitted: Array  # (folds, m): the shares to which the kernels are fitted
    block_edges: Array
    is_whole: bool  # whether every sample is in a row

    # The shares on which a fit to the other folds is judged: in each fold or, if the rows are many,
    # in the first alone.
    held_out: Array

    @classmethod
    def of(cls, folds: Folds, base: BandwidthMatrix) -> Self:
        """For an estimate whose kernel has the covariance `base`."""
        estimate = folds.estimate
        columns = estimate.samples.columns_from(estimate.samples.middle)
        shares = folds.shares
        if base.d in margins.CELL_WIDTHS:
            columns, shares = _binned(columns, shares, _places(estimate, columns, base))
        totals = shares.sum(axis=0)
        kept, kept_totals = thinned(totals, margins.MOST_ROWS)
        points = columns.T[kept]
        fitted = shares[:, kept] * (kept_totals / totals[kept])
        held_out = fitted if len(kept) <= margins.MOST_ROWS_FOR_EVERY_FOLD else fitted[:1]

        gaps = _rounding_gaps(estimate, points, base.widths)
        if gaps.any():
            spread = _spread(estimate, points, gaps)
            spread_shares = np.tile(held_out, margins.SPREAD_POINTS) / margins.SPREAD_POINTS
            points = np.vstack([points, spread])
            held_out = np.hstack([np.zeros_like(held_out), spread_shares])
            fitted = np.pad(fitted, [(0, 0), (0, len(spread))])

        blocks = halved(times(points, base.compact_whitening.T), _is_too_big_for_a_block)
        return cls(
            points=points[blocks.order],
            fitted=fitted[:, blocks.order],
            held_out=held_out[:, blocks.order],
            block_edges=np.append(blocks.starts, len(points)),
            is_whole=len(kept) == len(totals),
        )

    @cached_property
    def deviations(self) -> Array:
        """(d,): the standard deviations."""
        offsets = self.points - self.shares @ self.points
        units = np.abs(offsets).max(axis=0).clip(_TINY)  # so that no square overflows
        return units * np.sqrt(self.shares @ np.square(offsets / units))

    @cached_property
    def shares(self) -> Array:
        """Each row's, in all the folds."""
        return self.fitted.sum(axis=0)


def _places(estimate: Estimate, columns: Array, base: BandwidthMatrix) -> Array:
    """Whole numbers that tell each sample's cell: one for each axis, and its layer by each wall."""
    places = [*base.scaled(margins.CELL_WIDTHS[base.d]).whitened(columns)]
    domain = estimate.domain
    if domain is not None and base.d > 1:
        for axis in np.flatnonzero(domain.hard).tolist():
            clearances = np.minimum(*domain.clearances(estimate.samples, axis))
            layers = clearances / (margins.LAYER_WIDTHS * base.widths[axis])
            places.append(layers.clip(0, margins.WALL_LAYERS))
    return np.floor(places)


def _binned(columns: Array, shares: Array, places: Array) -> tuple[Array, Array]:
    """The (d, n) samples in each small cell become one, at their mean."""
    cells = _cell_numbers(places)
    weights = shares.sum(axis=0)
    binned_shares = np.array([np.bincount(cells, fold) for fold in shares])
    moments = np.array([np.bincount(cells, weights * column) for column in columns])
    totals = binned_shares.sum(axis=0)
    occupied = np.flatnonzero(totals)
    return moments[:, occupied] / totals[occupied], binned_shares[:, occupied]


def _cell_numbers(places: Array) -> Array:
    """Small integers, which are equal where the (d, n) whole numbers are."""
    least = places.min(axis=1)
    lengths = places.max(axis=1) - least + 1
    if lengths.prod() <= places.size:  # then no sort is needed
        strides = lengths.cumprod() / lengths
        return (strides @ places - strides @ least).astype(np.intp)
    _, numbers = np.unique(hashed(places), return_inverse=True)
    return numbers


def _rounding_gaps(estimate: Estimate, points: Array, widths: Array) -> Array:
    """(m, d): on each rounded axis, how far each row's value is from the nearest other; else 0."""
    chosen, shares = thinned(estimate.shares, margins.ROUNDING_ROWS)
    columns = estimate.samples[chosen].columns_from(estimate.samples.middle)
    count = len(chosen) if estimate.counts is None else estimate.counts[chosen].sum()
    gaps = np.zeros(points.shape)
    for axis, (column, width) in enumerate(zip(columns, widths, strict=True)):
        values, ranks = np.unique(column, return_inverse=True)
        if 2 * len(values) > count:
            continue
        steps = np.diff(values, prepend=-np.inf, append=np.inf)
        nearest = np.minimum(steps[1:], steps[:-1]).clip(0, margins.WIDEST_HIDDEN_GAP * width)
        is_visible = nearest[ranks] > margins.LEAST_VISIBLE_GAP * width
        if shares[is_visible].sum() > 1 / 2:
            gaps[:, axis] = np.interp(points[:, axis], values, nearest)
    return gaps


def _spread(estimate: Estimate, points: Array, gaps: Array) -> Array:
    """Copies of the rows, evenly over their gaps, on which a comb of spikes would score badly.

    The copies lie on a lattice that takes each place once along each axis.
    """
    count = margins.SPREAD_POINTS
    odd_strides = 2 * gaps.any(axis=0).cumsum() - 1
    places = np.outer(np.arange(count), odd_strides) % count
    offsets = (places + 1 / 2) / count - 1 / 2
    spread = (points + offsets[:, None] * gaps).reshape(-1, points.shape[1])
    if estimate.domain is None:
        return spread
    return estimate.domain.relative_to(estimate.samples.middle).folded(spread)


def _is_too_big_for_a_block(groups: Groups, variances: Array) -> Array:
    return (groups.sizes > BLOCK_ROWS) | (variances > margins.MOST_BLOCK_SPREAD**2)
