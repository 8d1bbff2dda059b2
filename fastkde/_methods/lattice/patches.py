"""Where to lay lattices: over the dense parts of a subsample, in as many patches as that takes.

A layout affects speed and memory only. Whatever it misses, the certificate hands to the direct sum.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastkde._backends.protocol import STENCIL, Backend, Frame
from fastkde._margins.model import FARTHEST
from fastkde._methods.direct.precision import coordinate_error
from fastkde._methods.lattice.filters import (
    FINEST,
    FilterBank,
    SeparableOutputs,
    coarsest_level,
    design,
)
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array, to_host
from fastkde._util.caching import cached_property

_UNIT_ROUNDOFF = 2.0**-53
_SPARE_EFFORT = (
    0.25  # cells may add this much to the time spent on rows, if that leaves fewer points over
)
_GROWTHS = (
    1.25,
    1.6,
    2.5,
    5.0,
)  # of a subsample's box, to take in the rows that the subsample missed
BALL_IN_CUBE = (1.0, 0.8, 0.5)  # filters skip the empty corners
_LONELY = 4.5  # bandwidths from any sample, where certificates fail
CACHED_CELLS = (
    2**21
)  # a larger lattice is visited in sorted order, as it does not stay in the cache
REFINEMENT = 10  # levels, for a second lattice under the points that the first could not vouch for


@dataclass(frozen=True, eq=False)
class Patch:
    design: FilterBank
    lower: Array  # the corners, in the mixture's whitened coordinates
    upper: Array
    anchor: tuple[Array, Array]  # a sample in the patch: as given, and whitened

    @cached_property
    def shape(self) -> tuple[int, ...]:
        *outer, last = (
            2 * math.ceil(side / 2 / self.design.step) + STENCIL - 1
            for side in self.upper - self.lower
        )
        # With an odd number of cache lines to each line and plane, a stencil's lines do not evict each other.
        return (*outer, last + (8 - last) % 16 * bool(outer))

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    def holds(self, columns: Array) -> Array:
        return ((self.lower < columns.T) & (self.upper > columns.T)).all(axis=1)

    def frame(self, kernel_sum: KernelSum[KernelSpec]) -> Frame:
        """Measured from the anchor, so that a patch far from the centre loses no digits."""
        given, whitened = self.anchor
        return Frame(
            given,
            kernel_sum.bandwidth.whitening / self.design.step,
            (whitened - self.lower) / self.design.step,
        )

    def rounding(
        self, kernel_sum: KernelSum[KernelSpec], additions: float, width: float = 1.0
    ) -> float:
        """The rounding error relative to the covers' sum, after so many additions to one node, for so wide a kernel."""
        size = float(np.linalg.norm(self.upper - self.lower))
        positions = (
            coordinate_error(np.dtype(np.float64), kernel_sum.bandwidth)
            * size
            * self.design.reach
            / 2
        )
        return positions / width**2 + _UNIT_ROUNDOFF * (additions + 64 * len(self.lower))


@dataclass(frozen=True, eq=False)
class Layout:
    patches: tuple[Patch, ...]
    building: float  # seconds
    per_point: float
    batch: int  # the most samples that may be added onto one lattice before rounding matters
    complete: bool  # whether the sums outside the patches are all negligible
    samples: Array | None  # whitened, if they are so few that the gaps between them show

    def covered(self, columns: Array) -> float:
        """The share of whitened points that it serves."""
        inside = np.full(columns.shape[1], self.complete)
        for patch in self.patches:
            inside |= patch.holds(columns)
        if self.samples is not None and not self.complete:
            squares = sum(
                np.square(point[::4, None] - sample)
                for point, sample in zip(columns, self.samples, strict=True)
            )
            inside = inside[::4] & (np.min(squares, axis=1) < _LONELY**2)
        return float(inside.mean())


class LayoutKey(NamedTuple):
    """What a layout depends on, rounded so that similar calls share one."""

    channels: SeparableOutputs
    rtol: float
    m: int  # about how many points, spread like the samples
    depth: (
        int | None
    )  # sums below exp(-depth) are within the absolute tolerance, if that is generous
    refined: bool
    forced: bool  # whether to lay patches even where they do not pay

    @classmethod
    def of(cls, job: PointsJob, channels: SeparableOutputs, refined: bool, forced: bool) -> Self:
        generous = isinstance(job.log_atol, float) and job.log_atol > math.log(job.rtol) - 8
        depth = math.ceil(-min(job.log_atol, 0.0)) if generous else None
        return cls(channels, job.rtol, 4 ** round(math.log(len(job), 4)), depth, refined, forced)


