"""Samples to try things on."""

from __future__ import annotations  # so that help() shows the types by their names

from typing import SupportsIndex

import numpy as np

from fastkde._api.hints import Seed
from fastkde._inputs.parsing import as_count
from fastkde._util.arrays import Array

__all__ = ["spiral"]


def spiral(n: SupportsIndex = 500, rng: Seed = None) -> Array:
    """Samples from two arms of a logarithmic spiral, with standard normal noise.

    With U uniform on (0, 2 pi) and a random sign S, a sample is S exp(U / 2) (cos U, sin U) plus
    the noise.

    Args:
        n: The number of samples.
        rng: A seed or a `numpy.random.Generator`. By default, each call draws afresh.

    Returns:
        An (n, 2) array.

    Raises:
        TypeError: If `n` is not an integer.
        ValueError: If `n` is negative.

    >>> spiral(3, rng=0).shape
    (3, 2)
    """
    count = as_count(n, "n", least=0)
    generator = np.random.default_rng(rng)
    angles = generator.uniform(0, 2 * np.pi, count)
    signs = generator.choice([-1.0, 1.0], count)
    noise = generator.standard_normal((count, 2))
    radii = signs * np.exp(angles / 2)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    return radii[:, None] * directions + noise
