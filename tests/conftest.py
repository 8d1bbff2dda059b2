import numpy as np
import pytest
from helpers import COMPILED


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture(params=COMPILED)
def compiled(request):
    """Each backend that is checked against the reference."""
    return request.param


@pytest.fixture(params=["numpy", *COMPILED])
def backend(request):
    return request.param
