"""One lattice's place and size. A job may need several, where its samples lie far apart."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastkde._backends.lattice_loops import Frame
from fastkde._backends.protocol import Backend, Speeds
from fastkde._backends.splines import STENCIL, WIDE_STENCIL
from fastkde._margins.lattice import COMPENSATED_ROUNDINGS, ROUNDINGS_PER_AXIS, UNIT_ROUNDOFF
from fastkde._methods.direct.precision import coordinate_error
from fastkde._methods.lattice.filter_bank import FilterBank
from fastkde._methods.lattice.width_interpolation import WidthInterpolation
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array
from fastkde._util.caching import cached_property


class Anchor(NamedTuple):
    """A sample from which a patch is measured, so that one far from the centre loses no digits."""

    given: Array
    whitened: Array

    @classmethod
    def at(cls, sample: Coordinates, kernel_sum: KernelSum[KernelSpec]) -> Self:
        """For one sample, on the host."""
        rounded = Coordinates(sample.value)
        return cls(given=rounded.value[0], whitened=kernel_sum.whitened(rounded)[:, 0])


@dataclass(frozen=True, eq=False, kw_only=True)
class Patch:
    """A box of cells, in the sum's whitened coordinates. Its arrays are on the host."""

    lower: Array
    upper: Array
    anchor: Anchor
    cell_size: float
    filter_radius: float
    batch: int  # the most samples that may be added onto one copy of it, for rounding's sake
    stencil: int = STENCIL

    @property
    def d(self) -> int:
        return len(self.lower)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Nodes along each axis: whole pairs of cells, and the ends of their stencils."""
        sides = self.upper - self.lower
        nodes = [
            2 * math.ceil(side / (2 * self.cell_size)) + self.stencil - 1 for side in sides.tolist()
        ]
        if len(nodes) > 1:
            # An odd number of cache lines to a row keeps a stencil's rows from evicting each other.
            line = tuning.DOUBLES_PER_CACHE_LINE
            nodes[-1] += (line - nodes[-1]) % (2 * line)
        return tuple(nodes)

    @cached_property
    def nodes(self) -> int:
        return math.prod(self.shape)

    @property
    def cells(self) -> Array:
        """Along each axis, those whose stencils lie inside."""
        return np.array(self.shape) - (self.stencil - 1)

    @property
    def is_wide(self) -> bool:
        return self.stencil == WIDE_STENCIL

    @property
    def outgrows_cpu_cache(self) -> bool:
        return self.nodes > tuning.NODES_IN_CPU_CACHE

    def holds(self, points: Array) -> Array:
        """For (d, m) whitened points."""
        within_sides = (self.lower < points.T) & (self.upper > points.T)
        return np.asarray(within_sides.all(axis=1))

    def clear_faces(self, kernel_sum: KernelSum[KernelSpec]) -> tuple[Array, Array]:
        """Marks the lower and the upper faces beyond which there is surely no sample.

        The box around the samples must stop a stencil short of them, which covers its rounding.
        """
        samples = kernel_sum.samples
        offsets = samples.exact_extremes.columns_from(samples.middle).T
        # What either end of each of the data's axes adds to each whitened axis.
        ends = kernel_sum.bandwidth.whitening * offsets[:, None, :]
        is_precise = whitening_error(kernel_sum) * np.abs(ends).sum() < self.cell_size
        margin = self.stencil * self.cell_size
        is_clear_below = ends.min(axis=0).sum(axis=1) > self.lower + margin
        is_clear_above = ends.max(axis=0).sum(axis=1) < self.upper - margin
        return is_clear_below & is_precise, is_clear_above & is_precise

    def frame(self, kernel_sum: KernelSum[KernelSpec]) -> Frame:
        shift = (self.anchor.whitened - self.lower) / self.cell_size
        return Frame(
            origin=self.anchor.given,
            matrix=kernel_sum.bandwidth.whitening / self.cell_size,
            shift=shift.round() if self.is_wide else shift,
            stencil=self.stencil,
        )

    def roundings_in_a_row(self, samples: int) -> int:
        """What adding so many onto one node comes to.

        The wide stencil keeps each addition's loss, and only adding up those losses can drift.
        """
        if not self.is_wide:
            return samples
        return COMPENSATED_ROUNDINGS + math.ceil(UNIT_ROUNDOFF * samples**2)

    def rounding(
        self, kernel_sum: KernelSum[KernelSpec], additions: float, width: float = 1.0
    ) -> float:
        """The rounding error, relative to the sum of the upper envelopes.

        `additions` were made at one node, and the kernels are `width` wide. A slip in a position
        changes a term by the slip times its distance, which is taken as half the filter's radius.

        The wide stencil finds positions exactly, but for the rounding of the frame's matrix. That
        moves a sample and a point alike, so only their offset slips.
        """
        diagonal = math.hypot(*(self.upper - self.lower).tolist())
        slip = whitening_error(kernel_sum) * diagonal
        if self.is_wide:
            of_offset = kernel_sum.bandwidth.conditioning * self.filter_radius
            slip = UNIT_ROUNDOFF * (of_offset + self.d * (self.cell_size + slip))
        from_positions = slip * self.filter_radius / 2 / width**2
        return from_positions + UNIT_ROUNDOFF * (additions + ROUNDINGS_PER_AXIS * self.d)


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedPatch(Patch):
    """For kernels of one width. It takes the samples that lie in it."""

    bank: FilterBank


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupPatch(Patch):
    """For a group of samples of similar widths. It holds the whole of each one's kernel."""

    members: Array  # their indices, in the samples' memory
    least_scale: float
    interpolation: WidthInterpolation  # in units of that scale


def whitening_error(kernel_sum: KernelSum[KernelSpec]) -> float:
    """In a whitened position, relative to its distance from where it is measured."""
    return coordinate_error(np.dtype(np.float64), kernel_sum.bandwidth)


def stencil_seconds(speeds: Speeds, d: int, stencil: int) -> float:
    """To spread one sample, or to read one point."""
    cost = tuning.WIDE_STENCIL_COSTS[d - 1] if stencil == WIDE_STENCIL else 1
    return cost * speeds.stencil[d - 1]


def most_nodes(n: int, backend: Backend, layers: int = 1) -> float:
    """In one patch, for n samples and a stack of so many layers."""
    generous = min(tuning.GENEROUS_NODES_PER_SAMPLE * n, tuning.MOST_GENEROUS_NODES)
    allowed = max(tuning.NODES_ALWAYS_ALLOWED, generous, tuning.NODES_PER_SAMPLE * n)
    return min(allowed, backend.free_bytes() / (layers * tuning.BYTES_PER_NODE))
