"""Where the adaptive lattice lies: a patch for each group of samples of similar widths."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastkde._backends.protocol import Backend
from fastkde._margins.lattice import ADDITIONS_SHARE, POSITIONS_SHARE, UNIT_ROUNDOFF
from fastkde._methods.cache import Cache
from fastkde._methods.lattice.filters import cell_size_at
from fastkde._methods.lattice.layouts import Layout, LayoutKey, Option, cheapest, operation_seconds
from fastkde._methods.lattice.patches import Anchor, GroupPatch, most_nodes, whitening_error
from fastkde._methods.lattice.sharing import joined, long_blocks, mapped
from fastkde._methods.lattice.width_interpolation import width_interpolation
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, namespace, to_host

_LOGARITHM_ROUNDING = 1e-12  # so that a range of exactly an octave is not rounded up


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedLayout(Layout[GroupPatch]):
    ungrouped: Array  # the indices of the samples that are cheaper to sum directly


def lay_out_groups(
    kernel_sum: KernelSum[KernelSpec], key: LayoutKey, backend: Backend
) -> GroupedLayout | None:
    """For a plain Gaussian's values. None if no group is worth a patch."""
    scales = kernel_sum.local_scales
    assert scales is not None
    search = _GroupSearch(kernel_sum, scales, key, backend)
    best = Option.joined([search.cheapest_patches(group) for group in search.by_width()])
    if not best.patches:
        return None

    building_seconds = sum(
        search.spreading_seconds(patch) + search.filtering_seconds(patch) for patch in best.patches
    )
    return GroupedLayout(
        key=key,
        patches=best.patches,
        building_seconds=building_seconds,
        seconds_per_point=(best.seconds - building_seconds) / key.m,
        fields=Cache(backend.xp),
        ungrouped=joined(best.summed_directly) if best.summed_directly else np.arange(0),
    )


class _Group(NamedTuple):
    members: Array
    least: Array  # of each whitened coordinate, and last of the scale; on the host
    greatest: Array
    first_sample: Array  # as it was given

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(
            members=joined([part.members for part in parts]),
            least=np.min([part.least for part in parts], axis=0),
            greatest=np.max([part.greatest for part in parts], axis=0),
            first_sample=parts[0].first_sample,
        )

    @property
    def lower(self) -> Array:
        return self.least[:-1]

    @property
    def upper(self) -> Array:
        return self.greatest[:-1]

    @property
    def least_scale(self) -> float:
        return float(self.least[-1])

    @property
    def greatest_scale(self) -> float:
        return float(self.greatest[-1])


def _by_label(labels: Array, indices: Array, columns: Array, given: Array) -> dict[int, _Group]:
    """Of some samples, from one copy of their extremes to the host. Labels are small integers."""
    xp = namespace(labels)
    order = xp.argsort(labels, kind="stable")
    edges = [0, *itertools.accumulate(xp.bincount(labels).tolist())]
    runs = enumerate(itertools.pairwise(edges))
    rows_by_label = {label: slice(start, stop) for label, (start, stop) in runs if start < stop}
    pieces = []
    for rows in rows_by_label.values():
        own = columns.take(order[rows], axis=1)
        pieces += [own.min(axis=1), own.max(axis=1)]
    starts = xp.asarray([rows.start for rows in rows_by_label.values()])
    pieces.append(given.take(order.take(starts), axis=0).ravel())
    record = to_host(xp.concatenate(pieces))
    extremes = record[: -len(pieces[-1])].reshape(len(starts), 2, len(columns))
    first_samples = record[extremes.size :].reshape(len(starts), -1)
    members = indices.take(order)
    groups = {}
    for number, (label, rows) in enumerate(rows_by_label.items()):
        least, greatest = extremes[number]
        groups[label] = _Group(members[rows], least, greatest, first_samples[number])
    return groups


