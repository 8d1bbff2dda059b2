"""The samples as the fit sees them: few rows, on the host, with a weight in each fold."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._debiasing.folds import Folds
from fastkde._debiasing.partition import Groups, halved
from fastkde._margins import debiasing as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix, times
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.thinning import thinned
from fastkde._tuning.debiasing import BLOCK_ROWS
from fastkde._util.arrays import Array

_FARTHEST_CELL = 2.0**62
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # odd, so that no bit of a cell's place is lost


@dataclass(frozen=True, kw_only=True)
class Table:
    """Its rows are in blocks of neighbours."""

    points: Array  # (m, d), from the samples' middle
    fitted: Array  # (m, folds): the shares to which the kernels are fitted
    held_out: Array  # (m, folds): the shares on which a fit to the other folds is judged
    block_edges: Array

    @classmethod
    def of(cls, estimate: Estimate, folds: Folds, base: BandwidthMatrix) -> Self:
        """For an estimate on the host, whose kernel has the covariance `base`."""
        points = estimate.samples.columns_from(estimate.samples.middle).T
        shares = folds.shares
        if base.d <= margins.MOST_BINNED_AXES:
            points, shares = _binned(points, shares, base)
        totals = shares.sum(axis=1)
        kept, kept_totals = thinned(totals, margins.MOST_ROWS)
        points = points[kept]
        fitted = shares[kept] * (kept_totals / totals[kept])[:, None]
        held_out = fitted

        gaps = _rounding_gaps(estimate, points, base.widths)
        if gaps.any():
            spread = _spread(estimate, points, gaps)
            spread_shares = np.tile(fitted, (margins.SPREAD_POINTS, 1)) / margins.SPREAD_POINTS
            points = np.vstack([points, spread])
            held_out = np.vstack([np.zeros_like(fitted), spread_shares])
            fitted = np.vstack([fitted, np.zeros_like(spread_shares)])

        blocks = halved(times(points, base.compact_whitening.T), _is_too_big_for_a_block)
        return cls(
            points=points[blocks.order],
            fitted=fitted[blocks.order],
            held_out=held_out[blocks.order],
            block_edges=np.append(blocks.starts, len(points)),
        )


def without_fold(shares: Array, fold: int) -> Array:
    """Each row's share of the other folds."""
    others = np.delete(shares, fold, axis=1).sum(axis=1)
    return others / others.sum()


def _binned(points: Array, shares: Array, base: BandwidthMatrix) -> tuple[Array, Array]:
    """The samples in each small cell become one row, at their mean."""
    places = np.floor(times(points, base.compact_whitening.T / margins.CELL_WIDTHS))
    keys = np.zeros(len(points), np.int64)
    for column in places.clip(-_FARTHEST_CELL, _FARTHEST_CELL).T:
        keys = keys * _HASH_MULTIPLIER + column.astype(np.int64)
    _, cells = np.unique(keys, return_inverse=True)

    weights = shares @ np.ones(margins.FOLDS)
    binned_shares = np.column_stack([np.bincount(cells, column) for column in shares.T])
    moments = np.column_stack([np.bincount(cells, weights * column) for column in points.T])
    return moments / binned_shares.sum(axis=1, keepdims=True), binned_shares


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
