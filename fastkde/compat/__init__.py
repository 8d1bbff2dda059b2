"""Drop-in replacements for SciPy's and scikit-learn's estimators.

Each loads its library on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastkde.compat._scipy import gaussian_kde
    from fastkde.compat._sklearn import KernelDensity

__all__ = ["KernelDensity", "gaussian_kde"]

_MODULES = {"gaussian_kde": "fastkde.compat._scipy", "KernelDensity": "fastkde.compat._sklearn"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
