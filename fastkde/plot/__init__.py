"""Pictures of estimates, made with matplotlib. Each takes a `KDE`, or data and its options."""

from fastkde._util.extras import naming_extra

with naming_extra(__name__):
    import matplotlib  # noqa: F401

from fastkde.plot._contours import contours
from fastkde.plot._corner import corner
from fastkde.plot._curve import Curve as Curve
from fastkde.plot._curve import curve
from fastkde.plot._scatter import scatter

__all__ = ["contours", "corner", "curve", "scatter"]
