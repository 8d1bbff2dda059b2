"""The fields of one patch of the fixed lattice. Each is made when it is asked for, as it is large.

If `near` lists some samples, the others must be off the patch.
"""

import math
from collections.abc import Iterator

from fastkde._backends.lattice_loops import Field
from fastkde._methods.lattice import certificate
from fastkde._methods.lattice.fields import filtered_in_turn, uploaded
from fastkde._methods.lattice.filter_bank import Filter
from fastkde._methods.lattice.patches import FixedPatch
from fastkde._methods.lattice.separable import AxisFunction, Output, SeparableOutputs
from fastkde._methods.lattice.spreading import Masses, spread_columns, spread_sum
from fastkde._methods.workspace import Workspace
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, slices


def fixed_fields(
    workspace: Workspace, patch: FixedPatch, near: Array | None, rtol: float
) -> Iterator[Field]:
    """One for each output."""
    bank = patch.bank
    filters = _Filters(workspace, patch)
    masses = spread_sum(workspace, patch, filters.frame, near)
    # Derivatives cancel, so their error need only be small beside the sizes of their terms.
    least_sizes = {
        representative: filters.least_sizes(masses.lattice, representative)
        for representative in set(bank.representatives)
        if representative is not None
    }
    all_values = filters.values(masses.lattice)
    for bounds, representative in zip(filters.bounds(masses), bank.representatives, strict=True):
        if representative is not None:
            certificate.waive_below(workspace, rtol, least_sizes[representative], bounds)
        yield Field(filters.frame, next(all_values), bounds)


def stacked_fields(
    workspace: Workspace, patch: FixedPatch, near: Array | None, columns: int
) -> Iterator[Field]:
    """For a job with values: a stack for each of `column_runs`.

    No value is beyond 1 in size, so the bounds of the first column, the plain sum, hold for all.
    """
    filters = _Filters(workspace, patch)
    runs = column_runs(patch, columns)
    bounds = None
    for masses in spread_columns(workspace, patch, filters.frame, near, runs):
        stack = masses.lattice
        if bounds is None:
            (bounds,) = filters.bounds(masses._replace(lattice=stack[0]))
        for layer in stack:
            (values,) = filters.values(layer)
            if values is not layer:
                layer[...] = values
        yield Field(filters.frame, stack, bounds)


def column_runs(patch: FixedPatch, columns: int) -> list[slice]:
    """Those of an answer that are spread and read together."""
    most_layers = min(max(tuning.MOST_STACKED_NODES // patch.nodes, 1), tuning.MOST_LAYERS)
    stacks = math.ceil(columns / most_layers)
    return list(slices(columns, math.ceil(columns / stacks)))


class _Filters:
    """A patch's frame and taps, in the workspace's memory."""

    def __init__(self, workspace: Workspace, patch: FixedPatch) -> None:
        self._workspace = workspace
        self._patch = patch
        filters = patch.bank.filters
        frame = patch.frame(workspace.kernel_sum)
        all_taps = [taps for each in filters.values() for taps in each]
        from_outside = certificate.added_from_outside(patch, workspace.kernel_sum)
        tables = [frame.table(patch.shape), from_outside, *all_taps]
        frame_table, self._from_outside, *all_taps = uploaded(workspace.xp, tables)
        self.frame = frame._replace(prepared=frame_table)
        kinds = len(Filter._fields)
        self._taps, self._upper, self._lower = (
            dict(zip(filters, all_taps[kind::kinds], strict=True)) for kind in range(kinds)
        )

    def values(self, lattice: Array) -> Iterator[Array]:
        """Each output's. They use up the lattice, so ask for each one's bounds first."""
        return self._through(lattice, self._patch.bank.outputs, self._taps, coarsen=False)

    def bounds(self, masses: Masses) -> Iterator[Array]:
        """Each output's."""
        patch = self._patch
        kernel_sum = self._workspace.kernel_sum
        terms = certificate.fixed_terms(patch, masses, kernel_sum, self._from_outside)
        for sums in self._through(masses.lattice, patch.bank.outputs, self._upper, coarsen=True):
            yield self._workspace.backend.bounds(sums, terms)

    def least_sizes(self, lattice: Array, output: Output) -> Array:
        """In each coarse cell, a lower bound on the sum of the terms' magnitudes."""
        return next(self._through(lattice, (output,), self._lower, coarsen=True))

    def _through(
        self,
        lattice: Array,
        outputs: SeparableOutputs,
        taps: dict[AxisFunction, Array],
        coarsen: bool,
    ) -> Iterator[Array]:
        backend = self._workspace.backend
        stencil = self._patch.stencil
        return filtered_in_turn(backend, lattice, outputs, taps, coarsen=coarsen, stencil=stencil)