def most_cells(n: int, backend: Backend) -> float:
    """In one patch."""
    return min(max(2**25, min(100 * n, 2**27), 8 * n), backend.free_bytes() / 64)


def anchor_at(kernel_sum: KernelSum[KernelSpec], sample: Coordinates) -> tuple[Array, Array]:
    """`Patch.anchor`, from one row."""
    row = Coordinates(to_host(sample.value))
    return row.value[0], kernel_sum.whitened(row)[:, 0]


def lay_out(
    kernel_sum: KernelSum[KernelSpec], demand: LayoutKey, backend: Backend
) -> Layout | None:
    channels = demand.channels
    if (level := coarsest_level(channels, demand.rtol)) is None:
        return None
    if len(channels) > 1 and kernel_sum.samples.d < 3:
        level += (
            2  # cells are cheap here, and a point left over costs a direct sum of every derivative
        )
    search = _Search(kernel_sum, demand, backend, min(level + REFINEMENT * demand.refined, FINEST))
    seconds, patches = search.cover(np.arange(search.pilot.shape[1]), whole=True)
    complete = None if demand.depth is None else search.complete_patch(demand.depth, 2 * seconds)
    patches = [complete] if complete else patches
    if not patches:
        return None
    speeds, n, d = backend.speeds, len(kernel_sum), kernel_sum.samples.d
    sorting = (len(patches) > 1 or patches[0].cells > CACHED_CELLS) * (
        speeds.sort + 5 * d * speeds.element
    )
    per_row = speeds.stencil[d - 1] + sorting
    building = n * per_row + sum(map(search.seconds, patches))
    per_point = sorting + len(channels) * (speeds.stencil[d - 1] + 2 * speeds.element)
    samples = search.pilot if search.samples_each == 1 else None
    return Layout(tuple(patches), building, per_point, search.batch, complete is not None, samples)


