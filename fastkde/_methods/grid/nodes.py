"""Any grid, as a list of points, a block at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.features import COMPILED, PAIR_BY_PAIR, Feature
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import GridJob, PointsJob
from fastkde._model.logsum import LogSum
from fastkde._tuning.grids import LISTING_SECONDS


def _least_seconds(job: GridJob, context: Context) -> float:
    # A bound needs only the number of points, so these take no memory.
    points = Coordinates(np.broadcast_to(0.0, (len(job), len(job.axes))))
    return LISTING_SECONDS + context.least_seconds(PointsJob(points, job.rtol, job.log_atol))


def _plan(job: GridJob, context: Context) -> Plan[GridJob]:
    """The first block stands for them all."""
    grid = replace(job, routing=job.routing.passed_on_by(METHOD.name))
    first_block, *later_blocks = grid.blocks()
    first_nodes = grid.nodes_in(first_block)
    first = context.choose(first_nodes)

    def block_sums() -> Iterator[LogSum]:
        yield context.solve(first_nodes, first)
        for block in later_blocks:
            yield context.solve(grid.nodes_in(block))

    return Plan(
        run=lambda _: Result(grid.assembled(block_sums())),
        seconds=LISTING_SECONDS + first.seconds * len(job) / len(first_nodes),
        family=first.plan.family,
        dtype=first.plan.dtype,
    )


METHOD: Method[GridJob] = Method(
    name="grid nodes",
    supports=Feature.GRID | Feature.ARRAY_CODE | COMPILED | PAIR_BY_PAIR | Feature.KERNEL_FUNCTION,
    least_seconds=_least_seconds,
    plan=_plan,
    delegates=True,
)
