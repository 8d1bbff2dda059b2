"""How long direct sums take, in seconds. Rough, but the methods mostly differ by far more."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._backends.protocol import Backend
from fastkde._methods.ordering import segment_sizes
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import direct as tuning
from fastkde._tuning import planning
from fastkde._tuning.backends import MOST_HELD_COLUMNS
from fastkde._tuning.tree import GROUP_REACH, NEAR_SQUARED_DISTANCE
from fastkde._util.arrays import Array, spread_indices, to_host

_FLOAT64_BYTES = np.dtype(np.float64).itemsize


def reference_seconds(
    kernel_sum: KernelSum[Any], m: int, derivatives: tuple[int, ...] = ()
) -> float:
    """For the sums, or their derivatives of these orders, at m points on NumPy."""
    kernel = kernel_sum.kernel
    d = kernel_sum.samples.d
    whitening = d * tuning.REFERENCE_AXIS_SECONDS + d**2 * tuning.REFERENCE_MATRIX_ENTRY_SECONDS
    coefficients = len(kernel.profile.polynomial) if isinstance(kernel, KernelSpec) else 1
    profile = coefficients * tuning.REFERENCE_COEFFICIENT_SECONDS
    if kernel.product:
        profile = d * (profile + tuning.REFERENCE_FACTOR_SECONDS)
    per_pair = tuning.REFERENCE_PAIR_SECONDS + whitening + profile
    if derivatives:
        # Each is a product of a few numbers, or of one for each axis. A matrix then mixes them.
        count = sum(math.comb(d + order - 1, order) for order in derivatives)
        factors = d if kernel.product else max(derivatives)
        each = tuning.REFERENCE_DERIVATIVE_SECONDS + factors * tuning.REFERENCE_AXIS_SECONDS
        per_pair += count * each
        per_pair += count**2 * tuning.REFERENCE_MATRIX_ENTRY_SECONDS
    return tuning.REFERENCE_CALL_SECONDS + len(kernel_sum) * m * per_pair


def reference_box_seconds(kernel_sum: KernelSum[KernelSpec], boxes: int) -> float:
    """For the mass in boxes on NumPy."""
    d = kernel_sum.samples.d
    per_pair = d * tuning.REFERENCE_BOX_AXIS_SECONDS
    if not kernel_sum.bandwidth.diagonal:
        per_pair += tuning.REFERENCE_CORRELATED_BOX_SECONDS[d]
    return tuning.REFERENCE_CALL_SECONDS + len(kernel_sum) * boxes * per_pair


def looking_seconds(backend: Backend) -> float:
    """The least that a method is charged if its plan needs a look at the data."""
    return planning.CALLS_TO_LOOK_AT_DATA * backend.speeds.call


def least_lattice_seconds(kernel_sum: KernelSum[KernelSpec], backend: Backend) -> float:
    """As `looking_seconds`, but less if the samples span so few bandwidths that the look pays."""
    if backend.xp is np and len(kernel_sum) <= planning.MOST_SAMPLES_TO_MEASURE:
        least, greatest = kernel_sum.samples.extremes
        sides = (greatest - least) / kernel_sum.spans + planning.SMALL_LATTICE_MARGINS
        if math.prod(sides.tolist()) <= planning.MOST_SMALL_LATTICE_VOLUME:
            return planning.CALLS_FOR_A_SMALL_LATTICE * backend.speeds.call
    return looking_seconds(backend)


def pair_seconds(loop: PairLoopSpec, backend: Backend) -> float:
    """For one term in a compiled loop."""
    operations = _distance_operations(loop)
    expansion = loop.expansion
    if loop.second_product:
        operations *= 2
    elif expansion is not None:
        operations += tuning.DERIVATIVE_AXIS_OPERATIONS * loop.d
        operations += tuning.MOMENT_OPERATIONS * len(expansion.moments)
        operations += tuning.MOMENT_FACTOR_OPERATIONS * int(np.count_nonzero(expansion.moments))
    is_own_loop_on_gpu = backend.xp is not np and loop.distance not in ("tensor", "library")
    if is_own_loop_on_gpu and loop.d > MOST_HELD_COLUMNS:
        operations *= tuning.UNHELD_SLOWDOWN
    operations += _term_operations(loop.kernel, loop.d)
    operations += tuning.VALUE_OPERATIONS * loop.value_columns
    if loop.far_tiles:
        operations *= tuning.FAR_TILES_TIME_SHARE
    return operations * backend.speeds.operation[loop.dtype.itemsize]


def _distance_operations(loop: PairLoopSpec) -> float:
    if loop.full_matrix:
        return tuning.MATRIX_ENTRY_OPERATIONS * loop.d**2
    if loop.distance == "library":
        multiplying = tuning.LIBRARY_AXIS_OPERATIONS[loop.dtype.itemsize] * loop.d
        return multiplying + tuning.LIBRARY_BLOCK_OPERATIONS
    return tuning.AXIS_OPERATIONS[loop.distance] * loop.d


def _term_operations(kernel: KernelSpec, d: int) -> int:
    profile = kernel.profile
    operations = tuning.COEFFICIENT_OPERATIONS * (len(profile.polynomial) - 1)
    if profile.compact:
        operations += tuning.EDGE_OPERATIONS
    if kernel.product:
        operations *= d
    elif not profile.squared:
        operations += tuning.SQUARE_ROOT_OPERATIONS
    adding = tuning.WEIGHTING_OPERATIONS if profile.compact else tuning.EXPONENTIAL_OPERATIONS
    return operations + adding


def whitening_seconds(kernel_sum: KernelSum[KernelSpec], backend: Backend, m: int) -> float:
    """For the samples and m points, as a loop on whitened coordinates needs them."""
    speeds = backend.speeds
    d = kernel_sum.samples.d
    per_coordinate = tuning.WHITENING_PASSES * speeds.element
    if not kernel_sum.bandwidth.diagonal:
        per_coordinate += tuning.MATRIX_ENTRY_OPERATIONS * d * speeds.operation[_FLOAT64_BYTES]
    return tuning.WHITENING_CALLS * speeds.call + (len(kernel_sum) + m) * d * per_coordinate


def all_pairs_seconds(
    kernel_sum: KernelSum[KernelSpec], loop: PairLoopSpec, backend: Backend, m: int
) -> float:
    speeds = backend.speeds
    n = len(kernel_sum)
    whitening = 0.0 if loop.subtracts_first else whitening_seconds(kernel_sum, backend, m)
    group = backend.group(loop)
    padded_points = math.ceil(m / group) * group
    summing = n * padded_points * pair_seconds(loop, backend)
    return speeds.call + whitening + tuning.POINT_PASSES * m * speeds.element + summing


def ordering_seconds(backend: Backend, n: int, d: int, leaf: int) -> float:
    """For `spatial_order` of n rows."""
    speeds = backend.speeds
    rounds = len(segment_sizes(n, d, leaf))
    calls = tuning.ORDERING_CALLS + tuning.ROUND_CALLS * rounds
    per_row = rounds * speeds.sort + tuning.ORDERING_PASSES * d * speeds.element
    return calls * speeds.call + n * per_row


@dataclass(frozen=True, kw_only=True)
class PrunedEstimate:
    leaf: int  # samples in each
    building: float  # seconds, for the tree
    per_point: float  # seconds, on average
    worst_share: float  # the most of the samples that one point is expected to visit

    def seconds(self, m: float) -> float:
        return self.building + m * self.per_point


def worth_estimating_seconds(d: int) -> float:
    """The least that a job must take for a look at its `Neighbourhoods` to pay."""
    pairs = tuning.SUBSAMPLE_POINTS * tuning.SUBSAMPLE_SAMPLES
    return planning.ESTIMATES_TO_PRUNE * tuning.ESTIMATING_AXIS_SECONDS * d * pairs


def support_radius(kernel: KernelSpec, d: int) -> float:
    """That of a ball about as large as a compact kernel's support."""
    return float(d**tuning.CUBE_RADIUS_EXPONENT) if kernel.product else 1.0