class _GroupSearch:
    """Works on all the samples, as a group's patch must hold every one of its kernels."""

    def __init__(
        self, kernel_sum: KernelSum[KernelSpec], scales: Array, key: LayoutKey, backend: Backend
    ) -> None:
        self._kernel_sum = kernel_sum
        self._scales = scales
        self._key = key
        self._backend = backend
        self._speeds = backend.speeds
        self._d = kernel_sum.samples.d
        self._most_nodes = most_nodes(len(kernel_sum), backend)
        # A lone wide kernel is as much lighter than a narrow one as its volume is greater.
        log_volume_ratio = self._d * math.log(kernel_sum.greatest_scale / kernel_sum.least_scale)
        depth = math.log(len(kernel_sum)) + min(log_volume_ratio, tuning.MOST_VOLUME_DEPTH)
        self._depth = tuning.DEPTH_STEP * math.ceil(depth / tuning.DEPTH_STEP)

    def by_width(self) -> list[_Group]:
        least_scale = self._kernel_sum.least_scale
        octaves = tuning.GROUP_OCTAVES[self._d - 1]
        xp = self._kernel_sum.xp
        return self._groups(None, lambda columns: xp.log2(columns[-1] / least_scale) / octaves)

    def _groups(self, members: Array | None, label_of: Callable[[Array], Array]) -> list[_Group]:
        """Of some samples, or of all: one for each whole part of the labels, in their order.

        `label_of` is given their whitened coordinates, and last their scales, as rows.
        """
        kernel_sum = self._kernel_sum
        xp = kernel_sum.xp

        def in_block(block: slice) -> dict[int, _Group]:
            chosen = block if members is None else members[block]
            samples = kernel_sum.samples[chosen]
            columns = xp.concatenate([kernel_sum.whitened(samples), self._scales[chosen][None]])
            indices = xp.arange(block.start, block.stop) if members is None else members[block]
            return _by_label(label_of(columns).astype(np.int16), indices, columns, samples.value)

        count = len(kernel_sum) if members is None else len(members)
        found = mapped(self._backend, in_block, long_blocks(self._backend, count, self._d))
        labels = sorted(set().union(*found))
        parts = [[groups[label] for groups in found if label in groups] for label in labels]
        return mapped(self._backend, _Group.joined, parts)

    def cheapest_patches(
        self, group: _Group, splits_left: int = tuning.MOST_GROUP_SPLITS
    ) -> Option[GroupPatch]:
        """The best of direct sums, one patch, and the same choice for each half of the members."""
        direct: Option[GroupPatch] = Option(self._direct_seconds(group), [], (group.members,))
        options = [direct]

        reading = self._key.columns * self._key.m * self._speeds.stencil[self._d - 1]
        overhead = reading + tuning.CALLS_PER_GROUP * self._speeds.call  # of any patch
        may_pay = self._key.only_method or direct.seconds > overhead
        patch = self._patch(group) if may_pay else None
        if patch is not None:
            apart_from_nodes = overhead + self.spreading_seconds(patch)
            filtering = self.filtering_seconds(patch)
            options.append(Option(apart_from_nodes + filtering, [patch]))
            if filtering < tuning.GROUP_SPLIT_RATIO * apart_from_nodes:
                splits_left = 0

        sides = group.upper - group.lower
        axis = int(sides.argmax())
        is_long = sides[axis] > tuning.SHORTEST_SPLIT_SIDE * group.greatest_scale
        is_costly = min(each.seconds for each in options) > tuning.GROUP_SPLIT_RATIO * overhead
        if splits_left and is_long and is_costly:
            middle = (group.lower[axis] + group.upper[axis]) / 2
            halves = self._groups(group.members, lambda columns: columns[axis] >= middle)
            parts = [self.cheapest_patches(half, splits_left - 1) for half in halves]
            options.append(Option.joined(parts))
        return cheapest(options, needs_patches=self._key.only_method)

    def spreading_seconds(self, patch: GroupPatch) -> float:
        speeds = self._speeds
        per_sample = speeds.stencil[self._d - 1] + tuning.PASSES_PER_SHARE * speeds.element
        per_lattice = len(patch.members) * per_sample + tuning.CALLS_PER_WIDTH * speeds.call
        return self._key.columns * _lattices(patch) * per_lattice

    def filtering_seconds(self, patch: GroupPatch) -> float:
        speeds = self._speeds
        besides_filters = tuning.PASSES_PER_NODE * speeds.element
        if_filled = sum(
            self._d * (len(taps) * speeds.tap + speeds.element) + besides_filters
            for taps in patch.interpolation.taps
        )
        copies = len(patch.members) // patch.batch
        adding_copies = _lattices(patch) * copies * speeds.element
        per_node = tuning.BALL_IN_CUBE[self._d - 1] * if_filled + adding_copies
        return self._key.columns * patch.nodes * per_node

    def _direct_seconds(self, group: _Group) -> float:
        diameter = tuning.KERNEL_DIAMETER * group.greatest_scale
        share_visited = float(np.prod(np.minimum(diameter / (group.upper - group.lower), 1.0)))
        pairs = len(group.members) * self._key.m * share_visited
        return pairs * tuning.ADAPTIVE_PAIR_OPERATIONS * operation_seconds(self._speeds)

    def _patch(self, group: _Group) -> GroupPatch | None:
        """None if the tolerance, float64's digits or the memory do not allow one."""
        steps = tuning.OCTAVE_STEPS * math.log2(group.greatest_scale / group.least_scale)
        octaves = max(math.ceil(steps - _LOGARITHM_ROUNDING), 1) / tuning.OCTAVE_STEPS
        interpolation = width_interpolation(self._d, octaves, self._key.rtol, self._depth)
        if interpolation is None:
            return None
        levels_coarser = tuning.LEVELS_PER_OCTAVE * math.log2(group.least_scale)
        filter_radius = interpolation.filter_radius * group.least_scale
        patch = GroupPatch(
            lower=group.lower - filter_radius,
            upper=group.upper + filter_radius,
            anchor=Anchor.at(Coordinates(group.first_sample[None]), self._kernel_sum),
            cell_size=cell_size_at(interpolation.narrowest.level - levels_coarser),
            filter_radius=filter_radius,
            batch=int(ADDITIONS_SHARE * interpolation.rounding / UNIT_ROUNDOFF),
            members=group.members,
            least_scale=group.least_scale,
            interpolation=interpolation,
        )
        rounding = patch.rounding(self._kernel_sum, additions=0, width=group.least_scale)
        corner_error = whitening_error(self._kernel_sum) * np.abs([group.lower, group.upper]).sum()
        fits = (
            rounding < POSITIONS_SHARE * interpolation.rounding
            and corner_error < patch.cell_size
            and patch.nodes <= self._most_nodes
        )
        return patch if fits else None


def _lattices(patch: GroupPatch) -> int:
    """One for each fixed width, and one for the bound."""
    return len(patch.interpolation.taps) + 1
