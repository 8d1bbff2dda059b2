"""Kernel density estimation over Dask collections."""

from fastkde._util.extras import naming_extra

with naming_extra(__name__):
    from fastkde.dask._estimator import KDE

__all__ = ["KDE"]
