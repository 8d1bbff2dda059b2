"""Tells the ties that rounding makes from repeats of one observation, and from atoms.

Rounding fills a cell of its lattice about as well as the next. A repeated row stands alone.

This is for "auto", which has a bounded sample and needs each row's noise. The selectors read every
row, and need the sizes and the least widths that `fastkde._bandwidth.ties` finds.
"""

import math
from typing import NamedTuple

import numpy as np

from fastkde._margins import automatic as margins
from fastkde._util.arrays import Array


class Tally(NamedTuple):
    """Distinct rows, with sums over the observations at each."""

    rows: Array
    counts: Array
    weights: Array
    noise: Array  # the weight's variance: the sum of its independent parts' squares

    def taken(self, index: Array) -> "Tally":
        return Tally(*(part.take(index, axis=0) for part in self))


def with_repeats_as_noise(tally: Tally) -> tuple[Tally, float]:
    """The tally with the noise that its ties imply, and a rate of repeats.

    The rate is how many further copies of itself a typical observation has in the tally.
    Atoms are cut down first, as no bandwidth can serve them.
    """
    order, gaps = _along_finest_axis(tally.rows)
    tally = _without_atoms(tally if order is None else tally.taken(order))
    is_tied = tally.counts > 1
    is_step = _are_steps(gaps, is_tied)
    dispersion = _dispersion(tally, is_step)

    is_on_lattice = np.append(is_step, False) | np.append(False, is_step)
    noise = np.square(tally.weights)
    noise = np.where(is_on_lattice, np.minimum(dispersion * tally.noise, noise), noise)
    rate = 0.0
    if 2 * np.count_nonzero(is_step) < np.count_nonzero(is_tied):
        rate = _rate_of_meeting(tally.counts)
    elif dispersion > margins.REPEATS_EVIDENCE:
        rate = dispersion - 1
    tally = tally._replace(noise=noise)
    return (tally if order is None else tally.taken(order.argsort())), rate


def _rate_of_meeting(counts: Array) -> float:
    """If each row is drawn c times on average, a share exp(-c) of the draws have no twin."""
    single = np.count_nonzero(counts == 1)
    if not single:
        return math.inf
    twinned = float(counts.sum()) - single
    surely_twinned = twinned - margins.REPEATS_STANDARD_ERRORS * math.sqrt(2 * twinned)
    return math.log1p(max(surely_twinned, 0) / single)


def _along_finest_axis(rows: Array) -> tuple[Array | None, Array]:
    """An order that runs along the axis with most values, or None if the rows are in it already.

    With it come the gaps between the rows, which are infinite from one line to the next.
    """
    gaps = np.diff(rows[:, 0])
    if gaps.all():
        for column in rows.T[1:]:
            gaps[column[1:] != column[:-1]] = np.inf
        return None, gaps
    value_counts = np.count_nonzero(np.diff(np.sort(rows.T, axis=1), axis=1), axis=1)
    keys = rows.T[value_counts.argsort(kind="stable")[::-1]]
    order = np.lexsort(keys)
    steps = np.diff(keys[:, order], axis=1)
    return order, np.where(steps[1:].any(axis=0), np.inf, steps[0])


def _without_atoms(tally: Tally) -> Tally:
    is_atom = are_atoms(tally.counts)
    if not is_atom.any():
        return tally
    kept = np.where(is_atom, _greater_neighbours(tally.counts) / tally.counts, 1.0)
    return Tally(tally.rows, tally.counts * kept, tally.weights * kept, tally.noise * kept)


def are_atoms(counts: Array) -> Array:
    """Which values, in order, are far more common than both their neighbours."""
    return counts > margins.ATOM_RATIO * _greater_neighbours(counts)


def _greater_neighbours(counts: Array) -> Array:
    padded = np.concatenate([[1], counts, [1]])
    return np.maximum(padded[:-2], padded[2:])


def _are_steps(gaps: Array, is_tied: Array) -> Array:
    """Which gaps are one step of a lattice.

    Those are the shortest gaps, if many are alike. The lattice may also stretch slowly, as the
    logarithms of whole numbers do, and then the gaps on both sides of a tied row are alike.
    """
    rank = min(int(is_tied.sum()) // 3, len(gaps) - 1)
    is_step = _are_alike(gaps, np.partition(gaps, rank)[rank])
    is_even = _are_alike(gaps[:-1], gaps[1:]) & is_tied[1:-1]
    if 2 * np.count_nonzero(is_even) > np.count_nonzero(is_tied):
        is_step |= np.append(is_even, False) | np.append(False, is_even)
    return is_step


def _are_alike(first: Array, second: Array) -> Array:
    return np.abs(first - second) < margins.STEP_TOLERANCE * np.minimum(first, second)


def _dispersion(tally: Tally, is_step: Array) -> float:
    """How many times its stated noise each weight strays from the mean of its two neighbours."""

    def neighbours(values: Array) -> Array:
        return np.append(values[1:] * is_step, 0) + np.append(0, values[:-1] * is_step)

    strays = np.sort(np.square(tally.weights - neighbours(tally.weights) / 2))
    expected = (tally.noise + neighbours(tally.noise) / 2**2).sum()
    # The two greatest may be at the density's edges.
    return max(float(strays[:-2].sum() / expected), 1.0)
