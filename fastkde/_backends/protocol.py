"""What a compiled backend is given, and what it must do. Backends hold inner loops only."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from fastkde._model.kernel_derivatives import Expansion, ceiling, expansion
from fastkde._model.kernels import KernelSpec
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array, Namespace

Task = TypeVar("Task")
Result = TypeVar("Result")

# How a loop finds a pair's distance, fastest first:
#   tensor      as a dot product of whitened coordinates, on tensor cores
#   expanded    as a dot product of whitened coordinates
#   difference  by subtracting whitened coordinates
#   raw         by subtracting the user's coordinates, then whitening, as the reference does
Distance = Literal["tensor", "expanded", "difference", "subtract_first"]

AXES_PER_RUN = (
    32  # distances add up in runs of this many axes, which keeps rounding from growing with d
)
SMALLEST_FACTOR = 2.0**-500  # compact product kernels raise smaller terms to this, to stay above 0
SKIP_SHARE = 1 / 32  # the part of a point's unspent error budget that one skipped node may take
SPAN_MULTIPLE = 256  # a span of samples starts at a multiple of this
SMALL_GROUP = 8  # samples side by side in the loop for small jobs
BOX_LEAF = 192  # samples in a leaf of a `BoxTree`: a whole number of blocks
POWERS = 8  # of a place, which a bin adds up: 0 to 7
SCAN_ROWS = 8  # rows of a grid that are scanned together
STENCIL = 8  # the B-splines' order: lattice nodes per axis that one sample or point touches


@dataclass(frozen=True)
class PairLoopSpec:
    """What is fixed when a direct sum is compiled."""

    kernel: KernelSpec
    d: int
    distance: Distance
    dtype: np.dtype[np.floating]
    exp_error: float  # the relative error allowed in an exponential
    adaptive: bool = False  # samples have factors on the bandwidth
    derivatives: tuple[
        int, ...
    ] = ()  # of derivatives; the loop then sums their expansion's moments
    full_matrix: bool = False  # raw: the whitening matrix is not diagonal
    has_residual: bool = False  # raw: coordinates are d high parts, then d low parts

    @property
    def subtracts_first(self) -> bool:
        return self.distance == "subtract_first"

    @property
    def expanded(self) -> bool:
        return self.distance in ("tensor", "expanded")

    @property
    def expansion(self) -> Expansion | None:
        return expansion(self.kernel, self.d, self.derivatives) if self.derivatives else None

    @property
    def polynomials(self) -> Array:
        """One per row, in the profile's variable."""
        return (
            self.expansion.polynomials
            if self.expansion
            else np.array([self.kernel.profile.polynomial])
        )

    @property
    def positive(self) -> bool:
        """Whether the terms have neither an edge nor a root, near which rounding is magnified."""
        return self.kernel.positive_everywhere and not self.derivatives

    @property
    def ceiling(self) -> tuple[float, float]:
        return ceiling(self.kernel, self.d, self.derivatives)

    @property
    def switches(self) -> dict[str, bool | int]:
        profile = (self.expansion.envelope if self.expansion else self.kernel).profile
        return {
            "squared": profile.squared,
            "compact": profile.compact,
            "power": int(profile.power or 0),
            "rooted": profile.rooted,
            "modulated": len(profile.polynomial) > 1,
            "floored": profile.compact
            and self.kernel.product
            and self.kernel.order == 1
            and not self.derivatives,
            "derivatives": bool(self.derivatives),
            "polynomial_slots": 0
            if not self.expansion or self.expansion.constant
            else max(self.derivatives) + 1,
            "product": self.kernel.product,
            "expanded": self.expanded,
            "raw": self.subtracts_first,
            "adaptive": self.adaptive,
            "mixing": self.full_matrix,
            "split": self.has_residual,
        }


@functools.cache
def exp2_polynomial(error: float, fraction_bits: int) -> tuple[float, ...]:
    """The shortest polynomial, 1 at 0, within `error` of 2^t for what rounding t to `fraction_bits` leaves."""
    t = np.polynomial.chebyshev.chebpts2(65) / 2 ** (fraction_bits + 1)
    for degree in itertools.count(1):
        fit = np.polynomial.polynomial.polyfit(
            t, np.expm1(t * np.log(2)), range(1, degree + 1), w=2**-t
        )
        fit[0] = 1
        if np.max(np.abs(np.polynomial.polynomial.polyval(t, fit) * 2**-t - 1)) <= error:
            break
    return tuple(fit.tolist())


class Sources(NamedTuple):
    """Samples, ready for one loop. Real arrays have its dtype.

    Coordinates, or for a raw loop the matrix, are scaled so that an envelope that decays is 2^-v.
    """

    loop: PairLoopSpec
    coordinates: Array  # (n, d), or (n, 2d) if split
    weights: Array  # (n,), or (1,) if all are equal: linear for a compact kernel, else log2
    narrowing: Array  # (n,) reciprocals of the factors; read by adaptive loops only
    matrix: Array  # (d, d) for a raw loop; others read only its length
    polynomials: Array  # one per row, in the scaled v
    moments: Array  # int32 `Expansion.moments`; no rows unless the loop has derivatives


class Targets(NamedTuple):
    """Points, laid out as the sources are. For a pruned raw loop, whitened coordinates follow the others."""

    coordinates: Array
    leave_out: Array  # for each point, the index of a sample to leave out; or empty
    log2_atol: Array  # for each point, the absolute error that skipping may add; or empty


