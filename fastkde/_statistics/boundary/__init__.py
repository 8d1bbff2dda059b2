"""Walls and periods."""
