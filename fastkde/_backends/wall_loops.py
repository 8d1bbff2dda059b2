"""What a backend's loops for walls and periods are given, and what they must do.

For folded pairs, a sample or a point is a *record*: `AXIS_FIELDS` numbers for each axis, and then
a tail. Lengths are in `UNIT`s, in which the Gaussian is 2^(-t^2).
"""

import math
from typing import NamedTuple, Protocol

from fastkde._model.logsum import LogSum
from fastkde._model.profiles import Profile
from fastkde._util.arrays import Array

UNIT = math.sqrt(2 * math.log(2))  # in bandwidths

# The kinds of axis. A tabled one has two walls, and a record has exponentials for it.
OPEN = 0
PERIODIC = 1
WALLED = 2
TABLED = 3

# The columns of the table of axes
KIND = 0
PER_UNIT = 1  # what takes a difference of coordinates to units
REPEAT = 2
REACH = 3  # `Folds.reaches`, for a local scale of 1
AXIS_COLUMNS = 4

# A record's numbers for one axis. With clearances a and a' from walls that are L apart, all in
# bandwidths, a tabled axis has a in units, and then exp(-2 L a), exp(-2 L a') and exp(L (a - a')).
COORDINATE = 0
ABOVE_LOWER = 1
BELOW_UPPER = 2
BALANCE = 3
AXIS_FIELDS = 4

# A sample's tail
LOG2_WEIGHT = 0
INVERSE_SCALE = 1
FIRST_VALUE = 2

# A point's tail
LEFT_OUT = 0  # a sample's place among those of the call


class FoldedLoop(NamedTuple):
    """What a loop over folded pairs is compiled for."""

    adaptive: bool
    squared: bool
    derivatives: bool
    exp_error: float


class FoldedTables(NamedTuple):
    """For each pair a loop fills slots: 1, each axis's slope, and each axis's curvature."""

    axes: Array  # (d, AXIS_COLUMNS)
    slot_pairs: Array  # (partial derivatives, 2) int64: the slots that multiply the term in each


class ProductLoop(NamedTuple):
    """What a loop over pairs of images is compiled for."""

    profile: Profile  # compact
    d: int
    diagonal: bool


class SampleTiles(NamedTuple):
    """Samples in compact runs. A box has the least and the greatest corner of what they reach."""

    samples: Array  # (tiles, d + 2, TILE): the coordinates, 1 / a^2 and w^2
    tile_boxes: Array  # (tiles, 2, d)
    group_boxes: Array  # (groups, 2, d), for runs of TILES_PER_GROUP tiles
    whitening: Array  # (d, d), lower triangular


class WallLoops(Protocol):
    """Every array is in the loops' memory, and contiguous."""

    def folded_sums(
        self, loop: FoldedLoop, tables: FoldedTables, samples: Array, points: Array
    ) -> LogSum:
        """For each point: the sum, that times each of the values, and each partial derivative.

        The samples' number is a multiple of `SAMPLE_MULTIPLE`.
        """

    def image_products(self, loop: ProductLoop, tiles: SampleTiles, pairs: Array) -> Array:
        """For each pair of points, the sum over the samples of the product of their terms there.

        `pairs` is (m, 2, 2, d): for each point, its value and its residual.
        """
