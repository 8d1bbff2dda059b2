"""Builds the graphs: one task for each partition of the samples, and a tree that adds their sums."""

from dataclasses import replace
from typing import Any

import dask
import dask.array as da

from fastkde import _bandwidth
from fastkde._inputs import parsing
from fastkde._inputs.bandwidths import as_bandwidth
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import KernelLike, as_kernel
from fastkde._model.settings import BackendName, Settings
from fastkde._statistics import grids
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Computing
from fastkde._util.caching import cached_property
from fastkde.dask import _partitions, _tasks


class KDE:
    """`fastkde.KDE` for samples, points or both that are Dask arrays or data frames.

    `pdf`, `logpdf` and `grid` return Dask arrays, and keep the same accuracy rules. A rule of thumb takes
    one pass over the samples when the estimator is made; so does a grid's default extent, once.

    Args:
        bandwidth: "scott", "silverman" or numbers, as for `fastkde.KDE`.
        weights: The name of a column of the data frame, or one for each sample in any kind of collection. A series
            is matched by its index and an array by position, or else refused.
        threads: For each task. Dask already runs a task on every core, hence the default.
    """

    def __init__(
        self,
        data: Any,
        bandwidth: Any = "scott",
        *,
        kernel: KernelLike = "gaussian",
        weights: Any = None,
        rtol: float | None = None,
        atol: float = 0.0,
        backend: BackendName = "auto",
        threads: int = 1,
    ) -> None:
        self._samples, self._partitions = _partitions.as_samples(data, weights)
        self._weighted = weights is not None
        self.d = self._samples.coordinates.d
        kernel = as_kernel(kernel)
        settings = Settings(backend, parsing.as_count(threads, "threads"))
        tolerances = parsing.as_tolerances(rtol, atol, self._samples.dtype)
        with Computing():
            if isinstance(bandwidth, str):
                if bandwidth in _bandwidth.SELECTORS:
                    raise ValueError(
                        f'bandwidth: "{bandwidth}" needs all pairs in one place. Use "scott", "silverman" or numbers.'
                    )
                _bandwidth.check_choice(bandwidth, "full", kernel, self.d)
                matrix = _bandwidth.by_rule(
                    self._summary.moments, self._samples, bandwidth, "full", kernel
                )
            else:
                matrix = as_bandwidth(bandwidth, self.d, self._samples.names)
        # An estimate of a placeholder sample, which each task copies with its own.
        self._recipe = Estimate(
            self._samples.coordinates,
            None,
            matrix.for_kernel(kernel.spec(self.d)),
            kernel,
            *tolerances,
            settings,
        )

    @property
    def H(self) -> Array:
        return self._recipe.bandwidth.H

    @property
    def n(self) -> int:
        return self._first_pass[0]

    @property
    def n_eff(self) -> float:
        return self._summary.moments.n_eff

    def pdf(self, points: Any) -> Any:
        return self._at(points, logarithm=False)

    def logpdf(self, points: Any) -> Any:
        self._recipe.require_non_negative("logpdf")
        return self._at(points, logarithm=True)

    def grid(self, size: Any = 256, extent: Any = None) -> tuple[list[Array], Any]:
        """The axes as NumPy arrays, and the density as a Dask array of one chunk."""
        spanned = (
            replace(self._recipe, samples=Coordinates(self._summary.extremes))
            if extent is None
            else self._recipe
        )
        with Computing():
            axes = grids.grid_axes(spanned, size, extent, self._samples.names)
        # Each partition's error must be small beside the peak of an average sample of them all.
        n = self.n if self._weighted or extent is None else None
        parts = [
            dask.delayed(_tasks.on_grid)(self._recipe, part, axes, n, len(self._partitions))
            for part in self._partitions
        ]
        dtype = parsing.result_dtype(self._samples.dtype, self._samples.dtype)
        density = dask.delayed(_tasks.finish)(
            _partitions.tree_sum(parts), self._recipe, False, dtype
        )
        return axes, da.from_delayed(density, tuple(map(len, axes)), dtype)

    @cached_property
    def _first_pass(self) -> tuple[int, _tasks.Summary]:
        trees = (
            _partitions.tree_sum([dask.delayed(task)(part) for part in self._partitions])
            for task in (_tasks.count, _tasks.Summary.of)
        )
        n, summary = dask.compute(*trees)
        if summary is None:
            raise ValueError(_tasks.NO_SAMPLES)
        return n, summary

    @property
    def _summary(self) -> _tasks.Summary:
        return self._first_pass[1]

    def _at(self, points: Any, logarithm: bool) -> Any:
        given = _partitions.as_points(points, self._samples)
        dtype = parsing.result_dtype(self._samples.dtype, given.dtype)
        density_dtype = None if logarithm else dtype
        results = []
        for rows, length in zip(given.chunks, given.lengths, strict=True):
            parts = [
                dask.delayed(_tasks.at_points)(self._recipe, part, rows, density_dtype)
                for part in self._partitions
            ]
            values = dask.delayed(_tasks.finish)(
                _partitions.tree_sum(parts), self._recipe, logarithm, dtype
            )
            results.append(da.from_delayed(values, (length,), dtype))
        flat = da.concatenate(results)
        return flat if len(given.shape) == 1 else flat.reshape(given.shape)
