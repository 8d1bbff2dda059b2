"""A Gaussian's edge terms as the box tree's loop takes them, with polynomials for exp and Phi."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from fastkde._backends.cpu.box_loops import SQUARINGS, Decay, Edges
from fastkde._margins import boxes as margins
from fastkde._methods.base import Context
from fastkde._methods.boxes.plackett import EdgeTerm, edge_terms
from fastkde._model.jobs import BoxesJob
from fastkde._util.arrays import Array

_INDEPENDENT = (1.0, 0.0, 0.0)  # the slopes of a third axis that the other two say nothing about


def edges_of(job: BoxesJob, context: Context) -> Edges | None:
    """None if H has no correlation that matters."""
    bandwidth = context.kernel_sum.bandwidth
    if bandwidth.diagonal:
        return None
    sides = 1 if job.lower is None else 2
    key = (job.tolerance, sides * job.images_per_axis)
    return context.cache.get("box edges", key, lambda: _edges(bandwidth.correlation, *key))


def _edges(correlation: Array, tolerance: float, faces_per_axis: float) -> Edges | None:
    """For an answer that adds up boxes with so many faces along one axis."""
    terms = edge_terms(correlation, tolerance)
    if not terms:
        return None
    d = len(correlation)
    nodes = np.vstack([_nodes(term) for term in terms])
    total_weight = sum(np.abs(term.weights).sum() for term in terms)
    factors = 1 if d == 2 else 1 + faces_per_axis  # an exponential, and Phi at each face across
    uses = total_weight * faces_per_axis**2 * factors
    bits = math.ceil(math.log2(uses / (tolerance * margins.EDGE_FACTORS_SHARE)))
    bits = min(max(bits, margins.FEWEST_DECAY_BITS), margins.MOST_DECAY_BITS)
    return Edges(
        axes=np.array([(*term.axes, term.third or 0) for term in terms]),
        is_conditional=np.array([term.slopes is not None for term in terms]),
        starts=np.cumsum([0] + [len(term.weights) for term in terms]),
        nodes=nodes,
        exponential=exponential(bits),
        normal_tail=normal_tail(bits),
    )


def _nodes(term: EdgeTerm) -> Array:
    slopes = np.tile(_INDEPENDENT, (len(term.weights), 1)) if term.slopes is None else term.slopes
    return np.column_stack([term.weights, term.sum_rates, term.gap_rates, slopes])


@functools.cache
def exponential(bits: int) -> Decay:
    """Within 2^-bits."""
    error = 2.0**-bits
    return _fitted(np.exp, math.log(error * margins.DECAY_END_SHARE), error)


@functools.cache
def normal_tail(bits: int) -> Decay:
    """Phi, within 2^-bits."""
    from scipy.special import ndtr, ndtri

    error = 2.0**-bits
    return _fitted(ndtr, float(ndtri(error * margins.DECAY_END_SHARE)), error)


def _fitted(function: Callable[[Array], Array], end: float, error: float) -> Decay:
    """The shortest that is within the error, from 0 down to the end and beyond it."""
    power = 2**SQUARINGS
    x = end * (chebyshev.chebpts2(margins.DECAY_PROBES) + 1) / 2
    exact = function(x)
    roots = exact ** (1 / power)
    for degree in range(1, margins.MOST_DECAY_DEGREE):
        # An error in the root is magnified by the derivative of the power.
        coefficients = polynomial.polyfit(x, roots, degree, w=exact / roots)
        found = polynomial.polyval(x, coefficients) ** power
        worst = max(np.abs(found - exact).max(), found[-1])
        if worst <= error * margins.DECAY_PROBED_SHARE:
            return Decay(end, coefficients)
    raise AssertionError(f"No polynomial is within {error}.")
