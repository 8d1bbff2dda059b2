"""The default bandwidth. docs/automatic.md explains it."""

from fastkde._bandwidth.automatic.choice import from_draws, select

__all__ = ["from_draws", "select"]
