"""What a few of the rows see of their neighbours through a Gaussian pilot kernel."""

import math
from typing import NamedTuple

import numpy as np

from fastkde._bandwidth.automatic.sample import Sample
from fastkde._margins import automatic as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.products import quiet_product
from fastkde._model.scatter import offset_sums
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


def probe_count(sample: Sample) -> int:
    count = max(sample.rows.size // margins.NUMBERS_PER_PROBE, margins.FEWEST_PROBES)
    return min(count, margins.MOST_PROBES_PER_AXIS * sample.d, margins.MOST_PROBES)


def view(sample: Sample, probes: Array, pilot: BandwidthMatrix, *, diagonal: bool) -> View:
    points, shares, totals, log_masses, lumpiness = _neighbours(sample, probes, pilot)
    means = quiet_product(shares, points) / totals[:, None]
    mean_squares = np.einsum("ij,j->i", shares, np.einsum("ij,ij->i", points, points)) / totals
    # Like (n - 1) / n in a sample variance, this allows for each probe's own mean.
    freedoms = 1 - np.einsum("ij,ij,j->i", shares, shares, lumpiness) / totals**2
    freedoms = freedoms.clip(margins.LEAST_FREEDOM)
    variances = (mean_squares - np.einsum("ij,ij->i", means, means)) / sample.d
    off_spikes = _off_spikes(
        variances + 1 - freedoms
    )  # the pilot's own makes up for few neighbours
    says = off_spikes * np.exp(log_masses - np.logaddexp(log_masses, _stray_level(log_masses)))

    uses = np.einsum("i,ij->j", says / totals, shares)
    scatter = _second_moments(points, uses, diagonal) - _second_moments(means, says, diagonal)
    return View(
        covariance=scatter / (says @ freedoms),
        witnesses=uses.sum() ** 2 / (np.square(uses) * lumpiness).sum(),
        log_mass=off_spikes @ _without_strays(log_masses, sample.d) / off_spikes.sum(),
    )


def log_likelihood(sample: Sample, probes: Array, bandwidth: BandwidthMatrix) -> float:
    """The mean log-density at the probes, each without itself, up to a constant."""
    log_masses = _neighbours(sample, probes, bandwidth).log_masses
    return float(_without_strays(log_masses, sample.d).mean()) - bandwidth.log_volume


def _off_spikes(variances: Array) -> Array:
    """Near 0 for a probe whose neighbours are far closer together than most probes' are.

    No kernel that suits the others can resolve such a spike, so it must not narrow the kernel.
    """
    squares = np.square(variances.clip(margins.LEAST_SEEN_VARIANCE))
    return squares / (squares + margins.SPIKE_VARIANCE**2 * _median(squares))


def _stray_level(log_masses: Array) -> float:
    return _median(log_masses) + math.log(margins.STRAY_MASS)


def _without_strays(log_masses: Array, d: int) -> Array:
    """The more dimensions, the more the log-density varies even among typical samples."""
    return np.logaddexp(log_masses, _stray_level(log_masses) + 1 - d / 2)


def _median(values: Array) -> float:
    return float(np.sort(values)[len(values) // 2])


def _second_moments(points: Array, weights: Array, diagonal: bool) -> Array:
    origin = np.zeros(points.shape[1])
    return offset_sums(Coordinates(points), origin, weights, diagonal=diagonal).products


def _neighbours(sample: Sample, probes: Array, pilot: BandwidthMatrix) -> _Neighbours:
    rows, owners = _with_images(sample, pilot.widths)
    points = _whitened(rows, pilot)
    half_squares = np.einsum("ij,ij->i", points, points) / 2
    # A last coordinate brings in each point's own term, which saves a pass over the pairs.
    own_terms = np.log(sample.shares)[owners] - half_squares
    extended_probes = np.column_stack([points[probes], np.ones(len(probes))])
    logs = quiet_product(extended_probes, np.vstack([points.T, own_terms]))

    # A probe leaves out itself and its repeats, but not others that were rounded to its value.
    lumpiness = np.minimum(sample.noise / np.square(sample.shares), 1)
    others = 1 - lumpiness[probes]
    log_others = np.where(others > margins.LEAST_OTHERS, np.log(others), -np.inf)
    logs[np.arange(len(probes)), probes] += log_others
    count = len(sample.rows)
    probe, image = np.nonzero(probes[:, None] == owners[count:])
    logs[probe, count + image] += log_others[probe]

    greatest = logs.max(axis=1)
    logs -= greatest[:, None]
    shares = np.exp(np.maximum(logs, -margins.DEEPEST_NEIGHBOUR, out=logs), out=logs)
    totals = np.einsum("ij->i", shares)
    log_masses = np.log(totals) + greatest - half_squares[probes]
    return _Neighbours(points, shares, totals, log_masses, lumpiness[owners])


def _whitened(rows: Array, pilot: BandwidthMatrix) -> Array:
    """Wrapped on a torus, so that the squares of distant points keep enough digits."""
    points = rows / pilot.scales if pilot.diagonal else quiet_product(rows, pilot.whitening.T)
    if max(points.max(), -points.min()) < margins.TORUS_SIDE / 2:
        return points
    points = points.clip(-margins.FARTHEST_POINT, margins.FARTHEST_POINT)
    return points - margins.TORUS_SIDE * np.rint(points / margins.TORUS_SIDE)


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
