"""The mass in boxes, from a tree. Only samples near a box's faces need a term each.

The axes count as independent. A Gaussian's correlations then add a term for each sample near an edge or a corner.
"""

import functools
import itertools
import math

import numpy as np
from numpy.polynomial import chebyshev

from fastkde._backends import cpu
from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.protocol import BOX_LEAF, BoxTree
from fastkde._margins.model import FARTHEST
from fastkde._methods.base import Context, Method, Plan, Result
from fastkde._methods.boxes import pairs
from fastkde._methods.boxes.terms import (
    corners,
    correlation_term,
    face_error_for,
    kernel_cdf,
    kernel_tail,
)
from fastkde._methods.features import COMPILED
from fastkde._methods.tree import Tree
from fastkde._methods.workspace import Workspace
from fastkde._model.jobs import BoxesJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._model.settings import Settings
from fastkde._tuning import boxes as tuning
from fastkde._util.arrays import Array, slices

_SECONDS_PER_ENTRY = 2e-10  # of the leaves, for a box that cuts them all
_PAIRS_PER_BATCH = 2**15


@functools.lru_cache(maxsize=64)
def _tail_series(shape: KernelSpec, error: float) -> tuple[float, Array]:
    """The radius beyond which half the error lies, and the shortest series within the other half of the tail."""
    radius, cdf = kernel_tail(shape, error / 2), kernel_cdf(shape.profile)
    rooted = shape.profile.rooted
    series = chebyshev.chebinterpolate(
        lambda t: cdf((t + 1) ** 2 / 4 - 1 if rooted else -radius * (t + 1) / 2), 80
    )
    dropped = np.cumsum(
        np.abs(series[::-1]) * (np.abs(series[::-1]) > 1e-14)
    )  # smaller ones are rounding
    return radius, series[: max(np.count_nonzero(dropped > error / 2), 2)]


