"""Reads `counts`, `n_eff` and `adjust`, and the columns that `weights` and `counts` may name."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

from fastkde._inputs import frames
from fastkde._inputs.parsing import ParsedArray, as_per_sample
from fastkde._margins.options import MOST_COUNT
from fastkde._util.arrays import Array, namespace

CHAIN = "chain"


class Columns(NamedTuple):
    data: Any
    weights: Any
    counts: Any


def split_columns(data: Any, weights: Any, counts: Any) -> Columns:
    """Takes the columns that `weights`, `counts` or both name out of the data."""
    frame = frames.as_frame(data, "data")
    named = [given for given in (weights, counts) if isinstance(given, str)]
    weights = _column(frame, weights, "weights")
    counts = _column(frame, counts, "counts")
    assert frame is not None
    kept = [place for place, label in enumerate(frame.labels) if label not in named]
    rest = replace(
        frame,
        labels=[frame.labels[place] for place in kept],
        entry=lambda place: frame.entry(kept[place]),
    )
    return Columns(rest, weights, counts)


def _column(frame: frames.Labelled | None, given: Any, argument: str) -> Any:
    if not isinstance(given, str):
        return given
    if frame is None:
        raise TypeError(
            f"{argument}: expected real numbers, got the text {given!r}. "
            "It can name a column only if the data are a frame."
        )
    if given not in frame.labels:
        raise ValueError(
            f"{argument}: there is no column {given!r}. The columns are {list(frame.labels)}."
        )
    (column,) = frame.select([given], argument)
    return column


def as_counts(counts: Any, samples: ParsedArray) -> Array | None:
    """Whole numbers in float64, where the samples live."""
    if counts is None:
        return None
    counts = as_per_sample(counts, samples, "counts")
    is_whole = (counts == namespace(counts).floor(counts)) & (counts <= MOST_COUNT)
    if not is_whole.all():
        row = int(is_whole.argmin())
        raise ValueError(
            f"counts: row {samples.given_row(row)} is {counts[row]}, not a whole number up to "
            "2^53. Pass importance weights as weights."
        )
    if not counts.any():
        raise ValueError("counts: all are zero. At least one must be positive.")
    whole_numbers: Array = counts
    return whole_numbers


def counted_weights(weights: Array | None, counts: Array | None) -> Array | None:
    """Each row's weight times its count, up to a common factor."""
    if counts is None or weights is None:
        return weights if counts is None else counts
    products = weights * counts
    if math.isinf(float(products.max())):
        # By no more than is needed, as another group of a batch may have only tiny weights.
        products = weights * (counts / counts.max())
    if not products.any():
        raise ValueError("weights, counts: no row has both a weight and a count above zero.")
    return products


def as_n_eff(n_eff: Any) -> float | None:
    """For anything but `CHAIN`."""
    if n_eff is None:
        return None
    if isinstance(n_eff, str):
        raise ValueError(f'n_eff: expected a number or "{CHAIN}", got {n_eff!r}.')
    size = as_number(n_eff, "n_eff")
    if not 1 <= size < math.inf:
        raise ValueError(f"n_eff: expected a finite number of samples, 1 or more; got {n_eff}.")
    return size


def as_adjust(adjust: Any) -> float:
    factor = as_number(adjust, "adjust")
    if not 0 < factor < math.inf:
        raise ValueError(f"adjust: expected a finite, positive factor; got {adjust}.")
    return factor


def as_number(value: Any, argument: str) -> float:
    if type(value) is float:  # far quicker to recognise than any other `Real`
        return value
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{argument}: expected one number, got {value!r}.")
    return float(value)
