"""Filters a lattice of masses into values, and into the bounds that certify them."""

import itertools
from collections.abc import Iterator

import numpy as np

from fastkde._backends.protocol import STENCIL, Backend, Field
from fastkde._methods.lattice.filters import AxisFunction, Terms
from fastkde._methods.lattice.patches import Patch
from fastkde._methods.lattice.spreading import Masses
from fastkde._methods.workspace import Workspace
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array, namespace


def fields(workspace: Workspace, patch: Patch, masses: Masses, rtol: float) -> Iterator[Field]:
    """One for each channel, made when it is asked for, as each may be large. Consumes the masses."""
    kernel_sum, backend, design = workspace.kernel_sum, workspace.backend, patch.design

    def filtered(terms: Terms, kind: str, consume: bool = False) -> Array:
        taps = {factor: getattr(filter_, kind) for factor, filter_ in design.filters.items()}
        return _filtered(backend, masses.lattice, terms, taps, kind != "taps", consume)

    floors = {gauge: rtol * filtered(gauge, "floor") for gauge in set(design.gauges) if gauge}
    for terms, gauge in zip(design.channels, design.gauges, strict=True):
        beyond, bounds = error_bounds(
            filtered(terms, "cover"), patch, kernel_sum, masses.outside, masses.additions
        )
        if (
            gauge
        ):  # derivatives cancel, so their error need only be small beside the sizes of their terms
            bounds *= bounds > floors[gauge]
        bounds = workspace.xp.concatenate([beyond.reshape(1), bounds.ravel()])
        yield Field(
            patch.frame(kernel_sum),
            filtered(terms, "taps", consume=terms is design.channels[-1]),
            bounds,
        )


def error_bounds(
    covers: Array, patch: Patch, kernel_sum: KernelSum[KernelSpec], outside: float, additions: int
) -> tuple[Array, Array]:
    """For points outside the patch, and for each coarse cell. `outside` is the weight that was not spread."""
    xp, design = namespace(covers), patch.design
    unreached = design.absolute * kernel_sum.total_weight
    # No sample in the patch adds more to a point outside it than to the nearest point on its faces.
    faces = xp.stack(
        [
            covers[(slice(None),) * axis + (end,)].max()
            for axis in range(covers.ndim)
            for end in (0, -1)
        ]
    )
    beyond = (
        faces.max()
        + outside * design.falloff[0]
        + kernel_sum.total_weight
        * design.falloff[round(design.reach / design.step) - STENCIL // 2]
        * covers.ndim
    )
    covers *= design.relative + patch.rounding(kernel_sum, additions)
    covers += unreached
    for axis, length in enumerate(covers.shape if outside else ()):
        to_face = np.minimum(np.arange(length), np.arange(length)[::-1] - 1) * 2
        intrusion = outside * design.falloff[to_face.clip(0, len(design.falloff) - 1)]
        covers += xp.asarray(intrusion).reshape(-1, *[1] * (covers.ndim - 1 - axis))
    return beyond, covers


def _filtered(
    backend: Backend,
    lattice: Array,
    terms: Terms,
    taps: dict[AxisFunction, Array],
    coarsen: bool,
    consume: bool,
    axis: int = 0,
) -> Array:
    """The sum over the terms, which share passes where they share factors. May overwrite `lattice` if `consume`."""
    if axis == lattice.ndim:
        return lattice
    groups = [
        (factor, tuple(group))
        for factor, group in itertools.groupby(terms, lambda term: term[axis])
    ]
    total = None
    for factor, group in groups:
        passed = backend.filter(
            lattice, taps[factor], axis, coarsen, overwrite=consume and group is groups[-1][1]
        )
        part = _filtered(backend, passed, group, taps, coarsen, True, axis + 1)
        total = part if total is None else backend.xp.add(total, part, out=total)
    return total
