"""Puts an estimate's samples on a lattice, on the device that would sum them."""

import functools
import math
import operator

import numpy as np

from fastkde._backends.lattice_loops import Frame
from fastkde._backends.protocol import Backend
from fastkde._backends.splines import STENCIL, spline_polynomials
from fastkde._engine.devices import Devices
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.settings import Settings
from fastkde._tuning import selectors as tuning
from fastkde._util.arrays import Array, slices

CENTRAL_NODE = STENCIL // 2 - 1  # a sample at position p is centred on node p plus this


def binned(
    kernel_sum: KernelSum[KernelSpec], frame: Frame, shape: tuple[int, ...], settings: Settings
) -> Array:
    """The nodes' masses, from a B-spline at each sample. All must be inside, with no residual."""
    job = PointsJob(kernel_sum.samples, rtol=tuning.RTOL_FOR_PLACING, log_atol=-math.inf)
    device = Devices(kernel_sum, settings).place(job).solver.device
    placed = kernel_sum.to_device(device.xp)
    rows = placed.samples.value
    if device.backend is None:
        return _by_array_code(rows, placed.weights, frame, shape)
    return _by_loops(device.backend, rows, placed.weights, frame, shape)


def spline_stencils(positions: Array) -> tuple[Array, Array]:
    """For n positions along one axis, the (n, STENCIL) nodes that they touch, and the weights."""
    powers = np.vander(positions % 1, STENCIL, increasing=True)
    nodes = positions.astype(np.int64)[:, None] + np.arange(STENCIL)
    return nodes, powers @ spline_polynomials()


def _by_loops(
    backend: Backend, rows: Array, weights: Array | None, frame: Frame, shape: tuple[int, ...]
) -> Array:
    """Runs of rows go onto copies of the lattice. The thread count has no say in the runs."""

    def onto_a_copy(run: slice) -> Array:
        lattice = backend.xp.zeros(shape)
        backend.spread(rows[run], None if weights is None else weights[run], frame, lattice)
        return lattice

    if backend.xp is not np:
        return onto_a_copy(slice(None))
    additions = max(tuning.ADDITIONS_PER_COPIED_NODE * math.prod(shape), tuning.FEWEST_ADDITIONS)
    length = min(math.ceil(additions / STENCIL ** len(shape)), tuning.MOST_SAMPLES_PER_RUN)
    copies = backend.map(onto_a_copy, list(slices(len(rows), length)))
    return functools.reduce(operator.iadd, copies)


def _by_array_code(
    rows: Array, weights: Array | None, frame: Frame, shape: tuple[int, ...]
) -> Array:
    lattice = np.zeros(math.prod(shape))
    for run in slices(len(rows), tuning.ADDITIONS_PER_ARRAY // STENCIL ** len(shape)):
        positions = (rows[run] - frame.origin) @ frame.matrix.T + frame.shift
        count = len(positions)
        nodes = np.zeros((count, 1), np.int64)
        masses = np.ones((count, 1)) if weights is None else weights[run, None]
        for column, length in zip(positions.T, shape, strict=True):
            its_nodes, its_weights = spline_stencils(column)
            nodes = (nodes[:, :, None] * length + its_nodes[:, None]).reshape(count, -1)
            masses = (masses[:, :, None] * its_weights[:, None]).reshape(count, -1)
        np.add.at(lattice, nodes.ravel(), masses.ravel())
    return lattice.reshape(shape)
