"""Sums over pairs from the power spectrum of a lattice, in up to three dimensions.

With Z(w) = sum_j s_j exp(i w.X_j), and Z_R the same for the samples' images in a mirror R,

    sum_ij s_i s_j D^r phi_C(X_i - R X_j) = sum_w (i w)^r exp(-w.C w / 2) Re(Z conj Z_R) / volume,

where w runs over the frequencies of a periodic box of that volume. So the samples are spread once,
and each kernel then costs one pass over the frequencies that it lets through.

The box's period is the domain's own, or twice the distance between two walls, or else long enough
that no kernel wraps. A lattice serves only the kernels that are past `gaussian_cutoff` both at that
distance and at its highest frequency. Another is made for any other.
"""

import functools
import itertools
import math
from collections import deque
from typing import NamedTuple

import numpy as np

from fastkde._backends.lattice_loops import Frame
from fastkde._backends.splines import STENCIL
from fastkde._bandwidth.limits import gaussian_cutoff
from fastkde._bandwidth.mirrors import KernelPair, MirroredSums
from fastkde._engine.binning import CENTRAL_NODE, binned
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_derivatives import partials
from fastkde._model.tensors import unwhitened_tensor
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.estimate import Estimate
from fastkde._tuning import selectors as tuning
from fastkde._util.arrays import Array, namespace, to_host
from fastkde._util.caching import cached_property


class _Span(NamedTuple):
    """What one axis of a lattice covers."""

    period: float
    anchor: float  # lies on a node
    is_mirrored: bool = False  # about the anchor


class _Spectrum(NamedTuple):
    reaches: Array  # (d,) distances within which a kernel must end
    cell_sizes: Array
    frequencies: list[Array]  # angular and ascending, along each axis
    gains: list[Array]  # for each of those, what undoes the spline and normalises the sum
    mirrors: list[Array]  # (d,) signs
    powers: list[Array]  # Re(Z conj Z_R) for each mirror, on the host or on a device

    def serves(self, kernels: KernelPair, cutoff: float) -> bool:
        if (cutoff * kernels.widths > self.reaches).any():
            return False
        bands = cutoff / kernels.finest_widths(self.mirrors)
        return bool((bands * self.cell_sizes <= math.pi).all())

    def moments(self, power: Array, covariance: Array, order: int) -> Array:
        """Entry (a, b, ...) is the sum of w_1^a w_2^b ... exp(-w.C w / 2) times the power."""
        xp = namespace(power)
        bands = gaussian_cutoff(order) * np.sqrt(np.linalg.inv(covariance).diagonal())
        windows = tuple(
            slice(*along.searchsorted([-band, band]))
            for along, band in zip(self.frequencies, bands, strict=True)
        )
        passed = [along[window] for along, window in zip(self.frequencies, windows, strict=True)]
        terms = _transform_of_gaussian(covariance, [xp.asarray(along) for along in passed])
        terms *= power[windows]
        for along, gains, window in zip(passed, self.gains, windows, strict=True):
            factors = np.vander(along, order + 1, increasing=True) * gains[window, None]
            # Each turn sums over the first axis, and puts its powers last.
            terms = xp.tensordot(terms, xp.asarray(factors), (0, 0))
        return to_host(terms)


