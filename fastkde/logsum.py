"""Sums too small or too large for floating point, and the one rule that merges them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde.arrays import Array, Namespace, moved, namespace

NO_SCALE = -np.finfo(np.float64).max  # the scale of an empty sum; finite, so that scales subtract


@dataclass
class LogSum:
    """An array of numbers `total * exp(scale)`, both parts float64."""

    scale: Array
    total: Array

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...], xp: Namespace) -> Self:
        return cls(xp.full(shape, NO_SCALE), xp.zeros(shape))

    @classmethod
    def plain(cls, values: Array) -> Self:
        """Ordinary numbers. Their scale takes no memory and no time for as long as they stay ordinary."""
        xp = namespace(values)
        return cls(xp.broadcast_to(xp.zeros(()), values.shape), values)

    @property
    def is_plain(self) -> bool:
        return self.scale.size > 0 and not any(self.scale.strides)

    def __getitem__(self, index: slice | Array) -> Self:
        return type(self)(self.scale[index], self.total[index])

    def __setitem__(self, index: slice | Array, other: Self) -> None:
        if self.is_plain:
            if ((abs(other.log()) < 650) | (other.total == 0)).all():
                self.total[index] = other.value(0.0)
                return
            self.scale = self.scale.copy()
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

    def times_exp(self, exponents: Array) -> Self:
        """Each row times the exponential of its entry of `exponents`."""
        return type(self)((self.scale.T + exponents).T, self.total)

    def reshape(self, *shape: int) -> Self:
        return type(self)(self.scale.reshape(shape), self.total.reshape(shape))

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

    def value(self, log_factor: float, overwrite: bool = False) -> Array:
        """The numbers times `exp(log_factor)`."""
        xp, out = namespace(self.total), self.total if overwrite else None
        if self.is_plain and abs(log_factor) < 700:
            return xp.multiply(self.total, math.exp(log_factor), out=out)
        # In two steps, so that only the result itself can leave the range.
        root = xp.exp(xp.minimum((self.scale + log_factor) / 2, 700.0))
        return xp.multiply(self.total * root, root, out=out)
