"""What the loops that only the CPU has are given. Importing this does not load Numba."""

from typing import NamedTuple

from fastkde._util.arrays import Array

SMALL_GROUP = 8  # samples side by side in the loop for small jobs
POWERS = 8  # of a place, which a bin adds up: 0 to 7
SCAN_ROWS = 8  # rows of a grid that are scanned together


class Scan(NamedTuple):
    """Samples sorted for `fastkde._methods.grid.scan_lines`. Lengths are in nodes."""

    positions: Array  # (n, 2)
    weights: Array  # (n,), or (1,) if all are equal
    metric: Array  # the lower triangle that whitens an offset
    table: Array  # entry [k, i, j] multiplies e^k z^i t^j in the kernel; the last row counts
    first_centre: float  # of the tiles, which divide the second axis
    tile_width: float
    half_span: float  # how far from a tile's centre its samples' kernels extend
    error: float  # of one addition, per unit of weight


class Bins(NamedTuple):
    """Equal cells along a line, each cut into the same bins. A place runs from -1 to 1 in a bin."""

    origin: float
    scale: float  # cells per unit of length
    cells: int
    starts: Array  # of the bins, as fractions of a cell
    stretches: Array  # 2 over their widths
