"""Sums too small or too large for floating point, and the one rule that merges them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde.arrays import Array, Namespace, moved, namespace

NO_SCALE = -np.finfo(np.float64).max  # the scale of an empty sum; finite, so that scales subtract


@dataclass(frozen=True)
class LogSum:
    """An array of numbers `total * exp(scale)`, both parts float64."""

    scale: Array
    total: Array

    @classmethod
    def zeros(cls, count: int, xp: Namespace) -> Self:
        return cls(xp.full(count, NO_SCALE), xp.zeros(count))

    def __getitem__(self, index: slice | Array) -> Self:
        return type(self)(self.scale[index], self.total[index])

    def __setitem__(self, index: slice | Array, other: Self) -> None:
        self.scale[index], self.total[index] = other.scale, other.total

    def __add__(self, other: Self) -> Self:
        xp = namespace(self.total)
        both = type(self)(xp.stack([self.scale, other.scale]), xp.stack([self.total, other.total]))
        return both.merged()

    def merged(self, axis: int = 0) -> Self:
        """The sums along `axis`."""
        xp = namespace(self.total)
        scales = xp.where(self.total == 0, NO_SCALE, self.scale)
        scale = xp.maximum(scales.max(axis=axis, keepdims=True), NO_SCALE)
        return type(self)(scale.squeeze(axis), (self.total * xp.exp(scales - scale)).sum(axis=axis))

    def moved(self, xp: Namespace) -> Self:
        return type(self)(moved(self.scale, xp), moved(self.total, xp))

    def log(self, log_factor: float | Array = 0.0) -> Array:
        """The logarithms of the magnitudes, plus `log_factor`."""
        xp = namespace(self.total)
        result = xp.abs(self.total)
        xp.log(result, out=result)
        result += self.scale
        result += log_factor
        return result

    def value(self, log_factor: float) -> Array:
        """The numbers times `exp(log_factor)`, in two steps so that only the result can leave the range."""
        xp = namespace(self.total)
        root = self.scale + log_factor
        root *= 0.5
        xp.exp(xp.minimum(root, 700.0, out=root), out=root)
        result = self.total * root
        result *= root
        return result
