"""Shared by the tests of PyTorch, which skip if it is not installed."""

from collections import namedtuple

import numpy as np
import pytest

torch = pytest.importorskip("torch")
Job = namedtuple("Job", "points data h weights")  # the arguments of `logpdf`


def plain_logpdf(points, data, h, weights):
    """The oracle: every pair, in operations that PyTorch differentiates itself."""
    exponents = weights.log() - ((points[:, None] - data) / h).square().sum(-1) / 2
    return exponents.logsumexp(1) - weights.sum().log() - (h * np.sqrt(2 * np.pi)).log().sum()


def leaves(*values, device="cpu"):
    options = {"dtype": torch.float64, "device": device, "requires_grad": True}
    return [torch.tensor(value, **options) for value in values]


def gradients(function, values, loss=torch.sum):
    tensors = leaves(*values)
    return torch.autograd.grad(loss(function(*tensors)), tensors)


def assert_all_close(found, expected, rtol=1e-9, atol=1e-9):
    for ours, theirs in zip(found, expected, strict=True):
        theirs = torch.as_tensor(theirs, dtype=torch.float64)
        np.testing.assert_allclose(ours.detach(), theirs.detach(), rtol, atol, equal_nan=False)


def drawn_job(rng):
    return Job(
        points=rng.standard_normal((5, 2)),
        data=rng.standard_normal((9, 2)),
        h=np.array([0.5, 0.8]),
        weights=rng.uniform(0.2, 1, 9),
    )
