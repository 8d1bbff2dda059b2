"""Carries out the planner's choices on one backend, in parts if the data do not fit there."""

import math
from dataclasses import replace

from fastkde.arrays import Array, namespace, slices
from fastkde.backends.protocol import Backend
from fastkde.caching import cached_property
from fastkde.kernels import Shape
from fastkde.logsum import LogSum
from fastkde.mixture import Mixture, Query
from fastkde.summation import rounding
from fastkde.summation.direct import direct_sum
from fastkde.summation.lattice.banded import DIRECT_SHARE, banded_sum
from fastkde.summation.lattice.bands import Banding
from fastkde.summation.lattice.evaluate import lattice_sum
from fastkde.summation.lattice.layout import Layout
from fastkde.summation.layers import Layers, layered_sum
from fastkde.summation.planner import LATTICE_ATTEMPTS, Plan, Planner
from fastkde.summation.workspace import Workspace


class Runner:
    def __init__(self, mixture: Mixture[Shape], backend: Backend, progress: bool) -> None:
        self.backend = backend
        self._mixture, self._progress = mixture, progress
        self._planner = Planner(mixture, backend)

    def plans(self, query: Query) -> list[Plan]:
        """See `Planner.plans`. For a job in parts, those of its first part."""
        chunks, parts = self._cuts(len(query))
        return self._part(parts[0])[0]._planner.plans(query[chunks[0]])

    def run(self, query: Query) -> LogSum:
        """The sums, in the memory that the points are in."""
        home, (chunks, parts) = namespace(query.points.high), self._cuts(len(query))
        if len(chunks) == len(parts) == 1:
            return self._run_whole(query.moved(self.backend.xp)).moved(home)
        sums = query.no_sums()
        for part in parts:
            runner, top = self._part(part)
            excluded = None if query.excluded is None else query.excluded - part.start
            share = replace(query, log_atol=query.log_atol - top - math.log(len(parts)), excluded=excluded)
            for chunk in chunks:
                sums[chunk] += runner._run_whole(share[chunk].moved(self.backend.xp)).moved(home).times_exp(top)
        return sums

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace(self._mixture, self.backend, self._progress)

    @cached_property
    def _rows_that_fit(self) -> float:
        """Samples and points get a third of the memory each, and the lattice the rest."""
        return max(self.backend.free_bytes() / 3 / (8 * (8 * self._mixture.rows.d + 12)), 1.0)

    def _cuts(self, m: int) -> tuple[list[slice], list[slice]]:
        chunks, parts = (list(slices(count, int(min(self._rows_that_fit, count)))) for count in (m, len(self._mixture)))
        return chunks, parts

    def _part(self, part: slice) -> tuple["Runner", float]:
        """A runner for some of the samples, and the logarithm of the unit of its weights."""
        if part.stop - part.start == len(self._mixture):
            return self, 0.0
        mixture, top = self._mixture[part].rescaled()
        return Runner(mixture, self.backend, self._progress), top

    def _run_whole(self, query: Query, attempt: int = 0) -> LogSum:
        if not self._mixture.has_weight:
            return query.no_sums()
        sums, flagged = self._tried(query, attempt)
        if len(flagged):
            sums[flagged] = self._run_whole(query[flagged], attempt + 1)
        return sums

    def _tried(self, query: Query, attempt: int) -> tuple[LogSum, Array]:
        """The sums by the best plan, and the indices of the points that it cannot vouch for."""
        plan = self._planner.plans(query, attempt)[0]
        match plan.layout:
            case Layout():
                return lattice_sum(self._workspace, query, plan.layout, f"lattice {attempt}")
            case Banding():
                return banded_sum(self._workspace, query, plan.layout, self._unbanded(query, plan.layout))
            case Layers():
                return layered_sum(self._workspace.mixture, query, plan.layout, self._tried_layer)
        sums = direct_sum(self._workspace, query, plan.loops, plan.pruned)
        self._add_light_samples(query, sums)
        return sums, self.backend.xp.arange(0)

    @cached_property
    def _light_part(self) -> tuple["Runner", float] | None:
        """A runner for the samples too light for a compact kernel's loop, and the logarithm of its weights' unit."""
        mixture = self._workspace.mixture
        if mixture.log_weights is None or not mixture.shape.profile.compact:
            return None
        # The heavy samples stay, with no weight, so that a sample to leave out keeps its index.
        is_light = mixture.log_weights < rounding.LOG_LIGHTEST
        log_weights = self.backend.xp.where(is_light, mixture.log_weights, -math.inf)
        light, top = replace(mixture, log_weights=log_weights).rescaled()
        return (Runner(light, self.backend, self._progress), top) if light.has_weight else None

    def _add_light_samples(self, query: Query, sums: LogSum) -> None:
        if self._light_part is None:
            return
        runner, top = self._light_part
        faint = self.backend.xp.flatnonzero(rounding.needs_light_samples(sums))
        if len(faint):
            share = query[faint]
            sums[faint] += runner._run_whole(share.with_atol(share.log_atol - top)).times_exp(top)

    def _tried_layer(self, layer: Mixture[Shape], query: Query) -> tuple[LogSum, Array]:
        """A few points in doubt are left so, as it is cheaper to redo them once than in every layer."""
        runner = Runner(layer, self.backend, self._progress)
        sums, flagged = runner._tried(query, 0)
        if len(flagged) < 0.05 * len(query):
            return sums, flagged
        sums[flagged] = runner._run_whole(query[flagged], 1)
        return sums, flagged[:0]

    def _unbanded(self, query: Query, banding: Banding) -> Array:
        """The sums over the samples in no band."""
        if not len(banding.others):
            return self.backend.xp.zeros(len(query))
        mixture, top = self._mixture[banding.others].rescaled()
        runner = self._workspace.kept("unbanded", banding, lambda: Runner(mixture, self.backend, self._progress))
        share = Query(query.points, DIRECT_SHARE * query.rtol, -top - 700.0)
        return runner._run_whole(share, LATTICE_ATTEMPTS).value(top)
