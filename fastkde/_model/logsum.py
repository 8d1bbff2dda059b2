"""Sums too small or too large for floating point, and the one rule that merges them."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastkde._margins.jobs import LARGEST_EXPONENT
from fastkde._margins.model import SHARED_SCALE_RANGE
from fastkde._util.arrays import Array, Namespace, namespace, resides, to_device

NO_SCALE = -np.finfo(np.float64).max  # the scale of an empty sum; finite, so that scales subtract


class Amendment(NamedTuple):
    """Numbers that replace those at some places."""

    places: Array
    sums: "LogSum"


class LogSum:
    """An array of numbers `total * exp(scale)`, both parts float64.

    A common factor and any amendments are kept apart until `scale` or `total` is read. So sums on
    their way to the caller take no pass but the last, and a GPU is never asked for a number.
    """

    __slots__ = ("_amendments", "_scales", "_shift", "_total")

    def __init__(self, scale: Array | None, total: Array, shift: float = 0.0) -> None:
        """A `scale` of None is all 0. `shift` adds to every scale, the amendments' too."""
        self._scales = scale
        self._total = total
        self._shift = shift
        self._amendments: tuple[Amendment, ...] = ()

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...], xp: Namespace) -> Self:
        return cls(xp.full(shape, NO_SCALE), xp.zeros(shape))

    @classmethod
    def plain(cls, values: Array, scale: float = 0.0) -> Self:
        """Numbers that share a scale, which then takes no memory and no time."""
        return cls(None, values, scale)

    @classmethod
    def of_rows(cls, scales: Array, total: Array) -> Self:
        """A table with one scale for each row, which spares most passes over the scales."""
        return cls(namespace(total).broadcast_to(scales[:, None], total.shape), total)

    @property
    def xp(self) -> Namespace:
        return namespace(self._total)

    @property
    def total(self) -> Array:
        if self._amendments:
            self._apply_amendments()
        return self._total

    @property
    def unamended_total(self) -> Array:
        return self._total

    @property
    def scale(self) -> Array:
        if self._amendments:
            self._apply_amendments()
        scales = self._scales
        if scales is None:
            return self.xp.broadcast_to(self.xp.asarray(float(self._shift)), self._total.shape)
        if not self._shift:
            return scales
        if scales.size and not any(scales.strides):  # one number, broadcast, stays so
            return self.xp.broadcast_to(scales[(0,) * scales.ndim] + self._shift, scales.shape)
        return scales + self._shift

    def split_scale(self) -> tuple[Array | None, float]:
        """An array, or None for zeros, and a number, which add up to `scale`."""
        if self._amendments:
            self._apply_amendments()
        return self._scales, self._shift

    @property
    def _shared_scale(self) -> float | None:
        scales, shift = self.split_scale()
        if scales is None:
            return shift
        if any(scales.strides) or not scales.size:
            return None
        first = (0,) * scales.ndim
        return float(scales[first]) + shift

    @property
    def _row_scales(self) -> Array | None:
        """Those of a table that is still as `of_rows` made it."""
        scales, shift = self.split_scale()
        if scales is None or scales.ndim != 2 or not scales.size:
            return None
        down, across = scales.strides
        return scales[:, 0] + shift if down and not across else None

    def amended(self, index: Array, other: "LogSum") -> Self:
        """With other numbers at an index. It takes over the memory of these."""
        amendment = Amendment(index, other.to_device(self.xp).times_exp(-self._shift))
        sums = type(self)(self._scales, self._total, self._shift)
        sums._amendments = (*self._amendments, amendment)
        return sums

    def layers(self) -> tuple[Self, list[Amendment]]:
        """The numbers before any amendment, and the amendments in order."""
        first = type(self)(self._scales, self._total, self._shift)
        later = [Amendment(index, sums.times_exp(self._shift)) for index, sums in self._amendments]
        return first, later

    def _apply_amendments(self) -> None:
        """Without the shift, so that all who share the memory write the same."""
        unshifted = type(self)(self._scales, self._total)
        for index, sums in self._amendments:
            unshifted[index] = sums
        self._scales = unshifted._scales
        self._amendments = ()

    def __getitem__(self, index: Any) -> Self:
        scales, shift = self.split_scale()
        return type(self)(None if scales is None else scales[index], self._total[index], shift)

    def __setitem__(self, index: slice | Array, other: "LogSum") -> None:
        shared = self._shared_scale
        if shared is not None:
            in_range = abs(other.log() - shared) < SHARED_SCALE_RANGE
            if (in_range | (other.total == 0)).all():
                self._total[index] = other.times_exp(-shared).value()
                return
        scales = self.scale if shared is None else self.xp.full(self._total.shape, float(shared))
        if 0 in scales.strides:  # broadcast
            scales = scales.copy()
        scales[index] = other.scale
        self._total[index] = other.total
        self._scales = scales
        self._shift = 0.0

    def __add__(self, other: Self) -> Self:
        scales, shift = self.split_scale()
        other_scales, other_shift = other.split_scale()
        if scales is None and other_scales is None and shift == other_shift:
            return self.plain(self._total + other._total, shift)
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
        row_scales = self._row_scales
        if row_scales is not None:
            return type(self)(row_scales[:, None], self.total)
        return self if self._shared_scale is not None else self._aligned(axis=1)

    def _aligned(self, axis: int) -> Self:
        """On the largest scale along an axis."""
        xp = namespace(self.total)
        scales = self._scales_of_nonzero()
        scale = xp.maximum(scales.max(axis=axis, keepdims=True), NO_SCALE)
        # Each step is in place, as fresh memory would cost more than the arithmetic.
        totals = xp.subtract(self.scale, scale, out=scales)
        xp.fmin(totals, 0.0, out=totals)
        xp.exp(totals, out=totals)
        totals *= self.total
        return type(self)(scale, totals)

    def _scales_of_nonzero(self) -> Array:
        """A zero's scale means nothing, and must not outweigh another number's."""
        return namespace(self.total).where(self.total == 0, NO_SCALE, self.scale)

    def times_exp(self, exponents: float | Array) -> Self:
        """Times the exponential of a number, or of an array whose axes are the leading ones."""
        if not isinstance(exponents, int | float):
            row_scales = self._row_scales
            if row_scales is not None and exponents.ndim == 1:
                return self.of_rows(row_scales + exponents, self.total)
            return type(self)((self.scale.T + exponents.T).T, self.total)
        sums = type(self)(self._scales, self._total, self._shift + exponents)
        sums._amendments = self._amendments
        return sums

    def reshape(self, *shape: int) -> Self:
        scales, shift = self.split_scale()
        scales = None if scales is None else scales.reshape(shape)
        return type(self)(scales, self._total.reshape(shape), shift)

    def copy(self) -> Self:
        return type(self)(self.scale.copy(), self.total.copy())

    def to_device(self, xp: Namespace) -> Self:
        if resides(self._total, xp):
            return self
        moved = type(self)(to_device(self._scales, xp), to_device(self._total, xp), self._shift)
        moved._amendments = tuple(
            Amendment(to_device(index, xp), sums.to_device(xp)) for index, sums in self._amendments
        )
        return moved

    def log(self, out: Array | None = None) -> Array:
        """The logarithms of the magnitudes."""
        xp = self.xp
        logs = xp.abs(self.total, out=out)
        xp.log(logs, out=logs)
        logs += self._shift if self._scales is None else self.scale
        return logs

    def value(
        self, log_factor: float = 0.0, overwrite: bool = False, out: Array | None = None
    ) -> Array:
        """The numbers times `exp(log_factor)`."""
        xp = self.xp
        if overwrite:
            out = self.total
        shared = self._shared_scale
        if shared is not None and abs(shared + log_factor) < LARGEST_EXPONENT:
            if overwrite and shared + log_factor == 0:
                return self.total
            return xp.multiply(self.total, math.exp(shared + log_factor), out=out)
        # In two steps, so that only the result itself can leave the range.
        row_scales = self._row_scales
        scale = self.scale if row_scales is None else row_scales[:, None]
        root = xp.exp(xp.minimum((scale + log_factor) / 2, LARGEST_EXPONENT))
        return xp.multiply(self.total * root, root, out=out)
