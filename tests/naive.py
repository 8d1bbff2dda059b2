"""The estimator from its textbook definition. Imports nothing from fastkde."""

import math

import numpy as np
from scipy.integrate import quad
from scipy.linalg import eigh

PROFILES = {
    "gaussian": lambda r: np.exp(-(r**2) / 2),
    "epanechnikov": lambda r: (1 - r**2) * (r < 1),
    "biweight": lambda r: (1 - r**2) ** 2 * (r < 1),
    "triweight": lambda r: (1 - r**2) ** 3 * (r < 1),
    "triangular": lambda r: (1 - r) * (r < 1),
    "uniform": lambda r: 1.0 * (r < 1),
    "cosine": lambda r: np.cos(np.pi * r / 2) * (r < 1),
    "exponential": lambda r: np.exp(-r),
}
COMPACT = [name for name in PROFILES if name not in ("gaussian", "exponential")]


def kernel(name, u, product=False):
    if product:
        return np.prod(kernel(name, u[..., None]), axis=-1)
    d, profile = u.shape[-1], PROFILES[name]
    ray = quad(
        lambda r: profile(r) * r ** (d - 1), 0, 1 if name in COMPACT else 90, epsabs=0, epsrel=1e-13
    )[0]
    return profile(np.linalg.norm(u, axis=-1)) / (ray * 2 * math.pi ** (d / 2) / math.gamma(d / 2))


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
    for axis, (low, high) in enumerate(bounds):
        if low is None or high is None:
            moves = [(1, 0)] + [(-1, 2 * wall) for wall in (low, high) if wall is not None]
        elif axis in periodic:
            moves = [(1, k * (high - low)) for k in range(-2 * reach, 2 * reach + 1)]
        else:
            moves = [
                (s, (1 - s) * low + 2 * k * (high - low))
                for k in range(-reach, reach + 1)
                for s in (1, -1)
            ]
        along = np.arange(points.shape[1]) == axis
        found = [
            np.where(along, sign * some + shift, some) for some in found for sign, shift in moves
        ]
    return found
