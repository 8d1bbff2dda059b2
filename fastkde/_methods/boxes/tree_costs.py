"""How long the box tree takes, in seconds."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._backends.cpu.box_loops import Edges
from fastkde._methods.base import Context
from fastkde._methods.boxes.edges import edges_of
from fastkde._model.jobs import BoxesJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._tuning import boxes as tuning


def leaf_size(kernel_sum: KernelSum[KernelSpec]) -> int:
    return tuning.LEAF if kernel_sum.bandwidth.diagonal else tuning.CORRELATED_LEAF


@dataclass(frozen=True, kw_only=True)
class TreeCosts:
    is_ordered: bool  # with few boxes, ordering the samples would cost more than it saves
    building: float
    per_box: float  # on average
    most_per_box: float  # if it cuts every leaf

    @classmethod
    def of(cls, job: BoxesJob, context: Context) -> Self:
        kernel_sum = context.kernel_sum
        n = len(kernel_sum)
        edges = edges_of(job, context)
        sides = 1 if job.lower is None else 2
        most = _box_seconds(kernel_sum, edges, sides, share=1.0)
        if job.images_per_axis > 1:
            sides = 1  # most images reach out beyond the samples
        unordered = _box_seconds(kernel_sum, edges, sides, share=1.0)
        building = tuning.TREE_SECONDS + n * tuning.LEAF_SECONDS
        ordering = n * tuning.ORDERING_SECONDS
        if job.boxes_in_all * unordered * tuning.PRUNED_SHARE < ordering:
            return cls(is_ordered=False, building=building, per_box=unordered, most_per_box=most)
        share = context.cache.get("share near a face", None, lambda: _share_near(kernel_sum))
        return cls(
            is_ordered=True,
            building=building + ordering,
            per_box=_box_seconds(kernel_sum, edges, sides, share),
            most_per_box=most,
        )

    def seconds(self, boxes: int) -> float:
        return self.building + boxes * self.per_box

    @property
    def boxes_per_task(self) -> int:
        usually = tuning.TASK_SECONDS / self.per_box
        return math.ceil(min(usually, tuning.LONGEST_TASK_SECONDS / self.most_per_box))


def _box_seconds(
    kernel_sum: KernelSum[KernelSpec], edges: Edges | None, sides: int, share: float
) -> float:
    """For a box with so many faces on each axis, each near this share of the samples."""
    per_sample = share * sides * kernel_sum.samples.d * tuning.FACE_SECONDS
    if edges is not None:
        with_phi = int(np.diff(edges.starts)[edges.is_conditional].sum())
        per_edge = (len(edges.nodes) + sides * with_phi) * tuning.DECAY_SECONDS
        per_sample += share**tuning.EDGE_POWER * sides**2 * per_edge
    return tuning.WALK_SECONDS + len(kernel_sum) * per_sample


def _share_near(kernel_sum: KernelSum[KernelSpec]) -> float:
    """Of the samples, in the leaves that a face cuts, if it passes through one of them."""
    n, d = kernel_sum.samples.table.shape
    columns = np.sort(kernel_sum.samples.subsample(tuning.SAMPLES_TO_PRICE).value.T)
    usual_scale = math.sqrt(kernel_sum.least_scale * kernel_sum.greatest_scale)
    reaches = kernel_sum.kernel.radius * usual_scale * kernel_sum.bandwidth.widths
    count = columns.shape[1]
    pairs = 0
    for column, reach in zip(columns, reaches, strict=True):
        later_and_near = np.searchsorted(column, column + reach, "right") - np.arange(count) - 1
        pairs += 2 * int(later_and_near.sum())
    side_of_a_leaf: float = (leaf_size(kernel_sum) / n) ** (1 / d)
    return min(pairs / (d * count**2) + side_of_a_leaf, 1.0)
