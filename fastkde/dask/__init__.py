"""Kernel density estimation over Dask collections."""

from fastkde.dask._estimator import KDE

__all__ = ["KDE"]
