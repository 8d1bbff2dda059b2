"""The mass in boxes, from a table over the dense core of the samples and terms for the rest."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.boxes import tree
from fastkde._methods.boxes.cdf_table import CdfTable, TableNodes, gaussian_nodes, separable_nodes
from fastkde._methods.boxes.terms import face_error_for
from fastkde._methods.features import COMPILED, Feature
from fastkde._model.jobs import BoxesJob, Routing
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._tuning import boxes as tuning
from fastkde._util.arrays import Array, namespace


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
    xp = namespace(whole.samples.value)
    for trim in tuning.TRIMS:
        core = whole
        rest = None
        if trim:
            is_core = _within_quantiles(whole, trim)
            core = whole[xp.flatnonzero(is_core & (whole.masses > 0))]
            rest = whole[xp.flatnonzero(~is_core & (whole.masses > 0))]
        if not len(core):
            continue
        if whole.kernel.in_gaussian_family:
            nodes = gaussian_nodes(core, key.tolerance, key.most_nodes)
        else:
            nodes = separable_nodes(core, key.face_error, key.most_nodes)
        if nodes is not None:
            return _Layout(nodes, core, rest or None)
    return None


def _within_quantiles(kernel_sum: KernelSum[KernelSpec], trim: float) -> Array:
    samples = kernel_sum.samples
    subsample = samples.subsample(tuning.SAMPLES_TO_TRIM).value
    quantiles = np.quantile(subsample, [trim, 1 - trim], axis=0)
    lower, upper = namespace(samples.value).asarray(quantiles)
    return ((samples.value >= lower) & (samples.value <= upper)).all(axis=1)


def _prepare(layout: _Layout, tolerance: float, context: Context) -> _Prepared:
    core = Part.of(layout.core, context.for_sum)
    table = CdfTable.build(core.solver, layout.nodes, tolerance)
    log_unit = core.log_factor + core.solver.kernel_sum.log_mass_unit
    rest = None if layout.rest is None else Part.of(layout.rest, context.for_sum)
    return _Prepared(table, log_unit, rest)


def _most_nodes(job: BoxesJob, kernel_sum: KernelSum[KernelSpec]) -> float:
    """About as many as would take the time of a tree."""
    if job.routing.pinned == METHOD.name:
        return tuning.MOST_TABLE_NODES
    tree_seconds = len(kernel_sum) * job.boxes_in_all * tree.pair_seconds(kernel_sum)
    nodes = tree_seconds / tuning.TABLE_NODE_SECONDS
    return min(2.0 ** math.ceil(math.log2(nodes)), tuning.MOST_TABLE_NODES)


def _least_seconds(job: BoxesJob, context: Context) -> float:
    return tuning.TABLE_SECONDS


def _plan(job: BoxesJob, context: Context) -> Plan[BoxesJob] | None:
    kernel_sum = context.kernel_sum
    if kernel_sum.local_scales is not None and not kernel_sum.kernel.in_gaussian_family:
        return None
    key = _Key(job.tolerance, face_error_for(job, kernel_sum.kernel), _most_nodes(job, kernel_sum))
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

    building = tuning.TABLE_SECONDS + math.prod(layout.nodes.counts) * tuning.TABLE_NODE_SECONDS
    others = 0 if layout.rest is None else len(layout.rest)
    summing = others * job.boxes_in_all * tree.pair_seconds(kernel_sum)
    return Plan(run=run, seconds=building + summing, family="lattice")


METHOD: Method[BoxesJob] = Method(
    name="cdf table",
    supports=Feature.BOXES | COMPILED | Feature.WEIGHTS | Feature.ADAPTIVE,
    least_seconds=_least_seconds,
    plan=_plan,
)
