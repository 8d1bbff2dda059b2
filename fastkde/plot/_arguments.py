"""The arguments that several pictures take."""

from collections.abc import Sequence
from typing import Any

from fastkde._inputs import parsing
from fastkde._util.arrays import Array
from fastkde.plot._groups import Groups

MOST_MARKS = 5000  # samples in the rugs or under the contours of one picture, between its groups

_PROBS_OF_GROUPS = (0.5, 0.95)  # more regions would tangle where groups overlap


def as_probs(given: Any, groups: Groups, when_alone: Sequence[float]) -> Array:
    if given is None:
        given = _PROBS_OF_GROUPS if groups.are_compared else when_alone
    probs = parsing.as_probabilities(given, "probs").ravel()
    if not len(probs):
        raise ValueError("probs: is empty. Give at least one share of the mass.")
    return probs


def marks_for_each(groups: Groups) -> int:
    return max(MOST_MARKS // len(groups), 1)
