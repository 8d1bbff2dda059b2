"""The mass in boxes, from a tree. Only samples near a box's faces need a term each.

The axes count as independent. A Gaussian's correlations then add a term for each sample near an
edge.
"""

import functools
import math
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
from fastkde._methods.boxes.edges import edges_for
from fastkde._methods.boxes.terms import corners_on_host, face_error_for, kernel_cdf, tail_radius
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
    leaf = tuning.LEAF if kernel_sum.bandwidth.diagonal else tuning.CORRELATED_LEAF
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
    """A copy of a sum on the host, for jobs like this one."""

    def __init__(self, job: BoxesJob, context: Context, is_ordered: bool) -> None:
        settings = context.settings
        kernel_sum = context.kernel_sum
        self._workspace = Workspace(kernel_sum, NumbaBackend(settings.threads), settings.progress)
        tail = _tail(kernel_sum.kernel, face_error_for(job, kernel_sum.kernel))
        self._tree = _box_tree(self._workspace, tail, is_ordered)

    def mass(self, job: BoxesJob, context: Context) -> LogSum:
        boxes = _boxes(job)
        edges = _edges(job, context)
        order = np.argsort(
            boxes[:, 0, 1]
        )  # neighbours cut the same leaves, which stay in the cache
        masses = np.empty(len(boxes))

        def fill(chunk: slice) -> None:
            chosen = order[chunk]
            masses[chosen] = sum_boxes(self._tree, edges, boxes.take(chosen, axis=0))

        most_seconds_per_box = len(context.kernel_sum) * _most_pair_seconds(job, context)
        chunk_size = math.ceil(tuning.TASK_SECONDS / most_seconds_per_box)
        self._workspace.each(fill, list(slices(len(boxes), chunk_size)), "boxes")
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


def _sides(job: BoxesJob) -> int:
    """How many faces a box has on each axis."""
    return 1 if job.lower is None else 2


def _edges(job: BoxesJob, context: Context) -> Edges | None:
    bandwidth = context.kernel_sum.bandwidth
    if bandwidth.diagonal:
        return None
    key = (job.tolerance, _sides(job) * job.images_per_axis)
    return context.cache.get("box edges", key, lambda: edges_for(bandwidth.correlation, *key))


def _most_pair_seconds(job: BoxesJob, context: Context) -> float:
    """For a sample that is near every face of a box."""
    d = context.kernel_sum.samples.d
    return d * _sides(job) * tuning.FACE_SECONDS + _edge_seconds(job, context)


def _edge_seconds(job: BoxesJob, context: Context) -> float:
    """For a sample that is near every edge of a box."""
    edges = _edges(job, context)
    if edges is None:
        return 0.0
    sides = _sides(job)
    with_phi = int(np.diff(edges.starts)[edges.is_conditional].sum())
    return sides**2 * (len(edges.nodes) + sides * with_phi) * tuning.DECAY_SECONDS


def _is_worth_ordering(job: BoxesJob, context: Context) -> bool:
    unpruned = job.boxes_in_all * _most_pair_seconds(job, context)
    return unpruned * tuning.PRUNED_SHARE > tuning.ORDERING_SECONDS


def sample_seconds(job: BoxesJob, context: Context) -> float:
    """For one sample and all the boxes, on average."""
    if not _is_worth_ordering(job, context):
        return tuning.LEAF_SECONDS + job.boxes_in_all * _most_pair_seconds(job, context)
    per_box = tuning.TREE_PAIR_SECONDS + tuning.NEAR_AN_EDGE * _edge_seconds(job, context)
    return tuning.LEAF_SECONDS + tuning.ORDERING_SECONDS + job.boxes_in_all * per_box


def _seconds(job: BoxesJob, context: Context) -> float:
    return tuning.TREE_SECONDS + len(context.kernel_sum) * sample_seconds(job, context)


def _plan(job: BoxesJob, context: Context) -> Plan[BoxesJob] | None:
    if cpu.fault():  # the tree is on the host, even for a job on a GPU
        return None

    def run(job: BoxesJob) -> Result:
        is_ordered = _is_worth_ordering(job, context)
        tree = context.cache.get(
            ("box tree", is_ordered),
            face_error_for(job, context.kernel_sum.kernel),
            lambda: _PrunedBoxes(job, context, is_ordered),
        )
        return Result(tree.mass(job, context).to_device(job.xp))

    return Plan(run=run, seconds=_seconds(job, context), family="pruned tiles")


METHOD: Method[BoxesJob] = Method(
    name="box tree",
    supports=pairs.SUPPORTS,
    least_seconds=_seconds,
    plan=_plan,
)
