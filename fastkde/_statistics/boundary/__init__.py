"""Walls and periods. A `Domain` is the support, and a `Boundary` keeps the mass inside it."""
