"""From the Gaussian's bandwidth to that of a kernel with more vanishing moments.

Such a kernel has less bias, so it should be wider, and the more so the more samples there are for
each of the density's features. For normal samples, the best width of each order is known exactly.
Rougher densities need less, which `cross_validation.share_of_widening` measures.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastkde._margins import selectors as margins
from fastkde._model.kernels import Kernel, KernelSpec
from fastkde._util.arrays import Array

# Maps h^2 w^2 / 2 to the share of the frequency w that a kernel of width h takes away.
_Loss = Callable[[Array], Array]


def widening(spec: KernelSpec, n: float, d: int) -> float:
    """The kernel's best width over the Gaussian's, for n normal samples."""
    gaussian = _normal_optimum(n, d, _loss_of_kin(order=1))
    within_family = _normal_optimum(n, d, _loss_of_kin(spec.order)) / gaussian
    kin = Kernel("gaussian", vanishing_moments=2 * spec.order - 1).spec(d)
    assert isinstance(kin, KernelSpec)
    return within_family * math.exp(_log_canonical_width(spec, d) - _log_canonical_width(kin, d))


def widening_of_twicing(n: float, d: int) -> float:
    """The same for the fourth-order kernel 2 phi_H - phi_2H."""
    twicing = _normal_optimum(n, d, lambda exponent: np.square(np.expm1(-exponent)))
    return twicing / _normal_optimum(n, d, _loss_of_kin(order=1))


def equivalent_size(neighbours: float, d: int, most: float) -> float:
    """The n at which normal samples have so many neighbours, each counted by exp(-u^2 / 2).

    At the normal-scale width h, they have n (1 + 2 / h^2)^(-d/2).
    """
    sizes = np.geomspace(1, max(most, 1), margins.EQUIVALENT_SIZES)
    variances = (2 / ((d / 2 + 1) * sizes)) ** (2 / (d + margins.BIAS_ORDER))
    return float(np.interp(neighbours, sizes * (1 + 2 / variances) ** (-d / 2), sizes))


def _loss_of_kin(order: int) -> _Loss:
    """For the Gaussian's kin: the chance that a Poisson count of that mean reaches the order."""
    from scipy.special import gammainc

    return functools.partial(gammainc, order)


def _normal_optimum(n: float, d: int, loss: _Loss) -> float:
    """The width of least mean integrated squared error, on normal data.

    With L the loss at a squared frequency q, the error is the integral of

        q^(d/2 - 1) ((1 - L)^2 (1 - exp(-q)) / n + L^2 exp(-q)).
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp

    d = min(d, margins.MOST_AXES_FOR_NORMAL_ERROR)
    q = np.geomspace(*margins.SQUARED_FREQUENCY_RANGE, margins.SQUARED_FREQUENCIES)

    def log_error(log_h: float) -> float:
        losses = loss(math.exp(2 * log_h) * q / 2)
        variances = np.square(1 - losses) * -np.expm1(-q) / n
        squared_biases = np.square(losses) * np.exp(-q)
        return float(logsumexp(d / 2 * np.log(q) + np.log(variances + squared_biases)))

    return math.exp(minimize_scalar(log_error, bounds=np.log(margins.NORMAL_WIDTH_RANGE)).x)


def _log_canonical_width(spec: KernelSpec, d: int) -> float:
    """Kernels of one order are alike at widths in proportion to (R / m^2)^(1 / (2 p + d)).

    R is the integral of the square, and m the first moment along an axis that does not vanish, of
    degree p.
    """
    profile_axes = 1 if spec.product else d
    square, factor = spec.squared()
    log_mass = spec.profile.log_mass(profile_axes)
    log_square = square.profile.log_mass(profile_axes) + profile_axes * math.log(factor)
    log_roughness = (log_square - 2 * log_mass) * d / profile_axes

    degree = 2 * spec.order
    powers = spec.order if spec.profile.squared else degree
    sign = (-1) ** (spec.order + 1)
    polynomial = (0.0,) * powers + tuple(sign * term for term in spec.profile.polynomial)
    log_radial = replace(spec.profile, polynomial=polynomial).log_mass(profile_axes) - log_mass
    along_axis = math.prod((1 + k) / (profile_axes + k) for k in range(0, degree, 2))
    return (log_roughness - 2 * (log_radial + math.log(along_axis))) / (2 * degree + d)
