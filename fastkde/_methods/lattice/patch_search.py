"""Where the fixed lattice lies: over the dense parts of a subsample, in one patch or several."""

import bisect
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from fastkde._backends.protocol import Backend
from fastkde._backends.splines import STENCIL, WIDE_STENCIL
from fastkde._margins.lattice import FARTHEST_CORNER, UNIT_ROUNDOFF
from fastkde._margins.model import FARTHEST
from fastkde._methods.cache import Cache
from fastkde._methods.lattice.filter_bank import FilterBank, coarsest_level, filter_bank
from fastkde._methods.lattice.layouts import Layout, LayoutKey, Option, cheapest, operation_seconds
from fastkde._methods.lattice.patches import Anchor, FixedPatch, most_nodes, stencil_seconds
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array
from fastkde._util.caching import cached_property

# For each axis, what scrambles a box's integer coordinates into one key.
_HASH_MULTIPLIERS = np.array([[1], [2654435761], [0x5851F42D4C957F2D]])
_LARGEST_BOX_INDEX = 2.0**62

Box: TypeAlias = tuple[Array, Array]  # its lower and upper corners, whitened


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedLayout(Layout[FixedPatch]):
    is_complete: bool  # whether the sums outside the patches are all within atol
    few_samples: Array | None  # whitened, if they are so few that the gaps between them show

    def serves(self, points: Array) -> Array:
        if self.is_complete:
            return np.ones(points.shape[1], bool)
        if self.few_samples is None:
            return super().serves(points)
        points = points[:, :: tuning.LONELY_TEST_STRIDE]
        squared_distances = sum(
            np.square(point_axis[:, None] - sample_axis)
            for point_axis, sample_axis in zip(points, self.few_samples, strict=True)
        )
        is_near_a_sample = np.min(squared_distances, axis=1) < tuning.LONELY_DISTANCE**2
        return super().serves(points) & is_near_a_sample


def lay_out(
    kernel_sum: KernelSum[KernelSpec], key: LayoutKey, backend: Backend
) -> FixedLayout | None:
    """The cheapest layout that the search finds. None if no patch can meet the tolerance."""
    best = _Candidate(math.inf, None)
    if key.rtol >= tuning.TIGHTEST_NARROW_RTOL:
        best = _with_stencil(kernel_sum, key, backend, STENCIL)
    if key.rtol < tuning.LOOSEST_WIDE_RTOL:
        each = stencil_seconds(backend.speeds, kernel_sum.samples.d, WIDE_STENCIL)
        if each * _stencil_count(len(kernel_sum), key) < best.seconds:
            wide = _with_stencil(kernel_sum, key, backend, WIDE_STENCIL)
            best = wide if best.layout is None or wide.seconds < best.seconds else best
    return best.layout


class _Candidate(NamedTuple):
    seconds: float  # with the direct sums for what its patches leave out
    layout: FixedLayout | None


