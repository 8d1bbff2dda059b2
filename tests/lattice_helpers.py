"""What the tests of the lattices share."""

import numpy as np

from fastkde import KDE, Kernel
from fastkde._backends.cpu import NumbaBackend
from fastkde._methods.workspace import Workspace
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_sum import KernelSum


def gaussian_sum(data, log_weights=None, local_scales=None):
    """With a bandwidth of 1, on one thread."""
    d = data.shape[1]
    kernel_sum = KernelSum(
        samples=Coordinates(data),
        bandwidth=BandwidthMatrix(np.ones(d)),
        kernel=Kernel("gaussian").spec(d),
        log_weights=log_weights,
        local_scales=local_scales,
    )
    return Workspace(kernel_sum, NumbaBackend(threads=1), progress=False)


def logpdf_without(index, data, bandwidth, *, kernel="gaussian", **per_sample):
    """The reference's value at one sample, from an estimate that never had it."""
    others = {name: np.delete(values, index) for name, values in per_sample.items()}
    rest = KDE(np.delete(data, index, axis=0), bandwidth, kernel=kernel, backend="numpy", **others)
    return rest.logpdf(data[[index]]).item()
