"""The groups of `--by`, in the order in which a `KDEBatch` has them."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastkde._inputs.groups import NO_GROUP, Groups, as_membership
from fastkde._util.arrays import Array
from fastkde.cli._tables import Column, decoded


def first_rows(labels: Column) -> Array:
    """Of each group."""
    _, codes = as_membership(labels, len(labels), None)
    found, rows = np.unique(codes, return_index=True)
    return rows[found != NO_GROUP]


def without_rows(labels: Column, is_dropped: Array) -> tuple[Column, str]:
    """With those rows in no group, and a list of the groups that then have none."""
    found, codes = as_membership(labels, len(labels), None)
    emptied = np.setdiff1d(codes[codes != NO_GROUP], codes[~is_dropped])
    listed = Groups.of_sizes(found[emptied], np.ones(len(emptied))).listed() if len(emptied) else ""
    return labels.take(pa.array(np.arange(len(labels)), mask=is_dropped)), listed


def members(labels: Column, data_labels: Column) -> Iterator[Array]:
    """For each of the data's groups, the places in `labels` of its own. None may be missing."""
    known = decoded(data_labels.take(first_rows(data_labels)))
    labels = decoded(labels)
    with contextlib.suppress(pa.ArrowException):  # one file may have 1 where the other has 1.0
        labels = labels.cast(known.type)
    if labels.type != known.type:
        labels = labels.cast(pa.string())
        known = known.cast(pa.string())
    places = pc.index_in(labels, known)
    if places.null_count:
        stranger = labels.filter(places.is_null())[0]
        raise ValueError(f"--at: the data have no group {str(stranger)!r}.")
    codes = np.asarray(places)
    ends = np.bincount(codes, minlength=len(known)).cumsum()
    return iter(np.split(codes.argsort(kind="stable"), ends[:-1]))
