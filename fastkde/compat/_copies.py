"""Finds the copies of a row, which must be left out with it when it is scored by the others.

Resampling and whole weights make copies that no new row will have, so scores that leant on them
would flatter the training rows. Ties of coarse columns recur in new rows, and are not copies.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastkde._margins import learners
from fastkde._util.arrays import Array
from fastkde.compat._row_lookup import RowLookup
from fastkde.compat._training import Training


class Merged(NamedTuple):
    distinct: Training  # each row has the weight of all its copies
    originals: Array  # for each distinct row, a place among the training rows
    places: Array  # for each training row, its place among the distinct ones
    is_atom: Array  # which distinct rows are so common that new rows will equal them too


def merged(training: Training, classes: Array | None = None) -> Merged | None:
    """None if there are no copies. Equal rows of different classes are not copies."""
    table = training.samples if classes is None else np.column_stack([training.samples, classes])
    originals, places = np.unique(RowLookup(table).find(table), return_inverse=True)
    counts = np.bincount(places, training.weights if training.has_counts else None)
    if counts.max() == 1 or _tie_by_chance(training.samples[originals]):
        return None
    totals = np.bincount(places, training.weights).astype(np.float64)
    distinct = replace(training[originals], weights=totals, has_counts=False)
    is_atom = counts > learners.ATOM_OVER_MEAN_COUNT * counts.mean()
    return Merged(distinct, originals, places, is_atom)


def _tie_by_chance(distinct_rows: Array) -> bool:
    """Whether a row made of values drawn from each column might well be one of these."""
    expected_ties = float(len(distinct_rows))
    for column in distinct_rows.T:
        _, counts = np.unique(column, return_counts=True)
        shares = counts / len(distinct_rows)
        expected_ties *= float(shares @ shares)
        if expected_ties < learners.FEWEST_CHANCE_TIES:
            return False
    return True
