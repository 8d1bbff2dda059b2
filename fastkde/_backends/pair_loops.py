"""What a backend's direct sums are given, and what they must do."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from fastkde._backends.rounding import RoundingBound
from fastkde._model.kernel_derivatives import Expansion, ceiling, expansion
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array

# How a loop finds a pair's distance, fastest first:
#   tensor          as a dot product of whitened coordinates, on tensor cores
#   library         as a dot product of whitened coordinates, in blocks of CuPy's matrix product
#   expanded        as a dot product of whitened coordinates
#   difference      by subtracting whitened coordinates
#   subtract_first  by subtracting the user's coordinates, then whitening, as the reference does
Distance = Literal["tensor", "library", "expanded", "difference", "subtract_first"]

SPAN_MULTIPLE = 256  # a span of samples starts at a multiple of this, and so on a tile or a run

# The rows of a loop's own results, which have a column for each point
OFFSET_ROW = 0
TOTAL_ROW = 1
FIRST_MOMENT_ROW = 2

VALUE_AND_GRADIENT = (0, 1)  # orders of derivatives


@dataclass(frozen=True)
class PairLoopSpec:
    """What is fixed when a direct sum is compiled."""

    kernel: KernelSpec
    d: int
    distance: Distance
    dtype: np.dtype[np.floating]
    exp_error: float  # the relative error allowed in an exponential
    adaptive: bool = False  # samples have local scales
    derivatives: tuple[int, ...] = ()  # their orders; the loop sums their expansion's moments
    value_columns: int = 0  # the moments are then the terms, and the terms times each column
    far_tiles: bool = False  # a walk in float64 may sum a Gaussian's far leaves in float32

    # For a loop that subtracts first:
    full_matrix: bool = False  # the whitening matrix is not diagonal
    has_residual: bool = False  # coordinates are d values, then d residuals

    @property
    def subtracts_first(self) -> bool:
        return self.distance == "subtract_first"

    @property
    def expanded(self) -> bool:
        """Whether a squared distance is expanded into two norms and a dot product."""
        return self.distance in ("tensor", "library", "expanded")

    @property
    def second_product(self) -> bool:
        """Whether it finds a Gaussian's gradient from the product of its terms with the samples.

        Its moments are then the sums of the terms, and of the terms times each coordinate.
        """
        return self.expanded and bool(self.derivatives)

    @property
    def checks_gradient(self) -> bool:
        """Whether it finds a Gaussian's gradient so roughly that only the result can justify it."""
        return bool(self.derivatives) and (self.expanded or self.dtype == np.float32)

    @property
    def moment_count(self) -> int:
        """How many sums it keeps for each point, besides the total."""
        if self.expansion:
            return len(self.expansion.moments)
        return 1 + self.value_columns if self.value_columns else 0

    @property
    def compensates_moments(self) -> bool:
        """Whether they are added a tile at a time, as the total is."""
        return self.checks_gradient or self.value_columns > 0

    @property
    def expansion(self) -> Expansion | None:
        if not self.derivatives:
            return None
        return expansion(self.kernel, self.d, self.derivatives)

    @property
    def polynomials(self) -> Array:
        """One per row, in the profile's variable."""
        if self.expansion:
            return self.expansion.polynomials
        return np.array([self.kernel.profile.polynomial])

    @property
    def positive(self) -> bool:
        """Whether the terms have neither an edge nor a root, near which rounding is magnified."""
        return self.kernel.positive_everywhere and not self.derivatives

    @property
    def ceiling(self) -> tuple[float, float]:
        """(height, rate), with every term at most exp(height - rate v) in size."""
        return ceiling(self.kernel, self.d, self.derivatives)

    @property
    def switches(self) -> dict[str, bool | int]:
        """What the loops branch on: Numba's as constants, and CUDA's as macros in capitals."""
        kernel = self.kernel
        profile = self.expansion.envelope.profile if self.expansion else kernel.profile
        is_compact_product = profile.compact and kernel.product
        polynomial_slots = 0
        if self.expansion and not self.expansion.constant:
            polynomial_slots = max(self.derivatives) + 1
        return {
            # The profile is polynomial(v), times (1 - v)^power if compact, or else times 2^-v.
            "squared": profile.squared,  # v is r^2, not r
            "compact": profile.compact,
            "power": int(profile.power or 0),
            "rooted": profile.rooted,  # the power has a half besides
            "modulated": len(profile.polynomial) > 1,
            "product": kernel.product,
            # Terms inside the support are at least SMALLEST_FACTOR.
            "floored": is_compact_product and kernel.order == 1 and not self.derivatives,
            "derivatives": bool(self.derivatives),
            "polynomial_slots": polynomial_slots,
            "expanded": self.expanded,
            "second_product": self.second_product,
            "has_values": self.value_columns > 0,
            "compensates_moments": self.compensates_moments,
            "far_tiles": self.far_tiles,
            "subtracts_first": self.subtracts_first,
            "adaptive": self.adaptive,
            "full_matrix": self.full_matrix,
            "has_residual": self.has_residual,
        }


