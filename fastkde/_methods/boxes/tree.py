"""The mass in boxes, from a tree. Only samples near a box's faces need a term each.

The axes count as independent. A Gaussian's correlations then add a term for each sample near an
edge.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from fastkde._backends import cpu
from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.cpu.box_loops import BoxTree, Edges, sum_boxes
from fastkde._backends.cpu.nodes import heap
from fastkde._margins import boxes as margins
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.boxes import pairs
from fastkde._methods.boxes.edges import edges_of
from fastkde._methods.boxes.terms import corners_on_host, face_error_for, kernel_cdf, tail_radius
from fastkde._methods.boxes.tree_costs import TreeCosts, leaf_size
from fastkde._methods.ordering import spatial_order
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import BoxesJob
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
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


def _box_tree(workspace: Workspace, tail: _Tail, is_ordered: bool) -> BoxTree:
    """Unless the samples are ordered, a box cuts nearly every leaf."""
    kernel_sum = workspace.kernel_sum
    leaf = leaf_size(kernel_sum)
    order = np.arange(len(kernel_sum))
    if is_ordered:
        order = spatial_order(workspace, workspace.whitened(kernel_sum.samples), leaf)
    leaves = _leaves(workspace, order, leaf)
    return BoxTree(
        nodes=_nodes(leaves, kernel_sum.samples.d),
        leaves=leaves,
        inverse_widths=1 / kernel_sum.bandwidth.widths,
        radius=tail.radius,
        tail=tail.series,
        rooted=kernel_sum.kernel.profile.rooted,
    )


def _leaves(workspace: Workspace, order: Array, leaf: int) -> Array:
    """`BoxTree.leaves`. The last is filled up with copies of a sample that have no mass."""
    kernel_sum = workspace.kernel_sum
    samples = kernel_sum.samples
    d = samples.d
    spare = -len(order) % leaf
    members = np.append(order, order[-1].repeat(spare)).reshape(-1, leaf)
    rows = d + 2 if samples.residual is None else 2 * d + 2
    leaves = np.empty((len(members), rows, leaf))
    masses = kernel_sum.masses
    local_scales = kernel_sum.local_scales

    def fill(block: slice) -> None:
        index = members[block]
        leaves[block, :d] = samples.table.take(index, axis=0).mT
        leaves[block, d] = 1.0 if local_scales is None else 1 / local_scales.take(index)
        leaves[block, d + 1] = masses.take(index)
        if samples.residual is not None:
            leaves[block, d + 2 :] = samples.residual.take(index, axis=0).mT

    workspace.each(fill, workspace.blocks(len(members), leaf))
    leaves[-1, d + 1, leaf - spare :] = 0
    return leaves


def _nodes(leaves: Array, d: int) -> Array:
    """`BoxTree.nodes`."""
    lower = leaves[:, :d].min(axis=2)
    upper = leaves[:, :d].max(axis=2)
    residuals = leaves[:, d + 2 :]
    if residuals.size:
        lower = np.nextafter(lower + residuals.min(axis=2), -np.inf)
        upper = np.nextafter(upper + residuals.max(axis=2), np.inf)
    columns = [
        heap(lower.T, np.minimum, np.inf),
        heap(upper.T, np.maximum, -np.inf),
        heap(1 / leaves[:, d].min(axis=1), np.maximum, 0.0),
        heap(leaves[:, d + 1].sum(axis=1), np.add, 0.0),
    ]
    return np.vstack(columns).T.copy()


class _PrunedBoxes:
    """A copy of a sum on the host. Each face of a box may misplace `face_error` of its mass."""

    def __init__(self, context: Context, face_error: float, is_ordered: bool) -> None:
        settings = context.settings
        kernel_sum = context.kernel_sum
        self._workspace = Workspace(kernel_sum, NumbaBackend(settings.threads), settings.progress)
        self._tree = _box_tree(self._workspace, _tail(kernel_sum.kernel, face_error), is_ordered)

    def mass(self, boxes: Array, edges: Edges | None, boxes_per_task: int) -> LogSum:
        # Neighbours cut the same leaves, which stay in the cache.
        order = np.argsort(boxes[:, 0, 1])
        masses = np.empty(len(boxes))

        def fill(chunk: slice) -> None:
            chosen = order[chunk]
            masses[chosen] = sum_boxes(self._tree, edges, boxes.take(chosen, axis=0))

        self._workspace.each(fill, list(slices(len(boxes), boxes_per_task)), "boxes")
        return LogSum.plain(masses, self._workspace.kernel_sum.log_mass_unit)


def _boxes(job: BoxesJob) -> Array:
    """As `sum_boxes` takes them."""
    corners = corners_on_host(job)
    ends = [corner.value for corner in corners]
    residuals = [
        np.zeros_like(corner.value) if corner.residual is None else corner.residual
        for corner in corners
    ]
    return np.stack(ends + residuals, axis=-1)


def _least_seconds(job: BoxesJob, context: Context) -> float:
    return tuning.TREE_SECONDS + len(context.kernel_sum) * tuning.LEAF_SECONDS


def _plan(job: BoxesJob, context: Context) -> Plan[BoxesJob] | None:
    if cpu.fault():  # the tree is on the host, even for a job on a GPU
        return None
    costs = TreeCosts.of(job, context)
    kernel_sum = context.kernel_sum

    def run(job: BoxesJob) -> Result:
        face_error = face_error_for(job, kernel_sum.kernel)
        tree = context.cache.get(
            ("box tree", costs.is_ordered),
            face_error,
            lambda: _PrunedBoxes(context, face_error, costs.is_ordered),
        )
        masses = tree.mass(_boxes(job), edges_of(job, context), costs.boxes_per_task)
        return Result(masses.to_device(job.xp))

    return Plan(run=run, seconds=costs.seconds(job.boxes_in_all), family="pruned tiles")


METHOD: Method[BoxesJob] = Method(
    name="box tree",
    supports=pairs.SUPPORTS,
    least_seconds=_least_seconds,
    plan=_plan,
)
