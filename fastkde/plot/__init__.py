"""Pictures of an estimate, drawn with matplotlib. Each function takes a `KDE`, or data to make one from."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("fastkde.plot needs matplotlib. Install fastkde-engine[plot].") from error

from fastkde.plot._pictures import Curve as Curve
from fastkde.plot._pictures import contours, curve, scatter
from fastkde.plot._triangle import corner

__all__ = ["contours", "corner", "curve", "scatter"]
