"""The EM algorithm for a mixture of kernels, from a start that is too smooth."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from fastkde._debiasing.cuts import Cuts
from fastkde._debiasing.expectation import Expectation, blocks_near
from fastkde._debiasing.images import RowImages, images_within
from fastkde._debiasing.mixture import Claims, Mixture
from fastkde._debiasing.table import Table
from fastkde._margins import debiasing as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.kernels import KernelSpec
from fastkde._statistics.boundary.domain import Domain
from fastkde._tuning.debiasing import KEPT_IMAGE_SETS
from fastkde._util.arrays import Array

# How much of the kernels' shape is learnt.
Freedom = Literal["none", "diagonal", "full"]


class Step(NamedTuple):
    mixture: Mixture
    logs: Array  # its log-density at each row


@dataclass(frozen=True, kw_only=True)
class Fitter:
    """What all the fits to one table share. Coordinates are from the samples' middle."""

    table: Table
    size: float  # how many independent observations the table is worth
    base: BandwidthMatrix  # the covariance of the estimate's own kernel
    spec: KernelSpec
    freedom: Freedom
    most_pairs: float
    domain: Domain | None  # in which the kernels are folded
    cuts: Cuts | None = None
    _images: dict[bytes, RowImages | None] = field(default_factory=dict, init=False)

    @property
    def data_scale(self) -> float:
        """That of a kernel as wide as the data. Only its rows can make one wider."""
        return max(float((self.table.deviations / self.base.widths).min()), 1.0)

    def can_hold(self, start: Mixture) -> bool:
        """Whether the estimate that is made from it would be small enough."""
        return self.cuts is None or self.cuts.most_slats(len(start.scales)) <= margins.MOST_SLATS

    def steps(self, start: Mixture, shares: Array) -> Iterator[Step]:
        """The start, then each step from it, for rows with these shares.

        It ends before a step that would cost too much.
        """
        mixture = start
        first_scales = start.scales.clip(0, self.data_scale)
        for _ in range(margins.MOST_STEPS + 1):
            mixture = self.allowed(mixture)
            expected = self._expected(mixture, shares)
            if expected is None:
                return
            logs, claims = expected
            yield Step(mixture, logs)
            if not claims.shares.any():  # compact kernels can miss every row
                return

            least_share = min(margins.LEAST_OBSERVATIONS / self.size, claims.shares.max())
            kept = claims.shares >= least_share
            first_scales = first_scales[kept]
            mixture = self._maximised(mixture, claims, first_scales, kept)

    def _expected(self, mixture: Mixture, shares: Array) -> tuple[Array, Claims] | None:
        images = self._images_for(mixture)
        if images is None:
            return None
        blocks = blocks_near(mixture, images, self.table.block_edges, self.most_pairs)
        if blocks is None:
            return None
        masses = mixture.shares
        if self.cuts is not None:
            masses = masses / self.cuts.inner_shares(mixture)
        expectation = Expectation(mixture, masses, self.spec, with_scatter=self.freedom != "none")
        logs = np.concatenate([expectation.add(block, shares[block.rows]) for block in blocks])
        claims = expectation.claims()
        return logs, claims if self.cuts is None else self.cuts.uncut(claims, mixture)

    def _images_for(self, mixture: Mixture) -> RowImages | None:
        """The reaches are rounded up to half octaves, so that most steps share their images."""
        reaches = np.zeros(self.base.d)
        if self.domain is not None:
            centres = mixture.centres
            clearances = np.minimum(centres - self.domain.lower, self.domain.upper - centres)
            needed = (margins.IMAGE_RADIUS * mixture.widths - clearances).max(axis=0).clip(0)
            half_octaves = np.ceil(2 * np.log2(needed / self.base.widths))
            reaches = self.base.widths * np.exp2(half_octaves / 2)
        key = reaches.tobytes()
        if key not in self._images:
            if len(self._images) == KEPT_IMAGE_SETS:
                del self._images[next(iter(self._images))]
            self._images[key] = images_within(self.table.points, self.domain, reaches)
        return self._images[key]

    def _maximised(
        self, mixture: Mixture, claims: Claims, first_scales: Array, kept: Array
    ) -> Mixture:
        """Each kept kernel takes the mass, the mean and the spread of the rows that it claims."""
        shares = claims.shares[kept]
        counts = shares * self.size
        variances = claims.variances[kept].clip(margins.NARROWEST_KERNEL**2)
        trust = counts / (counts + margins.WIDTH_PRIOR)
        return Mixture(
            centres=mixture.centres[kept] + mixture.unwhitened(claims.shifts[kept]),
            shares=shares / shares.sum(),
            scales=np.sqrt(variances) ** trust * first_scales ** (1 - trust),
            shape=self._reshaped(mixture.shape, claims.scatter),
        )

    def _reshaped(self, shape: BandwidthMatrix, scatter: Array | None) -> BandwidthMatrix:
        """Of the base's volume, and drawn towards its shape."""
        if scatter is None:
            return shape
        base = self.base
        change = base.whitening @ shape.root
        relative = change @ scatter @ change.T
        if self.freedom == "diagonal":
            return BandwidthMatrix(base.scales * self._stretches(relative.diagonal()))
        variances, directions = np.linalg.eigh(relative)
        root = (base.root / base.widths[:, None]) @ (directions * self._stretches(variances))
        return BandwidthMatrix.of_matrix(root @ root.T, base.widths)

    def _stretches(self, variances: Array) -> Array:
        """Factors whose product is 1, for directions with these variances."""
        if not variances.mean() > 0:
            return np.ones(len(variances))
        prior = margins.SHAPE_PRIOR * len(variances) / self.size
        logs = np.log(variances.clip(0) + prior * variances.mean()) / 2
        limit = np.log(margins.MOST_DISTORTION)
        logs = (logs - np.median(logs)).clip(-limit, limit)
        return np.exp(logs - logs.mean())

    def allowed(self, mixture: Mixture) -> Mixture:
        """With its centres in the domain, and no kernel wider than one that folds to a constant."""
        domain = self.domain
        if domain is not None:
            centres = mixture.centres
            inside = np.where(domain.hard, centres.clip(domain.lower, domain.upper), centres)
            lengths = np.where(domain.closed, domain.length, np.inf)
            widest = margins.WIDEST_FOLDED_KERNEL * (lengths / mixture.shape.widths).min()
            scales = mixture.scales.clip(0, widest)
            mixture = replace(mixture, centres=domain.folded(inside), scales=scales)
        return mixture if self.cuts is None else self.cuts.allowed(mixture)
