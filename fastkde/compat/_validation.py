"""A learner's table, checked as scikit-learn checks it."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from fastkde._inputs import frames, times
from fastkde._util.arrays import is_instance


def validated(learner: BaseEstimator, X: Any, **options: Any) -> Any:
    """`validate_data` in float64. It would read times as ticks, whatever their unit."""
    if _holds_times(X):
        raise TypeError(
            "X: holds dates or durations, and a learner takes only numbers. Convert them first, "
            "such as to days since a fixed date."
        )
    return validate_data(learner, X, dtype=np.float64, **options)


def _holds_times(X: Any) -> bool:
    if isinstance(X, np.ndarray):
        return X.dtype.kind in "mM"
    if is_instance(X, "pandas", "DataFrame"):  # whose columns are slow to take one by one
        is_first_of_its_type = ~X.dtypes.duplicated().to_numpy()
        X = X.loc[:, is_first_of_its_type]
    frame = frames.as_frame(X, "X")
    return frame is not None and any(map(times.is_column_of_times, frame.entries()))
