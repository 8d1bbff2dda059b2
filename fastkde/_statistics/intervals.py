"""The highest-density region in one dimension.

The line is cut into cells, which are taken from the densest down until they hold the mass. Those
in which the density may cross the region's level are then cut finer, and the choice is made again.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastkde._margins import summaries as margins
from fastkde._margins.statistics import QUANTILE_MASS_ERROR
from fastkde._model.coordinates import Coordinates
from fastkde._statistics import capabilities
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.nodes import nodes_near
from fastkde._statistics.probabilities import Probabilities
from fastkde._util.arrays import Array, to_host


def interval(estimate: Estimate, probability: float) -> Array:
    """The (k, 2) ends of its stretches, in ascending order and in the data's units."""
    capabilities.require(estimate, "interval")
    if not 0 < probability < 1:
        raise ValueError(f"prob: expected a number strictly between 0 and 1; got {probability}.")
    line = _Line.of(estimate)
    cells = line.cells(line.first_nodes())
    while True:
        is_inside = cells.densest(probability)
        coarse = cells.in_doubt(is_inside, margins.LAST_CELL * line.deviation)
        if not len(coarse):
            return _in_data_units(estimate, line.stretches(cells.ends_of(is_inside)))
        cuts = np.linspace(cells.starts[coarse], cells.ends[coarse], margins.CUTS_PER_CELL + 1)
        cells = cells.replaced(coarse, line.cells(cuts))


def _in_data_units(estimate: Estimate, ends: Array) -> Array:
    domain = estimate.domain
    if domain is not None and domain.hard[0]:
        ends = ends.clip(*domain.inner_ends)  # the float64 nearest to a wall may lie beyond it
    return ends if estimate.log_axes is None else estimate.log_axes.along(0, ends)


@dataclass(frozen=True, kw_only=True)
class _Cells:
    """In ascending order, with no gaps."""

    starts: Array
    ends: Array
    masses: Array
    heights: Array  # the log-density in the middle of each

    def densest(self, probability: float) -> Array:
        """Marks the cells at or above the greatest height at which they hold this mass."""
        descending = np.argsort(-self.heights)
        held = self.masses[descending].cumsum()
        last = descending[np.argmax(held >= min(probability, held[-1]))]
        return self.heights >= self.heights[last] - margins.PLATEAU_DEPTH

    def in_doubt(self, is_inside: Array, shortest: float) -> Array:
        """The indices of those that may lie on both sides of the level, and can still be cut."""
        is_change = np.diff(is_inside, prepend=False, append=False)
        is_at_end = is_change[:-1] | is_change[1:]
        may_cross = is_at_end | self._turning_near(self.heights[is_inside].min())
        lengths = self.ends - self.starts
        resolution = margins.CUTS_PER_CELL * np.spacing(np.abs(self.starts) + lengths)
        can_be_cut = lengths > np.maximum(shortest, resolution)
        return np.flatnonzero(may_cross & can_be_cut)

    def _turning_near(self, level: float) -> Array:
        """Marks the peaks and the troughs that could cross the level away from their middles."""
        rises = np.diff(self.heights, prepend=self.heights[0], append=self.heights[-1])
        # This also clears the NaN between two cells with no density.
        rises = np.where(np.abs(rises) > margins.PLATEAU_DEPTH, rises, 0.0)
        turns = np.sign(rises[:-1]) != np.sign(rises[1:])
        relief = np.maximum(np.abs(rises[:-1]), np.abs(rises[1:]))
        marked: Array = turns & (np.abs(self.heights - level) < relief)
        return marked

    def replaced(self, index: Array, pieces: "_Cells") -> "_Cells":
        order = np.append(np.delete(self.starts, index), pieces.starts).argsort(kind="stable")

        def merged(old: Array, new: Array) -> Array:
            return np.append(np.delete(old, index), new)[order]

        return _Cells(
            starts=merged(self.starts, pieces.starts),
            ends=merged(self.ends, pieces.ends),
            masses=merged(self.masses, pieces.masses),
            heights=merged(self.heights, pieces.heights),
        )

    def ends_of(self, is_inside: Array) -> Array:
        changes = np.flatnonzero(np.diff(is_inside, prepend=False, append=False))
        return np.column_stack([self.starts[changes[::2]], self.ends[changes[1::2] - 1]])


@dataclass(frozen=True, kw_only=True)
class _Line:
    """An estimate, in smoothed coordinates measured from the origin of its probabilities."""

    estimate: Estimate
    law: Probabilities
    deviation: float  # the narrowest kernel's standard deviation

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        law = Probabilities.of(estimate, "interval", min(estimate.rtol, QUANTILE_MASS_ERROR))
        local = replace(estimate, rtol=margins.HEIGHT_RTOL, atol=0.0)
        if law.origin.any():
            local = local.relative_to(law.origin)
        variance = estimate.built_in_spec("interval").variance
        deviation = float(estimate.finest_widths[0]) * math.sqrt(variance)
        return cls(estimate=local, law=law, deviation=deviation)

    def first_nodes(self) -> Array:
        """They resolve every kernel."""
        estimate = self.estimate
        spec = estimate.built_in_spec("interval")
        with_mass = estimate.xp.flatnonzero(estimate.shares)
        centres = estimate.boundary.into_support(to_host(estimate.samples[with_mass].rounded))
        local_scales = np.ones(len(centres))
        if estimate.local_scales is not None:
            local_scales = to_host(estimate.local_scales[with_mass])
        width = float(estimate.summed_bandwidth.widths[0])
        step = margins.FIRST_CELL * width * math.sqrt(spec.variance)
        cutoff = spec.negligible_radius * width
        near = nodes_near(centres[:, 0], local_scales, step, cutoff, margins.MOST_CELLS)
        if near is None:
            raise ValueError(
                "bandwidth: the kernels are so narrow and far apart that interval would need over "
                f"{margins.MOST_CELLS:,} cells. Use a wider bandwidth."
            )
        lower, upper = self.law.extent[0]
        folded = estimate.boundary.into_support(near[:, None])[:, 0].clip(lower, upper)
        return np.union1d(folded, np.linspace(lower, upper, margins.EVEN_CELLS + 1))

    def cells(self, nodes: Array) -> _Cells:
        """Between the nodes that follow each other along the first axis."""
        below = self.law.cdf(Coordinates(nodes.reshape(-1, 1))).reshape(nodes.shape)
        starts = nodes[:-1].ravel()
        ends = nodes[1:].ravel()
        middles = (starts + ends) / 2
        heights = self.estimate.logpdf(Coordinates(middles[:, None]))
        if self.estimate.log_axes is not None:
            heights -= middles  # dx = x d(log x)
        masses = np.diff(below, axis=0).ravel()
        return _Cells(starts=starts, ends=ends, masses=masses, heights=heights)

    def stretches(self, ends: Array) -> Array:
        """From the estimate's own 0. One that crosses a periodic seam ends past the upper bound."""
        domain = self.estimate.domain
        is_periodic = domain is not None and domain.periodic[0]
        lower, upper = self.law.extent[0]
        if is_periodic and len(ends) > 1 and ends[0, 0] == lower and ends[-1, 1] == upper:
            ends[-1, 1] = ends[0, 1] + (upper - lower)
            ends = ends[1:]
        return ends + self.law.origin
