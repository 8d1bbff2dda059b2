"""`dropna`: leaves out the rows that have a missing value, and puts their places back."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastkde._inputs.parsing import ParsedArray, in_step
from fastkde._inputs.reals import Reader, numeric
from fastkde._util.arrays import Array, namespace, to_device, to_host

WAY_OUT = "Pass dropna=True to leave out the rows with a missing value, or fill them."


def as_switch(dropna: Any) -> bool:
    if not isinstance(dropna, bool | np.bool_):
        raise TypeError(f"dropna: expected True or False, got {dropna!r}.")
    return bool(dropna)


def complete_rows(
    samples: ParsedArray, per_row: Mapping[str, Any], read: Reader, among: Array | None = None
) -> ParsedArray:
    """Those with no NaN in the samples, nor in any of the arguments `per_row` that is given.

    `among` is a mask on the host of the rows that may be kept at all.
    """
    coordinates = samples.coordinates
    kept = np.ones(len(coordinates), bool) if among is None else among.copy()
    if not coordinates.is_finite:
        for column in coordinates.table.T:
            kept &= _is_present(column)
    for argument, values in per_row.items():
        if values is not None:
            kept &= _is_present(in_step(numeric(values, argument), values, samples, argument))
    if kept.all():
        return samples
    if not kept.any():
        raise ValueError(f"dropna: all {len(kept)} rows have a missing value, so none is left.")
    coordinates = coordinates[np.flatnonzero(kept)]
    if coordinates.residual is None:
        coordinates = read(coordinates.table, False)
    return replace(samples, coordinates=coordinates, shape=(len(coordinates),), kept=kept)


def _is_present(values: Array) -> Array:
    return ~to_host(namespace(values).isnan(values))


def for_given_rows(values: Array, samples: ParsedArray) -> Array:
    """A result for each sample, with NaN in the place of each row that was left out."""
    if samples.kept is None:
        return values
    xp = namespace(values)
    spread = xp.full(len(samples.kept), np.nan, values.dtype)
    spread[to_device(np.flatnonzero(samples.kept), xp)] = values
    return spread
