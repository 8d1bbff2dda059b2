"""The passes of Gaussian estimates whose data, bandwidths and weights are arguments too."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastkde._engine.offset_sums import expect_steps, is_small
from fastkde._inputs import reals
from fastkde._margins.api import default_rtol
from fastkde._model.settings import Settings
from fastkde._statistics.autodiff import first_order, second_order
from fastkde._statistics.autodiff.hessians import hessian_products, log_hessians
from fastkde._statistics.autodiff.passes import Arguments, Passes, summed_to
from fastkde._statistics.autodiff.problems import Problems
from fastkde._statistics.autodiff.stack import Stack
from fastkde._tuning.autodiff import MOST_AXES_FOR_HESSIANS
from fastkde._util.arrays import Array, Namespace, namespace, on_device, to_device


@dataclass(frozen=True, kw_only=True)
class GaussianPasses(Passes):
    bandwidth_ndim: int  # 0 for h, 1 for each axis's h, 2 for H
    dtype: np.dtype[Any]  # of the result, which decides the default tolerance
    rtol: float | None
    settings: Settings
    residuals: Arguments = field(default=Arguments())  # of points and data that are not integers

    def values(self, given: Arguments, with_slopes: bool) -> Array:
        batch = _Batch(self, given)
        stack = batch.stack
        n, d = given.data.shape[-2:]
        expect_steps(stack.count * stack.m * n, d, self.settings)
        columns = 1 + d if with_slopes else 1
        found = batch.xp.empty((stack.count, stack.m, columns))
        for chunk, problems in batch.chunks():
            out = found[chunk]
            for problem in _others(first_order.small_values(problems, with_slopes, out)):
                try:
                    estimate = problems.estimate(problem)
                except ValueError as error:
                    raise _placed(error, stack.place(chunk.start + problem)) from None
                points = problems.points(problem)
                out[problem] = first_order.engine_values(estimate, points, with_slopes)
        return stack.unstacked(found)

    def by_parameters(
        self, given: Arguments, values: Array, by_logs: Array, wanted: Arguments
    ) -> Arguments:
        if wanted.bandwidth is None:
            values = values[..., :1]
        batch = _Batch(self, given, at_points=(values, by_logs))
        values, by_logs = batch.at_points
        totals = batch.zeros_like(wanted._replace(points=None))
        for chunk, problems in batch.chunks():
            out = batch.parts_of(totals, problems)
            is_served = first_order.small_gradients(problems, values[chunk], by_logs[chunk], out)
            for problem in _others(is_served):
                row = chunk.start + problem
                found = first_order.engine_gradients(problems, problem, values[row], by_logs[row])
                for part, gradient in zip(out, found, strict=True):
                    if part is not None:
                        part[problem] = gradient
            batch.add(totals, chunk, out)
        return totals

    def rates(self, given: Arguments, tangents: Arguments) -> Array:
        batch = _Batch(self, given, tangents)
        stack = batch.stack
        found = batch.xp.empty((stack.count, stack.m, 1))
        for chunk, problems in batch.chunks():
            found[chunk] = second_order.rates(problems, stack.taken(batch.tangents, chunk))
        return stack.unstacked(found)

    def curvature(
        self, given: Arguments, by_logs: Array, tangents: Arguments, wanted: Arguments
    ) -> Arguments:
        batch = _Batch(self, given, tangents, at_points=(by_logs,))
        stack = batch.stack
        (by_logs,) = batch.at_points
        totals = batch.zeros_like(wanted._replace(points=None))
        at_points = None if wanted.points is None else batch.xp.empty(batch.given.points.shape)
        is_in_points = not (tangents.has_parameters or wanted.has_parameters)
        for chunk, problems in batch.chunks():
            out = batch.parts_of(totals, problems)
            out = out._replace(points=None if at_points is None else at_points[chunk])
            steps = stack.taken(batch.tangents, chunk)
            if is_in_points and _suit_the_engine(problems):
                for problem in range(len(problems)):
                    g = by_logs[chunk.start + problem]
                    out.points[problem] = _by_hessians(problems, problem, g, steps.points[problem])
            else:
                second_order.curvature(problems, by_logs[chunk], steps, out)
            batch.add(totals, chunk, out)
        if at_points is None:
            return totals
        return totals._replace(points=summed_to(stack.unstacked(at_points), given.points.shape))


class _Batch:
    """One pass's arrays: in float64, in one memory, and with those over the points stacked."""

    def __init__(
        self,
        passes: GaussianPasses,
        given: Arguments,
        tangents: Arguments | None = None,
        at_points: tuple[Array, ...] = (),
    ) -> None:
        self.xp: Namespace = namespace(given.data if on_device(given.data) else given.points)
        self._passes = passes
        points, points_residual = _split(given.points, passes.residuals.points)
        data, data_residual = _split(given.data, passes.residuals.data)
        given = Arguments(points, data, given.bandwidth, given.weights)
        residuals = Arguments(points_residual, data_residual)
        tangents = Arguments() if tangents is None else tangents
        self.stack = Stack([given, tangents], at_points)
        self.given = self._prepared(given)
        self.tangents = self._prepared(tangents)
        self._residuals = self._prepared(residuals)
        self.at_points = [self.stack.stacked(to_device(each, self.xp)) for each in at_points]

    def _prepared(self, record: Arguments) -> Arguments:
        if record.is_empty:
            return record
        memories = Arguments(points=self.xp, data=self.xp, bandwidth=np, weights=self.xp)
        widened = Arguments._make(
            None if array is None else to_device(array, xp).astype(np.float64, copy=False)
            for array, xp in zip(record, memories, strict=True)
        )
        return self.stack.with_points_stacked(widened)

    def chunks(self) -> Iterator[tuple[slice, Problems]]:
        passes = self._passes
        rtol = passes.rtol
        if rtol is None:
            pairs = self.stack.m * self.given.data.shape[-2]
            rtol = default_rtol(passes.dtype, pairs_to_differentiate=pairs)
        for chunk in self.stack.chunks():
            problems = Problems(
                given=self.stack.taken(self.given, chunk),
                residuals=self.stack.taken(self._residuals, chunk),
                bandwidth_ndim=passes.bandwidth_ndim,
                rtol=rtol,
                settings=passes.settings,
            )
            yield chunk, problems

    def zeros_like(self, record: Arguments) -> Arguments:
        return Arguments._make(
            None if each is None else self.xp.zeros(each.shape) for each in record
        )

    def parts_of(self, totals: Arguments, problems: Problems) -> Arguments:
        """Zeros, for these problems' own gradients. A lone problem's are the totals themselves."""
        if self.stack.count > 1:
            return self.zeros_like(problems.given.only(totals.are_present))
        return self.stack.taken(totals, slice(0, 1))

    def add(self, totals: Arguments, chunk: slice, parts: Arguments) -> None:
        if self.stack.count == 1:
            return
        for total, part in zip(totals, parts, strict=True):
            if total is not None:
                self.stack.add(total, chunk, part)


