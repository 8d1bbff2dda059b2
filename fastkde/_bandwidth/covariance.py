"""The samples' covariance, or an error that says why no bandwidth can be made from it."""

import math

import numpy as np

from fastkde._bandwidth.moments import Moments
from fastkde._inputs.labels import Names
from fastkde._inputs.parsing import ParsedArray, column_label
from fastkde._margins.selectors import COLLINEAR_EIGENVALUE
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._util.arrays import Array

_ROUNDOFFS = {code: float(np.finfo(code).eps) / 2 for code in np.typecodes["Float"]}
_LEAST_NAMED_LOADING = 1e-4  # in a flat direction, for an error to call a column collinear
_WAY_OUT = 'or pass a numeric bandwidth or "auto" with form="scalar", which need no covariance.'


def checked_covariance(moments: Moments, samples: ParsedArray, diagonal: bool) -> BandwidthMatrix:
    """The covariance or its diagonal. Variation within the data's own rounding does not count."""
    _check_count(moments, diagonal)
    matrix = None if diagonal else moments.covariance
    variances = (moments.variances if matrix is None else matrix.diagonal()).tolist()
    noise = _rounding_noise(moments, variances, samples)
    if max(noise) >= 1:
        constant = _name_columns(np.array(noise) >= 1, samples.names)
        way_out = "Pass a numeric bandwidth." if min(noise) >= 1 else f"Drop it, {_WAY_OUT}"
        raise ValueError(f"data: {constant} constant, with no variance. {way_out}")
    if matrix is None:
        return BandwidthMatrix(np.sqrt(variances) * moments.units)
    covariance = BandwidthMatrix.of_matrix(matrix, moments.units)
    _check_rank(covariance, noise, samples.names)
    return covariance


def pooled_covariance(moments: Moments) -> BandwidthMatrix:
    """The mean variance on every axis. It exists even where some columns are constant."""
    deviations = np.zeros(len(moments.units))
    if moments.pair_weight:
        deviations = np.sqrt(moments.variances.clip(0)) * moments.units
    greatest = deviations.max()
    if not greatest > 0:
        raise ValueError(
            "data: all samples with weight are identical, with no variance. "
            "Pass a numeric bandwidth."
        )
    pooled = greatest * math.sqrt(np.square(deviations / greatest).mean())
    return BandwidthMatrix(np.full(len(deviations), pooled))


def _check_count(moments: Moments, diagonal: bool) -> None:
    d = len(moments.units)
    fewest = 2 if diagonal else d + 1
    if moments.count < fewest or moments.pair_weight == 0:
        way_out = "Add samples, or pass a numeric bandwidth."
        if d > 1 and moments.count > 1:
            way_out = f"Add samples, transpose the data if its rows are not the samples, {_WAY_OUT}"
        samples = "1 sample" if moments.count == 1 else f"{moments.count} samples"
        dimensions = "1 dimension" if d == 1 else f"{d} dimensions"
        raise ValueError(
            f"bandwidth: the data have only {samples} with non-zero weight. That is too few for "
            f"a rule in {dimensions}, as the covariance is singular. {way_out}"
        )


def roundoff_of(samples: ParsedArray) -> float:
    """The relative error with which their dtype holds them."""
    if samples.coordinates.residual is not None:
        return 0.0
    return _ROUNDOFFS.get(samples.dtype.char, 0.0)


def _rounding_noise(moments: Moments, variances: list[float], samples: ParsedArray) -> list[float]:
    """Each column's typical rounding error, in its standard deviations; 1 if it has none."""
    roundoff = roundoff_of(samples)
    means = (moments.origin / moments.units + moments.mean).tolist()
    return [
        roundoff * math.hypot(mean / math.sqrt(variance), 1) if variance > 0 else 1.0
        for mean, variance in zip(means, variances, strict=True)
    ]


def _check_rank(covariance: BandwidthMatrix, noise: list[float], names: Names) -> None:
    """Raises if, in some direction, the samples vary by no more than rounding would make them."""
    arithmetic_noise = covariance.d * COLLINEAR_EIGENVALUE
    if covariance.least_variance > arithmetic_noise + max(noise) ** 2:
        return  # this cheap bound settles most cases
    variances, directions = np.linalg.eigh(covariance.correlation)
    is_flat = variances <= arithmetic_noise + np.square(noise) @ np.square(directions)
    if is_flat.any():
        involved = np.abs(directions[:, is_flat]).max(axis=1) > _LEAST_NAMED_LOADING
        raise ValueError(
            f"data: {_name_columns(involved, names)} collinear, so the covariance is singular. "
            f"Drop one, {_WAY_OUT}"
        )


def _name_columns(chosen: Array, names: Names) -> str:
    """The subject and verb of a sentence about them."""
    labels = ", ".join(column_label(column, names) for column in np.flatnonzero(chosen).tolist())
    return f"column {labels} is" if chosen.sum() == 1 else f"columns {labels} are"
