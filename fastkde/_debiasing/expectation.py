"""One pass over the table: the mixture's density at each row, and each kernel's claim on the rows.

A kernel here has its own width, by which its sums over the rows are taken. The engine has no such
sum, but the rows and the kernels are few, and matrix products give all the moments at once.
"""

import itertools
from typing import NamedTuple

import numpy as np

from fastkde._debiasing.images import RowImages
from fastkde._debiasing.mixture import Claims, Mixture
from fastkde._margins import debiasing as margins
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array

_LOWEST_LOG = -1e300  # stands for the logarithm of 0, so that differences stay defined
_LOWEST_EXPONENT = -600.0  # keeps products clear of subnormal numbers, which are slow


class Block(NamedTuple):
    """Neighbouring rows and the kernels near them, whitened, and measured from the first row."""

    rows: slice
    edges: Array  # of each row's run of images, among the points
    points: Array  # (d, count), as short rows would not vectorise
    kernels: Array  # their indices
    centres: Array

    @property
    def pairs(self) -> int:
        return self.points.shape[1] * len(self.kernels)


def blocks_near(
    mixture: Mixture, images: RowImages, block_edges: Array, most_pairs: float
) -> list[Block] | None:
    """Each has a kernel, however far. None if they would have too many pairs."""
    all_points = mixture.whitened(images.points).T.copy()
    all_centres = mixture.whitened(mixture.centres)
    blocks = []
    pairs = 0
    for start, stop in itertools.pairwise(block_edges.tolist()):
        edges = images.edges[start : stop + 1]
        points = all_points[:, edges[0] : edges[-1]]
        gaps = all_centres - all_centres.clip(points.min(axis=1), points.max(axis=1))
        distances = np.sqrt(np.einsum("ij,ij->i", gaps, gaps)) / mixture.scales
        kernels = np.flatnonzero(distances <= distances.min() + margins.BLOCK_RADIUS)
        block = Block(
            rows=slice(start, stop),
            edges=edges - edges[0],
            points=points - points[:, :1],
            kernels=kernels,
            centres=all_centres[kernels] - points[:, 0],
        )
        pairs += block.pairs
        if pairs > most_pairs:
            return None
        blocks.append(block)
    return blocks


class Expectation:
    """Of which kernel each row came from, for kernels whose whole masses are given."""

    def __init__(
        self, mixture: Mixture, masses: Array, spec: KernelSpec, with_scatter: bool
    ) -> None:
        count, d = mixture.centres.shape
        self._spec = spec
        self._precisions = mixture.scales**-2
        log_volumes = mixture.shape.log_volume + d * np.log(mixture.scales / spec.variance**0.5)
        self._log_peaks = np.log(masses) + spec.log_normaliser - log_volumes

        # Over each kernel's rows: the sums of 1, of their offsets from it, and of those squared.
        self._shares = np.zeros(count)
        self._offsets = np.zeros((count, d))
        self._squares = np.zeros(count)
        self._products = np.zeros((d, d)) if with_scatter else None

    def add(self, block: Block, shares: Array) -> Array:
        """Shares out the block's rows among its kernels, and returns their log-densities."""
        points = block.points
        squares = np.einsum("ij,ij->j", points, points)
        powers = np.vstack([np.ones(len(squares)), points, squares])
        logs = self._log_terms(block, powers)

        firsts = block.edges[:-1]
        counts = block.edges[1:] - firsts
        tops = np.maximum.reduceat(logs.max(axis=0, initial=_LOWEST_LOG), firsts)
        logs -= tops.repeat(counts)
        terms = np.exp(np.maximum(logs, _LOWEST_EXPONENT, out=logs), out=logs)
        totals = np.add.reduceat(terms.sum(axis=0), firsts)

        # A row that is beyond every compact kernel is no kernel's.
        factors = np.where(tops > _LOWEST_LOG, shares / totals, 0.0).repeat(counts)
        self._add_moments(block, terms, factors, powers)
        return tops + np.log(totals)

    def claims(self) -> Claims:
        shifts = self._offsets / self._shares[:, None]
        explained = np.einsum("ij,ij->i", shifts, shifts)
        variances = (self._squares / self._shares - explained) / shifts.shape[1]
        scatter = None
        if self._products is not None:
            scatter = self._products - (self._offsets.T * self._precisions) @ np.nan_to_num(shifts)
        return Claims(self._shares, shifts, variances, scatter)

    def _log_terms(self, block: Block, powers: Array) -> Array:
        """(kernels, points)."""
        centres = block.centres
        precisions = self._precisions[block.kernels]
        log_peaks = self._log_peaks[block.kernels]
        if self._spec.is_gaussian:
            constants = log_peaks - precisions * np.einsum("ij,ij->i", centres, centres) / 2
            return np.vstack([constants, precisions * centres.T, -precisions / 2]).T @ powers
        offsets = block.points.T - centres[:, None]
        offsets *= np.sqrt(precisions * self._spec.variance)[:, None, None]
        terms = self._spec.terms(offsets.reshape(-1, centres.shape[1]))
        return terms.log().reshape(len(centres), -1) + log_peaks[:, None]

    def _add_moments(self, block: Block, terms: Array, factors: Array, powers: Array) -> None:
        """A point gives a kernel its term times its factor."""
        kernels = block.kernels
        centres = block.centres
        moments = terms @ (powers * factors).T
        shares = moments[:, 0]
        sums = moments[:, 1:-1]
        offsets = sums - shares[:, None] * centres
        self._shares[kernels] += shares
        self._offsets[kernels] += offsets
        self._squares[kernels] += moments[:, -1] - np.einsum("ij,ij->i", centres, sums + offsets)
        if self._products is not None:
            precisions = self._precisions[kernels]
            weighted_points = block.points * (factors * (precisions @ terms))
            weighted_centres = centres.T * precisions
            self._products += weighted_points @ block.points.T
            self._products -= weighted_centres @ sums + (weighted_centres @ offsets).T
