"""The mass in boxes, the distribution function and its inverse. Arguments and results are on the host."""

import functools
from dataclasses import replace

import numpy as np

from fastkde._methods.boxes.table import CdfTable, TablePlan, gaussian_plan, separable_plan
from fastkde._methods.boxes.terms import correlated_mass, face_error, kernel_cdf, separable_mass
from fastkde._methods.boxes.tree import PrunedBoxes
from fastkde._methods.reference import sum_in_blocks
from fastkde._model.coordinates import Coordinates
from fastkde._model.logsum import LogSum
from fastkde._statistics.boundary.images import cells_between, check_count
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, slices
from fastkde._util.caching import cached_property

_TIGHTEST = 1e-10
_BOXES_PER_CALL = 2**20
_FEW_PAIRS = 2**13  # array code has summed this many before a tree is built
_NODES_PER_PAIR = 0.005  # that cost as much on a table as a pair does in a tree
_LEAST_OFFSET = 16  # times the samples' range; subtracting so large an offset is exact
_TRIMS = (0.0, 1e-4, 1e-3, 1e-2, 0.04)  # shares of the samples that may stay off the table, beyond each of its faces


class Probabilities:
    """Within `max(rtol, 1e-10)` of the exact mass. `boxes` is how many will be asked for in all."""

    def __init__(self, estimate: Estimate, action: str, boxes: int) -> None:
        self.shape, d = estimate.built_in_spec(action), estimate.samples.d
        separable = d == 1 or ((self.shape.is_gaussian or self.shape.product) and estimate.bandwidth.diagonal)
        if not (separable or (self.shape.is_gaussian and d <= 3)):
            raise ValueError(
                f"kernel: {action} needs one dimension, a gaussian or product kernel with a diagonal H, or the "
                "gaussian in at most three dimensions. Pass per-axis bandwidths, or Kernel(..., product=True)."
            )
        self.tolerance = max(estimate.rtol, _TIGHTEST)
        self.origin = _origin(estimate)
        local = estimate.relative_to(self.origin) if self.origin.any() else estimate
        self.domain = local.domain
        self._unfolded = replace(
            local,
            samples=Coordinates(local.samples.rounded),
            bandwidth=estimate.summed_bandwidth,
            domain=None,
            rtol=self.tolerance / 4,
            atol=0.0,
        )
        self.support = self._unfolded.extent(self.shape.negligible_radius)
        self._table: CdfTable | None = None
        self._table_share, self._rest = 0.0, self._unfolded
        self._compiled = self._unfolded.summation().engine.compiles_for(boxes * self._images_per_box)
        if (
            self._compiled
            and d <= 3
            and estimate.rtol
            and (self.shape.in_gaussian_family or estimate.local_scales is None)
        ):
            self._lay_table(boxes)

    @cached_property
    def _cell_range(self) -> tuple[Array, Array]:
        """The first and the last of the domain's cells that a box's images can have mass in."""
        assert self.domain is not None
        first, last = self.domain.cells_reaching(Coordinates(self.support.T), np.zeros(len(self.support)))
        return first - self.domain.periodic, last

    @property
    def _images_per_box(self) -> int:
        if self.domain is None:
            return 1
        first, last = self._cell_range
        count = np.prod(last - first + 1)
        check_count(count)
        return int(count)

    @cached_property
    def _face_error(self) -> float:
        images = 1 if self.domain is None else 1 + float(np.ptp(self._cell_range, axis=0).max())
        return face_error(self.shape, len(self.origin), self.tolerance / 2 / images)

    def _lay_table(self, boxes: int) -> None:
        """Puts the dense core on a table, if that beats terms for single samples."""
        whole, xp = self._unfolded, self._unfolded.xp
        most = (
            len(whole.samples) * boxes * (_NODES_PER_PAIR if whole.bandwidth.diagonal else 0.1 * 2**whole.samples.d)
            - 1e4
        )
        for trim in _TRIMS if most > 0 else ():
            core, share, within = whole, 1.0, xp.ones(len(whole.samples), bool)
            if trim:
                low, high = xp.asarray(np.quantile(whole.samples.subsample(2**15).value, [trim, 1 - trim], axis=0))
                within = ((whole.samples.value >= low) & (whole.samples.value <= high)).all(axis=1)
                core, share = whole.of_samples(xp.flatnonzero(within)), float(whole.shares[within].sum())
            if share and (plan := self._plan(core, most)):
                self._table = CdfTable.build(core, plan, whole.summation().engine.compiled_backend())
                self._table_share, self._rest = share, whole.of_samples(xp.flatnonzero(~within & (whole.shares > 0)))
                return

    def _plan(self, core: Estimate, most: float) -> TablePlan | None:
        if self.shape.in_gaussian_family:
            return gaussian_plan(core, self.tolerance / 2, most)
        return separable_plan(core, self._face_error, most)

    def local(self, points: Coordinates) -> Array:
        """(m, d) coordinates as the other methods take them."""
        return points.to_device(np).columns_from(self.origin).T

    def cdf(self, points: Array) -> Array:
        upper = points if self.domain is None else np.minimum(points, self.domain.upper)
        return self.mass(np.full_like(points, -np.inf), upper)

    def mass(self, low: Array, high: Array) -> Array:
        total = self._unfolded_mass(low, high) if self.domain is None else self._folded_mass(low, high)
        total = total.clip(0, 1) if self.shape.order == 1 else total
        return np.where(np.isnan(low).any(axis=1) | np.isnan(high).any(axis=1), np.nan, total)

    def _folded_mass(self, low: Array, high: Array) -> Array:
        """The unfolded mass in all of a box's images."""
        domain = self.domain
        assert domain is not None
        first, last = self._cell_range
        # On a periodic axis, an interval with two finite ends may cross the seam, and covers at most one period.
        wraps = domain.periodic & np.isfinite(low) & np.isfinite(high)
        start = np.where(wraps, domain.lower + (low - domain.lower) % domain.length, np.maximum(low, domain.lower))
        high = np.where(wraps, start + np.minimum(high - low, domain.length), np.minimum(high, domain.upper))
        low, cells = start, cells_between(first, last)
        total, real = np.zeros(len(low)), np.flatnonzero((low < high).all(axis=1))
        for batch in slices(len(real) * cells.shape[1], _BOXES_PER_CALL):
            owners, cell = np.divmod(np.arange(batch.start, batch.stop), cells.shape[1])
            ends = [domain.image(Coordinates(corner[real[owners]]), cells[:, cell]).rounded for corner in (low, high)]
            total += np.bincount(real[owners], self._unfolded_mass(np.minimum(*ends), np.maximum(*ends)), len(low))
        return total

    def _unfolded_mass(self, low: Array, high: Array) -> Array:
        total, low, high, (least, most) = np.zeros(len(low)), low.T, high.T, self.support.T[:, :, None]
        met = np.flatnonzero(((low < high) & (low < most) & (high > least)).all(axis=0))
        low, high = low.take(met, axis=1), high.take(met, axis=1)
        if self._table is not None and len(met):
            total[met] = self._table_share * self._table.mass(low, high)
        if len(self._rest.samples) and len(met):
            total[met] += (1 - self._table_share) * self._pair_mass(low, high)
        return total

    @cached_property
    def _rest_on_host(self) -> Estimate:
        return self._rest.on_host()

    @cached_property
    def _pruned(self) -> PrunedBoxes:
        return PrunedBoxes(self._rest_on_host, self._face_error)

    def _pair_mass(self, low: Array, high: Array) -> Array:
        """For (d, m) corners."""
        estimate, (d, m) = self._rest_on_host, low.shape
        widths, n = estimate.bandwidth.widths[:, None, None], len(estimate.samples)
        if self._compiled and m * n > _FEW_PAIRS:
            return self._pruned.mass(low, high)
        if estimate.bandwidth.diagonal:
            term = functools.partial(separable_mass, kernel_cdf(self.shape.profile))
        else:
            term = functools.partial(correlated_mass, estimate.bandwidth.correlation)

        def block(chunk: slice, span: slice) -> LogSum:
            scales = widths if estimate.local_scales is None else widths * estimate.local_scales[span]
            corners = (
                estimate.samples[span].offsets_from(Coordinates(corner.T[chunk])) / -scales for corner in (low, high)
            )
            return LogSum(np.zeros(chunk.stop - chunk.start), (term(*corners) * estimate.shares[span]).sum(axis=1))

        return sum_in_blocks(block, LogSum.zeros(m, np), n, d, estimate.settings.progress).value()


