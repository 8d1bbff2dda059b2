"""The estimates of many groups, held side by side in a few arrays."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastkde._batch.logs import BeforeLogs, keep_their_digits
from fastkde._inputs.groups import Groups
from fastkde._margins import batches as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.bandwidth_stack import BandwidthStack
from fastkde._model.grouped import GroupedSum
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.group_weights import GroupWeights
from fastkde._tuning import batches as tuning
from fastkde._util.arrays import Array
from fastkde._util.caching import cached_property


class Frames(NamedTuple):
    """How each group's kernel is whitened. Groups that share a bandwidth share one entry."""

    whitening: Array  # as in `GroupedSum`
    spans: Array  # (d, B), as `BandwidthMatrix.spans`
    is_accurate: Array  # whether it is as good as the group's own `BandwidthMatrix` would give


@dataclass(frozen=True, kw_only=True)
class Stack:
    """A group's own `Estimate` is built anew whenever it is asked for."""

    pooled: Estimate  # of all the rows, in the groups' order; its bandwidth is no group's
    weights: GroupWeights
    bandwidths: BandwidthStack  # one for each group, or one for all
    singles: dict[int, BandwidthMatrix]  # those of them that were found one at a time, as found
    before_logs: BeforeLogs | None  # None if no axis is in logs

    @property
    def groups(self) -> Groups:
        return self.weights.groups

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, group: int) -> Estimate:
        pooled = self.pooled
        rows = self.groups.rows(group)
        place = min(group, len(self.bandwidths) - 1)
        matrix = self.singles[place] if place in self.singles else self.bandwidths[place]
        member = replace(
            pooled,
            samples=pooled.samples[rows],
            weights=None if pooled.weights is None else pooled.weights[rows],
            counts=None if pooled.counts is None else pooled.counts[rows],
            bandwidth=matrix.for_kernel(pooled.spec),
        )
        if self.before_logs is None:
            return member
        samples, domain, log_axes = self.before_logs.in_logs(rows)
        member = replace(member, domain=domain, log_axes=log_axes)
        return replace(member, samples=member.wrapped(samples))

    def on_host(self) -> Self:
        before_logs = None if self.before_logs is None else self.before_logs.on_host()
        return replace(self, pooled=self.pooled.on_host(), before_logs=before_logs)

    @property
    def H(self) -> Array:
        matrices = self.bandwidths.H
        return matrices if len(matrices) == len(self) else matrices.repeat(len(self), axis=0)

    @property
    def has_frames(self) -> bool:
        return self.bandwidths.core is None or self.bandwidths.d <= tuning.MOST_CORRELATED_AXES

    @cached_property
    def frames(self) -> Frames:
        bandwidths = self.bandwidths
        pooled = self.pooled
        most = margins.most_magnification(pooled.rtol)
        widths = bandwidths.widths
        is_accurate = (bandwidths.inflation <= most) & is_in_range(widths)
        if pooled.log_axes is not None:
            is_accurate &= keep_their_digits(
                pooled.log_axes, pooled.samples, bandwidths, pooled.rtol
            )
        whitening = bandwidths.whitening
        if bandwidths.core is None or not pooled.spec.product:
            return Frames(whitening, widths, is_accurate)

        # A product kernel needs the symmetric root. If W = U S V^T, its inverse is V S V^T.
        whitening[~is_accurate] = np.eye(bandwidths.d)
        _, singular_values, right = np.linalg.svd(whitening)
        left = right.swapaxes(1, 2)
        root = left / singular_values[:, None, :] @ right
        is_accurate &= singular_values[:, 0] <= most * singular_values[:, -1]
        symmetric = left * singular_values[:, None, :] @ right
        return Frames(symmetric, np.abs(root).sum(axis=2).T, is_accurate)

    @cached_property
    def grouped_sum(self) -> GroupedSum:
        """The densities before any folding. It wants the groups that it can serve within rtol."""
        pooled = self.pooled
        spec = pooled.built_in_spec("a sum for many groups")
        most_rows = min(tuning.MOST_ROWS, margins.most_additions(pooled.rtol))
        is_plain = (self.groups.sizes <= most_rows) & ~self.weights.has_light_rows
        log_totals = np.log(self.weights.totals)
        return GroupedSum(
            samples=pooled.samples,
            kernel=spec,
            weights=self.weights.relative,
            edges=self.groups.edges,
            is_wanted=is_plain & self.frames.is_accurate,
            whitening=self.frames.whitening,
            log_factors=spec.log_normaliser - self.bandwidths.log_volume - log_totals,
        )


def is_in_range(widths: Array) -> Array:
    """For each group, from its (d, B) widths."""
    is_within: Array = (widths > margins.LEAST_WIDTH) & (widths < margins.GREATEST_WIDTH)
    return is_within.all(axis=0)  # type: ignore[return-value]