class _Search:
    def __init__(
        self, kernel_sum: KernelSum[KernelSpec], demand: LayoutKey, backend: Backend, level: int
    ) -> None:
        channels, rtol, m, _, _, forced = demand
        self.kernel_sum, self.channels, self.rtol = kernel_sum, channels, rtol
        self.speeds, self.level = backend.speeds, level
        n, d = len(kernel_sum), kernel_sum.samples.d
        self.rows = kernel_sum.samples.subsample(min(max(n // 256, 1024), 16384))
        self.pilot = kernel_sum.whitened(self.rows)
        self.samples_each, self.points_each = n / len(self.rows), m / len(self.rows)
        self.most_cells = most_cells(n, backend)
        self.batch = min(max(int(rtol / 16 / _UNIT_ROUNDOFF), 256), 2**40)
        self.row_seconds = (
            self.samples_each + self.points_each * len(channels)
        ) * backend.speeds.stencil[d - 1]
        self.forced = forced

    def design(self, level: int) -> FilterBank:
        return design(self.channels, level, self.rtol, math.ceil(math.log(len(self.kernel_sum))))

    def seconds(self, patch: Patch) -> float:
        """What a patch costs apart from its rows."""
        speeds, plan = self.speeds, patch.design
        copies = len(self.kernel_sum) / self.batch
        per_cell = 1.3 * plan.passes * (2 * plan.reach / plan.step * speeds.tap + speeds.element)
        per_cell = (
            BALL_IN_CUBE[len(patch.lower) - 1] * (per_cell + 3 * speeds.element)
            + copies * speeds.element
        )
        return (6 + 2 * plan.passes + copies) * speeds.call + patch.cells * per_cell

    @cached_property
    def direct_seconds(self) -> Array:
        """For each pilot sample, what the points that it stands for would cost on pruned tiles."""
        squares = np.floor(self.pilot / 8).clip(-(2.0**62), 2.0**62).astype(np.int64)
        keys = (squares * np.array([[1], [2654435761], [0x5851F42D4C957F2D]])[: len(squares)]).sum(
            axis=0
        )
        _, square, counts = np.unique(keys, return_inverse=True, return_counts=True)
        neighbours = 2 * self.samples_each * (counts[square] - 1) + 64 * 2 ** len(squares)
        return self.points_each * (
            neighbours * 22 * self.speeds.operation[8] + 8 * self.speeds.sort
        )

    def cover(self, members: Array, whole: bool = False) -> tuple[float, list[Patch]]:
        """The cheapest way found to serve some pilot samples: its seconds, and its patches."""
        linear = len(members) * self.row_seconds
        patch = self._patch(members, _SPARE_EFFORT * linear, whole)
        single = linear + self.seconds(patch) if self._fits(patch) else math.inf
        if single <= 2 * linear + 20 * self.speeds.call and (whole or self.forced):
            return single, [patch]
        options = [(single, [patch])]
        direct = float(self.direct_seconds[members].sum())
        if not self.forced or single == math.inf:
            options.append((direct, []))
        smallest = self.seconds(replace(patch, upper=patch.lower + 2 * patch.design.reach))
        searching = 250 * self.speeds.call if whole else 0.0
        if direct > linear + smallest + searching or self.forced:
            parts = self._parts(
                members, patch.design.reach, halve=single > 8 * linear + 8 * smallest
            )
            if len(parts) > 1:
                found = [self.cover(part) for part in parts]
                options.append(
                    (sum(cost for cost, _ in found), [patch for _, some in found for patch in some])
                )
        # Whether to lay any lattice at all is for the planner, which knows more about direct sums.
        usable = (
            [option for option in options if option[0] < math.inf and option[1]] if whole else []
        )
        return min(usable or options, key=lambda option: option[0])

    def complete_patch(self, depth: int, budget: float) -> Patch | None:
        """One that holds every sample, with margins across which their kernels fall below exp(-depth)."""
        usual, (least, most) = (
            self._patch(np.arange(self.pilot.shape[1]), 0.0, whole=False),
            self._data_box,
        )
        margin = math.sqrt(2 * (depth + 3))
        patch = replace(
            usual, design=self.design(self.level), lower=least - margin, upper=most + margin
        )
        return patch if self._fits(patch) and self.seconds(patch) <= budget else None

    def _fits(self, patch: Patch) -> bool:
        in_range = np.abs([patch.lower, patch.upper]).max() < min(FARTHEST, 2.0**52)
        rounding = patch.rounding(
            self.kernel_sum, self.batch if self.batch < len(self.kernel_sum) else 0
        )
        return bool(in_range and patch.cells <= self.most_cells and 3 * rounding < self.rtol)

    def _parts(self, members: Array, margin: float, halve: bool) -> list[Array]:
        """Splits at every gap too wide to bridge along one axis or, failing that, across the longest side."""
        columns = self.pilot[:, members]
        orders = columns.argsort(axis=1)
        ordered = np.take_along_axis(columns, orders, axis=1)
        gaps = np.diff(ordered, axis=1) > 2 * margin
        if gaps.any():
            axis = gaps.sum(axis=1).argmax()
            return np.split(members[orders[axis]], np.flatnonzero(gaps[axis]) + 1)
        axis = (sides := ordered[:, -1] - ordered[:, 0]).argmax()
        if halve and sides[axis] > 4 * margin:
            return np.split(
                members[orders[axis]],
                [ordered[axis].searchsorted(ordered[axis, 0] + sides[axis] / 2)],
            )
        return [members]

    def _patch(self, members: Array, budget: float, whole: bool) -> Patch:
        """The members' box, made larger and then finer for as long as that is cheap."""
        columns, anchor = self.pilot[:, members], anchor_at(self.kernel_sum, self.rows[members[:1]])
        low, high = columns.min(axis=1), columns.max(axis=1)
        least, most = self._data_box

        def patch(growth: float, level: int) -> Patch:
            plan, extra = self.design(level), (high - low) * (growth - 1) / 2
            corners = (
                np.maximum(low - extra, least) - plan.reach,
                np.minimum(high + extra, most) + plan.reach,
            )
            return Patch(plan, *corners, anchor)

        def affordable(candidate: Patch) -> bool:
            return (
                self._fits(candidate) and self.seconds(candidate) <= budget + 12 * self.speeds.call
            )

        growth, level = 1.0, self.level
        for larger in (*_GROWTHS, 1e6) if whole else _GROWTHS[:2]:
            if not affordable(patch(larger, level)):
                break
            growth = larger
        for finer in range(level + 2, min(level + 3 + 12 // len(columns), FINEST + 1), 2):
            if not affordable(patch(growth, finer)):
                break
            level = finer
        return patch(growth, level)

    @cached_property
    def _data_box(self) -> tuple[Array, Array]:
        """A whitened box around all the samples."""
        offsets = self.kernel_sum.samples.extremes - self.kernel_sum.samples.middle
        ends = np.nan_to_num(self.kernel_sum.bandwidth.whitening * offsets[:, None, :]).clip(
            -FARTHEST, FARTHEST
        )
        return ends.min(axis=0).sum(axis=1), ends.max(axis=0).sum(axis=1)
