"""The mass in boxes, from a tree. Only samples near a box's faces need a term each.

The axes count as independent. A Gaussian's correlations then add a term for each sample near an edge or a corner.
"""

import functools
import itertools
import math

import numpy as np
from numpy.polynomial import chebyshev

from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.protocol import BOX_LEAF, BoxTree
from fastkde._methods.boxes.terms import corners, correlation_term, kernel_cdf, kernel_tail
from fastkde._methods.tree import Tree
from fastkde._methods.workspace import Workspace
from fastkde._model.kernel_sum import FARTHEST
from fastkde._model.kernels import KernelSpec
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, slices

_SECONDS_PER_ENTRY = 2e-10  # of the leaves, for a box that cuts them all
_PAIRS_PER_BATCH = 2**15


@functools.lru_cache(maxsize=64)
def _tail_series(shape: KernelSpec, error: float) -> tuple[float, Array]:
    """The radius beyond which half the error lies, and the shortest series within the other half of the tail."""
    radius, cdf = kernel_tail(shape, error / 2), kernel_cdf(shape.profile)
    rooted = shape.profile.rooted
    series = chebyshev.chebinterpolate(lambda t: cdf((t + 1) ** 2 / 4 - 1 if rooted else -radius * (t + 1) / 2), 80)
    dropped = np.cumsum(np.abs(series[::-1]) * (np.abs(series[::-1]) > 1e-14))  # smaller ones are rounding
    return radius, series[: max(np.count_nonzero(dropped > error / 2), 2)]


class PrunedBoxes:
    def __init__(self, estimate: Estimate, face_error: float) -> None:
        """The estimate is on the host, with no bounds. Each face of a box may misplace so much of a kernel's mass."""
        kernel_sum, settings = estimate.summation().engine.kernel_sum, estimate.settings
        self._estimate, self._backend = estimate, NumbaBackend(settings.threads)
        self._workspace = Workspace(kernel_sum, self._backend, settings.progress)
        self._factors = np.ones(len(kernel_sum)) if estimate.local_scales is None else estimate.local_scales
        self._corner_radius = kernel_tail(kernel_sum.kernel, face_error / 8)  # a box has more corners than faces
        self._tree = self._arranged(Tree.build(self._workspace, BOX_LEAF), *_tail_series(kernel_sum.kernel, face_error))

    def _arranged(self, tree: Tree, radius: float, tail: Array) -> BoxTree:
        estimate, n = self._estimate, len(tree.order)
        columns = estimate.samples[tree.order].value.T
        shares, factors = estimate.shares[tree.order], self._factors[tree.order]
        box = tree.reduced(columns, "minimum", np.inf), tree.reduced(columns, "maximum", -np.inf)
        nodes = np.vstack([*box, tree.reduced(factors, "maximum", 0.0), tree.reduced(shares, "add", 0.0)])
        leaves = np.pad(np.vstack([columns, 1 / factors, shares]), [(0, 0), (0, -n % BOX_LEAF)], mode="edge")
        leaves[-1, n:] = 0
        leaves = leaves.reshape(len(leaves), -1, BOX_LEAF).swapaxes(0, 1)
        rooted = self._workspace.kernel_sum.kernel.profile.rooted
        return BoxTree(nodes.T.copy(), leaves.copy(), radius * estimate.bandwidth.widths, tail, rooted)

    def mass(self, low: Array, high: Array) -> Array:
        """In boxes with (d, m) corners."""
        total = self._independent_mass(np.stack([low.T, high.T], axis=-1))
        for sign, corner in () if self._estimate.bandwidth.diagonal else corners(low, high):
            for axes in itertools.combinations(range(len(low)), 2):
                total += sign * self._correlation_sums(axes, corner)
        return total

    def _independent_mass(self, boxes: Array) -> Array:
        masses, order = np.empty(len(boxes)), np.argsort(boxes[:, 0, 1])  # neighbours cut the same cached samples

        def fill(chunk: slice) -> None:
            masses[order[chunk]] = self._backend.sum_boxes(self._tree, boxes.take(order[chunk], axis=0))

        size = math.ceil(self._backend.speeds.task / _SECONDS_PER_ENTRY / self._tree.leaves.size)
        self._workspace.each(fill, list(slices(len(boxes), size)), "boxes")
        return masses

    def _correlation_sums(self, axes: tuple[int, int], corner: Array) -> Array:
        """At each corner, over the samples that are near it along both axes."""
        from scipy.spatial import KDTree

        estimate, bandwidth, total = self._estimate, self._estimate.bandwidth, np.zeros(corner.shape[1])
        columns, widths, plane = estimate.samples.value.T, bandwidth.widths[:, None], list(axes)
        samples, points = (((each - estimate.samples.middle[:, None]) / widths)[plane].T for each in (columns, corner))
        samples, points = samples.clip(-FARTHEST, FARTHEST), points.clip(-FARTHEST, FARTHEST)
        finite = np.flatnonzero(np.isfinite(corner[plane]).all(axis=0))
        search = functools.partial(KDTree(points[finite]).query_ball_point, p=np.inf, return_sorted=False)
        radii = self._corner_radius * self._factors + 1e-15 * np.abs(samples).sum(axis=1)
        counts = search(samples, radii, return_length=True)

        def terms(batch: Array) -> tuple[Array, Array]:
            near = itertools.chain.from_iterable(search(samples[batch], radii[batch]))
            which, own = finite[np.fromiter(near, np.int64)], batch.repeat(counts[batch])
            offsets = (corner.take(which, axis=1) - columns.take(own, axis=1)) / (widths * self._factors[own])
            return which, correlation_term(bandwidth.correlation, axes, offsets) * estimate.shares[own]

        cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _PAIRS_PER_BATCH)) + 1
        for which, found in self._workspace.run(terms, np.split(np.arange(len(samples)), cuts), "corners"):
            np.add.at(total, which, found)
        return total
