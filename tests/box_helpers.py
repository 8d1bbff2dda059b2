"""What the tests of the mass in boxes share."""

import numpy as np
import pytest

from fastkde import KDE, Kernel
from fastkde._engine import pinned, tracing

BOX_METHODS = ["box pairs", "box tree", "cdf table"]


def products(names, *vanishing_moments):
    return [Kernel(name, True, count) for name in names for count in vanishing_moments]


def domains(lower, upper):
    return [
        pytest.param({}, id="open"),
        pytest.param({"bounds": (lower, upper)}, id="hard"),
        pytest.param({"bounds": (lower, upper), "periodic": [0]}, id="periodic"),
    ]


def assert_masses_match(
    data, H, lower, upper, *, rtol, method=None, checked=None, backend="numba", **options
):
    """Compares the first so many boxes with the reference. Returns the names of what ran."""
    with pinned(method), tracing() as steps:
        found = KDE(data, H, backend=backend, rtol=rtol, **options).mass(lower, upper)
    reference = KDE(data, H, backend="numpy", rtol=0, **options)
    exact = reference.mass(lower[:checked], upper[:checked])
    np.testing.assert_allclose(found[:checked], exact, rtol=0, atol=max(rtol, 1e-10))
    return [step.method for step in steps if step.method in BOX_METHODS]
