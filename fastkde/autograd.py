"""The log-density as a PyTorch operation. Both passes are kernel sums, so memory stays O(n + m)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fastkde import foreign, inputs
from fastkde.arrays import Array, Computing
from fastkde.distribution.estimate import Estimate
from fastkde.distribution.slopes import log_slope
from fastkde.mixture import Mixture, Query
from fastkde.rows import Rows
from fastkde.summation.engine import Engine


def _tensor(array: Array, like: torch.Tensor) -> torch.Tensor:
    export = foreign.exporter(like)
    assert export is not None
    return export(array)  # type: ignore[no-any-return]


def _rows(tensor: torch.Tensor) -> Rows:
    return Rows(foreign.imported(tensor.detach().contiguous()))


class LogDensity(torch.autograd.Function):
    """`estimate.logpdf` at (m, d) float64 points.

    `samples` and `weights` are either None, or the tensors of a Gaussian estimate whose H is the identity.
    """

    @staticmethod
    def forward(ctx: Any, points: torch.Tensor, samples: Any, weights: Any, estimate: Estimate) -> torch.Tensor:
        rows, slopes = _rows(points), None
        with Computing(rows.high, estimate.rows.high):
            if ctx.needs_input_grad[0]:
                logs, slopes = (_tensor(part, points) for part in log_slope(estimate, rows, "a differentiable logpdf"))
            else:
                logs = _tensor(estimate.logpdf(rows), points)
        ctx.estimate = estimate
        ctx.save_for_backward(points, samples, weights, logs, slopes)
        return logs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, incoming: torch.Tensor) -> tuple[Any, ...]:
        points, samples, weights, logs, slopes = ctx.saved_tensors
        by_points = by_samples = by_weights = None
        if ctx.needs_input_grad[0]:  # a point that the loss ignores passes no NaN on
            by_points = torch.where(incoming[:, None] != 0, incoming[:, None] * slopes, 0)
        if any(ctx.needs_input_grad[1:3]):
            shares = samples.new_full((len(samples),), 1 / len(samples)) if weights is None else weights / weights.sum()
            # The same sum with the roles swapped: points weigh in by incoming / density, one sign at a time.
            pulls = samples.new_zeros(len(samples), 1 + samples.shape[1])
            for sign in (1, -1):
                if (chosen := (sign * incoming > 0) & logs.isfinite()).any():
                    log_weights = (sign * incoming[chosen]).log() - logs[chosen]
                    pulls += sign * _pulls(ctx.estimate, points[chosen], log_weights, samples)
            by_samples = torch.where(shares[:, None] > 0, -shares[:, None] * pulls[:, 1:], 0)
            by_weights = None if weights is None else (pulls[:, 0] - incoming.sum()) / weights.sum()
        return by_points, by_samples, by_weights, None


log_density: Callable[..., torch.Tensor] = LogDensity.apply


def _pulls(estimate: Estimate, points: torch.Tensor, log_weights: torch.Tensor, samples: torch.Tensor) -> torch.Tensor:
    """At each sample, the weighted sum of the points' kernels, then of their gradients."""
    rows, top = _rows(points), float(log_weights.max())
    with Computing(rows.high):
        mixture = Mixture(rows, estimate.bandwidth, estimate.shape, foreign.imported(log_weights.detach() - top))
        sums = Engine(mixture, estimate.settings).run(Query(_rows(samples), estimate.rtol, orders=(0, 1)))
        return _tensor(sums.value(top + estimate.shape.log_normaliser), samples)


def logpdf_of_points(estimate: Estimate, samples: inputs.Table, points: torch.Tensor) -> torch.Tensor:
    """`KDE.logpdf`, differentiable in the points."""
    table = inputs.as_points(points.detach(), samples)
    logs = log_density(points.reshape(-1, samples.rows.d).double(), None, None, estimate)
    return logs.reshape(table.shape).to(torch.float32 if samples.dtype == table.dtype == np.float32 else torch.float64)
