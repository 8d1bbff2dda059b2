"""Fast multivariate kernel density estimation, accurate in the tails."""

from fastkde.kde import KDE, load, select_bandwidth
from fastkde.kernels import Kernel

__all__ = ["KDE", "Kernel", "load", "select_bandwidth"]