class PrunedBoxes:
    def __init__(
        self, kernel_sum: KernelSum[KernelSpec], settings: Settings, face_error: float
    ) -> None:
        """Each face of a box may misplace `face_error` of a kernel's mass."""
        self._backend = NumbaBackend(settings.threads)
        self._workspace = Workspace(kernel_sum, self._backend, settings.progress)
        self._kernel_sum = kernel_sum = self._workspace.kernel_sum
        self._factors = (
            np.ones(len(kernel_sum)) if kernel_sum.local_scales is None else kernel_sum.local_scales
        )
        self._corner_radius = kernel_tail(
            kernel_sum.kernel, face_error / 8
        )  # a box has more corners than faces
        self._tree = self._arranged(
            Tree.build(self._workspace, BOX_LEAF), *_tail_series(kernel_sum.kernel, face_error)
        )

    def _arranged(self, tree: Tree, radius: float, tail: Array) -> BoxTree:
        kernel_sum, n = self._kernel_sum, len(tree.order)
        columns = kernel_sum.samples[tree.order].value.T
        shares, factors = kernel_sum.masses[tree.order], self._factors[tree.order]
        box = tree.reduced(columns, "minimum", np.inf), tree.reduced(columns, "maximum", -np.inf)
        nodes = np.vstack(
            [*box, tree.reduced(factors, "maximum", 0.0), tree.reduced(shares, "add", 0.0)]
        )
        leaves = np.pad(
            np.vstack([columns, 1 / factors, shares]), [(0, 0), (0, -n % BOX_LEAF)], mode="edge"
        )
        leaves[-1, n:] = 0
        leaves = leaves.reshape(len(leaves), -1, BOX_LEAF).swapaxes(0, 1)
        rooted = self._workspace.kernel_sum.kernel.profile.rooted
        return BoxTree(
            nodes.T.copy(), leaves.copy(), radius * kernel_sum.bandwidth.widths, tail, rooted
        )

    def mass(self, low: Array, high: Array) -> Array:
        """In boxes with (d, m) corners."""
        total = self._independent_mass(np.stack([low.T, high.T], axis=-1))
        for sign, corner in () if self._kernel_sum.bandwidth.diagonal else corners(low, high):
            for axes in itertools.combinations(range(len(low)), 2):
                total += sign * self._correlation_sums(axes, corner)
        return total

    def _independent_mass(self, boxes: Array) -> Array:
        masses, order = (
            np.empty(len(boxes)),
            np.argsort(boxes[:, 0, 1]),
        )  # neighbours cut the same cached samples

        def fill(chunk: slice) -> None:
            masses[order[chunk]] = self._backend.sum_boxes(
                self._tree, boxes.take(order[chunk], axis=0)
            )

        size = math.ceil(self._backend.speeds.task / _SECONDS_PER_ENTRY / self._tree.leaves.size)
        self._workspace.each(fill, list(slices(len(boxes), size)), "boxes")
        return masses

    def _correlation_sums(self, axes: tuple[int, int], corner: Array) -> Array:
        """At each corner, over the samples that are near it along both axes."""
        from scipy.spatial import KDTree

        kernel_sum, bandwidth, total = (
            self._kernel_sum,
            self._kernel_sum.bandwidth,
            np.zeros(corner.shape[1]),
        )
        columns, widths, plane = kernel_sum.samples.value.T, bandwidth.widths[:, None], list(axes)
        samples, points = (
            ((each - kernel_sum.samples.middle[:, None]) / widths)[plane].T
            for each in (columns, corner)
        )
        samples, points = samples.clip(-FARTHEST, FARTHEST), points.clip(-FARTHEST, FARTHEST)
        finite = np.flatnonzero(np.isfinite(corner[plane]).all(axis=0))
        search = functools.partial(
            KDTree(points[finite]).query_ball_point, p=np.inf, return_sorted=False
        )
        radii = self._corner_radius * self._factors + 1e-15 * np.abs(samples).sum(axis=1)
        counts = search(samples, radii, return_length=True)

        def terms(batch: Array) -> tuple[Array, Array]:
            near = itertools.chain.from_iterable(search(samples[batch], radii[batch]))
            which, own = finite[np.fromiter(near, np.int64)], batch.repeat(counts[batch])
            offsets = (corner.take(which, axis=1) - columns.take(own, axis=1)) / (
                widths * self._factors[own]
            )
            return which, correlation_term(
                bandwidth.correlation, axes, offsets
            ) * kernel_sum.masses[own]

        cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _PAIRS_PER_BATCH)) + 1
        for which, found in self._workspace.run(
            terms, np.split(np.arange(len(samples)), cuts), "corners"
        ):
            np.add.at(total, which, found)
        return total


def pair_seconds(kernel_sum: KernelSum[KernelSpec]) -> float:
    """For one sample and one box, on average."""
    if kernel_sum.bandwidth.diagonal:
        return tuning.TREE_PAIR_SECONDS
    return tuning.TREE_CORNER_SECONDS * 2.0**kernel_sum.samples.d


def _seconds(job: BoxesJob, context: Context) -> float:
    kernel_sum = context.kernel_sum
    building = tuning.TREE_SECONDS * len(job) / job.boxes_in_all
    return building + len(kernel_sum) * len(job) * pair_seconds(kernel_sum)


def _plan(job: BoxesJob, context: Context) -> Plan[BoxesJob] | None:
    if cpu.fault():  # the tree is on the host, even for a job on a GPU
        return None
    kernel_sum = context.kernel_sum

    def run(job: BoxesJob) -> Result:
        face_error = face_error_for(job, kernel_sum.kernel)
        tree = context.cache.get(
            "box tree", face_error, lambda: PrunedBoxes(kernel_sum, context.settings, face_error)
        )
        return Result(LogSum.plain(tree.mass(job.lower, job.upper), kernel_sum.log_mass_unit))

    return Plan(run=run, seconds=_seconds(job, context), family="pruned tiles")


METHOD: Method[BoxesJob] = Method(
    name="box tree",
    supports=pairs.SUPPORTS | COMPILED,
    least_seconds=_seconds,
    plan=_plan,
)
