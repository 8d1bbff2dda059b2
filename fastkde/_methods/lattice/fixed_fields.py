"""The fields of one patch of the fixed lattice. Each is made when it is asked for, as it is large.

If `near` lists some samples, the others must be off the patch.
"""

from collections.abc import Iterator

from fastkde._backends.lattice_loops import Field
from fastkde._methods.lattice import certificate
from fastkde._methods.lattice.fields import filtered, uploaded
from fastkde._methods.lattice.filter_bank import Filter
from fastkde._methods.lattice.patches import FixedPatch
from fastkde._methods.lattice.separable import Output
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
    allowed = {
        representative: rtol * filters.least_sizes(masses.lattice, representative)
        for representative in set(bank.representatives)
        if representative is not None
    }
    for output, representative in zip(bank.outputs, bank.representatives, strict=True):
        bounds = filters.bounds(masses, output)
        if representative is not None:
            certificate.waive_below(allowed[representative], bounds)
        is_last = output is bank.outputs[-1]
        yield Field(filters.frame, filters.values(masses.lattice, output, is_last), bounds)


def stacked_fields(
    workspace: Workspace, patch: FixedPatch, near: Array | None, columns: int
) -> Iterator[Field]:
    """For a job with values: a stack for each of `column_runs`.

    No value is beyond 1 in size, so the bounds of the first column, the plain sum, hold for all.
    """
    (output,) = patch.bank.outputs
    filters = _Filters(workspace, patch)
    runs = column_runs(patch, columns)
    bounds = None
    for masses in spread_columns(workspace, patch, filters.frame, near, runs):
        stack = masses.lattice
        if bounds is None:
            bounds = filters.bounds(masses._replace(lattice=stack[0]), output)
        for layer in stack:
            values = filters.values(layer, output, overwrite=True)
            if values is not layer:
                layer[...] = values
        yield Field(filters.frame, stack, bounds)


def column_runs(patch: FixedPatch, columns: int) -> list[slice]:
    """Those of an answer that are spread and read together."""
    layers = min(tuning.MOST_STACKED_NODES // patch.nodes, tuning.MOST_LAYERS)
    return list(slices(columns, max(layers, 1)))


class _Filters:
    """A patch's frame and taps, in the workspace's memory."""

    def __init__(self, workspace: Workspace, patch: FixedPatch) -> None:
        self._workspace = workspace
        self._patch = patch
        filters = patch.bank.filters
        frame = patch.frame(workspace.kernel_sum)
        all_taps = [taps for each in filters.values() for taps in each]
        tables = [frame.table(patch.shape), certificate.added_from_outside(patch), *all_taps]
        frame_table, self._from_outside, *all_taps = uploaded(workspace.xp, tables)
        self.frame = frame._replace(prepared=frame_table)
        kinds = len(Filter._fields)
        self._taps, self._upper, self._lower = (
            dict(zip(filters, all_taps[kind::kinds], strict=True)) for kind in range(kinds)
        )

    def values(self, lattice: Array, output: Output, overwrite: bool) -> Array:
        return filtered(self._workspace.backend, lattice, output, self._taps, overwrite=overwrite)

    def bounds(self, masses: Masses, output: Output) -> Array:
        backend = self._workspace.backend
        patch = self._patch
        envelope_sums = filtered(
            backend, masses.lattice, output, self._upper, coarsen=True, stencil=patch.stencil
        )
        kernel_sum = self._workspace.kernel_sum
        terms = certificate.fixed_terms(patch, masses, kernel_sum, self._from_outside)
        return backend.bounds(envelope_sums, terms)

    def least_sizes(self, lattice: Array, output: Output) -> Array:
        """In each coarse cell, a lower bound on the sum of the terms' magnitudes."""
        backend = self._workspace.backend
        stencil = self._patch.stencil
        return filtered(backend, lattice, output, self._lower, coarsen=True, stencil=stencil)
