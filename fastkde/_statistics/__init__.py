"""The estimate as a probability distribution, built on the engine's sums."""
