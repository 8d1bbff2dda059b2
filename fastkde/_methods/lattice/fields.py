"""Filters a lattice into a field, from which points read values and bounds, and keeps it."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fastkde._backends.lattice_loops import Field
from fastkde._backends.protocol import Backend
from fastkde._methods.cache import Cache
from fastkde._methods.lattice.certificate import ErrorBounds
from fastkde._methods.lattice.layouts import Layout
from fastkde._methods.lattice.patches import Patch
from fastkde._methods.lattice.separable import AxisFunction, Output
from fastkde._methods.workspace import Workspace
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array


class FieldCache:
    """A layout's fields. Each is built when a point first needs it, and kept if all will fit."""

    def __init__(self, layout: Layout[Any], workspace: Workspace) -> None:
        slot = ("fields", layout.key.attempt)
        self._cache = workspace.cache.get(slot, layout, lambda: Cache(workspace.xp))
        nodes = sum(patch.nodes for patch in layout.patches) * len(layout.key.outputs)
        self._keeps = nodes <= tuning.MOST_KEPT_NODES

    def get(self, patch: Patch, build: Callable[[], Iterable[Field]]) -> Iterable[Field]:
        """One for each output. If they are not kept, `build` may make them one at a time."""
        if not self._keeps:
            return build()
        return self._cache.get(patch, None, lambda: list(build()))


def field_of(patch: Patch, values: Array, bounds: ErrorBounds, workspace: Workspace) -> Field:
    xp = workspace.xp
    flat_bounds = xp.concatenate([xp.asarray(bounds.outside).reshape(1), bounds.inside.ravel()])
    return Field(frame=patch.frame(workspace.kernel_sum), values=values, bounds=flat_bounds)


def filtered(
    backend: Backend,
    lattice: Array,
    output: Output,
    taps: Mapping[AxisFunction, Array],
    *,
    coarsen: bool = False,
    overwrite: bool = False,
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
        passed = backend.filter(lattice, taps[function], axis, coarsen, overwrite=is_spent)
        part = filtered(
            backend, passed, products, taps, coarsen=coarsen, overwrite=True, axis=axis + 1
        )
        total = part if total is None else backend.xp.add(total, part, out=total)
    assert total is not None
    return total
