"""The bandwidth matrix H and its roots."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack

from fastkde._model.kernels import FunctionKernel, KernelSpec
from fastkde._util.arrays import Array
from fastkde._util.caching import cached_property

# SciPy's LAPACK is quicker to call than NumPy's. From this size it starts threads, which stall behind NumPy's own.
THREADED_AXES = 128


@dataclass(frozen=True)
class BandwidthMatrix:
    """H = core * outer(scales, scales). Apart, the two keep the data's units out of every threshold."""

    scales: Array
    core: Array | None = None  # near the correlation matrix; None where H is diagonal
    symmetric: bool = False  # whether `whitening` must be the symmetric root

    @classmethod
    def of_matrix(cls, matrix: Array, units: Array | float = 1.0) -> Self:
        """From H / outer(units, units)."""
        scales = np.sqrt(matrix.diagonal())
        if np.count_nonzero(matrix) == len(matrix):
            return cls(scales * units)
        # Scaling by powers of two is exact, which matters where H is nearly singular.
        scales /= np.frexp(scales)[0]
        core = matrix / scales / scales[:, None]
        core += core.T.copy()
        return cls(scales * units, core / 2)

    @classmethod
    def of_root(cls, root: Array) -> Self:
        """From the lower Cholesky root of H, which is kept as it is."""
        scales = np.ldexp(1.0, np.frexp(np.abs(root).sum(axis=1))[1])
        lower = root / scales[:, None]
        found = cls(scales, lower @ lower.T)
        vars(found)["_factors"] = lower, lapack.dtrtri(lower, lower=True)[0]
        return found

    def for_kernel(self, shape: KernelSpec | FunctionKernel) -> Self:
        """Any root of H serves a radial kernel; others need the symmetric one."""
        radial = isinstance(shape, KernelSpec) and not shape.product
        return self if radial else type(self)(self.scales, self.core, symmetric=True)

    @property
    def H(self) -> Array:
        with np.errstate(over="ignore"):
            return (np.eye(self.d) if self.core is None else self.core) * np.outer(
                *[self.scales] * 2
            )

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
        unit = np.sqrt(self.core.diagonal())
        return self.core / unit / unit[:, None]

    def finest_widths(self, least_scale: float = 1.0) -> Array:
        """Along each axis, a kernel's width with the other coordinates held fixed."""
        return least_scale * self.scales / np.linalg.norm(self.whitening * self.scales, axis=0)

    def spans(self, product: bool) -> Array:
        """How far along each axis the unit ball reaches or, for a product kernel, the unit cube."""
        return np.abs(self.root).sum(axis=1) if product else self.widths

    def block(self, axes: list[int]) -> Self:
        if self.core is None:
            return type(self)(self.scales[axes])
        return self.of_matrix(self.core[np.ix_(axes, axes)], self.scales[axes])

    def regression(self, kept: list[int], given: list[int]) -> tuple[Array, Self]:
        """How a normal law's mean along `kept` moves with the values along `given`, and its H there."""
        if self.core is None:
            return np.zeros((len(kept), len(given))), self.block(kept)
        across = self.core[np.ix_(given, kept)]
        slopes = np.linalg.solve(self.core[np.ix_(given, given)], across).T
        remaining = self.of_matrix(
            self.core[np.ix_(kept, kept)] - slopes @ across, self.scales[kept]
        )
        return slopes * self.scales[kept, None] / self.scales[given], remaining

    def decoupled(self, axes: Array) -> Self:
        """With no correlation between the marked axes and any other."""
        if self.core is None:
            return self
        return self.of_matrix(
            self.core * (np.outer(~axes, ~axes) | np.eye(self.d, dtype=bool)), self.scales
        )

    def scaled(self, factor: float) -> Self:
        scaled = type(self)(self.scales * factor, self.core, self.symmetric)
        if "_factors" in vars(self):
            vars(scaled)["_factors"] = self._factors
        return scaled

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """The core's Cholesky root and its inverse, which is NaN unless the core is positive definite."""
        assert self.core is not None
        if self.d < THREADED_AXES:
            root, failed = lapack.dpotrf(self.core, lower=True)
            return root, np.full_like(root, np.nan) if failed else lapack.dtrtri(root, lower=True)[
                0
            ]
        try:
            root = np.linalg.cholesky(self.core)
        except np.linalg.LinAlgError:
            return self.core, np.full_like(self.core, np.nan)
        return root, np.linalg.inv(
            root.T
        ).T  # an upper triangle needs no pivoting, so its zeros stay exact

    @property
    def _cholesky(self) -> Array:
        return self._factors[0]

    @property
    def least_variance(self) -> float:
        """A cheap lower bound on the correlation matrix's smallest eigenvalue; NaN if that is not positive."""
        return 1.0 if self.core is None else 1 / float(np.vdot(self._factors[1], self._factors[1]))

    @cached_property
    def _rotation(self) -> Array:
        """The orthogonal Q that makes L Q^T symmetric, for H = L L^T."""
        # Unlike the usual SVD, Jacobi's stays accurate when columns are in very different units.
        _, left, right, *_ = lapack.dgejsv(
            self._cholesky.T * (self.scales / self.scales.max()), joba=2
        )
        return right @ left.T

    @cached_property
    def whitening(self) -> Array:
        """W with u = W (X - x)."""
        if self.diagonal:
            return np.diag(1 / self.scales)
        inverse = self._factors[1]
        return np.divide(
            self._rotation @ inverse if self.symmetric else inverse, self.scales, order="C"
        )

    @cached_property
    def root(self) -> Array:
        """The inverse of `whitening`."""
        if self.diagonal:
            return np.diag(self.scales)
        return self.scales[:, None] * (
            self._cholesky @ self._rotation.T if self.symmetric else self._cholesky
        )

    @cached_property
    def log_volume(self) -> float:
        """log |H|^(1/2)."""
        diagonal = self.scales if self.diagonal else self.scales * self._cholesky.diagonal()
        return math.fsum(map(math.log, diagonal.tolist()))

    @cached_property
    def conditioning(self) -> float:
        """How much whitening magnifies the relative rounding error of a vector."""
        if self.core is None:
            return 1.0
        inflation = np.square(self.whitening * self.widths).sum(axis=0).max()
        return float(np.sqrt(inflation * np.abs(self.correlation).sum(axis=0).max()))
