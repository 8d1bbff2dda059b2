"""Runs the moments and the sums of many small groups at once, with no planning."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastkde._backends import batch_loops, cpu
from fastkde._backends.batch_loops import (
    BatchLoops,
    GroupKernels,
    GroupResults,
    GroupRows,
    GroupTargets,
)
from fastkde._backends.cpu.device import Cpu
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._backends.protocol import Result, Task
from fastkde._engine import devices
from fastkde._engine.pinning import pinned_method
from fastkde._margins import direct
from fastkde._margins.jobs import EXACT_RTOL
from fastkde._methods.direct.operands import length_unit
from fastkde._methods.trace import Step, current_trace
from fastkde._model.coordinates import Coordinates
from fastkde._model.grouped import GroupedJob, GroupedSum, stretches
from fastkde._model.kernels import FunctionKernel, KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.settings import Settings
from fastkde._tuning import batches as tuning
from fastkde._tuning import planning
from fastkde._util import cuda
from fastkde._util.arrays import Array, to_device
from fastkde._util.progress import with_bar

NAME = "batch"


def across_cores(
    work: Callable[[Task], Result], tasks: Sequence[Task], settings: Settings
) -> Iterator[Result]:
    """Each task's result, in order. The reference keeps to the calling thread."""
    return Cpu(1 if settings.backend == "numpy" else settings.threads).map(work, tasks)


def pair_operations(d: int, diagonal: bool) -> int:
    per_axis = planning.SHORTCUT_AXIS_OPERATIONS + (0 if diagonal else d)
    return planning.SHORTCUT_PAIR_OPERATIONS + d * per_axis


class GroupMoments(NamedTuple):
    """As `OffsetSums`, with a last axis for the groups."""

    origin: Array
    offsets: Array
    products: Array  # (d, d, B), or only their (d, B) diagonals


