"""Pictures of estimates, made with matplotlib. Each takes a `KDE`, or data and its options."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("fastkde.plot needs matplotlib. Install fastkde-engine[plot].") from error

from fastkde.plot._contours import contours
from fastkde.plot._corner import corner
from fastkde.plot._curve import Curve as Curve
from fastkde.plot._curve import curve
from fastkde.plot._scatter import scatter

__all__ = ["contours", "corner", "curve", "scatter"]