class Sources(NamedTuple):
    """Samples, ready for one loop. Real arrays have its dtype.

    A loop that subtracts first also takes coordinates in float32, and widens each as it reads it.

    Lengths are scaled so that an envelope that decays is 2^-v. The scale is in the coordinates or,
    for a loop that subtracts first, in the matrix.
    """

    loop: PairLoopSpec
    coordinates: Array  # (n, d), or (n, 2d) with residuals
    weights: Array  # (n,), or (1,) if all are equal: linear for a compact kernel, else log2
    inverse_scales: Array  # (n,) reciprocals of the local scales; read by adaptive loops only
    matrix: Array  # for a loop that subtracts first: (d, d), or (d, 1) if diagonal. Else (d, 1).
    polynomials: Array  # one per row, in the scaled v
    moments: Array  # int32 `Expansion.moments`, on the host; no rows unless there are derivatives
    mixing: Array | None = None  # `Expansion.mixing`, in the scaled lengths
    values: Array | None = None  # (n, value_columns), if the loop has any


class Targets(NamedTuple):
    """Points, laid out as the sources are.

    For a pruned loop that subtracts first, their whitened coordinates follow the others.
    """

    coordinates: Array
    leave_out: Array  # for each point, the index of a sample to leave out; or empty
    log2_atol: Array  # for each point, the absolute error that skipping may add; or empty
    log_per_norm: float = 0.0  # each sum is multiplied by exp(this times its point's squared norm)

    def of(self, chunk: slice) -> "Targets":
        return Targets(
            coordinates=self.coordinates[chunk],
            leave_out=self.leave_out[chunk],
            log2_atol=self.log2_atol[chunk],
            log_per_norm=self.log_per_norm,
        )


class Pruning(NamedTuple):
    """A tree over the sources, and the relative error that it may add to each sum.

    That is spent on skipping nodes and, with `far_tiles`, on summing leaves in float32.

    Row i of `nodes` has children 2i and 2i + 1, and holds a box's lower corner, its upper corner,
    a slope and a height. For a point at distance v from the box, `height + slope * v` is log2 of
    the most that the node can add or, for a compact kernel, positive if it can add anything.
    v is the profile's variable, except that a compact kernel takes r^2, or the largest gap if it
    is a product.
    """

    nodes: Array
    leaf: int  # samples per leaf
    rtol: float
    far_samples: Array | None = None  # from `PairLoops.far_samples`


class PairLoops(Protocol):
    def dot_products(
        self, d: int, dtype: np.dtype[np.floating], gradient: bool, values: bool = False
    ) -> tuple[Distance, ...]:
        """The distances by dot product that beat differences here, fastest first."""

    def group(self, loop: PairLoopSpec) -> int:
        """How many points are summed together."""

    def arranged(self, sources: Sources) -> Sources:
        """The sources in the layout that their loop reads."""

    def far_samples(self, sources: Sources, nodes: Array, leaf: int) -> Array | None:
        """What a loop with `far_tiles` reads in float32, or None if it converts as it goes."""

    def sum_pairs(
        self, sources: Sources, targets: Targets, span: slice, pruning: Pruning | None
    ) -> LogSum:
        """The sums over the samples in `span`, which is all of them if there is a tree.

        A loop with moments gives a column for each, and one column of scales.
        """

    def inaccurate(
        self, bound: RoundingBound, points: Array, sums: LogSum | None, log_atol: float | Array
    ) -> Array:
        """The indices, ascending, of the (m, d) points that fail the bound's test.

        Without their sums, those that are likely to.
        """
