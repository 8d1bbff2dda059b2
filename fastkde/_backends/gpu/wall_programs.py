"""The CUDA programs for walls and periods. Needs no GPU or CuPy."""

import functools

from fastkde._backends import wall_loops
from fastkde._backends.gpu.programs import Macros, Program
from fastkde._backends.wall_loops import ProductLoop
from fastkde._model.logsum import NO_SCALE
from fastkde._tuning import walls as tuning


@functools.cache
def folded_pairs(d: int, adaptive: bool, squared: bool, derivatives: bool) -> Program:
    layout = {name: value for name, value in vars(wall_loops).items() if name.isupper()}
    macros: Macros = {
        "D": d,
        "ADAPTIVE": adaptive,
        "SQUARED": squared,
        "DERIVATIVES": derivatives,
        "NO_SCALE": NO_SCALE,
    }
    return Program("folded_pairs.cu", layout | macros)


@functools.cache
def image_products(loop: ProductLoop) -> Program:
    profile = loop.profile
    assert profile.power is not None
    macros: Macros = {
        "D": loop.d,
        "DIAGONAL": loop.diagonal,
        "SQUARED": profile.squared,
        "POWER": int(profile.power),
        "ROOTED": profile.rooted,
        "POLYNOMIAL": profile.polynomial,
        "TILE": tuning.TILE,
        "TILES_PER_GROUP": tuning.TILES_PER_GROUP,
    }
    return Program("image_products.cu", macros)
