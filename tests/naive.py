"""The estimator from its textbook definition. Imports nothing from fastkde."""

import math

import numpy as np
from scipy.integrate import quad
from scipy.linalg import eigh

PROFILES = {
    "gaussian": lambda r: np.exp(-(r**2) / 2),
    "epanechnikov": lambda r: np.where(r < 1, 1 - r**2, 0.0),
    "biweight": lambda r: np.where(r < 1, (1 - r**2) ** 2, 0.0),
    "triweight": lambda r: np.where(r < 1, (1 - r**2) ** 3, 0.0),
    "triangular": lambda r: np.where(r < 1, 1 - r, 0.0),
    "uniform": lambda r: np.where(r < 1, 1.0, 0.0),
    "cosine": lambda r: np.where(r < 1, np.cos(np.pi * r / 2), 0.0),
    "exponential": lambda r: np.exp(-r),
}
COMPACT = [name for name in PROFILES if name not in ("gaussian", "exponential")]


def kernel(name, u, product=False):
    if product:
        return np.prod(kernel(name, u[..., None]), axis=-1)
    d = u.shape[-1]
    profile = PROFILES[name]
    end = 1 if name in COMPACT else 90
    along_ray, _ = quad(lambda r: profile(r) * r ** (d - 1), 0, end, epsabs=0, epsrel=1e-13)
    sphere = 2 * math.pi ** (d / 2) / math.gamma(d / 2)
    return profile(np.linalg.norm(u, axis=-1)) / (along_ray * sphere)


def terms(data, points, H, name="gaussian", product=False, factors=1.0):
    """(m, n): each sample's own kernel at each point."""
    variances, axes = eigh(H)
    factors = np.broadcast_to(factors, len(data))
    u = (data - points[:, None]) @ (axes / np.sqrt(variances)) @ axes.T / factors[:, None]
    return kernel(name, u, product) / np.sqrt(variances.prod()) / factors ** len(H)


def pdf(data, points, H, name="gaussian", product=False, weights=None, factors=1.0):
    return np.average(terms(data, points, H, name, product, factors), axis=1, weights=weights)


def images(points, bounds, periodic=(), reach=6):
    """Every image of the points within `reach` periods, as a list of arrays."""
    found = [points]
    for axis, (lower, upper) in enumerate(bounds):
        moves = _moves(lower, upper, axis in periodic, reach)
        along = np.arange(points.shape[1]) == axis
        found = [
            np.where(along, sign * some + shift, some) for some in found for sign, shift in moves
        ]
    return found


def _moves(lower, upper, is_periodic, reach):
    """Each image along one axis, as (sign, shift)."""
    if lower is None or upper is None:
        return [(1, 0)] + [(-1, 2 * wall) for wall in (lower, upper) if wall is not None]
    length = upper - lower
    if is_periodic:
        return [(1, k * length) for k in range(-2 * reach, 2 * reach + 1)]
    return [
        (sign, (1 - sign) * lower + 2 * k * length)
        for k in range(-reach, reach + 1)
        for sign in (1, -1)
    ]
