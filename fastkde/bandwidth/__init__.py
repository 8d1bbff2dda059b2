"""The bandwidth matrix, and ways to choose it."""
