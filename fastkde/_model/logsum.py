"""Sums too small or too large for floating point, and the one rule that merges them."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastkde._util.arrays import Array, Namespace, namespace, to_device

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
    def plain(cls, values: Array, scale: float = 0.0) -> Self:
        """Numbers that share a scale, which then takes no memory and no time."""
        xp = namespace(values)
        return cls(xp.broadcast_to(xp.asarray(scale), values.shape), values)

    @property
    def _shared_scale(self) -> float | None:
        return (
            None
            if any(self.scale.strides) or not self.scale.size
            else float(self.scale[(0,) * self.scale.ndim])
        )

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.scale[index], self.total[index])

    def __setitem__(self, index: slice | Array, other: Self) -> None:
        if (shared := self._shared_scale) is not None:
            if ((abs(other.log() - shared) < 650) | (other.total == 0)).all():
                self.total[index] = other.times_exp(-shared).value()
                return
            self.scale = self.scale.copy()
        self.scale[index], self.total[index] = other.scale, other.total

    def __add__(self, other: Self) -> Self:
        xp = namespace(self.total)
        both = type(self)(xp.stack([self.scale, other.scale]), xp.stack([self.total, other.total]))
        return both.merged()

    def __sub__(self, other: Self) -> Self:
        return self + type(self)(other.scale, -other.total)

    def __mul__(self, other: Self) -> Self:
        xp = namespace(self.total)
        return type(self)(
            xp.fmax(self.log() + other.log(), NO_SCALE), xp.sign(self.total) * xp.sign(other.total)
        )

    def merged(self, axis: int = 0) -> Self:
        """The sums along `axis`."""
        if (shared := self._shared_scale) is not None:
            return self.plain(self.total.sum(axis=axis), shared)
        aligned = self._aligned(axis)
        return type(self)(aligned.scale.squeeze(axis), aligned.total.sum(axis=axis))

    def grouped(self, owners: Array) -> tuple[Array, Self]:
        """The distinct entries of an ascending array, and the sum of each one's rows."""
        xp = namespace(owners)
        first = xp.concatenate([xp.ones(1, bool), owners[1:] != owners[:-1]])
        groups, scales = xp.cumsum(first) - 1, xp.where(self.total == 0, NO_SCALE, self.scale)
        sums = self.zeros((int(groups[-1]) + 1, *self.total.shape[1:]), xp)
        xp.maximum.at(sums.scale, groups, scales)
        xp.add.at(sums.total, groups, self.total * xp.exp(scales - sums.scale[groups]))
        return owners[first], sums

    def on_row_scales(self) -> Self:
        """The same numbers, with one scale for each row, so that a row's totals can be combined."""
        return self if self._shared_scale is not None else self._aligned(axis=1)

    def _aligned(self, axis: int) -> Self:
        xp = namespace(self.total)
        scale = xp.maximum(
            xp.where(self.total == 0, NO_SCALE, self.scale).max(axis=axis, keepdims=True), NO_SCALE
        )
        return type(self)(scale, self.total * xp.exp(xp.fmin(self.scale - scale, 0.0)))

    def times_exp(self, exponents: float | Array) -> Self:
        """Times the exponential of a number, or of an array whose axes are the leading ones."""
        if isinstance(exponents, float) and (shared := self._shared_scale) is not None:
            return self.plain(self.total, shared + exponents)
        return type(self)((self.scale.T + getattr(exponents, "T", exponents)).T, self.total)

    def reshape(self, *shape: int) -> Self:
        return type(self)(self.scale.reshape(shape), self.total.reshape(shape))

    def copy(self) -> Self:
        return type(self)(self.scale.copy(), self.total.copy())

    def to_device(self, xp: Namespace) -> Self:
        if (shared := self._shared_scale) is not None:
            return self.plain(to_device(self.total, xp), shared)
        return type(self)(to_device(self.scale, xp), to_device(self.total, xp))

    def log(self) -> Array:
        """The logarithms of the magnitudes."""
        xp = namespace(self.total)
        result = xp.abs(self.total)
        xp.log(result, out=result)
        result += self.scale
        return result

    def value(self, log_factor: float = 0.0, overwrite: bool = False) -> Array:
        """The numbers times `exp(log_factor)`."""
        xp, out, shared = (
            namespace(self.total),
            self.total if overwrite else None,
            self._shared_scale,
        )
        if shared is not None and abs(shared + log_factor) < 700:
            return xp.multiply(self.total, math.exp(shared + log_factor), out=out)
        # In two steps, so that only the result itself can leave the range.
        root = xp.exp(xp.minimum((self.scale + log_factor) / 2, 700.0))
        return xp.multiply(self.total * root, root, out=out)
