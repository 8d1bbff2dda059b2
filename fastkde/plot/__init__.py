"""Pictures of an estimate, made with matplotlib. Each takes a `KDE`, or data to make one from."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("fastkde.plot needs matplotlib. Install fastkde-engine[plot].") from error

from fastkde.plot._corner import corner
from fastkde.plot._pictures import Curve as Curve
from fastkde.plot._pictures import contours, curve, scatter

__all__ = ["contours", "corner", "curve", "scatter"]
