"""Bounds and periods, each against plain `pdf` with the same samples, points and bandwidth."""

import functools
from dataclasses import replace

import numpy as np
from race import Workload, duel, ours, racing
from scipy.special import ndtr

from fastkde import KDE

SQUARE = [(0, 1)] * 2
QUADRANT = [(0, None)] * 2
CORRELATED = 0.0014 * np.array([[1, 0.5], [0.5, 1]])  # as wide as Scott's rule makes it


@functools.cache
def cube(d):
    return lambda rng, count: rng.random((count, d))


def copula(rng, count):
    return ndtr(rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], count))


def quadrant(rng, count):
    return rng.exponential(size=(count, 2))


def corner(rng, count):
    return 0.05 * rng.random((count, 2))


def against_plain_pdf(work, plain, most, use=KDE.pdf, on_gpu=False, **domain):
    walled = replace(plain, options=plain.options | domain)
    entries = [ours(use=use, on_gpu=on_gpu), ours("plain pdf", workload=plain, on_gpu=on_gpu)]
    return duel(work, walled, entries, 1 / most, on_gpu)


def races(on_gpu):
    race = functools.partial(against_plain_pdf, on_gpu=on_gpu)
    n = 2 * 10**5
    sizes = "d = 2, n = m = 2 x 10^5"
    diagonal = Workload(cube(2), n, n, {"bandwidth": 0.04})
    correlated = Workload(copula, n, n, {"bandwidth": CORRELATED})
    tailed = Workload(quadrant, n, n, {"bandwidth": 0.1})
    yield race(f"walls, {sizes}", diagonal, 3, bounds=SQUARE)
    yield race(f"walls, correlated H, {sizes}", correlated, 3, bounds=SQUARE)
    yield race(f"periods, correlated H, {sizes}", correlated, 3, bounds=SQUARE, periodic=[0, 1])
    yield race(f"one wall an axis, exponential data, {sizes}", tailed, 3, bounds=QUADRANT)

    for name, draw, bounds in [("walls", copula, SQUARE), ("one wall an axis", quadrant, QUADRANT)]:
        adaptive = Workload(draw, n // 2, n // 2, {"adaptive": True})
        yield race(f"{name}, adaptive, d = 2, n = m = 10^5", adaptive, 5, bounds=bounds)

    for d in (7, 8, 10):
        workload = Workload(cube(d), 10**4, 2000, {"form": "diagonal"})
        yield race(f"walls, d = {d}, n = 10^4, m = 2,000", workload, 10, bounds=[(0, 1)] * d)

    near = Workload(cube(2), 5 * 10**4, 5000, {"kernel": "epanechnikov"}, draw_points=corner)
    work = "stderr in a corner, Epanechnikov, n = 50,000, m = 5,000"
    yield race(work, near, 30, use=KDE.stderr, bounds=SQUARE)


test_wall_cliffs = racing([*races(on_gpu=False), *races(on_gpu=True)])
