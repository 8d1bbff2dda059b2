"""What the tests of the bandwidth selectors share."""

import numpy as np
import pytest
from scipy.linalg import eigvalsh

from fastkde import KDE

MULTIVARIATE = ["plugin", "scv", "lscv", "mlcv"]
UNIVARIATE = ["sj", "isj"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


IN_TWO_DIMENSIONS = ["plugin", "lscv", slow("scv"), slow("mlcv")]
IN_ONE_AND_TWO_DIMENSIONS = [
    *[(method, 1) for method in ["plugin", "scv", "lscv", *UNIVARIATE]],
    ("plugin", 2),
    ("lscv", 2),
    slow("mlcv", 1),
    slow("mlcv", 2),
    slow("scv", 2),
]


def ratio(first, second):
    """The greatest factor by which two matrices' variances differ in any direction."""
    return np.exp(abs(np.log(eigvalsh(first, second))).max())


def selected(data, method, **options):
    """H, with nothing compiled."""
    return KDE(data, method, backend="numpy", **options).H


def finest_widths(matrix):
    return np.linalg.inv(matrix).diagonal() ** -0.5