@dataclass(frozen=True)
class BatchEngine:
    loops: BatchLoops
    progress: bool = False

    @classmethod
    def of(
        cls,
        settings: Settings,
        kernel: KernelSpec | FunctionKernel,
        *,
        is_on_gpu: bool,
        groups: int,
        operations: float,
    ) -> Self | None:
        """For a job of this size. None if the groups should be taken one at a time."""
        asked = settings.backend
        pin = pinned_method.get()
        if asked == "numpy" or isinstance(kernel, FunctionKernel) or pin not in (None, NAME):
            return None
        if (asked == "cupy" or (asked == "auto" and is_on_gpu)) and not cuda.fault():
            from fastkde._backends.gpu.batch_loops import GpuBatchLoops

            return cls(GpuBatchLoops(cuda.cupy().cuda.Device().id), settings.progress)

        is_short = operations * tuning.NUMPY_OPERATION_SECONDS < devices.allowance.left(kernel)
        if asked == "auto" and pin is None and is_short and groups <= tuning.MOST_GROUPS_ON_NUMPY:
            return None
        if cpu.fault():
            return None
        from fastkde._backends.cpu.batch_loops import CpuBatchLoops

        devices.allowance.end(kernel)
        return cls(CpuBatchLoops(settings.threads), settings.progress)

    def run(self, work: Callable[[slice], Result], tasks: list[slice], label: str) -> list[Result]:
        results = self.loops.map(work, tasks)
        return list(with_bar(results, len(tasks), label) if self.progress else results)

    def moments(
        self,
        samples: Coordinates,
        weights: Array | None,
        edges: Array,
        *,
        is_wanted: Array,
        origins: Array,
        diagonal: bool,
    ) -> GroupMoments:
        """About one row of each group. The sums of a group that is not wanted are 0."""
        d = samples.d
        rows = self._rows(samples, weights, edges, is_wanted, samples.residual is not None)
        products = (rows.stops - rows.starts) * float(d if diagonal else d * d)
        tasks = self._tasks(products * tuning.MOMENT_PRODUCT_OPERATIONS)

        def run(chosen: slice) -> Array:
            records = self.loops.group_moments(rows, origins, d, diagonal, chosen)
            return np.moveaxis(records, 0, -1)

        records = np.ascontiguousarray(np.concatenate(self.run(run, tasks, "moments"), axis=-1))
        sums = records[batch_loops.FIRST_PRODUCTS_ROW :]
        is_lower = np.tri(len(sums), dtype=bool)[:, :, None]
        return GroupMoments(
            origin=records[batch_loops.ORIGIN_ROW],
            offsets=records[batch_loops.OFFSETS_ROW],
            products=sums[0] if diagonal else np.where(is_lower, sums, sums.swapaxes(0, 1)),
        )

    def sums(self, grouped: GroupedSum, job: GroupedJob, leave_out: Array | None = None) -> LogSum:
        """In the loops' memory. `leave_out` names a row for each point, as images need."""
        xp = self.loops.xp
        loop = _loop_for(grouped, job)
        weights = grouped.weights
        if weights is not None and not grouped.kernel.profile.compact:
            weights = np.log2(weights)
        rows = self._rows(
            grouped.samples, weights, grouped.edges, grouped.is_wanted, loop.has_residual
        )
        if job.leaves_out and leave_out is None:
            leave_out = xp.arange(len(job))
        points = self._columns(job.points, loop.has_residual).astype(np.float64, copy=False)
        targets = GroupTargets(points, job.edges, job.are_shared, leave_out)
        kernels = _kernels(grouped, loop)
        out = GroupResults(xp.empty(len(job)), xp.empty(len(job)))

        def run(chosen: slice) -> None:
            self.loops.sum_groups(loop, rows, kernels, targets, chosen, out)

        pairs = (rows.stops - rows.starts + 1.0) * np.diff(job.edges)
        tasks = self._tasks(pairs * pair_operations(loop.d, diagonal=not loop.full_matrix))
        self.run(run, tasks, "all pairs")
        return LogSum(out.scales, out.totals)

    def note(self, is_served: Array) -> None:
        """Records in any trace which groups were summed together."""
        trace = current_trace.get()
        if trace is not None:
            step = Step(
                method=NAME,
                family="all pairs",
                backend=self.loops.name,
                dtype=np.dtype(np.float64),
                estimates={},
                given=np.flatnonzero(is_served),
            )
            trace.append(step)

    def _tasks(self, operations: Array) -> list[slice]:
        return stretches(operations, self.loops.sizes.task_operations)

    def _rows(
        self,
        samples: Coordinates,
        weights: Array | None,
        edges: Array,
        is_wanted: Array,
        has_residual: bool,
    ) -> GroupRows:
        return GroupRows(
            coordinates=self._columns(samples, has_residual),
            weights=to_device(weights, self.loops.xp),
            starts=edges[:-1],
            stops=np.where(is_wanted, edges[1:], edges[:-1]),
        )

    def _columns(self, coordinates: Coordinates, has_residual: bool) -> Array:
        """The values and then any residuals, in the loops' memory."""
        xp = self.loops.xp
        table = to_device(coordinates.table, xp)
        if not has_residual:
            return table
        residual = to_device(coordinates.residual, xp)
        joined: Array = xp.hstack([table, xp.zeros(table.shape) if residual is None else residual])
        return joined


def _loop_for(grouped: GroupedSum, job: GroupedJob) -> PairLoopSpec:
    is_loose = direct.EXPONENTIAL_SHARE * (job.rtol or EXACT_RTOL) >= direct.LOOSE_EXP_ERROR
    return PairLoopSpec(
        kernel=grouped.kernel,
        d=grouped.samples.d,
        distance="subtract_first",
        dtype=np.dtype(np.float64),
        exp_error=direct.LOOSE_EXP_ERROR if is_loose else direct.TIGHTEST_EXP_ERROR,
        full_matrix=grouped.whitening.shape[-1] > 1,
        has_residual=grouped.samples.residual is not None or job.points.residual is not None,
    )


def _kernels(grouped: GroupedSum, loop: PairLoopSpec) -> GroupKernels:
    profile = grouped.kernel.profile
    unit = length_unit(profile)
    unit_of_v = unit**2 if profile.squared else unit
    polynomials = loop.polynomials
    return GroupKernels(
        matrices=grouped.whitening * unit,
        polynomials=polynomials / unit_of_v ** np.arange(polynomials.shape[1]),
        log_factors=grouped.log_factors,
    )
