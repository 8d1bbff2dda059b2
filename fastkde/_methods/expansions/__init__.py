"""Sums in which one polynomial stands for many pairs, on the CPU in few dimensions.

docs/accuracy.md has the arguments.

moments   a compact polynomial kernel: a node wholly inside the support needs only its moments
series    the Gaussian far from the samples: the points in a cell share one Taylor series
leaves    the tree that both walk
"""
