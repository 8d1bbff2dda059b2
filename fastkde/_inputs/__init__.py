"""Turns what users pass into checked arrays."""
