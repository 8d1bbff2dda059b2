"""An estimate with less bias, whose kernels are fitted to the samples. See docs/debiasing.md."""

from fastkde._debiasing.estimates import debiased

__all__ = ["debiased"]