def _split(array: Array, residual: Array | None) -> tuple[Array, Array | None]:
    """Long integers bring a residual of their own."""
    if array.dtype.kind == "f":
        return array, residual
    numbers = reals.exact(array, "an argument")
    return numbers.value, numbers.residual


def _others(is_served: Array) -> list[int]:
    return [] if is_served.all() else np.flatnonzero(~is_served).tolist()


def _placed(error: ValueError, place: tuple[int, ...]) -> ValueError:
    if not place:
        return error
    return ValueError(f"{error} That is at index {list(place)} of the batch.")


def _suit_the_engine(problems: Problems) -> bool:
    _, m, d = problems.given.points.shape
    n = problems.given.data.shape[1]
    is_large = not is_small(m, n, d, full_matrix=False)
    return is_large and d <= MOST_AXES_FOR_HESSIANS and problems.rtol > 0


def _by_hessians(problems: Problems, problem: int, by_logs: Array, tangents: Array) -> Array:
    """One problem's curvature in the points. Those that are far out go pair by pair."""
    points = problems.points(problem)
    hessians, is_remote = log_hessians(problems.estimate(problem), points)
    found = hessian_products(hessians, by_logs, tangents)
    remote = problems.xp.flatnonzero(is_remote)
    if not len(remote):
        return found

    def of_remote(record: Arguments) -> Arguments:
        own = Arguments._make(None if each is None else each[problem, None] for each in record)
        return own if own.points is None else own._replace(points=own.points[:, remote])

    rest = replace(
        problems, given=of_remote(problems.given), residuals=of_remote(problems.residuals)
    )
    out = Arguments(points=problems.xp.empty(rest.given.points.shape))
    second_order.curvature(rest, by_logs[remote][None], Arguments(tangents[remote][None]), out)
    found[remote] = out.points[0]
    return found