def _with_stencil(
    kernel_sum: KernelSum[KernelSpec], key: LayoutKey, backend: Backend, stencil: int
) -> _Candidate:
    d = kernel_sum.samples.d
    level = _first_level(key, d, stencil)
    if level is None:
        return _Candidate(math.inf, None)
    search = _PatchSearch(kernel_sum, key, backend, stencil, level, tuning.SMALLEST_SUBSAMPLE)
    size = min(len(kernel_sum) // tuning.SAMPLES_PER_SUBSAMPLED, tuning.LARGEST_SUBSAMPLE)
    best = None
    if size > tuning.SMALLEST_SUBSAMPLE:
        best = search.patch_for_a_lump()
        if best is None:
            search = _PatchSearch(kernel_sum, key, backend, stencil, level, size)
    if best is None:
        best = search.cheapest_patches(np.arange(len(search.subsample)), is_whole=True)
    complete = search.complete_patch(tuning.COMPLETE_PATCH_BUDGET * best.seconds)
    patches = best.patches if complete is None else [complete]
    if not patches:
        return _Candidate(math.inf, None)

    speeds = backend.speeds
    sorting = 0.0
    if len(patches) > 1 or patches[0].outgrows_cpu_cache:
        sorting = speeds.sort + tuning.SORTING_PASSES_PER_AXIS * d * speeds.element
    each = stencil_seconds(speeds, d, stencil)
    spreading = len(kernel_sum) * ((1 + key.value_columns) * each + sorting)
    reading = each + tuning.READING_PASSES * speeds.element
    layout = FixedLayout(
        key=key,
        patches=patches,
        building_seconds=spreading + sum(map(search.filtering_seconds, patches)),
        seconds_per_point=sorting + key.columns * reading,
        fields=Cache(backend.xp),
        is_complete=complete is not None,
        few_samples=search.whitened if len(search.subsample) == len(kernel_sum) else None,
    )
    return _Candidate(best.seconds, layout)


def _stencil_count(n: int, key: LayoutKey) -> int:
    """How many are spread or read. Derivatives share their spreading, and values do not."""
    return n * (1 + key.value_columns) + key.m * key.columns


def _first_level(key: LayoutKey, d: int, stencil: int) -> int | None:
    """The coarsest that a patch may have."""
    level = coarsest_level(key.outputs, key.rtol, stencil)
    if level is None:
        return None
    if len(key.outputs) > 1 and d <= tuning.MOST_CHEAP_DIMENSIONS:
        level += tuning.DERIVATIVE_LEVELS[stencil]
    return min(level + key.attempt * tuning.REFINEMENT_LEVELS[stencil], tuning.FINEST_LEVEL)


class _PatchSearch:
    """Works on a subsample. Each member stands for an equal share of the samples and the points."""

    def __init__(
        self,
        kernel_sum: KernelSum[KernelSpec],
        key: LayoutKey,
        backend: Backend,
        stencil: int,
        level: int,
        size: int,
    ) -> None:
        n = len(kernel_sum)
        self.subsample = kernel_sum.samples.subsample(size)
        self.whitened = kernel_sum.whitened(self.subsample)
        self._kernel_sum = kernel_sum
        self._key = key
        self._stencil = stencil
        self._level = level
        self._speeds = backend.speeds
        self._d = kernel_sum.samples.d
        self._most_nodes = most_nodes(n, backend, min(1 + key.value_columns, tuning.MOST_LAYERS))
        self._samples_per_member = n / len(self.subsample)
        self._points_per_member = key.m / len(self.subsample)
        stencils = _stencil_count(n, key) / len(self.subsample)
        self._seconds_per_member = stencils * stencil_seconds(backend.speeds, self._d, stencil)
        additions = int(key.rtol * tuning.BATCH_SHARE / UNIT_ROUNDOFF)
        if stencil == WIDE_STENCIL:
            additions = int(math.sqrt(additions / UNIT_ROUNDOFF))  # see `Patch.roundings_in_a_row`
        self._batch = min(max(additions, tuning.SMALLEST_BATCH), tuning.LARGEST_BATCH)

    def patch_for_a_lump(self) -> Option[FixedPatch] | None:
        """None unless the samples are plainly one compact lump, which no search would split."""
        members = np.arange(len(self.subsample))
        lower, upper = self._box_of(members)
        lowest, highest = self._box_of_all_samples
        if (highest - lowest > tuning.LUMP_RATIO * (upper - lower)).any():
            return None
        # A larger subsample would have reached part of the way to the extremes.
        lower += tuning.LUMP_REACH * (lowest - lower)
        upper += tuning.LUMP_REACH * (highest - upper)
        single = self._one_patch(members, (lower, upper), is_whole=True)
        if self._is_good_enough(single, members):
            return single
        (patch,) = single.patches
        may_halve = single.seconds > tuning.HALVING_RATIO * self._least_seconds(patch, members)
        if may_halve or len(self._split(members, patch.filter_radius, may_halve)) > 1:
            return None
        return single

    def cheapest_patches(self, members: Array, is_whole: bool = False) -> Option[FixedPatch]:
        """The best of one patch, direct sums, and the same choice for each of some parts."""
        only_method = self._key.only_method
        single = self._one_patch(members, self._box_of(members), is_whole)
        if self._is_good_enough(single, members) and (is_whole or only_method):
            return single

        options = [single]
        direct_seconds = float(self._direct_seconds[members].sum())
        if not only_method or single.seconds == math.inf:
            options.append(Option(direct_seconds, []))

        (patch,) = single.patches
        least_seconds = self._least_seconds(patch, members)
        searching = tuning.SEARCH_CALLS * self._speeds.call if is_whole else 0.0
        if only_method or direct_seconds > least_seconds + searching:
            may_halve = single.seconds > tuning.HALVING_RATIO * least_seconds
            parts = self._split(members, patch.filter_radius, may_halve)
            if len(parts) > 1:
                options.append(Option.joined([self.cheapest_patches(part) for part in parts]))
        # Whether to lay any lattice at all is for the planner, which knows more about direct sums.
        return cheapest(options, needs_patches=is_whole)

    def complete_patch(self, budget: float) -> FixedPatch | None:
        """One around every sample, with margins across which their kernels fall below atol."""
        if self._key.atol_depth is None:
            return None
        lower, upper = self._box_of_all_samples
        bank = self._bank(self._level)
        # The bound beyond a patch is its upper envelopes' sum on a face, and they are wide.
        negligible = math.exp(-self._key.atol_depth - tuning.COMPLETE_PATCH_DEPTH)
        above = max(
            np.count_nonzero(each.upper_envelope[bank.half :] > negligible)
            for each in bank.filters.values()
        )
        margin = (above + self._stencil / 2) * bank.cell_size
        anchor = Anchor.at(self.subsample[:1], self._kernel_sum)
        patch = self._patch(lower - margin, upper + margin, anchor, bank)
        return patch if self._is_affordable(patch, budget) else None

    def filtering_seconds(self, patch: FixedPatch) -> float:
        """What a patch costs apart from its samples and points."""
        speeds = self._speeds
        passes = patch.bank.passes
        copies = len(self._kernel_sum) / patch.batch
        one_pass = 2 * patch.bank.half * speeds.tap + speeds.element
        filtering = tuning.FILTER_OVERHEAD * passes * one_pass
        if_filled = filtering + tuning.PASSES_PER_NODE * speeds.element
        per_node = tuning.BALL_IN_CUBE[self._d - 1] * if_filled + copies * speeds.element
        calls = tuning.CALLS_PER_PATCH + tuning.CALLS_PER_FILTER * passes + copies
        return (1 + self._key.value_columns) * (calls * speeds.call + patch.nodes * per_node)

    def _box_of(self, members: Array) -> Box:
        coordinates = self.whitened.take(members, axis=1)
        return coordinates.min(axis=1), coordinates.max(axis=1)

    def _one_patch(self, members: Array, box: Box, is_whole: bool) -> Option[FixedPatch]:
        stencils = len(members) * self._seconds_per_member  # whatever the patches are
        anchor = Anchor.at(self.subsample[members[:1]], self._kernel_sum)
        patch = self._grown_patch(box, anchor, tuning.SPARE_EFFORT * stencils, is_whole)
        seconds = stencils + self.filtering_seconds(patch) if self._fits(patch) else math.inf
        return Option(seconds, [patch])

    def _is_good_enough(self, option: Option[FixedPatch], members: Array) -> bool:
        stencils = len(members) * self._seconds_per_member
        calls = tuning.GOOD_ENOUGH_CALLS * self._speeds.call
        return option.seconds <= tuning.GOOD_ENOUGH_RATIO * stencils + calls

    def _least_seconds(self, patch: FixedPatch, members: Array) -> float:
        """For the members, were they all at one place."""
        around_one_sample = replace(patch, upper=patch.lower + 2 * patch.filter_radius)
        return len(members) * self._seconds_per_member + self.filtering_seconds(around_one_sample)

    def _grown_patch(
        self, box: Box, anchor: Anchor, spare_seconds: float, is_whole: bool
    ) -> FixedPatch:
        """Around the box, made larger and then finer for as long as that is cheap."""
        budget = spare_seconds + tuning.SPARE_CALLS * self._speeds.call
        lowest, highest = self._box_of_all_samples

        def grown(growth: float) -> Box:
            lower, upper = box
            extra = (upper - lower) * (growth - 1) / 2
            return np.maximum(lower - extra, lowest), np.minimum(upper + extra, highest)

        def patch(corners: Box, level: int) -> FixedPatch:
            lower, upper = corners
            bank = self._bank(level)
            return self._patch(lower - bank.filter_radius, upper + bank.filter_radius, anchor, bank)

        growths = tuning.GROWTHS_OF_WHOLE if is_whole else tuning.GROWTHS
        for growth in reversed((1.0, *growths)):  # as the largest is usually cheap enough
            corners = grown(growth)
            best = patch(corners, self._level)
            if self._is_affordable(best, budget):
                break
        stride = tuning.SPARE_LEVEL_STRIDE
        finest = min(self._level + stride + tuning.SPARE_LEVELS // self._d, tuning.FINEST_LEVEL)
        levels = range(self._level + stride, finest + 1, stride)

        def is_too_fine(level: int) -> bool:
            return not self._is_affordable(patch(corners, level), budget)

        if not levels or is_too_fine(levels[0]):  # which spares making the finer ones' filters
            return best
        return patch(corners, levels[bisect.bisect_left(levels, True, lo=1, key=is_too_fine) - 1])

    def _split(self, members: Array, filter_radius: float, may_halve: bool) -> list[Array]:
        """At each gap that no filter bridges, along the axis with most; or else in the middle."""
        coordinates = self.whitened[:, members]
        orders = coordinates.argsort(axis=1)
        ordered = np.take_along_axis(coordinates, orders, axis=1)
        is_gap = np.diff(ordered, axis=1) > 2 * filter_radius
        if is_gap.any():
            axis = is_gap.sum(axis=1).argmax()
            return np.split(members[orders[axis]], np.flatnonzero(is_gap[axis]) + 1)
        sides = ordered[:, -1] - ordered[:, 0]
        axis = sides.argmax()
        if may_halve and sides[axis] > tuning.SHORTEST_HALVED_SIDE * filter_radius:
            middle = ordered[axis].searchsorted(ordered[axis, 0] + sides[axis] / 2)
            return np.split(members[orders[axis]], [middle])
        return [members]

    def _bank(self, level: int) -> FilterBank:
        depth = math.ceil(math.log(len(self._kernel_sum)))
        return filter_bank(self._key.outputs, level, self._key.rtol, depth, self._stencil)

    def _patch(self, lower: Array, upper: Array, anchor: Anchor, bank: FilterBank) -> FixedPatch:
        return FixedPatch(
            lower=lower,
            upper=upper,
            anchor=anchor,
            cell_size=bank.cell_size,
            filter_radius=bank.filter_radius,
            batch=self._batch,
            stencil=self._stencil,
            bank=bank,
        )

    def _is_affordable(self, patch: FixedPatch, budget: float) -> bool:
        return self._fits(patch) and self.filtering_seconds(patch) <= budget

    def _fits(self, patch: FixedPatch) -> bool:
        """Within float64's digits, and within the memory."""
        corners = patch.lower.tolist() + patch.upper.tolist()
        is_in_range = all(abs(coordinate) < FARTHEST_CORNER for coordinate in corners)
        if not is_in_range or patch.nodes > self._most_nodes:
            return False
        is_in_batches = patch.batch < len(self._kernel_sum)
        additions = patch.roundings_in_a_row(patch.batch) if is_in_batches else 0
        rounding = patch.rounding(self._kernel_sum, additions)
        return tuning.ROUNDING_HEADROOM * rounding < self._key.rtol

    @cached_property
    def _direct_seconds(self) -> Array:
        """For each member, what the points that it stands for would cost on pruned tiles."""
        boxes = np.floor(self.whitened / tuning.NEIGHBOURHOOD_SIDE)
        boxes = boxes.clip(-_LARGEST_BOX_INDEX, _LARGEST_BOX_INDEX).astype(np.int64)
        keys = (boxes * _HASH_MULTIPLIERS[: self._d]).sum(axis=0)
        _, box_of_member, counts = np.unique(keys, return_inverse=True, return_counts=True)
        box_mates = self._samples_per_member * (counts[box_of_member] - 1)
        always_visited = tuning.NEIGHBOURS_PER_ORTHANT * 2**self._d
        neighbours = tuning.NEIGHBOURS_PER_BOX_MATE * box_mates + always_visited
        summing = neighbours * tuning.PAIR_OPERATIONS * operation_seconds(self._speeds)
        return self._points_per_member * (summing + tuning.SORTS_PER_POINT * self._speeds.sort)

    @cached_property
    def _box_of_all_samples(self) -> Box:
        """Found without whitening them."""
        samples = self._kernel_sum.samples
        offsets = samples.extremes - samples.middle
        # What either end of each of the data's axes adds to each whitened axis.
        ends = self._kernel_sum.bandwidth.whitening * offsets[:, None, :]
        ends = np.nan_to_num(ends).clip(-FARTHEST, FARTHEST)
        return ends.min(axis=0).sum(axis=1), ends.max(axis=0).sum(axis=1)
