"""What the loops over many small groups are given, and what they must do."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._backends.protocol import Result, Task
from fastkde._util.arrays import Array, Namespace

# The rows of a group's record of moments, each with a number for each axis
ORIGIN_ROW = 0
OFFSETS_ROW = 1
FIRST_PRODUCTS_ROW = 2  # and on: one for each axis, or only this one for the squares


class GroupRows(NamedTuple):
    """The first two arrays are in the loops' memory, and the rest on the host."""

    coordinates: Array  # (n, d), or (n, 2d) with residuals; they may be in float32
    weights: Array | None  # (n,); for sums, they are as in `Sources`
    starts: Array  # (B,): each group's first row
    stops: Array


class GroupKernels(NamedTuple):
    """On the host, and scaled as in `Sources`."""

    matrices: Array  # (B, d, d), or (B, d, 1) if diagonal. One matrix may serve all the groups.
    polynomials: Array
    log_factors: Array  # (B,), by which the sums are multiplied


class GroupTargets(NamedTuple):
    """Points in float64, laid out as the rows are."""

    coordinates: Array
    edges: Array  # on the host: group g's results run from edges[g] up to edges[g + 1]
    are_shared: bool  # whether each group's points start at the first, and not at its edge
    leave_out: Array | None  # for each point, a row to leave out


class GroupResults(NamedTuple):
    """The two parts of a `LogSum`."""

    scales: Array
    totals: Array


class Sizes(NamedTuple):
    """What suits a device. `fastkde._tuning.batches` describes them."""

    most_operations: float
    most_moment_products: float
    task_operations: float
    folded_points: int


class BatchLoops(Protocol):
    name: str
    xp: Namespace
    sizes: Sizes

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        """Each task's result, in order."""

    def group_moments(
        self, rows: GroupRows, origins: Array, d: int, diagonal: bool, chosen: slice
    ) -> Array:
        """On the host, the record of each of the chosen groups.

        It holds the row that `origins` names, and the weighted sums of the offsets from that row
        and of their products, of which only the lower triangle need be filled in.
        """

    def sum_groups(
        self,
        loop: PairLoopSpec,
        rows: GroupRows,
        kernels: GroupKernels,
        targets: GroupTargets,
        chosen: slice,
        out: GroupResults,
    ) -> None:
        """Fills in the chosen groups' results, with a loop that subtracts first.

        They are right at any point: NaN at one with a NaN, and 0 at an infinite one.
        """
