"""What a Gaussian's correlations add to the mass in boxes, from the samples near their corners."""

import functools
import itertools

import numpy as np

from fastkde._margins.boxes import CORNER_TAIL_SHARE, POSITION_ROUNDING
from fastkde._margins.model import FARTHEST
from fastkde._methods.boxes.terms import corners, correlation_term, tail_radius
from fastkde._methods.workspace import Workspace
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning.boxes import CORNER_PAIRS_PER_TASK
from fastkde._util.arrays import Array


class Correlations:
    """For a sum on the host, in units of its `masses`."""

    def __init__(self, workspace: Workspace, local_scales: Array, face_error: float) -> None:
        self._workspace = workspace
        self._local_scales = local_scales
        self._cutoff = tail_radius(workspace.kernel_sum.kernel, face_error * CORNER_TAIL_SHARE)

    def add_to(self, masses: Array, lower: Array, upper: Array) -> None:
        """Corrects the masses that independent axes would give to boxes with (d, m) corners."""
        for sign, corner in corners(lower, upper):
            for axes in itertools.combinations(range(len(corner)), 2):
                masses += sign * self._sums(axes, corner)

    def _sums(self, axes: tuple[int, int], corner: Array) -> Array:
        """Of `correlation_term` at each corner, over the samples near it along both axes."""
        from scipy.spatial import KDTree

        kernel_sum = self._workspace.kernel_sum
        bandwidth = kernel_sum.bandwidth
        columns = kernel_sum.samples.value.T
        samples = _in_plane(kernel_sum, columns, axes)
        finite = np.flatnonzero(np.isfinite(corner[list(axes)]).all(axis=0))

        # Each sample has its own radius, so it is the samples that look for corners.
        tree = KDTree(_in_plane(kernel_sum, corner, axes)[finite])
        search = functools.partial(tree.query_ball_point, p=np.inf, return_sorted=False)
        radii = self._cutoff * self._local_scales + POSITION_ROUNDING * np.abs(samples).sum(axis=1)
        counts = search(samples, radii, return_length=True)

        def terms_of(batch: Array) -> tuple[Array, Array]:
            """For each pair of one of these samples and a corner near it: the box, and the term."""
            near = itertools.chain.from_iterable(search(samples[batch], radii[batch]))
            boxes = finite[np.fromiter(near, np.int64)]
            owners = batch.repeat(counts[batch])
            widths = bandwidth.widths[:, None] * self._local_scales[owners]
            offsets = (corner.take(boxes, axis=1) - columns.take(owners, axis=1)) / widths
            terms = correlation_term(bandwidth.correlation, axes, offsets)
            return boxes, terms * kernel_sum.masses[owners]

        sums = np.zeros(corner.shape[1])
        for boxes, terms in self._workspace.run(terms_of, _batches(counts), "corners"):
            np.add.at(sums, boxes, terms)
        return sums


def _in_plane(kernel_sum: KernelSum[KernelSpec], columns: Array, axes: tuple[int, int]) -> Array:
    """(n, 2) offsets from the samples' middle along two axes, in their widths."""
    offsets = (columns - kernel_sum.samples.middle[:, None]) / kernel_sum.bandwidth.widths[:, None]
    return offsets[list(axes)].T.clip(-FARTHEST, FARTHEST)


def _batches(pair_counts: Array) -> list[Array]:
    """The samples' indices, in runs with about the same number of pairs."""
    batch_numbers = np.cumsum(pair_counts) // CORNER_PAIRS_PER_TASK
    starts = np.flatnonzero(np.diff(batch_numbers)) + 1
    return np.split(np.arange(len(pair_counts)), starts)
