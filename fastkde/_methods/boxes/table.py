"""The mass in boxes, from a table over the dense core of the samples and terms for the rest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.boxes.cdf_table import CdfTable, TableNodes, gaussian_nodes, separable_nodes
from fastkde._methods.boxes.terms import face_error_for
from fastkde._methods.boxes.tree_costs import TreeCosts
from fastkde._methods.features import COMPILED, Feature
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import BoxesJob, Routing
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._tuning import boxes as tuning
from fastkde._util.arrays import Array


class _Key(NamedTuple):
    """What a layout depends on, rounded so that similar calls share one."""

    tolerance: float
    face_error: float
    most_nodes: float


@dataclass(frozen=True, eq=False)
class _Layout:
    nodes: TableNodes
    core: KernelSum[KernelSpec]
    rest: KernelSum[KernelSpec] | None


class _Prepared(NamedTuple):
    table: CdfTable
    log_unit: float  # of the table's values
    rest: Part[Context] | None


def _lay_out(whole: KernelSum[KernelSpec], key: _Key) -> _Layout | None:
    """Leaves out ever more of the outermost samples, until a table over the rest is affordable."""
    nodes = _nodes_for(whole, key)
    if nodes is not None:
        return _Layout(nodes, whole, None)
    xp = whole.xp
    samples = whole.samples.value
    for box in _trimmed_boxes(whole, key):
        lower, upper = xp.asarray(box)
        is_core = ((samples >= lower) & (samples <= upper)).all(axis=1)
        core = whole[xp.flatnonzero(is_core & (whole.masses > 0))]
        nodes = _nodes_for(core, key) if len(core) else None
        if nodes is not None:
            return _Layout(
                nodes, core, whole[xp.flatnonzero(~is_core & (whole.masses > 0))] or None
            )
    return None


def _nodes_for(kernel_sum: KernelSum[KernelSpec], key: _Key) -> TableNodes | None:
    if kernel_sum.kernel.in_gaussian_family:
        return gaussian_nodes(kernel_sum, key.tolerance, key.most_nodes)
    return separable_nodes(kernel_sum, key.face_error, key.most_nodes)


def _trimmed_boxes(whole: KernelSum[KernelSpec], key: _Key) -> Iterator[Array]:
    """Their (2, d) corners. Those that are plainly too large are spared a pass over the samples."""
    ordered = np.sort(whole.samples.subsample(tuning.SAMPLES_TO_TRIM).value, axis=0)
    for trim in tuning.TRIMS:
        beyond = math.ceil(trim * (len(ordered) - 1))
        box = ordered[[beyond, -1 - beyond]]
        if whole.kernel.in_gaussian_family:
            narrowest = whole.bandwidth.scaled(whole.least_scale)
            if _nodes_for(KernelSum(Coordinates(box), narrowest, whole.kernel), key) is None:
                continue
        yield box


def _prepare(layout: _Layout, tolerance: float, context: Context) -> _Prepared:
    core = Part.of(layout.core, context.for_sum)
    table = CdfTable.build(core.solver, layout.nodes, tolerance)
    log_unit = core.log_factor + core.solver.kernel_sum.log_mass_unit
    rest = None if layout.rest is None else Part.of(layout.rest, context.for_sum)
    return _Prepared(table, log_unit, rest)


def _most_nodes(job: BoxesJob, tree_seconds: float) -> float:
    """About as many as would take the time of a tree."""
    if job.routing.pinned == METHOD.name:
        return tuning.MOST_TABLE_NODES
    nodes = tree_seconds / tuning.TABLE_NODE_SECONDS
    return min(2.0 ** math.ceil(math.log2(nodes)), tuning.MOST_TABLE_NODES)


def _least_seconds(job: BoxesJob, context: Context) -> float:
    kernel_sum = context.kernel_sum
    per_sample = context.backend.speeds.stencil[kernel_sum.samples.d - 1]
    return tuning.TABLE_SECONDS + len(kernel_sum) * per_sample


def _plan(job: BoxesJob, context: Context) -> Plan[BoxesJob] | None:
    kernel_sum = context.kernel_sum
    if kernel_sum.local_scales is not None and not kernel_sum.kernel.in_gaussian_family:
        return None
    tree_seconds = TreeCosts.of(job, context).seconds(job.boxes_in_all)
    most_nodes = _most_nodes(job, tree_seconds)
    key = _Key(job.tolerance, face_error_for(job, kernel_sum.kernel), most_nodes)
    layout = context.cache.get("table layout", key, lambda: _lay_out(kernel_sum, key))
    if layout is None:
        return None
    # Budgets that differ often lead to the same table.
    table_key = (job.tolerance, key.face_error, layout.nodes.counts, len(layout.core))

    def run(job: BoxesJob) -> Result:
        prepared = context.cache.get(
            "cdf table", table_key, lambda: _prepare(layout, job.tolerance, context)
        )
        masses = LogSum.plain(prepared.table.mass(job.lower, job.upper), prepared.log_unit)
        if prepared.rest is None:
            return Result(masses)
        routing = Routing(failed=(METHOD.name,))
        return Result(masses + prepared.rest.solve(replace(job, routing=routing)))

    nodes = math.prod(layout.nodes.counts)
    building = _least_seconds(job, context) + nodes * tuning.TABLE_NODE_SECONDS
    others = 0 if layout.rest is None else len(layout.rest)
    summing = tree_seconds * others / len(kernel_sum)
    return Plan(run=run, seconds=building + summing, family="lattice")


METHOD: Method[BoxesJob] = Method(
    name="cdf table",
    supports=Feature.BOXES | COMPILED | Feature.WEIGHTS | Feature.ADAPTIVE,
    least_seconds=_least_seconds,
    plan=_plan,
)
