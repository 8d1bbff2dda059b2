"""Sums with a term for each pair that matters."""
