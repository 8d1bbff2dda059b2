"""The shapes to which H can be held."""

import numpy as np

from fastkde._model.forms import FORMS as FORMS
from fastkde._model.forms import Form as Form
from fastkde._util.arrays import Array


def restricted(matrix: Array, form: Form, units: Array) -> Array:
    """A matrix of the form with about the same size, for data that were divided by `units`.

    "scalar" means h^2 I in the data's own units, which is no multiple of I after that division.
    """
    if form == "full":
        return matrix
    if form == "diagonal":
        return np.diag(matrix.diagonal())
    log_units = np.log(units)
    proportions = np.square(np.exp(log_units.mean() - log_units))
    geometric_mean = np.exp(np.log(matrix.diagonal()).mean())
    return np.diag(proportions * geometric_mean)
