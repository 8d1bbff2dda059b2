"""The rows that a learner is fitted to, with scikit-learn's meaning of their weights."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import _check_sample_weight

from fastkde._util.arrays import Array


@dataclass(frozen=True)
class Training:
    """The rows that have weight."""

    samples: Array
    rows: Array  # their places among those given
    weights: Array | None = None
    has_counts: bool = False  # a whole weight is the same as so many copies of the row

    @classmethod
    def of(cls, samples: Array, sample_weight: Any) -> Self:
        if sample_weight is None:
            return cls(samples, np.arange(len(samples)))
        weights = _check_sample_weight(
            sample_weight, samples, dtype=np.float64, ensure_non_negative=True
        )
        rows = np.flatnonzero(weights)
        if not len(rows):
            raise ValueError("sample_weight: all are zero. At least one must be positive.")
        return cls(samples[rows], rows, weights[rows], has_counts=not (weights % 1).any())

    def __getitem__(self, index: Array) -> Self:
        weights = None if self.weights is None else self.weights[index]
        return replace(self, samples=self.samples[index], rows=self.rows[index], weights=weights)

    @property
    def weighting(self) -> dict[str, Any]:
        """As keywords for `KDE`."""
        return {"counts" if self.has_counts else "weights": self.weights}
