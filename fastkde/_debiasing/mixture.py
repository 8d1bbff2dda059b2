"""Kernels of one shape, each with its own centre, share and width."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastkde._model.bandwidth_matrix import BandwidthMatrix, times
from fastkde._util.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Mixture:
    """On the host. Kernel j has the covariance `scales[j]**2 * shape.H`, whatever its profile."""

    centres: Array
    shares: Array
    scales: Array
    shape: BandwidthMatrix

    @property
    def widths(self) -> Array:
        """(kernels, d): the standard deviations along the axes."""
        return self.scales[:, None] * self.shape.widths

    def whitened(self, offsets: Array) -> Array:
        return times(offsets, self.shape.compact_whitening.T)

    def unwhitened(self, offsets: Array) -> Array:
        return times(offsets, self.shape.compact_root.T)


def blended(mixtures: list[Mixture], weights: Array) -> Mixture:
    """The weighted mean of some that have one shape."""
    parts = zip(mixtures, weights / weights.sum(), strict=True)
    return Mixture(
        centres=np.vstack([mixture.centres for mixture in mixtures]),
        shares=np.concatenate([share * mixture.shares for mixture, share in parts]),
        scales=np.concatenate([mixture.scales for mixture in mixtures]),
        shape=mixtures[0].shape,
    )


class Claims(NamedTuple):
    """Of the rows that each kernel is responsible for, in the mixture's whitened coordinates."""

    shares: Array
    shifts: Array  # (kernels, d): their mean, from the kernel's centre
    variances: Array  # about that mean, averaged over the axes

    # (d, d): their covariance over the kernel's squared scale, averaged over the kernels. None if
    # the shape is not learnt.
    scatter: Array | None
