"""Many bandwidth matrices at once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._util.arrays import Array
from fastkde._util.caching import cached_property


@dataclass(frozen=True)
class BandwidthStack:
    """As `BandwidthMatrix`, with a last axis for the groups, along which all arithmetic runs.

    What follows from a core that is not positive definite is NaN.
    """

    scales: Array  # (d, B)
    core: Array | None = None  # (d, d, B); None if every H is diagonal

    @classmethod
    def of_matrices(cls, matrices: Array) -> Self:
        """From (d, d, B) matrices, or their (d, B) diagonals."""
        if matrices.ndim == 2:
            return cls(np.sqrt(matrices))
        _, exponents = np.frexp(np.sqrt(_diagonals(matrices)))
        scales = np.ldexp(1.0, exponents)  # so that dividing by them is exact
        return cls(scales, matrices / scales / scales[:, None])

    @classmethod
    def blank(cls, d: int, count: int) -> Self:
        return cls(np.ones((d, count)))

    def with_some(self, matrices: Mapping[int, BandwidthMatrix]) -> Self:
        """With other matrices for these groups."""
        if not matrices:
            return self
        places = list(matrices)
        scales = self.scales.copy()
        scales[:, places] = np.transpose([matrix.scales for matrix in matrices.values()])
        if self.core is None and all(matrix.diagonal for matrix in matrices.values()):
            return type(self)(scales)
        identity = np.eye(self.d)
        cores = [identity if matrix.core is None else matrix.core for matrix in matrices.values()]
        core = self._full_core.copy()
        core[:, :, places] = np.moveaxis(np.array(cores), 0, -1)
        return type(self)(scales, core)

    def __len__(self) -> int:
        return self.scales.shape[1]

    def __getitem__(self, group: int) -> BandwidthMatrix:
        scales = self.scales[:, group].copy()
        if self.core is None:
            return BandwidthMatrix(scales)
        return BandwidthMatrix.of_matrix(self.core[:, :, group].copy(), scales)

    def scaled(self, factors: Array | float) -> Self:
        """By one factor, or one for each group, or (d, B)."""
        return type(self)(self.scales * factors, self.core)

    def decoupled(self, axes: Array) -> Self:
        """With no correlation between the (d, B) marked axes and any other."""
        is_kept = (~axes & ~axes[:, None]) | np.eye(self.d, dtype=bool)[:, :, None]
        return type(self)(self.scales, np.where(is_kept, self._full_core, 0.0))

    @property
    def d(self) -> int:
        return len(self.scales)

    @property
    def H(self) -> Array:
        """(B, d, d)."""
        with np.errstate(over="ignore"):
            matrices = self._full_core * (self.scales * self.scales[:, None])
        return np.ascontiguousarray(np.moveaxis(matrices, -1, 0))

    @property
    def widths(self) -> Array:
        return self.scales if self.core is None else self.scales * np.sqrt(_diagonals(self.core))

    @property
    def correlation(self) -> Array:
        deviations = np.sqrt(_diagonals(self._full_core))
        correlation: Array = self._full_core / deviations / deviations[:, None]
        return correlation

    def finest_widths(self) -> Array:
        if self.core is None:
            return self.scales
        widths: Array = self.scales / np.sqrt(np.square(self._inverse_root).sum(axis=0))
        return widths

    @property
    def inflation(self) -> Array:
        """The mean variance inflation factor: 1 for a diagonal H, and large near a singular one."""
        if self.core is None:
            return np.ones(len(self))
        factors: Array = np.square(self.widths / self.finest_widths()).mean(axis=0)
        return factors

    @property
    def log_volume(self) -> Array:
        lengths = self.scales if self.core is None else self.scales / _diagonals(self._inverse_root)
        logs: Array = np.log(lengths).sum(axis=0)
        return logs

    @property
    def whitening(self) -> Array:
        """(B, d, d) inverses of the Cholesky roots, or (B, d, 1) if they are all diagonal."""
        if self.core is None:
            return np.ascontiguousarray(1 / self.scales.T[:, :, None])
        return np.ascontiguousarray(np.moveaxis(self._inverse_root / self.scales, -1, 0))

    @property
    def _full_core(self) -> Array:
        if self.core is not None:
            return self.core
        return np.broadcast_to(np.eye(self.d)[:, :, None], (self.d, self.d, len(self)))

    @cached_property
    def _inverse_root(self) -> Array:
        """W = L^-1 for core = L L^T, a row at a time, as LAPACK would take one group at a time.

        Row k of L is l = W_k c, for the inverse W_k so far and the core's column c, and then the
        pivot p = sqrt(c_kk - l.l). Row k of W is -l W_k / p, and then 1 / p.
        """
        core = self._full_core
        inverse = np.zeros(core.shape)
        for k in range(self.d):
            so_far = inverse[:k, :k]
            row = np.einsum("ijg,jg->ig", so_far, core[:k, k])
            pivot = np.sqrt(core[k, k] - np.square(row).sum(axis=0))
            inverse[k, :k] = -np.einsum("ig,ijg->jg", row, so_far) / pivot
            inverse[k, k] = 1 / pivot
        return inverse


def _diagonals(matrices: Array) -> Array:
    diagonals: Array = np.einsum("iig->ig", matrices)
    return diagonals
