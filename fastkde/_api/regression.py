"""Takes the values of a regression, and its points, from the caller's array library."""

from typing import Any

import numpy as np

from fastkde._api import delivery
from fastkde._inputs import frameworks
from fastkde._inputs.parsing import ParsedArray
from fastkde._inputs.values import as_values, check_in_range
from fastkde._model.coordinates import Coordinates
from fastkde._statistics.distribution import Distribution
from fastkde._statistics.regression import require_own_rows
from fastkde._util.arrays import Array, Computing


def regress(distribution: Distribution, samples: ParsedArray, values: Any, points: Any) -> Any:
    """`KDE.regress`."""
    require_own_rows(distribution.estimate)
    read = distribution.estimate.passes.read
    values = frameworks.imported(values, "values")
    with Computing(samples.coordinates.table):
        columns, shape = as_values(values, samples, read)

    def means_at(at: Coordinates, dtype: np.dtype[Any]) -> Array:
        check_in_range(columns, dtype)
        return distribution.regress(columns, at).reshape(len(at), *shape)

    return delivery.at_points(points, samples, read, means_at)
