"""Sums too small or too large for floating point, and the one rule that merges them."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastkde._margins.jobs import LARGEST_EXPONENT
from fastkde._margins.model import SHARED_SCALE_RANGE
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
        if any(self.scale.strides) or not self.scale.size:
            return None
        first = (0,) * self.scale.ndim
        return float(self.scale[first])

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.scale[index], self.total[index])

    def __setitem__(self, index: slice | Array, other: Self) -> None:
        shared = self._shared_scale
        if shared is not None:
            in_range = abs(other.log() - shared) < SHARED_SCALE_RANGE
            if (in_range | (other.total == 0)).all():
                self.total[index] = other.times_exp(-shared).value()
                return
            self.scale = self.scale.copy()
        self.scale[index] = other.scale
        self.total[index] = other.total

    def __add__(self, other: Self) -> Self:
        xp = namespace(self.total)
        scales = xp.stack([self.scale, other.scale])
        totals = xp.stack([self.total, other.total])
        return type(self)(scales, totals).merged()

    def __sub__(self, other: Self) -> Self:
        return self + type(self)(other.scale, -other.total)

    def __mul__(self, other: Self) -> Self:
        xp = namespace(self.total)
        scale = xp.fmax(self.log() + other.log(), NO_SCALE)
        return type(self)(scale, xp.sign(self.total) * xp.sign(other.total))

    def merged(self, axis: int = 0) -> Self:
        """The sums along `axis`."""
        shared = self._shared_scale
        if shared is not None:
            return self.plain(self.total.sum(axis=axis), shared)
        aligned = self._aligned(axis)
        return type(self)(aligned.scale.squeeze(axis), aligned.total.sum(axis=axis))

    def grouped(self, owners: Array) -> tuple[Array, Self]:
        """The distinct entries of an ascending array, and the sum of each one's rows."""
        xp = namespace(owners)
        is_first = xp.concatenate([xp.ones(1, bool), owners[1:] != owners[:-1]])
        groups = xp.cumsum(is_first) - 1
        scales = self._scales_of_nonzero()
        sums = self.zeros((int(groups[-1]) + 1, *self.total.shape[1:]), xp)
        xp.maximum.at(sums.scale, groups, scales)
        xp.add.at(sums.total, groups, self.total * xp.exp(scales - sums.scale[groups]))
        return owners[is_first], sums

    def on_row_scales(self) -> Self:
        """The same numbers, with one scale for each row, so that a row's totals can be combined."""
        return self if self._shared_scale is not None else self._aligned(axis=1)

    def _aligned(self, axis: int) -> Self:
        """On the largest scale along an axis."""
        xp = namespace(self.total)
        largest = self._scales_of_nonzero().max(axis=axis, keepdims=True)
        scale = xp.maximum(largest, NO_SCALE)
        return type(self)(scale, self.total * xp.exp(xp.fmin(self.scale - scale, 0.0)))

    def _scales_of_nonzero(self) -> Array:
        """A zero's scale means nothing, and must not outweigh another number's."""
        return namespace(self.total).where(self.total == 0, NO_SCALE, self.scale)

    def times_exp(self, exponents: float | Array) -> Self:
        """Times the exponential of a number, or of an array whose axes are the leading ones."""
        if isinstance(exponents, int | float):
            shared = self._shared_scale
            if shared is not None:
                return self.plain(self.total, shared + exponents)
            return type(self)(self.scale + exponents, self.total)
        return type(self)((self.scale.T + exponents.T).T, self.total)

    def reshape(self, *shape: int) -> Self:
        return type(self)(self.scale.reshape(shape), self.total.reshape(shape))

    def copy(self) -> Self:
        return type(self)(self.scale.copy(), self.total.copy())

    def to_device(self, xp: Namespace) -> Self:
        total = to_device(self.total, xp)
        if total is self.total:
            return self
        shared = self._shared_scale
        if shared is not None:
            return self.plain(total, shared)
        return type(self)(to_device(self.scale, xp), total)

    def log(self) -> Array:
        """The logarithms of the magnitudes."""
        xp = namespace(self.total)
        logs = xp.abs(self.total)
        xp.log(logs, out=logs)
        logs += self.scale
        return logs

    def value(self, log_factor: float = 0.0, overwrite: bool = False) -> Array:
        """The numbers times `exp(log_factor)`."""
        xp = namespace(self.total)
        out = self.total if overwrite else None
        shared = self._shared_scale
        if shared is not None and abs(shared + log_factor) < LARGEST_EXPONENT:
            if overwrite and shared + log_factor == 0:
                return self.total
            return xp.multiply(self.total, math.exp(shared + log_factor), out=out)
        # In two steps, so that only the result itself can leave the range.
        root = xp.exp(xp.minimum((self.scale + log_factor) / 2, LARGEST_EXPONENT))
        return xp.multiply(self.total * root, root, out=out)
