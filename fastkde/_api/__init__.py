"""The public estimator, its saved file and its PyTorch operation."""
