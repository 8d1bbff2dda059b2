"""How empty space is in many dimensions."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastkde._inputs.parsing import as_count, as_positive
from fastkde._util.arrays import Array


def ball_volume(d: int, radius: ArrayLike = 1.0) -> Array:
    """The volume of a ball: pi^(d/2) radius^d / Gamma(d/2 + 1).

    Args:
        d: The number of dimensions.
        radius: The radius, or an array of radii.

    Returns:
        The volume, with the shape of `radius`.

    Raises:
        TypeError: If `d` is not an integer.
        ValueError: If `d` is below 1, or a radius is negative or not finite.

    >>> float(ball_volume(2).round(5))
    3.14159
    >>> float(ball_volume(20, 0.5).round(10))  # the largest ball in a cube of volume 1
    2.46e-08
    """
    d = as_count(d, "d")
    # The two factors could each leave the range of float64 where their product does not.
    side_per_radius = math.exp(log_unit_ball(d) / d)
    side_of_equal_cube = side_per_radius * as_positive(radius, "radius", zero=True)
    return side_of_equal_cube**d


def nearest_neighbour_bound(n: ArrayLike, d: int) -> Array:
    """A lower bound on the mean distance from any point to the nearest of n in the unit cube.

    The n points are independent and uniform. The bound is d / (d + 1) times the radius of a ball
    of volume 1/n.

    Args:
        n: The number of points, or an array of such numbers.
        d: The number of dimensions.

    Returns:
        The bound, with the shape of `n`.

    Raises:
        TypeError: If `d` is not an integer.
        ValueError: If `n` or `d` is not positive and finite.

    >>> nearest_neighbour_bound([1e3, 1e6], d=20).round(2)
    array([0.81, 0.57])
    """
    d = as_count(d, "d")
    log_radius = -(log_unit_ball(d) + np.log(as_positive(n, "n"))) / d
    return d / (d + 1) * np.exp(log_radius)


def log_unit_ball(d: int) -> float:
    """The logarithm of its volume."""
    return d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
