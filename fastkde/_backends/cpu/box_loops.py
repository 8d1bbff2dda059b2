"""The mass in boxes, which only the CPU has a loop for. Importing this does not load Numba."""

from typing import NamedTuple

from fastkde._util.arrays import Array

SQUARINGS = 4  # of a `Decay`'s polynomial


class BoxTree(NamedTuple):
    """Samples arranged for `fastkde._methods.boxes.tree`, in their own coordinates.

    Row i of `nodes` has children 2i and 2i + 1, and holds a lower corner, an upper corner, the
    largest local scale and a weight. A leaf has a row for each coordinate, one of reciprocal local
    scales, one of weights and, if the samples have residuals, another for each of those.
    """

    nodes: Array
    leaves: Array  # (leaves, rows, samples), with a whole number of the loop's blocks in each
    inverse_widths: Array  # along each axis, of a kernel of scale 1
    radius: float  # in widths, beyond which a kernel has no mass that matters
    tail: Array  # the mass beyond r radii, as a Chebyshev series in 2r - 1
    rooted: bool  # or else, for an edge with a square root, in 2 sqrt(1 - r) - 1


class Decay(NamedTuple):
    """A function of x <= 0 that falls to nothing, as p(max(x, end))^(2^SQUARINGS).

    Such a root of a tail is far smoother than the tail itself.
    """

    end: float
    coefficients: Array  # of p, the lowest first


class Edges(NamedTuple):
    """A list of `fastkde._methods.boxes.plackett.EdgeTerm`, and the functions that they call."""

    axes: Array  # (terms, 3): i, j and k
    is_conditional: Array  # whether each term's Phi differs from node to node
    starts: Array  # of each term's nodes, and then their end
    nodes: Array  # a row for each: the weight, the two rates and the three slopes
    exponential: Decay
    normal_tail: Decay


def sum_boxes(tree: BoxTree, edges: Edges | None, boxes: Array) -> Array:
    """The weighted mass in (m, d, 4) boxes: two ends on each axis, and then their residuals."""
    from fastkde._backends.cpu import boxes as loop

    return loop.sum_boxes(tree, edges, boxes)
