"""The public estimator, its saved file and its PyTorch operation."""

from fastkde._api.access import estimate_of, on_host, refitted, samples_of

__all__ = ["estimate_of", "on_host", "refitted", "samples_of"]
