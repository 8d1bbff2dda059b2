"""Sums over pairs and their images for a diagonal Gaussian, at a cost that is linear in d.

A sample has exponentially many images in the number of walls. But a diagonal kernel is a product
over the axes, and so is its sum over the images:

    sum_images phi_H(x - image of y) = prod_a sum_k phi_(H_aa)(x_a - image k of y_a).

Only the derivatives of even order along every axis are found, as a diagonal H needs no others.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastkde._bandwidth.mirrors import other_cells
from fastkde._bandwidth.optimise import Score
from fastkde._engine import check_array_code
from fastkde._margins import selectors as margins
from fastkde._model.kernel_derivatives import partials
from fastkde._model.tensors import unwhitened_tensor
from fastkde._statistics.boundary.cells import rounded_image
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.thinning import thinned
from fastkde._tuning import selectors as tuning
from fastkde._util.arrays import Array, namespace, slices, to_host

# He_2, He_4 and He_6 in the square of their argument, after the leading coefficient of 1.
_HERMITE = {2: (-1,), 4: (-6, 3), 6: (-15, 45, -15)}


class _Terms(NamedTuple):
    """The folded kernel for some pairs."""

    logs: Array  # relative to the plain kernel's peak
    ratios: list[dict[int, Array]]  # by axis and order: its derivative over itself, in widths


class SeparableSums:
    """Over the pairs of a few partners with every sample. Only a matrix's diagonal is read."""

    def __init__(self, estimate: Estimate) -> None:
        assert estimate.domain is not None
        self._domain = estimate.domain
        self._estimate = estimate
        self._columns = estimate.xp.ascontiguousarray(estimate.samples.value.T)
        count = max(
            margins.SEPARABLE_TERMS // self._columns.size,
            len(estimate.samples) // margins.SAMPLES_PER_PARTNER,
            margins.FEWEST_PARTNERS,
        )
        self._partners, self._partner_shares = thinned(estimate.shares, count)

    def over_pairs(self, matrix: Array, orders: tuple[int, ...]) -> list[Array]:
        """The tensor of each even order. The pairs of a sample with itself are included."""
        sums = [
            _even_partials(terms, self._partner_shares[block, None] * self._estimate.shares, orders)
            for block, terms in self._blocks(matrix, max(orders))
        ]
        total = self._estimate.xp.stack(sums).sum(axis=0)
        return _tensors(to_host(total), matrix, orders)

    def over_own_pairs(self, matrix: Array) -> Score:
        """What the pairs of an observation with itself add to `over_pairs`."""
        value, hessian = self._own_tensors(self._domain, matrix, (0, 2))
        return Score(float(value), hessian / 2)

    def functional(self, pilot: Array, order: int) -> Array:
        """As `over_pairs`, but without the pairs of an observation with its own images.

        A pilot is chosen to offset the plain own pairs. With many walls these others would add
        several times as much, and pass for curvature.
        """
        (all_pairs,) = self.over_pairs(pilot, (order,))
        (folded,) = self._own_tensors(self._domain, pilot, (order,))
        (plain,) = self._own_tensors(None, pilot, (order,))
        return all_pairs - folded + plain

    def log_loss(self, matrix: Array, /, *, with_slope: bool) -> Score:
        """Minus the partners' mean leave-one-out log-density, up to a constant."""
        estimate = self._estimate
        xp = estimate.xp
        with np.errstate(divide="ignore"):
            log_shares = xp.log(estimate.shares)
            log_shares_left = xp.log(estimate.shares - estimate.observation_shares)
        mean_log = xp.zeros(())
        curvatures = xp.zeros(len(matrix))
        for block, terms in self._blocks(matrix, order=2 if with_slope else 0):
            partners = self._partners[block]
            shares = self._partner_shares[block]
            own = (xp.arange(len(partners)), partners)
            logs = terms.logs + log_shares
            logs[own] = terms.logs[own] + log_shares_left[partners]
            greatest = logs.max(axis=1)
            values = xp.exp(logs - greatest[:, None])
            totals = values.sum(axis=1)
            mean_log += (shares * (greatest + xp.log(totals))).sum()
            if with_slope:
                values *= (shares / totals)[:, None]
                curvatures += xp.stack([(values * ratios[2]).sum() for ratios in terms.ratios])
        value = -float(mean_log) - _log_peak(matrix)
        if not with_slope:
            return Score(value)
        return Score(value, np.diag(-to_host(curvatures) / matrix.diagonal() / 2))

    def _own_tensors(
        self, domain: Domain | None, matrix: Array, orders: tuple[int, ...]
    ) -> list[Array]:
        own = self._columns[:, self._partners]
        terms = _folded(domain, own, own, matrix, max(orders))
        shares = self._partner_shares * self._estimate.observation_shares[self._partners]
        return _tensors(to_host(_even_partials(terms, shares, orders)), matrix, orders)

    def _blocks(self, matrix: Array, order: int) -> Iterator[tuple[slice, _Terms]]:
        """A few partners at a time, each a row of terms."""
        terms = len(self._partners) * self._columns.size
        seconds = terms * tuning.SEPARABLE_TERM_SECONDS
        check_array_code(seconds, self._estimate.xp, self._estimate.settings)
        size = max(tuning.SEPARABLE_PAIRS_PER_BLOCK // len(self._estimate.samples), 1)
        for block in slices(len(self._partners), size):
            partners = self._columns[:, self._partners[block], None]
            yield block, _folded(self._domain, partners, self._columns, matrix, order)


def _folded(
    domain: Domain | None, first: Array, second: Array, matrix: Array, order: int
) -> _Terms:
    """The points' coordinates run along the leading axis, and the other axes are broadcast."""
    xp = namespace(first)
    logs = xp.zeros(np.broadcast_shapes(first.shape[1:], second.shape[1:]))
    ratios = []
    for axis, width in enumerate(np.sqrt(matrix.diagonal()).tolist()):
        nearest, *others = _squared_offsets(domain, axis, first[axis], second[axis], width)
        # Relative to the nearest image's term, so that the total cannot underflow.
        total = xp.ones(logs.shape)
        derivatives = {even: _hermite(even, nearest) for even in range(2, order + 1, 2)}
        for squares in others:
            term = xp.exp((nearest - squares) / 2)
            total += term
            for even, derivative in derivatives.items():
                derivative += term * _hermite(even, squares)
        logs += xp.log(total) - nearest / 2
        ratios.append({even: derivative / total for even, derivative in derivatives.items()})
    return _Terms(logs, ratios)


def _squared_offsets(
    domain: Domain | None, axis: int, first: Array, second: Array, width: float
) -> list[Array]:
    """In widths, from each image of the first to the second. The nearest comes first."""
    xp = namespace(first)
    scaled = second / width
    offsets = [first / width - scaled]
    if domain is not None and axis in domain.bounded:
        share = margins.SQUARED_IMAGE_REACH_SHARE_IN_MANY_AXES
        cells = other_cells(domain, axis, width * math.sqrt(share * margins.SQUARED_IMAGE_REACH))
        if domain.periodic[axis]:
            period = float(domain.length[axis]) / width
            offsets[0] -= period * xp.rint(offsets[0] / period)
            offsets += [offsets[0] + cell * period for cell in cells]
        else:
            for cell in cells:
                image = rounded_image(domain, axis, first, xp.full(first.shape, cell))
                offsets.append(image / width - scaled)
    return [xp.square(each, out=each) for each in offsets]


def _hermite(order: int, squares: Array) -> Array:
    leading, *rest = _HERMITE[order]
    values = squares + leading
    for coefficient in rest:
        values = values * squares + coefficient
    return values


def _even_partials(terms: _Terms, shares: Array, orders: tuple[int, ...]) -> Array:
    """The weighted sum of each derivative that takes the axes two at a time, in widths."""
    xp = namespace(shares)
    values = shares * xp.exp(terms.logs)
    sums = []
    for axes in partials(len(terms.ratios), tuple(order // 2 for order in orders)):
        factors = (terms.ratios[axis][2 * times] for axis, times in Counter(axes).items())
        sums.append(math.prod(factors, start=values).sum())
    return xp.stack(sums)


def _tensors(even_partials: Array, matrix: Array, orders: tuple[int, ...]) -> list[Array]:
    d = len(matrix)
    halves = partials(d, tuple(order // 2 for order in orders))
    normalised = even_partials * math.exp(_log_peak(matrix))
    known = {tuple(sorted(2 * axes)): value for axes, value in zip(halves, normalised, strict=True)}
    whitening = np.diag(matrix.diagonal() ** -0.5)
    tensors = []
    for order in orders:
        entries = np.array([known.get(axes, 0.0) for axes in partials(d, (order,))])
        tensors.append(unwhitened_tensor(entries, whitening, order))
    return tensors


def _log_peak(matrix: Array) -> float:
    return -float(np.log(math.tau * matrix.diagonal()).sum()) / 2
