"""Builds the graphs: one task for each partition of the samples, and a tree that adds them up."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastkde import _bandwidth
from fastkde._api import delivery, fitting
from fastkde._bandwidth import Form, Observations, automatic
from fastkde._bandwidth.automatic import Draws
from fastkde._inputs import options, parsing, regions
from fastkde._inputs.bandwidths import adjusted
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import Kernel, KernelLike, as_kernel
from fastkde._model.settings import BackendName, Settings
from fastkde._statistics import capabilities
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.grids import grid_axes
from fastkde._util.arrays import Array, Computing
from fastkde.dask._census import Census
from fastkde.dask._inputs import as_lazy_points, as_lazy_samples
from fastkde.dask._tasks import added_in_a_tree, density_at_points, density_on_grid, finish

_NO_SAY = 1e-9  # a weight, in draws, with which a row counts only towards the extremes


class KDE:
    """`fastkde.KDE` for samples, points or both that are Dask arrays or data frames.

    Each partition of the samples is an ordinary estimate on a worker, and the density is their
    weighted mean. `pdf`, `logpdf` and `grid` return lazy Dask arrays, under the same accuracy
    rules. Selectors, bounds, `log`, `dropna` and adaptive bandwidths are not offered.

    A named bandwidth, `n`, `n_eff` and some grids need a first pass over the samples; "auto" and a
    grid's default extent need a second. Each runs as soon as it is needed, and only once. Nothing
    else reads the samples until it is computed, so a fault in them, such as a NaN, may be reported
    only then.

    Args:
        data: (n, d) samples, or (n,) in one dimension: a Dask array, data frame or series, or
            anything that `fastkde.KDE` takes. What is in memory is copied.
        bandwidth: "auto", "scott" or "silverman", which give the H that `fastkde.KDE` would; a
            length h in the data's units, for H = h^2 I; (d,) lengths, one for each axis; or the
            (d, d) matrix H.
        form: For a named bandwidth: "full", "diagonal", or "scalar" for h^2 I. By default, full.
        adjust: Multiplies the kernel's width, and so H by its square.
        kernel: A kernel's name, a `Kernel`, or a function K(u).
        weights: The name of a column of the data frame, or (n,) non-negative weights in any kind of
            collection. A series is matched by its index and an array by position.
        counts: The name of a column of whole numbers: how many observations each row stands for.
        n_eff: The number of independent samples that a named bandwidth should assume.
        rtol: Every density f is within `rtol * f + atol` of the exact sum. Defaults to 1e-6, or
            1e-4 for float32 data. 0 sums every pair in float64.
        atol: Lets tails below this density be skipped.
        backend: "numpy" (the reference), "numba", "cupy", or "auto" to choose in each task.
        threads: For each task. Dask already runs a task on every core, hence the default.

    Raises:
        ValueError: If an argument is out of range or has the wrong shape, `bandwidth` names a
            selector, `counts` names no column, `n_eff` is "chain", or the weights cannot be kept
            with their rows, as after some shuffles. With a named bandwidth, also if the samples are
            not finite or have no weight.
        TypeError: If an argument that should hold numbers does not.

    >>> import dask.array as da
    >>> kde = KDE(da.from_array([0.0, 1.0, 3.0], chunks=2), bandwidth=0.5)
    >>> kde.pdf([0.0, 2.0]).compute().round(4)
    array([0.302 , 0.0721])
    """

    def __init__(
        self,
        data: Any,
        bandwidth: Any = "auto",
        *,
        form: Form | None = None,
        adjust: float = 1.0,
        kernel: KernelLike = "gaussian",
        weights: Any = None,
        counts: Hashable | None = None,
        n_eff: float | None = None,
        rtol: float | None = None,
        atol: float = 0.0,
        backend: BackendName = "auto",
        threads: int = 1,
    ) -> None:
        samples = as_lazy_samples(data, weights, counts)
        self._partitions = samples.partitions
        self._template = samples.template
        self._is_weighted = weights is not None or counts is not None
        needs_correlations = isinstance(bandwidth, str) and form in (None, "full")
        self._census = Census(samples.partitions, diagonal=not needs_correlations)

        if isinstance(n_eff, str) and n_eff == options.CHAIN:
            raise ValueError(
                'n_eff: "chain" needs all rows in one place. Over Dask, pass a number.'
            )
        self._given_n_eff = options.as_n_eff(n_eff)
        adjust = options.as_adjust(adjust)
        kernel = as_kernel(kernel)
        settings = Settings(backend=backend, threads=parsing.as_count(threads, "threads"))
        rtol, atol = parsing.as_tolerances(rtol, atol, self._template.dtype)
        with Computing():
            matrix = adjusted(self._chosen_bandwidth(bandwidth, form, kernel, settings), adjust)
        # An estimate of the template's one sample, which each task copies with its own samples.
        self._recipe = Estimate(
            samples=self._template.coordinates,
            weights=None,
            bandwidth=matrix.for_kernel(kernel.spec(self.d)),
            kernel=kernel,
            rtol=rtol,
            atol=atol,
            settings=settings,
        )

    @property
    def H(self) -> Array:
        """The (d, d) bandwidth matrix, as a NumPy array.

        >>> KDE(da.zeros((10, 2)), bandwidth=[1.0, 3.0]).H
        array([[1., 0.],
               [0., 9.]])
        """
        return self._recipe.bandwidth.H

    @property
    def d(self) -> int:
        """The number of dimensions. A column of weights does not count.

        >>> KDE(da.zeros((10, 2)), bandwidth=1.0).d
        2
        """
        return self._template.coordinates.d

    @property
    def n(self) -> int:
        """The number of samples, with or without weight. It takes the first pass over them.

        Raises:
            ValueError: If the samples are not finite or have no weight.

        >>> KDE(da.zeros((10, 2), chunks=4), bandwidth=1.0).n
        10
        """
        return self._census.n

    @property
    def n_eff(self) -> float:
        """The effective number of samples, as given or else (sum w)^2 / sum w^2.

        The sums take the first pass over the samples.

        Raises:
            ValueError: If the samples are not finite or have no weight.

        >>> kde = KDE(da.arange(3, chunks=2), bandwidth=1.0, weights=[1, 1, 2])
        >>> round(kde.n_eff, 2)
        2.67
        """
        return self._given_n_eff or self._census.summary.moments.n_eff

    def pdf(self, points: Any) -> da.Array:
        """The density at each point, as a lazy array.

        Args:
            points: Shape (..., d), or (m,) in one dimension: a Dask array, data frame or series, or
                anything that `fastkde.KDE.pdf` takes. Labelled columns are matched by name.

        Returns:
            Shape (...), within `rtol * f + atol` of the exact density f, and NaN at a point with a
            NaN. For a Dask data frame, it has one chunk of unknown length for each partition.

        Raises:
            ValueError: If the points do not have the data's columns. When the result is computed,
                also if the samples are not finite or have no weight.

        >>> kde = KDE(da.from_array([0.0, 1.0, 3.0], chunks=2), bandwidth=0.5)
        >>> kde.pdf(da.arange(3, chunks=2)).compute().round(4)
        array([0.302 , 0.302 , 0.0721])
        """
        return self._at(points, logarithm=False)

    def logpdf(self, points: Any) -> da.Array:
        """The logarithm of the density, as a lazy array. It is accurate where `pdf` underflows.

        Args:
            points: Shape (..., d), or (m,) in one dimension: a Dask array, data frame or series, or
                anything that `fastkde.KDE.logpdf` takes. Labelled columns are matched by name.

        Returns:
            Shape (...): -inf where the density is 0, and NaN at a point with a NaN. For a Dask data
            frame, it has one chunk of unknown length for each partition.

        Raises:
            ValueError: If the points do not have the data's columns, or the kernel has
                `vanishing_moments` above 1. When the result is computed, also if the samples are
                not finite or have no weight, or a kernel function makes the density negative.

        >>> kde = KDE(da.from_array([0.0, 1.0, 3.0], chunks=2), bandwidth=0.5)
        >>> kde.logpdf([100.0]).compute().round(1)
        array([-18819.3])
        """
        capabilities.require(self._recipe, "logpdf")
        return self._at(points, logarithm=True)

    def grid(
        self, size: int | Sequence[int] = 256, extent: Any = None
    ) -> tuple[list[Array], da.Array]:
        """The density on a regular grid, as a lazy array.

        With weights, or without an `extent`, it reads the samples at once.

        Args:
            size: The number of nodes along every axis, or one number for each.
            extent: Shape (d, 2), the two ends of each axis; a bare pair if d = 1. By default, a box
                that holds nearly all the mass.

        Returns:
            Each axis's nodes as a NumPy array, and the density in one chunk, with one dimension for
            each axis. Beyond `rtol * f + atol`, it may be off by `rtol` times the peak that one
            sample of average weight adds.

        Raises:
            ValueError: If `size` or `extent` is malformed, or the grid does not fit in memory. Once
                the samples are read, also if they are not finite or have no weight.

        >>> kde = KDE(da.from_array([0.0, 1.0, 3.0], chunks=2), bandwidth=0.5)
        >>> (x,), density = kde.grid(3, extent=(0, 2))
        >>> x
        array([0., 1., 2.])
        >>> density.compute().round(4)
        array([0.302 , 0.302 , 0.0721])
        """
        axes = self._grid_axes(size, extent)
        # Equal weights can do without the count, where it would cost a pass of its own.
        n = self.n if self._is_weighted or extent is None else None
        whole = self._summed(
            density_on_grid,
            recipe=self._recipe,
            axes=axes,
            n=n,
            partition_count=len(self._partitions),
        )
        dtype = parsing.result_dtype(self._template.dtype, self._template.dtype)
        density = dask.delayed(finish)(whole, self._recipe, dtype, logarithm=False)
        shape = tuple(len(axis) for axis in axes)
        nodes = delivery.as_axes(axes, self._template, delivery.like_data(self._template, None))
        return nodes, da.from_delayed(density, shape, dtype)

    def _at(self, points: Any, logarithm: bool) -> da.Array:
        lazy = as_lazy_points(points, self._template)
        dtype = parsing.result_dtype(self._template.dtype, lazy.dtype)
        density_dtype = None if logarithm else dtype
        results = []
        for chunk, length in zip(lazy.chunks, lazy.lengths, strict=True):
            whole = self._summed(
                density_at_points, recipe=self._recipe, points=chunk, dtype=density_dtype
            )
            values = dask.delayed(finish)(whole, self._recipe, dtype, logarithm=logarithm)
            results.append(da.from_delayed(values, (length,), dtype))
        flat = da.concatenate(results)
        return flat if len(lazy.shape) == 1 else flat.reshape(lazy.shape)

    def _chosen_bandwidth(
        self, bandwidth: Any, form: Form | None, kernel: Kernel, settings: Settings
    ) -> BandwidthMatrix:
        observations = Observations(
            samples=self._template,
            weights=None,
            kernel=kernel,
            settings=settings,
            n_eff=self._given_n_eff,
        )
        if not isinstance(bandwidth, str):
            return fitting.chosen_bandwidth(observations, bandwidth, form, adjust=1.0)
        if bandwidth in _bandwidth.SELECTORS:
            raise ValueError(
                f'bandwidth: "{bandwidth}" needs all pairs in one place. '
                'Use "auto", "scott", "silverman" or numbers.'
            )
        form = "full" if form is None else form
        _bandwidth.check_choice(bandwidth, form, kernel, self.d)
        moments = replace(self._census.summary.moments, given_n_eff=self._given_n_eff)
        if bandwidth == "auto":
            draws = self._census.draws
            return automatic.from_draws(draws, observations, form, self.n_eff, lambda: moments)
        return _bandwidth.by_rule(moments, self._template, bandwidth, form, kernel)

    def _grid_axes(self, size: Any, extent: Any) -> list[Array]:
        with Computing():
            estimate = self._sketch() if extent is None else self._recipe
            extent = regions.extent_in_seconds(extent, self._template)
            return grid_axes(estimate, size, extent, self._template.names)

    def _sketch(self) -> Estimate:
        """A small estimate with the bulk and the extremes of the whole."""
        draws = self._census.draws
        if not draws.is_whole:
            extremes = Coordinates(self._census.summary.extremes)
            weights = np.ones(len(draws.rows))
            draws = replace(draws, weights=weights) + Draws(extremes, np.full(2, _NO_SAY))
        return replace(self._recipe, samples=draws.rows, weights=draws.weights)

    def _summed(self, task: Callable[..., Any], **arguments: Any) -> Delayed:
        """The sum of `task(partition, **arguments)` over the partitions."""
        return added_in_a_tree([dask.delayed(task)(each, **arguments) for each in self._partitions])
