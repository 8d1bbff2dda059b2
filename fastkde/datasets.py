"""Samples to try things on."""

from typing import Any

import numpy as np

from fastkde._inputs.parsing import as_count
from fastkde._util.arrays import Array

__all__ = ["spiral"]


def spiral(n: int = 500, rng: Any = None) -> Array:
    """(n, 2) points on two arms of a logarithmic spiral, with standard normal noise.

    With U uniform on (0, 2 pi) and a random sign S, a point is S exp(U / 2) (cos U, sin U) plus the noise.

    >>> spiral(3, rng=0).shape
    (3, 2)
    """
    n, generator = as_count(n, "n", least=0), np.random.default_rng(rng)
    angle = generator.uniform(0, 2 * np.pi, n)
    radius = generator.choice([-1.0, 1.0], n) * np.exp(angle / 2)
    return radius[:, None] * np.column_stack(
        [np.cos(angle), np.sin(angle)]
    ) + generator.standard_normal((n, 2))
