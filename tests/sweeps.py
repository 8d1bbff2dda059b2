"""Parameters for a test that tries every combination, of which `make test` runs a sample."""

import itertools

import pytest


def sweep(*choices, quick):
    """Each combination of the choices. Those for which `quick` is false are marked as slow."""
    return [
        pytest.param(*case, marks=() if quick(*case) else pytest.mark.slow)
        for case in itertools.product(*choices)
    ]
