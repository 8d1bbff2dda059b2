"""NVRTC compiles the programs for walls and periods. This needs no GPU."""

import pytest
from test_cuda_sources import compile_for

from fastkde._backends.gpu import wall_programs
from fastkde._backends.wall_loops import ProductLoop
from fastkde._model.profiles import PROFILES

PROGRAMS = {
    "folded": wall_programs.folded_pairs(8, adaptive=False, squared=True, derivatives=False),
    "derivatives": wall_programs.folded_pairs(20, adaptive=True, squared=False, derivatives=True),
    "products": wall_programs.image_products(ProductLoop(PROFILES["cosine"], 2, diagonal=False)),
    "rooted": wall_programs.image_products(
        ProductLoop(PROFILES["uniform"].projected(1), 3, diagonal=True)
    ),
}


@pytest.mark.parametrize("architecture", ["sm_75", pytest.param("sm_90", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_compiles(name, architecture):
    assert "registers" in compile_for(architecture, PROGRAMS[name])
