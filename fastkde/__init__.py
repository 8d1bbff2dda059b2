"""Fast multivariate kernel density estimation, accurate in the tails."""

from fastkde.kde import KDE
from fastkde.kernels import Kernel

__all__ = ["KDE", "Kernel"]
