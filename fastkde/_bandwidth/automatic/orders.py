"""A kernel of higher order has less bias, and so does best when it is wider."""

import math

import numpy as np

from fastkde._model.kernels import Kernel, KernelSpec

_WIDTHS = np.geomspace(0.01, 10, 200)[:, None]  # in the normal's standard deviations
_PHASES = np.geomspace(0.01, 100, 300)  # frequencies times the width


def widening(spec: KernelSpec, n: float, d: int) -> float:
    """This kernel's best bandwidth over the Gaussian's, for n normal samples.

    It is found for the Gaussian's kin of the same order, then scaled to leave the same noise.
    """
    kin = Kernel("gaussian", vanishing_moments=2 * spec.order - 1).spec(d)
    assert isinstance(kin, KernelSpec)
    same_noise = math.exp((_log_roughness(spec, d) - _log_roughness(kin, d)) / d)
    return same_noise * _best_width(spec.order, n, d) / _best_width(1, n, d)


def _log_roughness(spec: KernelSpec, d: int) -> float:
    """Of the integral of the kernel's square."""
    square, factor = spec.squared()
    log_mass = d * square.profile.log_mass(1) if spec.product else square.profile.log_mass(d)
    return 2 * spec.log_normaliser + log_mass + d * math.log(factor)


def _best_width(order: int, n: float, d: int) -> float:
    """The h with the least mean integrated squared error on the standard normal.

    By Parseval's theorem that error is the integral, over frequencies w, of

        (1 - K)^2 exp(-w^2) + K^2 (1 - exp(-w^2)) / n,

    where the kernel's transform K is exp(-s) times the first terms of exp(s), for s = (h w)^2 / 2.
    """
    s = np.square(_PHASES) / 2
    passed = np.exp(-s) * sum(s**k / math.factorial(k) for k in range(order))
    squares = np.square(_PHASES / _WIDTHS)
    log_bias = 2 * np.log(np.abs(1 - passed)) - squares
    log_noise = 2 * np.log(passed) + np.log(-np.expm1(-squares) / n)
    logs = np.logaddexp(log_bias, log_noise) + d / 2 * np.log(squares)
    peaks = logs.max(axis=1)
    log_errors = peaks + np.log(np.exp(logs - peaks[:, None]).sum(axis=1))
    return float(_WIDTHS[log_errors.argmin(), 0])
