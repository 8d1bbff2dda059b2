"""What a few of the rows see of their neighbours through a Gaussian pilot kernel."""

import math
from typing import NamedTuple

import numpy as np

from fastkde._bandwidth.automatic.sample import Sample
from fastkde._margins import automatic as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._util.arrays import Array


class View(NamedTuple):
    """Averages over the probes, in the coordinates in which the pilot is the identity."""

    covariance: Array  # of a probe's neighbours, about their own mean; or only its diagonal
    witnesses: float  # the effective number of rows behind that
    log_mass: float  # of the shares times exp(-r^2 / 2)


class _Neighbours(NamedTuple):
    points: Array  # (m, d) whitened rows and images
    shares: Array  # (probes, m): what each point adds to a probe's mass, up to a factor
    totals: Array  # of those
    log_masses: Array
    lumpiness: Array  # each point's noise over its squared share: 1 for a single observation


def view(sample: Sample, probes: Array, pilot: BandwidthMatrix, *, diagonal: bool) -> View:
    points, shares, totals, log_masses, lumpiness = _neighbours(sample, probes, pilot)
    stray_level = np.sort(log_masses)[len(probes) // 2] + math.log(margins.STRAY_MASS)
    says = np.exp(log_masses - np.logaddexp(log_masses, stray_level))

    means = (shares @ points) / totals[:, None].astype(np.float64)
    uses = ((says / totals).astype(np.float32) @ shares).astype(np.float64)
    points = points.astype(np.float64)
    if diagonal:
        scatter = uses @ np.square(points) - says @ np.square(means)
    else:
        scatter = (points.T * uses) @ points - (means.T * says) @ means
    concentrations = (np.square(shares, out=shares) @ lumpiness) / np.square(totals)
    degrees_of_freedom = max(says @ (1 - concentrations), margins.FEWEST_DEGREES_OF_FREEDOM)
    return View(
        covariance=scatter / degrees_of_freedom,
        witnesses=uses.sum() ** 2 / (np.square(uses) @ lumpiness),
        log_mass=_mean_without_strays(log_masses, stray_level, sample.d),
    )


def log_likelihood(sample: Sample, probes: Array, bandwidth: BandwidthMatrix) -> float:
    """The mean log-density at the probes, each without itself, up to a constant."""
    log_masses = _neighbours(sample, probes, bandwidth).log_masses
    stray_level = np.sort(log_masses)[len(probes) // 2] + math.log(margins.STRAY_MASS)
    return _mean_without_strays(log_masses, stray_level, sample.d) - bandwidth.log_volume


def _mean_without_strays(log_masses: Array, stray_level: float, d: int) -> float:
    """The more dimensions, the more the log-density varies even among typical samples."""
    return float(np.logaddexp(log_masses, stray_level + 1 - d / 2).mean())


def _neighbours(sample: Sample, probes: Array, pilot: BandwidthMatrix) -> _Neighbours:
    rows, owners = _with_images(sample, pilot.widths)
    points = _whitened(rows, pilot)
    half_squares = np.einsum("ij,ij->i", points, points) / 2
    lumpiness = (sample.noise / np.square(sample.shares)).clip(max=1)
    logs = points[probes] @ points.T
    logs += (np.log(sample.shares)[owners] - half_squares).astype(np.float32)

    # A probe leaves out itself and its repeats, but not others that were rounded to its value.
    others = 1 - lumpiness[probes]
    log_others = np.where(others > margins.LEAST_OTHERS, np.log(others), -np.inf)
    logs[np.arange(len(probes)), probes] += log_others
    count = len(sample.rows)
    probe, image = np.nonzero(probes[:, None] == owners[count:])
    logs[probe, count + image] += log_others[probe]

    greatest = logs.max(axis=1)
    logs -= greatest[:, None]
    shares = np.exp(np.maximum(logs, -margins.DEEPEST_NEIGHBOUR, out=logs), out=logs)
    totals = shares @ np.ones(len(points), np.float32)
    log_masses = np.log(totals, dtype=np.float64) + greatest - half_squares[probes]
    return _Neighbours(points, shares, totals, log_masses, lumpiness[owners].astype(np.float32))


def _whitened(rows: Array, pilot: BandwidthMatrix) -> Array:
    """In float32, and wrapped on a torus so that it keeps enough digits."""
    points = rows / pilot.scales if pilot.diagonal else rows @ pilot.whitening.T
    side = margins.TORUS_SIDE
    points -= side * np.rint(points / side)
    return points.clip(-side, side).astype(np.float32)


def _with_images(sample: Sample, widths: Array) -> tuple[Array, Array]:
    """The rows, then their images beyond near walls and seams; and the row behind each.

    A row has an image for each of its two nearest ends at most, which bounds their number.
    """
    rows = sample.rows
    owners = np.arange(len(rows))
    axes = np.flatnonzero(np.isfinite(sample.lower) | np.isfinite(sample.upper))
    if not len(axes):
        return rows, owners
    values = rows.T[axes]
    periods = (sample.upper - sample.lower)[axes, None]
    is_periodic = sample.periodic[axes, None]
    # A periodic axis arrives unrolled, so its seam lies midway between its extremes.
    seams = (values.min(axis=1) + values.max(axis=1))[:, None] / 2 - periods / 2
    above_lower = values - np.where(is_periodic, seams, sample.lower[axes, None])
    below_upper = np.where(is_periodic, seams + periods, sample.upper[axes, None]) - values
    clearances = np.vstack([above_lower / widths[axes, None], below_upper / widths[axes, None]])
    downwards = np.where(is_periodic, periods, -2 * above_lower)
    upwards = np.where(is_periodic, -periods, 2 * below_upper)

    is_near = clearances < margins.IMAGE_REACH
    if np.count_nonzero(is_near) > 2 * len(rows):
        is_near &= clearances.argsort(axis=0).argsort(axis=0) < 2
    ends, near = np.nonzero(is_near)
    images = rows[near]
    images[np.arange(len(near)), np.tile(axes, 2)[ends]] += np.vstack([downwards, upwards])[is_near]
    return np.vstack([rows, images]), np.append(owners, near)
