"""Fast multivariate kernel density estimation, accurate in the tails."""

from fastkde._api.batch import KDEBatch
from fastkde._api.kde import KDE, load
from fastkde._api.selection import select_bandwidth
from fastkde._model.kernels import Kernel

__all__ = ["KDE", "KDEBatch", "Kernel", "load", "select_bandwidth"]
