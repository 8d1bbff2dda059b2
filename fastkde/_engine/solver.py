"""Carries out the planner's choices on one backend, in parts if the data do not fit there."""

import math
from dataclasses import replace

from fastkde._backends.protocol import Backend
from fastkde._engine.planner import LATTICE_ATTEMPTS, Plan, Planner
from fastkde._methods.direct import precision
from fastkde._methods.direct.sums import direct_sum
from fastkde._methods.lattice.adaptive import DIRECT_SHARE, banded_sum
from fastkde._methods.lattice.bands import Banding
from fastkde._methods.lattice.exponential import GaussianScaleMixture, layered_sum
from fastkde._methods.lattice.fixed import lattice_sum
from fastkde._methods.lattice.patches import Layout
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array, namespace, slices
from fastkde._util.caching import cached_property


class Runner:
    def __init__(self, kernel_sum: KernelSum[KernelSpec], backend: Backend, progress: bool) -> None:
        self.backend = backend
        self._kernel_sum, self._progress = kernel_sum, progress
        self._planner = Planner(kernel_sum, backend)

    def plans(self, job: PointsJob) -> list[Plan]:
        """See `Planner.plans`. For a job in parts, those of its first part."""
        chunks, parts = self._cuts(len(job))
        return self._part(parts[0])[0]._planner.plans(job[chunks[0]])

    def run(self, job: PointsJob) -> LogSum:
        """The sums, in the memory that the points are in."""
        home, (chunks, parts) = namespace(job.points.value), self._cuts(len(job))
        if len(chunks) == len(parts) == 1:
            return self._run_whole(job.to_device(self.backend.xp)).to_device(home)
        sums = job.zero_sums()
        for part in parts:
            runner, top = self._part(part)
            excluded = None if job.leave_out is None else job.leave_out - part.start
            share = replace(job, log_atol=job.log_atol - top - math.log(len(parts)), leave_out=excluded)
            for chunk in chunks:
                sums[chunk] += runner._run_whole(share[chunk].to_device(self.backend.xp)).to_device(home).times_exp(top)
        return sums

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace(self._kernel_sum, self.backend, self._progress)

    @cached_property
    def _rows_that_fit(self) -> float:
        """Samples and points get a third of the memory each, and the lattice the rest."""
        return max(self.backend.free_bytes() / 3 / (8 * (8 * self._kernel_sum.samples.d + 12)), 1.0)

    def _cuts(self, m: int) -> tuple[list[slice], list[slice]]:
        chunks, parts = (
            list(slices(count, int(min(self._rows_that_fit, count)))) for count in (m, len(self._kernel_sum))
        )
        return chunks, parts

    def _part(self, part: slice) -> tuple["Runner", float]:
        """A runner for some of the samples, and the logarithm of the unit of its weights."""
        if part.stop - part.start == len(self._kernel_sum):
            return self, 0.0
        kernel_sum, top = self._kernel_sum[part].rescaled()
        return Runner(kernel_sum, self.backend, self._progress), top

    def _run_whole(self, job: PointsJob, attempt: int = 0) -> LogSum:
        if not self._kernel_sum.has_weight:
            return job.zero_sums()
        sums, flagged = self._tried(job, attempt)
        if len(flagged):
            sums[flagged] = self._run_whole(job[flagged], attempt + 1)
        return sums

    def _tried(self, job: PointsJob, attempt: int) -> tuple[LogSum, Array]:
        """The sums by the best plan, and the indices of the points that it cannot vouch for."""
        plan = self._planner.plans(job, attempt)[0]
        match plan.layout:
            case Layout():
                return lattice_sum(self._workspace, job, plan.layout, f"lattice {attempt}")
            case Banding():
                return banded_sum(self._workspace, job, plan.layout, self._unbanded(job, plan.layout))
            case GaussianScaleMixture():
                return layered_sum(self._workspace.kernel_sum, job, plan.layout, self._tried_layer)
        sums = direct_sum(self._workspace, job, plan.loops, plan.pruned)
        self._add_light_samples(job, sums)
        return sums, self.backend.xp.arange(0)

    @cached_property
    def _light_part(self) -> tuple["Runner", float] | None:
        """A runner for the samples too light for a compact kernel's loop, and the logarithm of its weights' unit."""
        kernel_sum = self._workspace.kernel_sum
        if kernel_sum.log_weights is None or not kernel_sum.kernel.profile.compact:
            return None
        # The heavy samples stay, with no weight, so that a sample to leave out keeps its index.
        is_light = kernel_sum.log_weights < precision.LOG_LIGHTEST
        log_weights = self.backend.xp.where(is_light, kernel_sum.log_weights, -math.inf)
        light, top = replace(kernel_sum, log_weights=log_weights).rescaled()
        return (Runner(light, self.backend, self._progress), top) if light.has_weight else None

    def _add_light_samples(self, job: PointsJob, sums: LogSum) -> None:
        if self._light_part is None:
            return
        runner, top = self._light_part
        faint = self.backend.xp.flatnonzero(precision.needs_light_samples(sums))
        if len(faint):
            share = job[faint]
            sums[faint] += runner._run_whole(share.with_atol(share.log_atol - top)).times_exp(top)

    def _tried_layer(self, layer: KernelSum[KernelSpec], job: PointsJob) -> tuple[LogSum, Array]:
        """A few points in doubt are left so, as it is cheaper to redo them once than in every layer."""
        runner = Runner(layer, self.backend, self._progress)
        sums, flagged = runner._tried(job, 0)
        if len(flagged) < 0.05 * len(job):
            return sums, flagged
        sums[flagged] = runner._run_whole(job[flagged], 1)
        return sums, flagged[:0]

    def _unbanded(self, job: PointsJob, banding: Banding) -> Array:
        """The sums over the samples in no band."""
        if not len(banding.others):
            return self.backend.xp.zeros(len(job))
        kernel_sum, top = self._kernel_sum[banding.others].rescaled()
        runner = self._workspace.cached("unbanded", banding, lambda: Runner(kernel_sum, self.backend, self._progress))
        share = PointsJob(job.points, DIRECT_SHARE * job.rtol, -top - 700.0)
        return runner._run_whole(share, LATTICE_ATTEMPTS).value(top)
