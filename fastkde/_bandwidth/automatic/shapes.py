"""Covariances of kernels and of blobs. Each is (d, d), or only (d,) variances if it is diagonal."""

from typing import NamedTuple

import numpy as np

from fastkde._margins import automatic as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._util.arrays import Array


class Proposal(NamedTuple):
    """A Gaussian kernel for all the observations, in the sample's units."""

    covariance: Array  # were they not rounded
    least_widths: Array  # that hide their rounding
    blob_size: float  # how many normal samples would give as noisy an estimate


def as_bandwidth(covariance: Array) -> BandwidthMatrix:
    if covariance.ndim == 1:
        return BandwidthMatrix(np.sqrt(covariance))
    return BandwidthMatrix.of_matrix(covariance)


def narrowed(covariance: Array, widest: Array) -> Array:
    if covariance.ndim == 1:
        return np.minimum(covariance, np.square(widest))
    factors = np.minimum(widest / np.sqrt(covariance.diagonal()), 1)
    return covariance * factors * factors[:, None]


def widened(covariance: Array, least: Array) -> Array:
    """At least so wide along each axis, with the other coarsely rounded coordinates held fixed.

    A tilted kernel can slip between the points of a lattice, but not between the lines that one
    rounded column makes.
    """
    if covariance.ndim == 1:
        return np.maximum(covariance, np.square(least))
    covariance = covariance + np.diag(margins.LEAST_CORRELATION_EIGENVALUE * covariance.diagonal())
    if not least.any():
        return covariance
    bandwidth = as_bandwidth(covariance)
    coarse = np.flatnonzero(2 * least > bandwidth.finest_widths())
    if len(coarse):
        finest = bandwidth.block(coarse.tolist()).finest_widths()
        covariance[coarse, coarse] += (np.square(least[coarse]) - np.square(finest)).clip(0)
    return covariance
