"""Filters a lattice into a field, from which points read values and bounds, and keeps it."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastkde._backends.lattice_loops import Field
from fastkde._backends.protocol import Backend
from fastkde._backends.splines import STENCIL
from fastkde._methods.lattice.layouts import Layout
from fastkde._methods.lattice.patches import Patch
from fastkde._methods.lattice.separable import (
    AxisFunction,
    Output,
    SeparableOutputs,
    by_first_function,
)
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, Namespace


def fields_of(
    layout: Layout[Any], patch: Patch, build: Callable[[], Iterable[Field]]
) -> Iterable[Field]:
    """One for each output, kept if all the layout's will fit. If not, they may come one by one."""
    if layout.field_nodes > tuning.MOST_KEPT_NODES:
        return build()
    return layout.fields.get(patch, None, lambda: list(build()))


def uploaded(xp: Namespace, tables: Sequence[Array]) -> list[Array]:
    """Small float64 arrays in the memory that `xp` works on, by a single copy."""
    if xp is np:
        return list(tables)
    packed = xp.asarray(np.concatenate([table.ravel() for table in tables]))
    stops = itertools.accumulate(table.size for table in tables)
    return [
        packed[stop - table.size : stop].reshape(table.shape)
        for table, stop in zip(tables, stops, strict=True)
    ]


def filtered_in_turn(
    backend: Backend,
    lattice: Array,
    outputs: SeparableOutputs,
    taps: Mapping[AxisFunction, Array],
    *,
    coarsen: bool,
    stencil: int,
) -> Iterator[Array]:
    """Each output, `filtered` when it is asked for. Unless it coarsens, it uses up the lattice."""
    finish = functools.partial(filtered, backend, taps=taps, coarsen=coarsen, stencil=stencil)
    if len(outputs) == 1:
        yield finish(lattice, outputs[0], overwrite=True)
        return
    runs = by_first_function(outputs)
    for run in runs:
        ((function, *_),) = run[0]
        passed = backend.filter(lattice, taps[function], 0, coarsen, run is runs[-1], stencil)
        for output in run:
            yield finish(passed, output, overwrite=output is run[-1], axis=1)
        del passed  # before the next one is made


def filtered(
    backend: Backend,
    lattice: Array,
    output: Output,
    taps: Mapping[AxisFunction, Array],
    *,
    coarsen: bool = False,
    overwrite: bool = False,
    stencil: int = STENCIL,
    axis: int = 0,
) -> Array:
    """The sum over an output's products, each filtered with its functions' taps from `axis` on.

    Products that begin with the same function share that pass. To coarsen is to keep one entry for
    each pair of cells.
    """
    if axis == lattice.ndim:
        return lattice
    by_function = itertools.groupby(output, key=lambda product: product[axis])
    branches = [(function, tuple(products)) for function, products in by_function]
    total = None
    for number, (function, products) in enumerate(branches, start=1):
        is_spent = overwrite and number == len(branches)
        passed = backend.filter(lattice, taps[function], axis, coarsen, is_spent, stencil)
        part = filtered(
            backend,
            passed,
            products,
            taps,
            coarsen=coarsen,
            overwrite=True,
            stencil=stencil,
            axis=axis + 1,
        )
        total = part if total is None else backend.xp.add(total, part, out=total)
    assert total is not None
    return total
