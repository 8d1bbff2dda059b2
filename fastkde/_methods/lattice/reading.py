"""Reads a field at points, and tests each one's certificate."""

import math
from collections.abc import Callable

from fastkde._backends.lattice_loops import Field
from fastkde._methods.lattice.certificate import Tolerance
from fastkde._methods.lattice.spreading import in_frame
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, namespace, slices


def in_blocks(workspace: Workspace, job: PointsJob, read: Callable[[slice], None]) -> None:
    """Calls `read` on all cores, for each block of the job's points."""
    backend = workspace.backend
    two_for_each_worker = max(len(job) / 2 / backend.workers, tuning.LEAST_POINTS_PER_BLOCK)
    interruptible = backend.speeds.task / 2 / backend.speeds.stencil[job.points.d - 1]
    size = math.ceil(min(two_for_each_worker, interruptible))
    workspace.each(read, list(slices(len(job), size)), "lattice: points")


def add_field(
    workspace: Workspace,
    field: Field,
    points: Coordinates,
    tolerance: Tolerance,
    *,
    values: Array,
    certified: Array,
) -> None:
    """Adds to `values`, and sets `certified`.

    If each point has an `atol` of its own, that loses the bound, so fields can be added in turn.
    """
    rows, frame = in_frame(points, field.frame)
    placed = field._replace(frame=frame)
    workspace.backend.gather(rows, placed, tolerance.rtol, tolerance.atol, values, certified)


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
