"""Fast multivariate kernel density estimation, accurate in the tails."""

import importlib
import typing

from fastkde._api.batch import KDEBatch
from fastkde._api.kde import KDE, load
from fastkde._api.selection import select_bandwidth
from fastkde._model.kernels import Kernel

__all__ = ["KDE", "KDEBatch", "Kernel", "load", "select_bandwidth"]

# These load on first use, as most need a library that is optional or slow to import.
_SUBMODULES = ("compat", "dask", "datasets", "jax", "plot", "theory", "torch")

if typing.TYPE_CHECKING:
    from fastkde import compat, dask, datasets, jax, plot, theory, torch  # noqa: F401
else:  # a type checker would take any name for an attribute

    def __getattr__(name: str) -> object:
        if name not in _SUBMODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
