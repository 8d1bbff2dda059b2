"""What a backend's screen is given, and what it must do. docs/accuracy.md derives the bound.

A pair's *score* is above the logarithm of its weighted envelope. For rows of lengths x and q, and
the product P of their rounded directions, it is found in float32 as

    squares = max(kept (x^2 + q^2) - x q (gain P + bias), 0)
    score = height - slope * (squares, or its root if the profile's variable is r).

A pair whose score is above its point's *threshold* is computed in float64, and may raise the
threshold. The other pairs are skipped.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from fastkde._util.arrays import Array

# Rounded tables are filled out with zeros, to whole blocks of any loop.
ROW_MULTIPLE = 192
AXIS_MULTIPLE = 8

ORDERS = 3  # values, gradients and Hessians
UNWANTED = -1  # in place of an order's first column


class Rounding(NamedTuple):
    """Turns a row into its direction: `((row - origin) * factors).clip(-farthest, farthest)` is
    multiplied by `length / max(its own length, shortest)`, and rounded to the nearest.
    """

    origin: Array
    factors: Array
    farthest: float
    length: float
    shortest: float


class Rows(NamedTuple):
    """Samples or points. All but the table are filled out to a multiple of `ROW_MULTIPLE`."""

    table: Array  # float32 or float64, for the exact pairs
    directions: Array  # rounded
    lengths: Array  # float32, in bandwidths


class Samples(NamedTuple):
    rows: Rows
    log_weights: Array
    inverse_scales: Array
    heights: Array  # float32, and filled out as the rows are
    slopes: Array  # likewise
    values: Array  # (n, k), and k may be 0. Their sums follow that of the terms in `Sums.totals`.
    alike: bool  # all have the same height and slope


class Rule(NamedTuple):
    """How pairs are scored, and what an exact pair adds.

    Its offset is u = (sample - point) * factors * inverse_scale. With the envelope e, and p_k for
    row k of `polynomials` at v, the profile's k-th derivative by v is e p_k. The pair raises the
    threshold to log(weight e size), where size is the least of `shares[k]` times the norm of the
    k-th derivative by u over e, among the wanted orders.

    If only the gradient is wanted, a sample at the point itself is passed over. It adds nothing,
    and its offset could make every other term underflow.
    """

    gain: float
    bias: float
    kept: float

    factors: Array
    squared: bool  # v is r^2, not r
    compact: bool  # e is (1 - v)^power, not exp(-rate v)
    power: float
    rate: float
    polynomials: Array  # (ORDERS, coefficients), lowest degree first
    value_column: int  # each order's first in `Sums.totals`, or `UNWANTED`
    gradient_column: int
    hessian_column: int

    shares: Array  # (ORDERS,)
    window: float  # a pair that is not this far above the threshold is unlikely to raise it
    watches_tip: bool  # pairs' distances count as clearances, except 0 at a tip that is smooth


class Sums(NamedTuple):
    """Each point's, so far. They are `totals * exp(offsets)`."""

    offsets: Array
    totals: Array  # (m, columns)
    thresholds: Array
    counts: Array  # int64, of the exact pairs
    clearances: Array  # their least gap from an edge, or from a tip that is watched
    leave_out: Array  # int64; out of range means none

    def of(self, chunk: slice) -> "Sums":
        return Sums._make(array[chunk] for array in self)


class ScreenShape(NamedTuple):
    """How a device screens. Costs are in its float32 operations."""

    dtype: np.dtype[Any]  # of the directions
    rounded_rows: int  # in a task that rounds them
    span: int  # the most samples in a task
    fewest_points: int  # that keep the device busy
    most_points: int  # in a task
    group: int  # a task's points start at a multiple of this
    product_cost: float  # for each pair, with its score
    exact_axis_cost: float
    exact_term_cost: float


class ScreenLoops(Protocol):
    def screen_shape(self, d: int) -> ScreenShape: ...

    def round_rows(
        self, table: Array, rounding: Rounding, directions: Array, lengths: Array
    ) -> None:
        """Fills in the directions and lengths of the table's rows, and leaves any padding."""

    def arranged_points(self, directions: Array) -> Array:
        """The points' directions in the layout that `screen` reads, with the same shape."""

    def screen(self, rule: Rule, samples: Samples, span: slice, points: Rows, sums: Sums) -> None:
        """Adds the samples in `span`, which starts and ends at multiples of `ROW_MULTIPLE`."""
