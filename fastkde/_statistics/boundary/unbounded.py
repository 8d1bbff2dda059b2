"""No boundary: the estimate is the kernel sum."""

from typing import Any

from fastkde._engine import Engine
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import FunctionKernel, KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._statistics.boundary.base import SumAt, squared
from fastkde._statistics.boundary.masses import BoxMass, SumMass
from fastkde._util.arrays import Array


class Unbounded:
    """The `Boundary` of an estimate over all of space."""

    leaves_sum_alone = True

    def summed_bandwidth(
        self, bandwidth: BandwidthMatrix, spec: KernelSpec | FunctionKernel
    ) -> BandwidthMatrix:
        return bandwidth

    def density(self, scaled_sum: Part[Engine], job: PointsJob, sum_at: SumAt) -> LogSum:
        sums = sum_at(scaled_sum.solver, job.for_part(scaled_sum.log_factor), None)
        return sums.times_exp(scaled_sum.log_factor)

    def first_job(self, engine: Engine, job: PointsJob) -> tuple[Engine, PointsJob]:
        return engine, job

    def sum_of_squares(self, scaled_sum: Part[Engine], job: PointsJob) -> LogSum:
        return squared(scaled_sum).solve(job)

    def box_mass(self, sum_mass: SumMass) -> BoxMass:
        return sum_mass

    def into_support(self, draws: Array) -> Array:
        return draws

    def extent(self, box: Array) -> Array:
        return box

    def slice_positions(
        self, kernel_sum: KernelSum[Any], axes: list[int], point: Coordinates
    ) -> Coordinates:
        return point


UNBOUNDED = Unbounded()
