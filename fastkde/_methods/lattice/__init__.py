"""Gaussian sums in linear time: spread onto a lattice, filter it, read it back, and bound the error."""
