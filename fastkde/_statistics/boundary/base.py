"""What a treatment of the boundary must answer. `Estimate.boundary` chooses one."""

from collections.abc import Callable
from typing import Any, Protocol

from fastkde._engine import Engine
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import FunctionKernel, KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.parts import Part
from fastkde._statistics.boundary.masses import BoxMass, SumMass
from fastkde._util.arrays import Array

# The sums at some images of the points, in a form that adds up across images. For derivatives, the
# last argument is (m, d): -1 along each axis on which an image is mirrored, else 1. None is all 1.
SumAt = Callable[[Engine, PointsJob, Array | None], LogSum]


def plain_sums(engine: Engine, job: PointsJob, signs: Array | None) -> LogSum:
    return engine.solve(job)


def squared(scaled_sum: Part[Engine]) -> Part[Engine]:
    """The sum of the terms' squares."""
    squares = scaled_sum.solver.of_squares
    return Part(squares, 2 * scaled_sum.log_factor)


class Boundary(Protocol):
    """Turns what is true of a kernel sum over all of space into what is true of the estimate.

    The points of a job are finite, in the support, and wrapped on its periodic axes.
    """

    @property
    def leaves_sum_alone(self) -> bool:
        """Whether the density is the sum itself, which the shortcut or a grid method can give."""

    def summed_bandwidth(
        self, bandwidth: BandwidthMatrix, spec: KernelSpec | FunctionKernel
    ) -> BandwidthMatrix:
        """The cheapest fixed bandwidth that gives the same density as this one."""

    def density(self, scaled_sum: Part[Engine], job: PointsJob, sum_at: SumAt) -> LogSum:
        """The density, or the job's derivatives of it."""

    def first_job(self, engine: Engine, job: PointsJob) -> tuple[Engine, PointsJob]:
        """What `density` asks first, and of which engine."""

    def sum_of_squares(self, scaled_sum: Part[Engine], job: PointsJob) -> LogSum:
        """Over the samples, the square of all that each adds to the density."""

    def box_mass(self, sum_mass: SumMass) -> BoxMass:
        """What finds the estimate's mass in boxes."""

    def into_support(self, draws: Array) -> Array:
        """Turns (m, d) draws from the sum into draws from the estimate."""

    def extent(self, box: Array) -> Array:
        """A (d, 2) box that holds the mass which the sum has in this one."""

    def slice_positions(
        self, kernel_sum: KernelSum[Any], axes: list[int], point: Coordinates
    ) -> Coordinates:
        """Where on some axes to slice the sum, so as to get the estimate's slice at `point`."""
