"""The public estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastkde import inputs
from fastkde.arrays import Array, namespace
from fastkde.bandwidth.matrix import as_bandwidth
from fastkde.bandwidth.moments import checked_covariance, effective_size, sample_moments
from fastkde.bandwidth.rules import RULES
from fastkde.estimate import Estimate
from fastkde.kernels import Kernel, Shape
from fastkde.summation.engine import BackendName, Engine, Explanation, Settings


class KDE:
    def __init__(self, data, bandwidth="scott", *, kernel="gaussian", weights=None, rtol=None, atol=0.0, backend="auto", threads=None, progress=False):
      with np.errstate(all="ignore"):
        self._samples = samples = inputs.as_samples(data)
        rows = samples.rows
        kernel = kernel if isinstance(kernel, Kernel) else Kernel(kernel)
        weights = inputs.as_weights(weights, rows)
        shape = kernel.shape(rows.d)
        if isinstance(bandwidth, str):
            moments = sample_moments(rows, weights)
            matrix = checked_covariance(moments, samples.dtype, samples.names).scaled(RULES[bandwidth](moments.n_eff, rows.d) / shape.variance**0.5)
        else:
            matrix = as_bandwidth(bandwidth, rows.d)
        matrix = replace(matrix, symmetric=shape.product)
        self._estimate = Estimate(rows, weights, matrix, kernel, *inputs.as_tolerances(rtol, atol, samples), Settings(backend, threads, progress))

    def pdf(self, points):
      with np.errstate(all="ignore"):
        e = self._estimate
        table = inputs.as_points(points, self._samples)
        return e.sums(e.pdf_query(table.rows, np.dtype("f8"))).value(e.log_factor, overwrite=True)

    def logpdf(self, points):
      with np.errstate(all="ignore"):
        e = self._estimate
        table = inputs.as_points(points, self._samples)
        return e.sums(e.query(table.rows, e.atol)).log(e.log_factor)

    def explain(self, points):
      with np.errstate(all="ignore"):
        e = self._estimate
        return e.engine.explain(e.query(inputs.as_points(points, self._samples).rows, e.atol))

    def grid(self, size=256, extent=None):
      from fastkde import grids
      with np.errstate(all="ignore"):
        axes = grids.grid_axes(self._estimate, size, extent)
        return axes, grids.grid_density(self._estimate, axes)
