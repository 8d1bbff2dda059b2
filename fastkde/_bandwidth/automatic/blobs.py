"""In several dimensions, the normal rule for one of the blobs that the density is made of.

Take the density to be K separate normal blobs of covariance S, in coordinates in which a pilot
kernel is the identity. Seen through the pilot, every sample's neighbours have the covariance
C = S (S + I)^-1, and the mean logarithm of their mass is (log |I - C| - tr C) / 2 - log K. So the
probes' view gives S and K, and those give the kernel and a better pilot.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastkde._bandwidth.automatic import flats, probes
from fastkde._bandwidth.automatic.columns import Columns, columns_of
from fastkde._bandwidth.automatic.sample import Sample
from fastkde._bandwidth.automatic.shapes import Proposal, as_bandwidth, narrowed, widened
from fastkde._bandwidth.forms import Form
from fastkde._margins import automatic as margins
from fastkde._margins.selectors import BIAS_ORDER
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._util.arrays import Array

_PILOTS = np.geomspace(1e-4, 1e2, 60)  # variances, in a blob's


class Blob(NamedTuple):
    covariance: Array  # (d, d), or (d,) if it is diagonal
    share: float  # 1 / K

    def kernel(self, n: float) -> Array:
        """The covariance that misplaces the least mass, with n samples in all the blobs."""
        d = len(self.covariance)
        for_mass = margins.MASS_FACTOR_LIMIT - margins.MASS_FACTOR_SHORTFALL / d
        return for_mass * _normal_rule(self.share * n, d) * self.covariance


def proposal(sample: Sample, form: Form, covariance: Array) -> Proposal:
    """`covariance` is that of all the rows: (d, d) if the form is full, and otherwise (d,)."""
    sample = sample.thinned(margins.MOST_NEIGHBOURS)
    columns = _held_to(form, columns_of(sample))
    blob = _best_blob(sample, columns, form, plain=Blob(covariance, 1.0))
    n = sample.full_size
    return Proposal(blob.kernel(n), columns.least_widths, blob.share * n)


def _best_blob(sample: Sample, columns: Columns, form: Form, plain: Blob) -> Blob:
    n = sample.size
    is_too_wide = form == "full" and sample.d > margins.MOST_AXES_FOR_FULL_BLOBS
    if n < margins.FEWEST_ROWS_FOR_BLOBS or is_too_wide:
        return plain
    probe_rows = sample.quantile_rows(probes.probe_count(sample))
    blob = _settled_blob(sample, probe_rows, columns, form)
    if form == "full":
        blob = Blob(flats.thickened(blob.covariance, sample), blob.share)
    if sample.d < margins.FEWEST_AXES_FOR_CONTEST and n > margins.MOST_ROWS_FOR_CONTEST:
        return blob

    def log_likelihood(contender: Blob) -> float:
        kernel = as_bandwidth(widened(contender.kernel(n), columns.least_widths))
        return n * probes.log_likelihood(sample, probe_rows, kernel)

    lead = log_likelihood(blob) - log_likelihood(plain)
    return blob if lead > margins.WINNING_LOG_LIKELIHOOD else plain


def _held_to(form: Form, columns: Columns) -> Columns:
    """One width for all axes can close in on ties only if every column has them."""
    if form != "scalar":
        return columns
    spreads, least_widths, least_blobs = columns
    return Columns(
        np.full_like(spreads, math.sqrt(np.square(spreads).mean())),
        np.full_like(spreads, least_widths.min()),
        np.full_like(spreads, least_blobs.min()),
    )


def _settled_blob(sample: Sample, probe_rows: Array, columns: Columns, form: Form) -> Blob:
    """Starts from a narrow pilot, which hides no structure, and ends at one that suits its blob."""
    n = sample.size
    d = sample.d
    widest = margins.FLAT_ALLOWANCE * sample.deviations(sample.rows.T)
    if form == "scalar":
        widest[:] = widest.max()
    least_pilot = math.sqrt(margins.PILOT_RATIO) * columns.least_widths

    def as_pilot(covariance: Array) -> BandwidthMatrix:
        return as_bandwidth(widened(covariance, least_pilot))

    first = _pilot_holding(margins.FIRST_NEIGHBOURS, n, d)
    pilot = as_pilot(first * np.square(columns.spreads))
    glance = probes.view(sample, sample.quantile_rows(margins.FIRST_PROBES), pilot, diagonal=True)
    if glance.covariance.mean() > margins.FEATURELESS_VARIANCE:
        pilot = as_pilot(max(_normal_rule(n, d), first) * np.square(columns.spreads))
    for _ in range(margins.MOST_ROUNDS):
        view = probes.view(sample, probe_rows, pilot, diagonal=form != "full")
        covariance, share = _blob_seen(view, pilot, form)
        covariance = widened(narrowed(covariance, widest), columns.least_blobs)
        blob = Blob(covariance, min(max(share, 2 / n), margins.GREATEST_BLOB_SHARE))
        better = as_pilot(_pilot_rule(blob.share * n, d) * covariance)
        if _are_close(pilot, better):
            break
        pilot = better
    return blob


def _blob_seen(view: probes.View, pilot: BandwidthMatrix, form: Form) -> Blob:
    if form == "full":
        seen, directions = np.linalg.eigh(view.covariance)
    else:
        seen = view.covariance
    if form == "scalar":
        seen = np.full_like(seen, seen.mean())
    # A diagonal is spared the spread that noise gives to eigenvalues.
    seen = _levelled(seen, (pilot.d if form == "full" else 2) / view.witnesses)
    seen = seen.clip(margins.LEAST_SEEN_VARIANCE, margins.GREATEST_SEEN_VARIANCE)
    variances = seen / (1 - seen)
    log_share = view.log_mass - (np.log1p(-seen) - seen).sum() / 2
    share = float(np.exp(log_share))
    if form != "full":
        return Blob(variances * np.square(pilot.scales), share)
    axes = pilot.root @ directions if np.ptp(seen) else pilot.root  # which keeps zeros exact
    return Blob((axes * variances) @ axes.T, share)


def _levelled(variances: Array, aspect: float) -> Array:
    """With those that noise alone could have set apart made equal.

    From N rows in d dimensions, for an aspect of d / N, equal eigenvalues spread over
    (1 +- sqrt(aspect))^2. They spread less as they near 1, where the pilot fixes them.
    """
    mean = float(variances.mean())
    reach = math.sqrt(aspect * max(1 - mean, margins.LEAST_SHAPE_NOISE))
    ordered = np.sort(variances)
    middle = (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
    middle = max(middle, min(aspect, 1) * mean)  # with few rows, most eigenvalues are near 0
    is_level = np.abs(np.sqrt(variances.clip(0) / middle) - 1) <= reach
    if not is_level.any():
        return variances
    return np.where(is_level, variances[is_level].mean(), variances)


def _normal_rule(n: float, d: int) -> float:
    """The variance with the least squared error for n standard normal samples."""
    return float((BIAS_ORDER / ((d + 2) * n)) ** (2 / (d + BIAS_ORDER)))


def _pilot_rule(n: float, d: int) -> float:
    smooth_enough = margins.PILOT_RATIO * _normal_rule(n, d)
    return max(smooth_enough, _pilot_holding(margins.FEWEST_NEIGHBOURS, n, d))


def _pilot_holding(neighbours: float, n: float, d: int) -> float:
    """The variance at which a typical one of n standard normal samples has so many neighbours."""
    share = min(neighbours / n, 0.5)
    return float(np.interp(math.log(share), _log_neighbour_shares(d), _PILOTS))


@functools.cache
def _log_neighbour_shares(d: int) -> Array:
    """The effective share of the samples under each of the pilots, at a radius of sqrt(d)."""

    def log_mass(variances: Array) -> Array:
        return d / 2 * (np.log(variances / (1 + variances)) - 1 / (1 + variances))

    return 2 * log_mass(_PILOTS) - log_mass(_PILOTS / 2)


def _are_close(first: BandwidthMatrix, second: BandwidthMatrix) -> bool:
    if first.diagonal and second.diagonal:
        ratios = np.square(second.scales / first.scales)
    else:
        root = first.whitening @ second.root
        ratios = np.linalg.eigvalsh(root @ root.T)
    return bool(max(ratios.max(), 1 / ratios.min()) < margins.SETTLED_RATIO)
