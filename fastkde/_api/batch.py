"""The public batch of estimates: its signatures and their documentation. All else is delegated."""

from __future__ import annotations  # so that help() shows the types by their names

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastkde._api import batch_fitting, delivery, fitting
from fastkde._api.batch_choices import Choices
from fastkde._api.hints import (
    ArrayLike,
    Axes,
    Bounds,
    EffectiveSize,
    LikeData,
    PerAxis,
    at_points,
)
from fastkde._api.kde import KDE
from fastkde._batch import Batch
from fastkde._inputs import frameworks, missing, options, parsing, regions, stacks
from fastkde._inputs.stacked_points import as_stacked_points
from fastkde._model.forms import Form
from fastkde._model.kernels import KernelLike, as_kernel
from fastkde._model.settings import BackendName
from fastkde._util.arrays import Array, Computing


class _State(NamedTuple):
    batch: Batch
    samples: parsing.ParsedArray  # the form in which the table came, with a few of its rows
    given_rows: stacks.GivenRows


class KDEBatch:
    """A kernel density estimate for each of many groups, fitted and evaluated together.

    Each value is that of a `KDE` of the group's rows alone, within `rtol`. `batch[label]` is that
    `KDE`, and iteration gives them all, in the order of `labels`. A batch is immutable, and may be
    pickled or shared between threads. Its results come back in the same library as a `KDE`'s.

    Args:
        data: (B, n, d) samples; a list, or a mapping from labels, with each group's (n, d) or (n,)
            samples, which may differ in number; or one table, as for `KDE`, with `by`.
        bandwidth: A rule's name, which chooses each group's own H; numbers as for `KDE`, which all
            groups share; or (B, d, d), an H for each.
        by: Each row's group: (n,) labels, or the name of a column, which is then not an axis.
            Labels may be text, numbers, booleans, dates or categories. A series is aligned with
            the data's index.
        form: As for `KDE`.
        adjust: As for `KDE`.
        kernel: As for `KDE`.
        weights: As for `KDE`, and arranged as the rows are: (B, n), a list or a mapping with each
            group's, (n,), or a column's name. Only their ratios within a group matter.
        counts: As for `KDE`, and arranged as `weights` are.
        n_eff: A number for every group, or "chain" to find each one's from the order of its rows.
        bounds: As for `KDE`. All groups share them.
        periodic: As for `KDE`.
        log: As for `KDE`.
        dropna: As for `KDE`. It also leaves out the rows with a missing label.
        adaptive: As for `KDE`. Factors are arranged as `weights` are.
        rtol: As for `KDE`.
        atol: As for `KDE`.
        backend: As for `KDE`.
        threads: As for `KDE`.
        progress: As for `KDE`.

    Raises:
        TypeError: As for `KDE`; or if the labels cannot be sorted.
        ValueError: As for `KDE`; if the data have none of these shapes; if `by` has the wrong
            length or a missing label; or if a group is empty, or a rule cannot serve it. The
            message names the argument and the group.

    >>> batch = KDEBatch([0.0, 1.0, 3.0, 5.0], bandwidth=0.5, by=["a", "a", "a", "b"])
    >>> batch.pdf([0.0, 5.0]).round(3)
    array([[0.302, 0.   ],
           [0.   , 0.798]])
    >>> len(batch), batch["a"].n
    (2, 3)
    """

    @frameworks.eager
    def __init__(
        self,
        data: ArrayLike | Mapping[Any, ArrayLike],
        bandwidth: str | PerAxis = "auto",
        *,
        by: Any = None,
        form: Form | None = None,
        adjust: float = 1.0,
        kernel: KernelLike = "gaussian",
        weights: ArrayLike | Mapping[Any, ArrayLike] | str | None = None,
        counts: ArrayLike | Mapping[Any, ArrayLike] | str | None = None,
        n_eff: EffectiveSize = None,
        bounds: Bounds = None,
        periodic: Axes = (),
        log: Axes = (),
        dropna: bool = False,
        adaptive: bool | ArrayLike | Mapping[Any, ArrayLike] = False,
        rtol: float | None = None,
        atol: float = 0.0,
        backend: BackendName = "auto",
        threads: int | None = None,
        progress: bool = False,
    ) -> None:
        kernel = as_kernel(kernel)
        settings = fitting.as_settings(backend, threads, progress)
        is_chain = isinstance(n_eff, str) and n_eff == options.CHAIN
        first = stacks.first_array(data)
        with Computing(frameworks.imported(first, "data")):
            table = stacks.as_table(data, by)
            choices = Choices(
                bandwidth=bandwidth,
                form=form,
                adjust=adjust,
                is_chain=is_chain,
                log=log,
                adaptive=table.per_row(adaptive, "adaptive"),
                rtol=rtol,
                atol=atol,
            )
            weights = table.per_row(weights, "weights")
            counts = table.per_row(counts, "counts")
            with table.naming_rows():
                whole = fitting.observed(
                    table.data,
                    kernel,
                    settings,
                    bandwidth=None,
                    form=None,
                    weights=weights,
                    counts=counts,
                    n_eff=None if is_chain else n_eff,
                    bounds=bounds,
                    periodic=periodic,
                    log=(),
                    dropna=dropna,
                    among=table.rows_with_a_group(missing.as_switch(dropna)),
                )
                batch = batch_fitting.fitted(whole, table.groups(whole.samples.kept), choices)
        self._adopt(_State(batch, whole.samples, table.given_rows), frameworks.exporter(first))

    @property
    def labels(self) -> Array:
        """The groups' labels, in the order of every result.

        Returns:
            A new (B,) NumPy array, sorted. Ordered categories keep their own order, and one with
            no rows has no group. For an array or a list of groups, they are 0 to B - 1.

        >>> KDEBatch([0.0, 1.0, 3.0], bandwidth=1.0, by=[7, 2, 7]).labels
        array([2, 7])
        """
        return self._batch.groups.labels.copy()

    @property
    @frameworks.eager
    def H(self) -> Array:
        """Each group's bandwidth matrix.

        Returns:
            A new (B, d, d) NumPy array.

        >>> KDEBatch([[0, 1, 2, 4], [0, 2, 4, 8]], "scott").H.round(2)
        array([[[1.68]],
        <BLANKLINE>
               [[6.7 ]]])
        """
        return self._batch.H

    @property
    def d(self) -> int:
        """The dimension of the data.

        Returns:
            The number of coordinates in a sample or a point.

        >>> KDEBatch(np.zeros((5, 3, 2)), bandwidth=1.0).d
        2
        """
        return self._samples.coordinates.d

    @property
    def names(self) -> parsing.Names:
        """The data's column names, by which labelled arguments are matched.

        Returns:
            A tuple with a name for each axis, or None if the data had none.

        >>> import pandas as pd
        >>> KDEBatch(pd.DataFrame({"x": [0, 1], "kind": ["a", "b"]}), 1.0, by="kind").names
        ('x',)
        """
        return self._samples.names

    @at_points
    def pdf(self, points: ArrayLike) -> Array:
        """Each group's density.

        Args:
            points: Shape (m, d) for all the groups, or (B, m, d) for each its own. In one
                dimension the last axis may be left out.

        Returns:
            Shape (B, m), with the values of `KDE.pdf`. A lone point gives (B,).

        Raises:
            ValueError: If the points have another shape, or track a gradient.

        >>> KDEBatch([[0.0], [5.0, 5.0]], bandwidth=1.0).pdf([[[0.0]], [[6.0]]]).round(3)
        array([[0.399],
               [0.242]])
        """
        return self._densities(points, logarithm=False)

    @at_points
    def logpdf(self, points: ArrayLike) -> Array:
        """The logarithm of each group's density, finite even where the density underflows.

        Args:
            points: As for `pdf`.

        Returns:
            Shape (B, m), with the values of `KDE.logpdf`. A lone point gives (B,).

        Raises:
            ValueError: If the points have another shape, or track a gradient; for a higher-order
                kernel; or if a kernel function makes a density negative.

        >>> KDEBatch([[0.0], [5.0, 5.0]], bandwidth=1.0).logpdf([100.0]).round(1)
        array([[-5000.9],
               [-4513.4]])
        """
        return self._densities(points, logarithm=True)

    @frameworks.eager
    def logpdf_loo(self) -> LikeData:
        """The log-density of each sample's own group at it, with that sample left out.

        Returns:
            One for each row of the data as given, with NaN where `dropna` left it out: shape
            (B, n) for an array of groups, and otherwise flat.

        Raises:
            ValueError: If fewer than two of a group's samples have weight; for a higher-order
                kernel; or if a kernel function makes a density negative.

        >>> KDEBatch([0.0, 5.0, 1.0, 7.0], 1.0, by=[0, 1, 0, 1]).logpdf_loo().round(2)
        array([-1.42, -2.92, -1.42, -2.92])
        """
        with self._on_data():
            scores = missing.for_given_rows(self._batch.logpdf_loo(), self._samples)
            return self._like_data().values(scores.reshape(self._given_rows.shape))

    @frameworks.eager
    def grid(
        self, size: PerAxis = 256, extent: PerAxis | None = None
    ) -> tuple[list[LikeData], LikeData]:
        """Each group's density on one regular grid, as accurate as `KDE.grid`.

        Args:
            size: The number of nodes, two or more, for all axes or for each.
            extent: (d, 2) first and last nodes. By default, the least box that holds the grid
                that each group would have alone.

        Returns:
            `axes` and `density`, where `density[k, i, j]` is group k's density at
            `(axes[0][i], axes[1][j])`.

        Raises:
            TypeError: If a size is not an integer.
            ValueError: As for `KDE.grid`; or if the grids would take more than half the memory.

        >>> (x,), density = KDEBatch([[0.0], [2.0]], bandwidth=1.0).grid(3, extent=(0, 2))
        >>> density.round(2)
        array([[0.4 , 0.24, 0.05],
               [0.05, 0.24, 0.4 ]])
        """
        destination = self._like_data()
        with self._on_data():
            extent = regions.extent_in_seconds(extent, self._samples)
            axes, density = self._batch.grid(size, extent, self.names)
            return delivery.as_axes(axes, self._samples, destination), destination.values(density)

    def __len__(self) -> int:
        return len(self._batch.groups)

    def __contains__(self, label: object) -> bool:
        return self._batch.groups.find(label) is not None

    def __getitem__(self, label: Any) -> KDE:
        groups = self._batch.groups
        group = groups.find(label)
        if group is None:
            raise KeyError(f"There is no group {label!r}. The labels are {groups.listed()}.")
        return self._member(group)

    def __iter__(self) -> Iterator[KDE]:
        return map(self._member, range(len(self)))

    def __reversed__(self) -> Iterator[KDE]:
        """Python's own would take the positions for labels."""
        return map(self._member, reversed(range(len(self))))

    def __repr__(self) -> str:
        kernel = self._batch.first.kernel
        return f"KDEBatch(groups={len(self)}, d={self.d}, kernel={kernel!r})"

    def __getstate__(self) -> _State:
        rows = self._samples.coordinates.to_device(np)
        samples = replace(self._samples, coordinates=rows)
        return _State(self._batch.on_host(), samples, self._given_rows)

    def __setstate__(self, state: _State) -> None:
        self._adopt(state, export=None)

    def _adopt(self, state: _State, export: frameworks.Export | None) -> None:
        self._batch = state.batch
        self._given_rows = state.given_rows
        self._export = export
        with Computing(state.samples.coordinates.table):
            rows = state.batch.first.samples[:1]
        self._samples = replace(state.samples, coordinates=rows)

    @frameworks.eager
    def _member(self, group: int) -> KDE:
        with self._on_data():
            estimate = self._batch.member(group)
        if self._batch.settings.progress:
            estimate = replace(estimate, settings=self._batch.settings)
        kde = object.__new__(KDE)
        given = self._given_rows.of_group(self._samples, group)
        kde._adopt(estimate, given, self._export)
        return kde

    def _densities(self, points: Any, logarithm: bool) -> Any:
        if frameworks.tracks_gradient(points):
            raise ValueError(
                "points: require a gradient, which a batch does not pass on. "
                "Use fastkde.torch.logpdf or batch[label].logpdf, or detach them."
            )
        export = frameworks.exporter(points)
        points = frameworks.imported(points, "points")
        with Computing(points, self._samples.coordinates.table):
            parsed = as_stacked_points(points, self._samples, len(self))
            dtype = parsing.result_dtype(self._samples.dtype, parsed.dtype)
            are_shared = len(parsed.shape) < 2
            values = self._batch.densities(
                parsed.coordinates, dtype, are_shared=are_shared, logarithm=logarithm
            )
            shape = (len(self), *parsed.shape) if are_shared else parsed.shape
            destination = delivery.Destination(parsed.coordinates.xp, dtype, export)
            return destination.values(values.reshape(shape))

    def _like_data(self) -> delivery.Destination:
        return delivery.like_data(self._samples, self._export)

    def _on_data(self) -> Computing:
        return Computing(self._samples.coordinates.table)
