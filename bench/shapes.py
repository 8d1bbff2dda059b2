"""Data that are harder than normal."""

import numpy as np


def student(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.standard_t(3, (count, 2))


def clusters(rng: np.random.Generator, count: int) -> np.ndarray:
    """200 of them, with widths over three and a half decades."""
    layout = np.random.default_rng(7)
    centres = layout.uniform(-50, 50, (200, 2))
    widths = 10 ** layout.uniform(-3, 0.5, (200, 1))
    which = rng.integers(200, size=count)
    return centres[which] + widths[which] * rng.standard_normal((count, 2))


def square(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.random((count, 2))


def around_the_square(rng: np.random.Generator, count: int) -> np.ndarray:
    """Eight in nine are outside it."""
    return rng.uniform(-1, 2, (count, 2))


def skewed(rng: np.random.Generator, count: int) -> np.ndarray:
    return np.exp(rng.standard_normal((count, 2)) @ [[1, 0.6], [0, 0.8]])


def strided(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.standard_normal((4, count)).T[:, ::2]
