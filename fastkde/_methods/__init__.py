"""The algorithms, each behind the interface in `base`, and the tools that they share."""