def estimate_pruned(
    kernel_sum: KernelSum[KernelSpec], job: PointsJob, loop: PairLoopSpec, backend: Backend
) -> PrunedEstimate:
    """For the best leaf size, from the samples that a few of the points would have to visit."""
    speeds = backend.speeds
    n = len(kernel_sum)
    m = len(job)
    d = loop.d
    group = backend.group(loop)
    around = Neighbourhoods(kernel_sum, job)
    # A tree splits only a few axes, and along the others its boxes span nearly all the samples.
    blunting = math.sqrt(max(d / planning.AXES_THAT_BOXES_SEPARATE, 1))
    cutoffs = around.cutoffs(loop, job.rtol) * blunting
    group_radius = around.relative_radius(min(group, m) * n / m)
    per_pair = pair_seconds(loop, backend)
    # Only the leaves beyond those that hold most of the sum can be far tiles.
    near_radii = np.minimum(around.near_radii(), cutoffs)
    per_near_pair = pair_seconds(replace(loop, far_tiles=False), backend)
    ordering_points = ordering_seconds(backend, m, d, group)

    def with_leaf(leaf: int) -> PrunedEstimate:
        tile_radius = around.relative_radius(leaf) + GROUP_REACH[backend.name] * group_radius
        overhangs = tuning.TILE_OVERHANG * around.ball_radii * tile_radius
        visited = around.samples_within(cutoffs + overhangs).clip(min(leaf, n), n)
        pairs = visited.mean()
        nodes = tuning.NODES_PER_LEAF * pairs / leaf + tuning.NODES_PER_LEVEL * math.log2(n)
        summing = pairs * per_pair + nodes * speeds.node * (1 + d / 2)
        if loop.far_tiles:
            near = around.samples_within(near_radii + overhangs).mean()
            summing += near * (per_near_pair - per_pair)
        if loop.adaptive:
            summing *= tuning.ADAPTIVE_SLOWDOWN
        boxing = n / leaf * tuning.LEAF_PASSES * d * speeds.element
        return PrunedEstimate(
            leaf=leaf,
            building=ordering_seconds(backend, n, d, leaf) + boxing,
            per_point=summing * max(group / m, 1) + ordering_points / m,
            worst_share=visited.max() / n,
        )

    has_far_tiles_on_cpu = loop.far_tiles and backend.xp is np
    leaves = tuning.CPU_FAR_LEAF_SIZES if has_far_tiles_on_cpu else tuning.LEAF_SIZES
    return min(map(with_leaf, leaves), key=lambda estimate: estimate.seconds(m))


