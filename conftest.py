"""Makes the examples in docstrings and in the manual runnable as tests."""

import os
from importlib.util import find_spec
from itertools import takewhile

import pytest

os.environ["MPLBACKEND"] = "agg"
FRAMEWORKS = ("torch", "jax")


@pytest.fixture(autouse=True)
def _examples_write_to_a_scratch_folder(request, tmp_path, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _examples_stop_at_an_absent_framework(request):
    """Only `make lint` installs PyTorch and JAX, and a page's earlier examples need neither."""
    if not isinstance(request.node, pytest.DoctestItem):
        return
    absent = tuple(f"import {name}" for name in FRAMEWORKS if find_spec(name) is None)
    examples = request.node.dtest.examples
    examples[:] = takewhile(lambda example: not example.source.startswith(absent), examples)
