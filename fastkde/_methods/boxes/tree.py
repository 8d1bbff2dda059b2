"""The mass in boxes, from a tree. Only samples near a box's faces need a term each.

The axes count as independent. A Gaussian's correlations then add a term for each sample near an
edge or a corner.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from fastkde._backends import cpu
from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.cpu.records import BOX_LEAF, BoxTree
from fastkde._margins import boxes as margins
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.boxes import pairs
from fastkde._methods.boxes.correlations import Correlations
from fastkde._methods.boxes.terms import corners_on_host, face_error_for, kernel_cdf, tail_radius
from fastkde._methods.features import COMPILED
from fastkde._methods.tree import Tree
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import BoxesJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.settings import Settings
from fastkde._tuning import boxes as tuning
from fastkde._util.arrays import Array, slices


class _Tail(NamedTuple):
    radius: float  # in bandwidths, where it is cut off
    series: Array  # `BoxTree.tail`


@functools.lru_cache(maxsize=64)
def _tail(kernel: KernelSpec, face_error: float) -> _Tail:
    """The mass beyond a face, as the shortest Chebyshev series that is within the error."""
    radius = tail_radius(kernel, face_error * margins.TREE_TAIL_SHARE)
    cdf = kernel_cdf(kernel.profile)

    def mass_beyond(t: Array) -> Array:
        fraction = (t + 1) / 2
        if kernel.profile.rooted:  # it is smooth in sqrt(1 - r), but not in r
            return cdf(fraction**2 - 1)
        return cdf(-radius * fraction)

    series: Array = Chebyshev.interpolate(mass_beyond, margins.TREE_SERIES_DEGREE).coef
    sizes = np.abs(series)
    sizes[sizes <= margins.COEFFICIENT_ROUNDING] = 0
    errors_of_dropping = np.cumsum(sizes[::-1])
    needed = np.count_nonzero(errors_of_dropping > face_error * (1 - margins.TREE_TAIL_SHARE))
    return _Tail(radius, series[: max(needed, 2)])  # Clenshaw's recurrence starts from two


def _box_tree(workspace: Workspace, local_scales: Array, tail: _Tail) -> BoxTree:
    kernel_sum = workspace.kernel_sum
    n = len(kernel_sum)
    tree = Tree.build(workspace, BOX_LEAF)
    columns = kernel_sum.samples[tree.order].value.T
    masses = kernel_sum.masses[tree.order]
    local_scales = local_scales[tree.order]
    nodes = np.vstack(
        [
            tree.minima(columns, np.inf),
            tree.maxima(columns, -np.inf),
            tree.maxima(local_scales, 0.0),
            tree.totals(masses),
        ]
    )
    # The last leaf is filled up with copies of a sample that have no mass.
    entries = np.vstack([columns, 1 / local_scales, masses])
    entries = np.pad(entries, [(0, 0), (0, -n % BOX_LEAF)], mode="edge")
    entries[-1, n:] = 0
    leaves = entries.reshape(len(entries), -1, BOX_LEAF).swapaxes(0, 1)
    return BoxTree(
        nodes=nodes.T.copy(),
        leaves=leaves.copy(),
        radii=tail.radius * kernel_sum.bandwidth.widths,
        tail=tail.series,
        rooted=kernel_sum.kernel.profile.rooted,
    )


class _PrunedBoxes:
    """A copy of a sum on the host. Each face of a box may misplace `face_error` of its mass."""

    def __init__(
        self, kernel_sum: KernelSum[KernelSpec], settings: Settings, face_error: float
    ) -> None:
        self._backend = NumbaBackend(settings.threads)
        self._workspace = Workspace(kernel_sum, self._backend, settings.progress)
        local_scales = self._workspace.kernel_sum.local_scales
        if local_scales is None:
            local_scales = np.ones(len(kernel_sum))
        self._tree = _box_tree(self._workspace, local_scales, _tail(kernel_sum.kernel, face_error))
        self._correlations = None
        if not kernel_sum.bandwidth.diagonal:
            self._correlations = Correlations(self._workspace, local_scales, face_error)

    def mass(self, lower: Array, upper: Array) -> LogSum:
        """In boxes with (d, m) corners."""
        masses = self._independent_mass(lower, upper)
        if self._correlations is not None:
            self._correlations.add_to(masses, lower, upper)
        return LogSum.plain(masses, self._workspace.kernel_sum.log_mass_unit)

    def _independent_mass(self, lower: Array, upper: Array) -> Array:
        boxes = np.stack([lower.T, upper.T], axis=-1)
        order = np.argsort(upper[0])  # neighbours cut the same leaves, which stay in the cache
        masses = np.empty(len(boxes))

        def fill(chunk: slice) -> None:
            chosen = order[chunk]
            masses[chosen] = self._backend.sum_boxes(self._tree, boxes.take(chosen, axis=0))

        most_seconds_per_box = tuning.LEAF_ENTRY_SECONDS * self._tree.leaves.size
        chunk_size = math.ceil(self._backend.speeds.task / most_seconds_per_box)
        self._workspace.each(fill, list(slices(len(boxes), chunk_size)), "boxes")
        return masses


def pair_seconds(kernel_sum: KernelSum[KernelSpec]) -> float:
    """For one sample and one box, on average."""
    if kernel_sum.bandwidth.diagonal:
        return tuning.TREE_PAIR_SECONDS
    return tuning.TREE_CORNER_SECONDS * 2.0**kernel_sum.samples.d


def _seconds(job: BoxesJob, context: Context) -> float:
    kernel_sum = context.kernel_sum
    return tuning.TREE_SECONDS + len(kernel_sum) * job.boxes_in_all * pair_seconds(kernel_sum)


def _plan(job: BoxesJob, context: Context) -> Plan[BoxesJob] | None:
    if cpu.fault():  # the tree is on the host, even for a job on a GPU
        return None
    kernel_sum = context.kernel_sum

    def run(job: BoxesJob) -> Result:
        face_error = face_error_for(job, kernel_sum.kernel)
        tree = context.cache.get(
            "box tree", face_error, lambda: _PrunedBoxes(kernel_sum, context.settings, face_error)
        )
        lower, upper = corners_on_host(job)
        return Result(tree.mass(lower, upper).to_device(job.xp))

    return Plan(run=run, seconds=_seconds(job, context), family="pruned tiles")


METHOD: Method[BoxesJob] = Method(
    name="box tree",
    supports=pairs.SUPPORTS | COMPILED,
    least_seconds=_seconds,
    plan=_plan,
)
