"""The bandwidth matrix H and its roots."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.linalg import lapack

from fastkde._model.cholesky import Cholesky
from fastkde._model.kernels import FunctionKernel, KernelSpec
from fastkde._tuning.passes import LONGEST_DOT_PRODUCT
from fastkde._util.arrays import Array, namespace
from fastkde._util.caching import cached_property

_SCALED_ROWS_AND_COLUMNS = 2  # dgejsv's mode for a matrix that is well conditioned once scaled


def times(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix` in the rows' memory, where a `matrix` of one dimension is a diagonal."""
    matrix = namespace(rows).asarray(matrix)
    return rows * matrix if matrix.ndim == 1 else rows @ matrix


@dataclass(frozen=True)
class BandwidthMatrix:
    """H = core * outer(scales, scales).

    Held apart, the two keep the data's units out of every threshold.
    """

    scales: Array
    core: Array | None = None  # near the correlation matrix; None where H is diagonal
    symmetric: bool = False  # whether `whitening` must be the symmetric root
    known_cholesky: Cholesky | None = field(default=None, repr=False)  # of the core

    @classmethod
    def of_matrix(cls, matrix: Array, units: Array | float = 1.0) -> Self:
        """From H / outer(units, units)."""
        scales = np.sqrt(matrix.diagonal())
        if np.count_nonzero(matrix) == len(matrix):
            return cls(scales * units)
        # Scaling by powers of two is exact, which matters where H is nearly singular.
        mantissas, _ = np.frexp(scales)
        scales /= mantissas
        core = matrix / scales / scales[:, None]
        return cls(scales * units, (core + core.T) * 0.5)

    @classmethod
    def of_root(cls, root: Array) -> Self:
        """From the lower Cholesky root of H, which is kept as it is."""
        if len(root) == 1:
            return cls(root[0].astype(np.float64))
        _, exponents = np.frexp(np.abs(root).sum(axis=1))
        scales = np.ldexp(1.0, exponents)
        core_root = root / scales[:, None]
        return cls(scales, core_root @ core_root.T, known_cholesky=Cholesky.from_root(core_root))

    def for_kernel(self, kernel: KernelSpec | FunctionKernel) -> Self:
        """Any root of H serves a radial kernel; others need the symmetric one."""
        is_radial = isinstance(kernel, KernelSpec) and not kernel.product
        return self if is_radial else type(self)(self.scales, self.core, symmetric=True)

    def scaled(self, factor: float) -> Self:
        """With kernels so many times as wide."""
        cholesky = None if self.diagonal else self._cholesky
        return type(self)(self.scales * factor, self.core, self.symmetric, cholesky)

    def block(self, axes: list[int]) -> Self:
        if self.core is None:
            return type(self)(self.scales[axes])
        return self.of_matrix(self.core[np.ix_(axes, axes)], self.scales[axes])

    def regression(self, kept: list[int], given: list[int]) -> tuple[Array, Self]:
        """How a normal law's mean along `kept` moves with the values along `given`, and its H."""
        if self.core is None:
            return np.zeros((len(kept), len(given))), self.block(kept)
        across = self.core[np.ix_(given, kept)]
        slopes = np.linalg.solve(self.core[np.ix_(given, given)], across).T
        unexplained = self.core[np.ix_(kept, kept)] - slopes @ across
        in_data_units = slopes * self.scales[kept, None] / self.scales[given]
        return in_data_units, self.of_matrix(unexplained, self.scales[kept])

    def decoupled(self, axes: Array) -> Self:
        """With no correlation between the marked axes and any other."""
        if self.core is None:
            return self
        is_kept = np.outer(~axes, ~axes) | np.eye(self.d, dtype=bool)
        return self.of_matrix(np.where(is_kept, self.core, 0.0), self.scales)

    @property
    def H(self) -> Array:
        core = np.eye(self.d) if self.core is None else self.core
        with np.errstate(over="ignore"):
            return core * np.outer(self.scales, self.scales)

    @property
    def d(self) -> int:
        return len(self.scales)

    @property
    def diagonal(self) -> bool:
        return self.core is None

    @property
    def widths(self) -> Array:
        """The square roots of H's diagonal."""
        return self.scales if self.core is None else self.scales * np.sqrt(self.core.diagonal())

    @property
    def correlation(self) -> Array:
        if self.core is None:
            return np.eye(self.d)
        deviations = np.sqrt(self.core.diagonal())
        return self.core / deviations / deviations[:, None]

    def finest_widths(self, least_scale: float = 1.0) -> Array:
        """Along each axis, a kernel's width with the other coordinates held fixed."""
        if self.diagonal:
            return least_scale * self.scales
        return least_scale * self.scales / np.linalg.norm(self.whitening * self.scales, axis=0)

    def spans(self, product: bool) -> Array:
        """How far along each axis the unit ball reaches or, for a product kernel, the unit cube."""
        return np.abs(self.root).sum(axis=1) if product and not self.diagonal else self.widths

    @property
    def least_variance(self) -> float:
        """A cheap lower bound on the core's smallest eigenvalue; NaN if that is not positive."""
        if self.diagonal:
            return 1.0
        inverse = self._cholesky.inverse
        if inverse.size <= LONGEST_DOT_PRODUCT:  # a longer one would wake BLAS's threads
            return 1 / float(np.vdot(inverse, inverse))
        return 1 / float(np.square(inverse).sum())

    @property
    def compact_whitening(self) -> Array:
        """`whitening`, or only its diagonal where H is diagonal. `times` takes either."""
        return 1 / self.scales if self.diagonal else self.whitening

    @property
    def compact_root(self) -> Array:
        """`root`, likewise."""
        return self.scales if self.diagonal else self.root

    def whitened(self, columns: Array, overwrite: bool = False) -> Array:
        """`whitening @ columns`. With `overwrite`, it may take their memory."""
        xp = namespace(columns)
        matrix = xp.asarray(self.compact_whitening)
        if self.diagonal:
            return xp.multiply(matrix[:, None], columns, out=columns if overwrite else None)
        return matrix @ columns

    @cached_property
    def whitening(self) -> Array:
        """W with u = W (X - x)."""
        if self.diagonal:
            return np.diag(1 / self.scales)
        inverse = self._cholesky.inverse
        if self.symmetric:
            inverse = self._rotation @ inverse
        return np.divide(inverse, self.scales, order="C")

    @cached_property
    def root(self) -> Array:
        """The inverse of `whitening`."""
        if self.diagonal:
            return np.diag(self.scales)
        root = self._cholesky.root
        if self.symmetric:
            root = root @ self._rotation.T
        return self.scales[:, None] * root

    @cached_property
    def log_volume(self) -> float:
        """log |H|^(1/2)."""
        diagonal = self.scales if self.diagonal else self.scales * self._cholesky.root.diagonal()
        return math.fsum(map(math.log, diagonal.tolist()))

    @cached_property
    def conditioning(self) -> float:
        """How much whitening magnifies the relative rounding error of a vector."""
        if self.diagonal:
            return 1.0
        variance_inflation = np.square(self.whitening * self.widths).sum(axis=0).max()
        correlation_norm = np.abs(self.correlation).sum(axis=0).max()
        return float(np.sqrt(variance_inflation * correlation_norm))

    @cached_property
    def _cholesky(self) -> Cholesky:
        assert self.core is not None
        return self.known_cholesky or Cholesky.of(self.core)

    @cached_property
    def _rotation(self) -> Array:
        """The orthogonal Q that makes L Q^T symmetric, for H = L L^T."""
        upper = self._cholesky.root.T * (self.scales / self.scales.max())
        # Unlike the usual SVD, Jacobi's stays accurate when columns are in very different units.
        _, left, right, *_ = lapack.dgejsv(upper, joba=_SCALED_ROWS_AND_COLUMNS)
        return right @ left.T