class Neighbourhoods:
    """How the samples lie around a few of the points, as far as a subsample tells.

    A ball around each point holds its nearest few of the subsample. Inside it the density counts
    as even, which gives the size of a leaf or a group. Lengths are in bandwidths.
    """

    def __init__(self, kernel_sum: KernelSum[KernelSpec], job: PointsJob) -> None:
        self._n = len(kernel_sum)
        self._d = kernel_sum.samples.d
        self._distances = _sorted_distances(kernel_sum, job)
        subsample_size = self._distances.shape[1]
        neighbours = min(tuning.NEIGHBOURS, subsample_size)
        self._in_ball: float = neighbours * self._n / subsample_size
        self.ball_radii: Array = self._distances[:, neighbours - 1] + tuning.LEAST_BALL_RADIUS

    def relative_radius(self, count: float) -> float:
        """That which holds so many samples, over the ball's."""
        return (count / self._in_ball) ** (1 / self._d)

    def samples_within(self, radii: Array) -> Array:
        counted = (self._distances < radii[:, None]).mean(axis=1) * self._n
        by_volume = self._in_ball * (radii / self.ball_radii) ** self._d
        return np.where(radii < self.ball_radii, by_volume, counted)

    def has_distance(self, distance: float, tolerance: float) -> bool:
        return bool((abs(self._distances - distance) < tolerance).any())

    def cutoffs(self, loop: PairLoopSpec, rtol: float) -> Array:
        """For each point, the distance beyond which samples can be skipped."""
        profile = loop.kernel.profile
        if profile.compact:
            return np.full_like(self.ball_radii, support_radius(loop.kernel, self._d))
        # Terms matter until they fall to about rtol times that of the nearest sample.
        _, rate = loop.ceiling
        further = (tuning.EXTRA_DEPTH - math.log(rtol)) / rate
        return np.sqrt(self.nearest**2 + further) if profile.squared else self.nearest + further

    def near_radii(self) -> Array:
        """Within which lies all but a few percent of each point's Gaussian sum."""
        return np.sqrt(self.nearest**2 + self._d + NEAR_SQUARED_DISTANCE)

    @property
    def nearest(self) -> Array:
        """Each point's distance from its nearest sample."""
        return np.minimum(self._distances[:, 0], self.ball_radii * self.relative_radius(1))


def _sorted_distances(kernel_sum: KernelSum[KernelSpec], job: PointsJob) -> Array:
    """A row for each of a few points: its distances from a subsample, in their own bandwidths."""
    samples = kernel_sum.whitened(kernel_sum.samples.subsample(tuning.SUBSAMPLE_SAMPLES))
    points = kernel_sum.whitened(job.points.subsample(tuning.SUBSAMPLE_POINTS))
    squares = np.zeros((points.shape[1], samples.shape[1]))
    for point_axis, sample_axis in zip(points, np.ascontiguousarray(samples), strict=True):
        squares += np.square(point_axis[:, None] - sample_axis)
    distances = np.sqrt(squares)
    if kernel_sum.local_scales is not None:
        chosen = spread_indices(len(kernel_sum), tuning.SUBSAMPLE_SAMPLES)
        distances /= to_host(kernel_sum.local_scales[chosen])
    return np.sort(distances, axis=1)
