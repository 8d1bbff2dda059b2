"""How long direct sums take, in seconds. Rough, but the methods mostly differ by far more."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastkde._backends.protocol import Backend, PairLoopSpec
from fastkde._methods.ordering import segment_sizes
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning.planning import CALLS_TO_LOOK_AT_DATA
from fastkde._util.arrays import spread_indices, to_host

LEAVES = (32, 128, 512, 4096)
_PILOT_POINTS, _PILOT_SAMPLES, _NEIGHBOUR = 32, 512, 8

# The reference's array code, as measured on one core from 1 to 768 dimensions. All but the first are for one pair.
_REFERENCE_CALL = 1e-4
_REFERENCE_PAIR = 1e-8
_REFERENCE_AXIS = 3e-9
_REFERENCE_COEFFICIENT = 2e-9  # of the profile's polynomial
_REFERENCE_FACTOR = 2.5e-8  # one axis of a product kernel
_REFERENCE_MATRIX_ENTRY = 5e-11  # in a product with a matrix
_REFERENCE_DERIVATIVE = 4e-8
_REFERENCE_BOX_AXIS = 4e-8
_REFERENCE_CORRELATED_BOX = {2: 8e-7, 3: 8e-6}  # by dimension: a quadrature at each corner


def reference_seconds(kernel_sum: KernelSum[Any], m: int, orders: tuple[int, ...] = ()) -> float:
    """For the sums, or their derivatives of these orders, at m points on NumPy."""
    d = kernel_sum.samples.d
    whitening = d * _REFERENCE_AXIS + d**2 * _REFERENCE_MATRIX_ENTRY
    is_built_in = isinstance(kernel_sum.kernel, KernelSpec)
    coefficients = len(kernel_sum.kernel.profile.polynomial) if is_built_in else 1
    profile = coefficients * _REFERENCE_COEFFICIENT
    if kernel_sum.kernel.product:
        profile = d * (profile + _REFERENCE_FACTOR)
    per_pair = _REFERENCE_PAIR + whitening + profile
    if orders:
        # Each derivative is a product of a few numbers, or of one for each axis. A square matrix then mixes them.
        derivatives = sum(math.comb(d + order - 1, order) for order in orders)
        factors = d if kernel_sum.kernel.product else max(orders)
        per_pair += derivatives * (_REFERENCE_DERIVATIVE + factors * _REFERENCE_AXIS)
        per_pair += derivatives**2 * _REFERENCE_MATRIX_ENTRY
    return _REFERENCE_CALL + len(kernel_sum) * m * per_pair


def reference_box_seconds(kernel_sum: KernelSum[KernelSpec], boxes: int) -> float:
    """For the mass in boxes on NumPy."""
    d = kernel_sum.samples.d
    per_pair = d * _REFERENCE_BOX_AXIS
    if not kernel_sum.bandwidth.diagonal:
        per_pair += _REFERENCE_CORRELATED_BOX[d]
    return _REFERENCE_CALL + len(kernel_sum) * boxes * per_pair


def looking_seconds(backend: Backend) -> float:
    """The least that a method is charged if its plan needs a look at the data."""
    return CALLS_TO_LOOK_AT_DATA * backend.speeds.call


def pair_seconds(loop: PairLoopSpec, backend: Backend) -> float:
    d, shape = loop.d, loop.kernel
    per_axis = {
        "tensor": 0.25,
        "expanded": 1.5,
        "difference": 2.0,
        "subtract_first": 2.0 * d if loop.full_matrix else 3.0,
    }
    profile = 2 * (len(shape.profile.polynomial) - 1) + (3 if shape.profile.compact else 0)
    operations = d * per_axis[loop.distance] + profile * (d if shape.product else 1)
    operations += (2 if shape.profile.compact else 16) + (
        0 if shape.profile.squared or shape.product else 24
    )
    if loop.expansion:
        operations += 4 * d + 2 * (
            np.count_nonzero(loop.expansion.moments) + 2 * len(loop.expansion.moments)
        )
    return operations * backend.speeds.operation[loop.dtype.itemsize]


def all_pairs_seconds(
    kernel_sum: KernelSum[KernelSpec], loop: PairLoopSpec, backend: Backend, m: int
) -> float:
    n, group, speeds = len(kernel_sum), backend.group(loop), backend.speeds
    per_number = 6 * speeds.element + (
        0 if kernel_sum.bandwidth.diagonal else 2 * loop.d * speeds.operation[8]
    )
    preparing = 0.0 if loop.subtracts_first else 3 * speeds.call + (n + m) * loop.d * per_number
    summing = n * math.ceil(m / group) * group * pair_seconds(loop, backend)
    return speeds.call + preparing + 25 * m * speeds.element + summing


def ordering_seconds(backend: Backend, n: int, d: int, leaf: int) -> float:
    speeds = backend.speeds
    rounds = len(segment_sizes(n, d, leaf))
    return (4 + 3 * rounds) * speeds.call + n * (
        rounds * speeds.sort + (8 + rounds) * d * speeds.element
    )


@dataclass(frozen=True)
class PrunedEstimate:
    leaf: int
    building: float  # seconds, for the tree
    per_point: float  # seconds, on average
    worst_share: float  # the most of the samples that one point is expected to visit

    def seconds(self, m: float) -> float:
        return self.building + m * self.per_point


def estimating_seconds(d: int) -> float:
    """What `estimate_pruned` itself takes, on the host."""
    return 2e-9 * d * _PILOT_POINTS * _PILOT_SAMPLES


def estimate_pruned(
    kernel_sum: KernelSum[KernelSpec], job: PointsJob, loop: PairLoopSpec, backend: Backend
) -> PrunedEstimate:
    """Counts, in a subsample, the samples that each point would have to visit. Picks the best leaf size."""
    n, m, d, profile, group = (
        len(kernel_sum),
        len(job),
        loop.d,
        loop.kernel.profile,
        backend.group(loop),
    )
    samples = kernel_sum.whitened(kernel_sum.samples.subsample(_PILOT_SAMPLES))
    points = kernel_sum.whitened(job.points.subsample(_PILOT_POINTS + 1))
    distances = np.zeros((points.shape[1], samples.shape[1]))
    for point, sample in zip(points, np.ascontiguousarray(samples), strict=True):
        distances += np.square(point[:, None] - sample)
    factors = (
        1.0
        if kernel_sum.local_scales is None
        else to_host(kernel_sum.local_scales[spread_indices(n, _PILOT_SAMPLES)])
    )
    distances = np.sort(np.sqrt(distances) / factors, axis=1)
    # The ball out to the k-th neighbour gives the density, and with it the size of a leaf or a group.
    k = min(_NEIGHBOUR, samples.shape[1])
    ball, in_ball = distances[:, k - 1] + 1e-9, k * n / samples.shape[1]
    radius = np.ones_like(ball)
    if not profile.compact:
        budget = (3 - math.log(job.rtol)) / loop.ceiling[1]
        nearest = np.minimum(distances[:, 0], ball * (1 / in_ball) ** (1 / d))
        radius = np.sqrt(nearest**2 + budget) if profile.squared else nearest + budget
    if loop.kernel.product and profile.compact:
        radius *= d**0.25
    best = []
    for leaf in LEAVES:
        spans = (leaf / in_ball) ** (1 / d) + (min(group, m) * n / m / in_ball) ** (1 / d) / 2
        reach = radius + 0.9 * ball * spans
        counted = (distances < reach[:, None]).mean(axis=1) * n
        visited = np.where(reach < ball, in_ball * (reach / ball) ** d, counted).clip(
            min(leaf, n), n
        )
        nodes = 3 * visited.mean() / leaf + 2 * math.log2(n)
        summing = visited.mean() * pair_seconds(loop, backend) + nodes * backend.speeds.node * (
            1 + d / 2
        )
        summing *= 2.2 if loop.adaptive else 1  # a node reaches as far as its widest kernel
        per_point = summing * max(group / m, 1) + ordering_seconds(backend, m, d, group) / m
        building = (
            ordering_seconds(backend, n, d, leaf) + n / leaf * 60 * d * backend.speeds.element
        )
        best.append(PrunedEstimate(leaf, building, per_point, visited.max() / n))
    return min(best, key=lambda estimate: estimate.seconds(m))