class LatticeSpectra:
    """Of one estimate's samples, made as kernels ask for them."""

    def __init__(self, estimate: Estimate) -> None:
        self._estimate = estimate
        self._spectra: deque[_Spectrum] = deque(maxlen=tuning.SPECTRA_KEPT)
        # Correlated data fill little of a box along their own axes, but walls fix the axes.
        is_slanted = estimate.bandwidth.conditioning > tuning.CONDITIONING_WORTH_SPHERING
        self._is_sphered = is_slanted and estimate.domain is None
        d = estimate.samples.d
        self._axes = estimate.bandwidth.whitening if self._is_sphered else np.eye(d)

    def sums(self, kernels: KernelPair, orders: tuple[int, ...]) -> list[MirroredSums] | None:
        """None if the data are too many kernels wide for a lattice."""
        kernels = kernels.along(self._axes)
        highest = max(orders)
        spectrum = self._serving(kernels, gaussian_cutoff(highest))
        if spectrum is None:
            return None
        found = []
        for signs, power in zip(spectrum.mirrors, spectrum.powers, strict=True):
            moments = spectrum.moments(power, kernels.convolved(signs), highest)
            found.append(MirroredSums(signs, [self._tensor(moments, order) for order in orders]))
        return found

    def _tensor(self, moments: Array, order: int) -> Array:
        derivatives = moments[_exponents(moments.ndim, order)] * (-1) ** (order // 2)
        return unwhitened_tensor(derivatives, self._axes, order) * self._axes.diagonal().prod()

    def _serving(self, kernels: KernelPair, cutoff: float) -> _Spectrum | None:
        for spectrum in self._spectra:
            if spectrum.serves(kernels, cutoff):
                return spectrum
        reaches = tuning.WIDENING * cutoff * kernels.widths
        spans = [
            _span(self._estimate.domain, axis, self._extremes, reach)
            for axis, reach in enumerate(reaches.tolist())
        ]
        choices = [(1, -1) if span.is_mirrored else (1,) for span in spans]
        mirrors = [np.array(signs) for signs in itertools.product(*choices)]
        periods = np.array([span.period for span in spans])
        fewest_cells = periods * cutoff / (math.pi * kernels.finest_widths(mirrors))
        shape = self._affordable_shape(fewest_cells, len(mirrors))
        if shape is None:
            return None
        self._spectra.appendleft(self._spectrum(spans, shape, mirrors, reaches))
        return self._spectra[0]

    def _affordable_shape(self, fewest_cells: Array, mirrors: int) -> tuple[int, ...] | None:
        from scipy.fft import next_fast_len

        n = len(self._estimate.samples)
        allowed: float = max(tuning.NODES_ALWAYS_ALLOWED, tuning.NODES_PER_SAMPLE * n)
        if self._estimate.domain is None:
            allowed = min(allowed, n * n / tuning.PAIRS_PER_NODE)
        spare = tuning.SPARE_NODES_PER_SAMPLE * n / (mirrors * fewest_cells.prod())
        narrowing = np.clip(
            spare ** (1 / len(fewest_cells)), tuning.LEAST_NARROWING, tuning.MOST_NARROWING
        )
        cells = np.ceil(narrowing * fewest_cells)
        if not mirrors * cells.prod() <= min(allowed, tuning.MOST_NODES):
            return None
        return tuple(next_fast_len(int(count), real=True) for count in cells)

    def _spectrum(
        self, spans: list[_Span], shape: tuple[int, ...], mirrors: list[Array], reaches: Array
    ) -> _Spectrum:
        cell_sizes = np.array([span.period for span in spans]) / shape
        anchors = np.array([span.anchor for span in spans])
        first, last = (self._extremes - anchors) / cell_sizes
        anchor_positions = 1 - np.floor(first)  # with a cell to spare at each end, for rounding
        masses = self._masses(
            Frame(
                origin=np.zeros(len(shape)),
                matrix=self._axes / cell_sizes[:, None],
                shift=anchor_positions - anchors / cell_sizes,
            ),
            lengths=np.ceil(last + anchor_positions) + STENCIL + 1,
        )
        if math.prod(shape) <= tuning.MOST_NODES_READ_TO_HOST:
            masses = to_host(masses)
        anchor_nodes = anchor_positions.astype(np.int64) + CENTRAL_NODE

        cycles = [np.fft.fftshift(np.fft.fftfreq(length)) for length in shape[:-1]]
        cycles.append(np.fft.rfftfreq(shape[-1]))
        gains = [
            np.sinc(along) ** (-2 * STENCIL) / span.period
            for along, span in zip(cycles, spans, strict=True)
        ]
        gains[-1][1:] *= 2  # for the half of the frequencies that a real transform leaves out
        gains[-1] /= self._estimate.total_weight**2
        return _Spectrum(
            reaches=reaches,
            cell_sizes=cell_sizes,
            frequencies=[
                math.tau * along / size for along, size in zip(cycles, cell_sizes, strict=True)
            ],
            gains=gains,
            mirrors=mirrors,
            powers=_powers(_wrapped(masses, shape), mirrors, anchor_nodes),
        )

    def _masses(self, frame: Frame, lengths: Array) -> Array:
        estimate = self._estimate
        shape = tuple(lengths.astype(np.int64).tolist())
        return binned(estimate.scaled_sum().solver.kernel_sum, frame, shape, estimate.settings)

    @cached_property
    def _extremes(self) -> Array:
        """(2, d), along the lattice's axes."""
        samples = self._estimate.samples
        if not self._is_sphered:
            return samples.extremes
        transposed = self._estimate.xp.asarray(self._axes.T)

        def of_block(block: slice) -> Array:
            return self._estimate.passes.read(samples.value[block] @ transposed, False).extremes

        candidates = self._estimate.passes.in_blocks(of_block, samples.value)
        return Coordinates(np.concatenate(candidates)).extremes


def _span(domain: Domain | None, axis: int, extremes: Array, reach: float) -> _Span:
    """Walls and seams count only if they bring an image within reach of a sample."""
    least, greatest = extremes[:, axis].tolist()
    unbounded = _Span(period=greatest - least + reach, anchor=least)
    if domain is None:
        return unbounded
    lower = float(domain.lower[axis])
    upper = float(domain.upper[axis])
    if domain.periodic[axis]:
        return unbounded._replace(period=min(unbounded.period, upper - lower))
    reaches_lower = 2 * (least - lower) < reach
    reaches_upper = 2 * (upper - greatest) < reach
    if reaches_lower and reaches_upper:
        return _Span(period=2 * (upper - lower), anchor=lower, is_mirrored=True)
    if reaches_lower:
        return _Span(period=2 * (greatest - lower) + reach, anchor=lower, is_mirrored=True)
    if reaches_upper:
        return _Span(period=2 * (upper - least) + reach, anchor=upper, is_mirrored=True)
    return unbounded


def _wrapped(masses: Array, shape: tuple[int, ...]) -> Array:
    """Padded with zeros to this shape, with any nodes beyond it wrapped around."""
    xp = namespace(masses)
    turns = [math.ceil(length / period) for length, period in zip(masses.shape, shape, strict=True)]
    padded = xp.zeros(tuple(np.multiply(turns, shape).tolist()))
    padded[tuple(slice(length) for length in masses.shape)] = masses
    if padded.shape == shape:
        return padded
    by_turn = padded.reshape(tuple(itertools.chain(*zip(turns, shape, strict=True))))
    return by_turn.sum(axis=tuple(range(0, by_turn.ndim, 2)))


def _powers(masses: Array, mirrors: list[Array], anchor_nodes: Array) -> list[Array]:
    """For each mirror, with the frequencies in ascending order."""
    xp = namespace(masses)
    transform = xp.fft.rfftn(masses)
    powers = []
    for signs in mirrors:
        image = masses
        for axis in np.flatnonzero(signs < 0).tolist():
            length = masses.shape[axis]
            opposites = (2 * anchor_nodes[axis] - np.arange(length)) % length
            image = image.take(xp.asarray(opposites), axis=axis)
        of_image = transform if image is masses else xp.fft.rfftn(image)
        power = transform.real * of_image.real + transform.imag * of_image.imag
        for axis in range(masses.ndim - 1):
            power = xp.roll(power, masses.shape[axis] // 2, axis)
        powers.append(power)
    return powers


def _transform_of_gaussian(covariance: Array, frequencies: list[Array]) -> Array:
    """exp(-w.C w / 2) on a grid. Only the last axis's terms cost a pass over all of it."""
    xp = namespace(frequencies[0])
    grid = xp.ix_(*frequencies)
    entries = covariance.tolist()
    exponent = xp.zeros(1)
    for axis, along in enumerate(grid):
        coupling = sum(entries[axis][earlier] * grid[earlier] for earlier in range(axis))
        exponent = exponent - along * (coupling + entries[axis][axis] / 2 * along)
    return xp.exp(exponent, out=exponent)


@functools.cache
def _exponents(d: int, order: int) -> tuple[Array, ...]:
    """For each axis, how many times each of the `partials` differentiates along it."""
    derivatives = partials(d, (order,))
    return tuple(np.array([axes.count(axis) for axes in derivatives]) for axis in range(d))
