"""Drop-ins for SciPy's and scikit-learn's estimators, and two more for its pipelines.

Each loads its library on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fastkde._util.extras import naming_extra

if TYPE_CHECKING:
    from fastkde.compat._classifier import KDEClassifier
    from fastkde.compat._outliers import KDEOutlierDetector
    from fastkde.compat._scipy import gaussian_kde
    from fastkde.compat._sklearn import KernelDensity

__all__ = ["KDEClassifier", "KDEOutlierDetector", "KernelDensity", "gaussian_kde"]

_MODULES = {
    "gaussian_kde": "fastkde.compat._scipy",
    "KernelDensity": "fastkde.compat._sklearn",
    "KDEClassifier": "fastkde.compat._classifier",
    "KDEOutlierDetector": "fastkde.compat._outliers",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with naming_extra(f"{__name__}.{name}"):
        return getattr(importlib.import_module(_MODULES[name]), name)
