"""Kernel density estimation over Dask collections."""

from fastkde.dask.estimator import KDE

__all__ = ["KDE"]