def _origin(estimate: Estimate) -> Array:
    """What to measure from, so that no digit is spent on an offset that all the samples share."""
    rows = estimate.samples
    if rows.residual is not None:
        return rows.middle
    least, greatest = rows.extremes
    is_offset = _LEAST_OFFSET * (greatest - least + estimate.bandwidth.widths) < np.abs(rows.middle)
    return np.where(is_offset, rows.middle, 0.0)


def ppf(estimate: Estimate, probs: Array) -> Array:
    from scipy.optimize.elementwise import find_root

    if estimate.samples.d != 1:
        raise ValueError(f"data: ppf needs one dimension, not {estimate.samples.d}. Take a marginal first.")
    estimate.require_non_negative("ppf")
    law = Probabilities(replace(estimate, rtol=min(estimate.rtol, 1e-9)), "ppf", 16 * probs.size)
    ends = estimate.extent(law.shape.negligible_radius)[0]
    low, high = law.support[0]
    if law.domain is not None:
        low, high = estimate.relative_to(law.origin).extent(law.shape.negligible_radius)[0]
    if estimate.domain is None and not law.shape.profile.compact:
        ends = np.array([-np.inf, np.inf])
    elif estimate.domain is not None and not law.shape.profile.compact:
        ends = np.concatenate(estimate.domain.inner_ends)

    def excess(x: Array, wanted: Array) -> Array:
        reached = law.cdf(x.reshape(-1, 1)).reshape(x.shape)
        return np.where(x <= low, 0.0, np.where(x >= high, 1.0, reached)) - wanted

    inner, resolution = (probs > 0) & (probs < 1), 1e-10 * float(estimate.finest_widths[0])
    quantiles = np.where(probs == 0, ends[0], np.where(probs == 1, ends[1], np.nan))
    if inner.any():
        found = find_root(excess, (low, high), args=(probs[inner],), tolerances={"xatol": resolution})
        quantiles[inner] = found.x + law.origin
    return quantiles
