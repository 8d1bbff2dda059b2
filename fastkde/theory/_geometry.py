"""How empty space is in many dimensions."""

import math
from typing import Any

import numpy as np

from fastkde._inputs.parsing import as_count, as_positive
from fastkde._util.arrays import Array


def log_unit_ball(d: int) -> float:
    return d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)


def ball_volume(d: int, radius: Any = 1.0) -> Array:
    """pi^(d/2) radius^d / Gamma(d/2 + 1).

    >>> float(ball_volume(2).round(5)), float(ball_volume(20, 0.5).round(10))
    (3.14159, 2.46e-08)
    """
    return (
        math.exp(log_unit_ball(as_count(d, "d")) / d) * as_positive(radius, "radius", zero=True)
    ) ** d


def nearest_neighbour_bound(n: Any, d: int) -> Array:
    """A lower bound on the expected distance from any point to the nearest of n uniform points in the unit cube."""
    d = as_count(d, "d")
    return d / (d + 1) * np.exp(-(log_unit_ball(d) + np.log(as_positive(n, "n"))) / d)