class Pruning(NamedTuple):
    """A tree over the sources, and the relative error that skipping its nodes may add to each sum.

    Row i of `nodes` has children 2i and 2i + 1, and holds a box's low corner, its high corner, a slope and
    a height. For a point at distance v from the box, `height + slope * v` is log2 of the most that the
    node can add or, for a compact kernel, positive if it can add anything. v is the profile's variable,
    except that a compact kernel takes r^2, or the largest gap if it is a product.
    """

    nodes: Array
    leaf: int  # samples per leaf
    rtol: float


class Frame(NamedTuple):
    """Where a lattice lies: x is at `matrix @ (x - origin) + shift`, counted in cells. On the host.

    Position p touches nodes floor(p) to floor(p) + STENCIL - 1, and is inside if those all exist.
    """

    origin: Array
    matrix: Array
    shift: Array


class Field(NamedTuple):
    """A filtered lattice."""

    frame: Frame
    values: Array
    bounds: Array  # on the error in each coarse cell, flat, after one entry for the rows outside, whose value is 0


@functools.cache
def spline_polynomials() -> Array:
    """Entry [k, j] multiplies t^k in the weight of the stencil's node j, for a position's fraction t."""
    pieces = np.zeros((STENCIL, STENCIL), np.int64)
    for j, k in itertools.product(range(STENCIL), repeat=2):
        knots = range(STENCIL - j)
        shifts = (
            (-1) ** i * math.comb(STENCIL, i) * (STENCIL - 1 - j - i) ** (STENCIL - 1 - k)
            for i in knots
        )
        pieces[k, j] = math.comb(STENCIL - 1, k) * sum(shifts)
    return pieces / math.factorial(STENCIL - 1)


class Scan(NamedTuple):
    """Samples sorted for `fastkde._methods.grid.scan_lines`. Lengths are in nodes."""

    positions: Array  # (n, 2)
    weights: Array  # (n,), or (1,) if all are equal
    metric: Array  # the lower triangle that whitens an offset
    table: Array
    first_centre: float  # of the tiles, which divide the second axis
    tile_width: float
    half_span: float  # how far from a tile's centre its samples reach
    error: float  # of one addition, per unit of weight


class Bins(NamedTuple):
    """Equal cells along a line, each cut into the same bins. A place t runs from -1 to 1 across its bin."""

    origin: float
    scale: float  # cells per unit of length
    cells: int
    starts: Array  # of the bins, as fractions of a cell
    stretches: Array  # 2 over their widths


class BoxTree(NamedTuple):
    """Samples arranged for `fastkde._methods.boxes.tree`, in their own coordinates.

    Row i of `nodes` has children 2i and 2i + 1, and holds a low corner, a high corner, the widest factor and a weight.
    """

    nodes: Array
    leaves: Array  # (leaves, d + 2, BOX_LEAF): coordinates, reciprocals of the factors, and weights
    radii: (
        Array  # along each axis, beyond which a kernel with a factor of 1 has no mass that matters
    )
    tail: Array  # the mass beyond r radii, as a Chebyshev series in 2r - 1
    rooted: bool  # or else, for an edge with a square root, in 2 sqrt(1 - r) - 1


@dataclass(frozen=True)
class Speeds:
    """Seconds per unit of work, for the planner. They never depend on the thread count, so plans do not."""

    call: float  # one task, however small
    operation: dict[int, float]  # one arithmetic operation on one pair, by the dtype's size
    element: float  # one pass of array code over one number
    sort: float  # one round of spatial ordering, per row
    node: float  # testing one box against one point
    stencil: tuple[
        float, float, float
    ]  # spreading one sample or reading one point, for d = 1, 2, 3
    tap: float  # one tap of a filter at one node
    task: float  # how long a task should last, so that Ctrl-C is felt


class Backend(Protocol):
    name: str
    xp: Namespace
    speeds: Speeds
    block_bytes: int  # how much array code should take on at a time

    @property
    def workers(self) -> int: ...

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        """The results in order, with only a few tasks in flight."""

    def free_bytes(self) -> float:
        """How much memory a job may take."""

    def dot_products(self, d: int, dtype: np.dtype[np.floating]) -> tuple[Distance, ...]:
        """The distances by dot product that beat differences here, fastest first."""

    def group(self, loop: PairLoopSpec) -> int:
        """How many points are summed together."""

    def arranged(self, sources: Sources) -> Sources:
        """The sources in the layout that their loop reads."""

    def sum_pairs(
        self, sources: Sources, targets: Targets, span: slice, pruning: Pruning | None
    ) -> LogSum:
        """The sums over the samples in `span`, which is all of them if there is a tree.

        With derivatives there is a column for each moment, and the scales need only broadcast.
        """

    def spread(self, rows: Array, weights: Array | None, frame: Frame, lattice: Array) -> float:
        """Add each row's stencil to the lattice. Returns the weight of the rows outside it."""

    def filter(
        self, lattice: Array, taps: Array, axis: int, coarsen: bool, overwrite: bool
    ) -> Array:
        """Correlate one axis with centred taps.

        To coarsen is to keep one node for every two cells: entry c is then node 2c + STENCIL / 2.
        """

    def gather(
        self, rows: Array, field: Field, rtol: float, atol: Array, values: Array, certified: Array
    ) -> None:
        """Add the field's value at each row to `values`, and note if its bound is within rtol |sum| + atol.

        `atol` has one entry, or one for each row. Each of those loses the bound, so that fields can be added in turn.
        """


def coarse_length(length: int) -> int:
    """How many pairs of cells lie inside an axis of `length` nodes."""
    return (length - STENCIL + 2) // 2
