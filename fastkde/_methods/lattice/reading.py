"""Reads a field at points, and tests each one's certificate."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fastkde._backends.lattice_loops import Field, Reading
from fastkde._methods.lattice.patches import Patch
from fastkde._methods.lattice.spreading import in_frame, taken
from fastkde._methods.lattice.tiles import tile_order
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, namespace, slices

Result = TypeVar("Result")


def in_blocks(
    workspace: Workspace, count: int, read: Callable[[slice], Result], most: float = math.inf
) -> list[Result]:
    """Calls `read` on all cores, for each block of so many points."""
    backend = workspace.backend
    tasks = 1 if backend.workers == 1 else tuning.READING_TASKS_PER_THREAD * backend.workers
    for_balance = max(count / tasks, tuning.LEAST_POINTS_PER_BLOCK)
    interruptible = (
        backend.speeds.task / 2 / backend.speeds.stencil[workspace.kernel_sum.samples.d - 1]
    )
    size = math.ceil(min(for_balance, interruptible, most))
    return list(workspace.run(read, list(slices(count, size)), "lattice: points"))


def read_field(workspace: Workspace, field: Field, points: Coordinates, reading: Reading) -> Array:
    """Returns the indices of the points that fail the test."""
    rows, frame = in_frame(points, field.frame)
    return workspace.backend.gather(rows, field._replace(frame=frame), reading)


def in_whole_job(failed: Array, block: slice) -> Array:
    """From indices within a block."""
    return failed + block.start if block.start else failed


def reading_order(
    workspace: Workspace, patch: Patch, points: Coordinates, index: Array | None
) -> Array | None:
    """Of some points, or of all: one that keeps a large lattice's nodes in the cache.

    It is `index` itself if the order in which they come will do.
    """
    if workspace.xp is not np or not patch.outgrows_cpu_cache:
        return index
    points = taken(workspace, points, index)
    tested = workspace.kernel_sum.whitened(points.subsample(tuning.POINTS_TO_TEST_ORDER))
    is_scattered = (np.diff(tested[0]) < 0).any()  # unlike a grid's nodes
    if not is_scattered or len(points) < tuning.FEWEST_SORTED_ROWS:
        return index
    rows, frame = in_frame(points, patch.frame(workspace.kernel_sum))
    order = tile_order(workspace.backend, rows, frame, patch)
    return order if index is None else workspace.take(index, order)


def left_out_terms(kernel_sum: KernelSum[KernelSpec], job: PointsJob) -> Array | float:
    """Each point's term from the sample that it leaves out, with the points along the last axis."""
    if job.leave_out is None:
        return 0.0
    index = job.leave_out.clip(0, len(kernel_sum) - 1)
    offsets = kernel_sum.samples[index].paired_offsets_from(job.points)
    if kernel_sum.local_scales is not None:
        offsets = offsets / kernel_sum.local_scales[index]
    if not offsets.any():
        offsets = offsets[:, :1]  # each point is its own sample, so one term serves them all
    terms = kernel_sum.terms(offsets, job.derivatives).value().T
    weights = 1.0 if kernel_sum.weights is None else kernel_sum.weights[index]
    is_in_range = index == job.leave_out
    return terms * namespace(index).where(is_in_range, weights, 0.0)
