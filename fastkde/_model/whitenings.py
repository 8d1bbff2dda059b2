"""The bandwidths of a stack of problems, as maps that take offsets into bandwidths."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._util.arrays import Array, Namespace, to_device


@dataclass(slots=True)
class Whitenings:
    """A W for each problem, with W^T W = H^-1. Methods take (problems, ..., rows, d) arrays."""

    matrices: Array  # (problems, d, d) lower triangles, or diagonals: (problems, 1, d or 1)

    @classmethod
    def of_matrices(cls, matrices: Array) -> Self:
        """From the symmetric parts of these H, on the host. All NaN if one is not definite."""
        widths = np.sqrt(matrices.diagonal(axis1=1, axis2=2))[:, None]
        cores = matrices / widths / widths.swapaxes(1, 2)
        try:
            roots = np.linalg.cholesky(symmetric_part(cores))
            return cls(np.tril(np.linalg.inv(roots)) / widths)
        except np.linalg.LinAlgError:
            return cls(np.full(matrices.shape, np.nan))

    @property
    def is_full(self) -> bool:
        return bool(self.matrices.shape[1] > 1)

    def __getitem__(self, problems: slice) -> Self:
        return type(self)(self.matrices[problems])

    def to_device(self, xp: Namespace) -> Self:
        return type(self)(to_device(self.matrices, xp))

    def whitened(self, rows: Array) -> Array:
        """W times each row: an offset, in bandwidths."""
        return times_each(rows, self.matrices.swapaxes(1, 2) if self.is_full else self.matrices)

    def pulled_back(self, rows: Array) -> Array:
        """W^T times each row: a gradient by whitened coordinates, in the data's."""
        return times_each(rows, self.matrices)

    def over_variance(self, rows: Array) -> Array:
        """H^-1 times each row, for widths whose squares are in range."""
        if self.is_full:
            return self.pulled_back(self.whitened(rows))
        return times_each(rows, self.matrices * self.matrices)

    def log_volumes(self, d: int, xp: Namespace) -> Array:
        """log |H|^(1/2), as (problems, 1, 1)."""
        if self.is_full:
            diagonals = self.matrices.diagonal(axis1=1, axis2=2)[:, None]
        else:
            diagonals = self.matrices
        axes_per_entry = d // diagonals.shape[2]
        return -axes_per_entry * xp.log(diagonals).sum(axis=2, keepdims=True)


def times_each(rows: Array, matrices: Array) -> Array:
    """Each problem's rows times its own matrix, which is a diagonal if it has one row."""
    if rows.ndim > matrices.ndim:
        matrices = matrices[:, None]
    return rows * matrices if matrices.shape[-2] == 1 else rows @ matrices


def symmetric_part(matrices: Array) -> Array:
    return matrices / 2 + matrices.swapaxes(-1, -2) / 2
