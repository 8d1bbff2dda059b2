"""The samples in whole leaves of a tree, as the loops for expansions read them."""

import math

import numpy as np

from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.cpu.tree_loops import LeafTree
from fastkde._backends.tree_loops import Leaves, NodeRule
from fastkde._margins.model import FARTHEST
from fastkde._methods import costs
from fastkde._methods.base import Context
from fastkde._methods.direct.precision import coordinate_error
from fastkde._methods.ordering import spatial_order
from fastkde._methods.workspace import Workspace
from fastkde._tuning.direct import LEAF_PASSES
from fastkde._util.arrays import Array

_FLOAT64 = np.dtype(np.float64)
_PLAIN_BOXES = NodeRule(
    dtype=_FLOAT64, slack=0.0, unit=1.0, limit=math.inf, rate=1.0, power=2, log_peak=0.0
)


def cpu_of(workspace: Workspace) -> NumbaBackend:
    assert isinstance(workspace.backend, NumbaBackend)
    return workspace.backend


def leaf_tree(workspace: Workspace, leaf: int, log_weights: Array | None) -> LeafTree:
    """Its weights, and those of its nodes, are logarithms to base 2."""
    kernel_sum = workspace.kernel_sum
    n = len(kernel_sum)
    columns = workspace.whitened(kernel_sum.samples)
    order = spatial_order(workspace, columns, leaf)
    # Weightless copies of the last sample fill the last leaf.
    padded_order = np.pad(order, (0, -n % leaf), mode="edge")
    columns = workspace.take_columns(columns, padded_order)
    if log_weights is None:
        weights = np.zeros(len(padded_order))
    else:
        weights = workspace.take(log_weights, padded_order) / math.log(2)
    weights[n:] = -np.inf

    leaves = Leaves(
        size=leaf,
        order=order,
        columns=columns[:, :n],
        farthest=FARTHEST,
        log_weights=log_weights,
        local_scales=None,
    )
    return LeafTree(
        columns=columns,
        weights=weights,
        nodes=workspace.backend.nodes(leaves, _PLAIN_BOXES),
        slip=coordinate_error(_FLOAT64, kernel_sum.bandwidth),
    )


def building_seconds(context: Context, leaf: int) -> float:
    """For `leaf_tree`, shared among the calls that are expected."""
    backend = context.backend
    n = len(context.kernel_sum)
    d = context.kernel_sum.samples.d
    boxing = n / leaf * LEAF_PASSES * d * backend.speeds.element
    return (costs.ordering_seconds(backend, n, d, leaf) + boxing) / context.settings.expected_calls
