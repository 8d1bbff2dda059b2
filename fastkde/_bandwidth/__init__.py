"""Bandwidths chosen from the data. docs/bandwidths.md describes the choices.

A rule needs only the samples' covariance. A selector looks at all pairs of samples.
"""

from fastkde._bandwidth.forms import Form
from fastkde._bandwidth.moments import Moments, effective_size, sample_moments
from fastkde._bandwidth.observations import Observations
from fastkde._bandwidth.rules import RULES, by_rule
from fastkde._bandwidth.selection import SELECTORS, check_choice, select

__all__ = [
    "RULES",
    "SELECTORS",
    "Form",
    "Moments",
    "Observations",
    "by_rule",
    "check_choice",
    "effective_size",
    "sample_moments",
    "select",
]
