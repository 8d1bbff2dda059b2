"""A job's patches, and the plan that is made of them, for the fixed and the adaptive lattice.

A layout affects speed and memory only. The points that it serves badly fail their certificates.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from fastkde._backends.protocol import Backend, Speeds
from fastkde._methods.base import Context, Plan, Result
from fastkde._methods.cache import Cache
from fastkde._methods.lattice.patches import Patch
from fastkde._methods.lattice.separable import SeparableOutputs
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array
from fastkde._util.caching import cached_property

SomePatch = TypeVar("SomePatch", bound=Patch, covariant=True)
SomeLayout = TypeVar("SomeLayout", bound="Layout[Any]")


class LayoutKey(NamedTuple):
    """All that a layout takes from its job, rounded so that similar jobs share one."""

    outputs: SeparableOutputs
    rtol: float
    m: int  # about how many points; they are taken to be spread like the samples
    atol_depth: int | None = None  # sums below exp(-this) are within atol, if that is generous
    attempt: int = 0  # how many lattices have already left these points uncertified
    only_method: bool = False  # no other may serve the job, so direct sums are no option
    value_columns: int = 0

    @property
    def columns(self) -> int:
        """Of the answer. Each is a filtered lattice."""
        return len(self.outputs) + self.value_columns

    @classmethod
    def of(cls, job: PointsJob, context: Context, outputs: SeparableOutputs, method: str) -> Self:
        ratio = tuning.POINT_COUNT_RATIO
        # The jobs of a series must share a layout, however their sizes vary.
        m = len(job) if context.settings.expected_calls == 1 else len(context.kernel_sum)
        return cls(
            outputs=outputs,
            rtol=job.rtol,
            m=ratio ** round(math.log(m, ratio)),
            atol_depth=_atol_depth(job),
            attempt=job.routing.failed.count(method),
            only_method=job.routing.pinned == method,
            value_columns=job.value_columns,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout(Generic[SomePatch]):
    key: LayoutKey
    patches: list[SomePatch]  # at least one
    building_seconds: float
    seconds_per_point: float
    fields: Cache  # each patch's, from when a point first needs them

    @cached_property
    def field_nodes(self) -> int:
        return sum(patch.nodes for patch in self.patches) * self.key.columns

    def serves(self, points: Array) -> Array:
        """Whether each of some (d, m) whitened points is likely to be certified."""
        return np.any([patch.holds(points) for patch in self.patches], axis=0)


@dataclass(frozen=True)
class Option(Generic[SomePatch]):
    """One way to serve some of the samples, as a search weighs it. No patches means direct sums."""

    seconds: float
    patches: list[SomePatch]
    summed_directly: tuple[Array, ...] = ()  # the samples' indices, if the search keeps track

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        patches = [patch for part in parts for patch in part.patches]
        directly = tuple(members for part in parts for members in part.summed_directly)
        return cls(sum(part.seconds for part in parts), patches, directly)


def cheapest(options: Sequence[Option[SomePatch]], needs_patches: bool) -> Option[SomePatch]:
    """If it needs patches, direct sums are chosen only where no patch can be laid."""
    if needs_patches:
        laid = [option for option in options if option.patches and option.seconds < math.inf]
        options = laid or options
    return min(options, key=lambda option: option.seconds)


def operation_seconds(speeds: Speeds) -> float:
    """For one operation of a direct sum in float64."""
    return speeds.operation[np.dtype(np.float64).itemsize]


def plan_with_layout(
    job: PointsJob,
    context: Context,
    key: LayoutKey,
    lay_out: Callable[[KernelSum[KernelSpec], LayoutKey, Backend], SomeLayout | None],
    run: Callable[[SomeLayout, Context, PointsJob], Result],
) -> Plan[PointsJob] | None:
    """The next job with this key finds the same layout, and with it the same fields."""
    kernel_sum = context.kernel_sum
    search = functools.partial(lay_out, kernel_sum, key, context.backend)
    layout = context.cache.get(("layout", key.attempt), key, search)
    if layout is None:
        return None
    building = layout.building_seconds / context.settings.expected_calls
    seconds = building + len(job) * layout.seconds_per_point
    tested = kernel_sum.whitened(job.points.subsample(tuning.POINTS_TO_TEST_COVERAGE))
    return Plan(
        run=functools.partial(run, layout, context),
        # A second lattice may well fail the same points again, so it must promise more.
        seconds=seconds * (1 + key.attempt),
        uncertified_share=1 - float(layout.serves(tested).mean()),
        family="lattice",
    )


def _atol_depth(job: PointsJob) -> int | None:
    if not isinstance(job.log_atol, float):
        return None
    is_generous = job.log_atol > math.log(job.rtol) - tuning.GENEROUS_ATOL_DEPTH
    return math.ceil(-min(job.log_atol, 0.0)) if is_generous else None
