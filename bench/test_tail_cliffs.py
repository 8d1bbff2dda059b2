"""Work that the lattice cannot certify, beside a plain `pdf` of the same size on normal data."""

import numpy as np
import shapes
from race import Workload, duel, normal, ours, racing

from fastkde import KDE

SIZE = 10**6
PLAIN = Workload(normal(2), SIZE, SIZE)


def disc(rng, count):
    angles = rng.uniform(0, 2 * np.pi, count)
    return np.sqrt(rng.random((count, 1))) * np.column_stack([np.cos(angles), np.sin(angles)])


def around_the_disc(rng, count):
    return rng.uniform(-3, 3, (count, 2))


def beside_plain(name, workload, most_times, use=KDE.pdf):
    entries = [ours(use=use), ours("plain pdf", workload=PLAIN, error=None)]
    return duel(f"{name}, n = m = 10^6, d = 2", workload, entries, 1 / most_times)


def compact_kernels():
    for kernel in ("uniform", "epanechnikov", "biweight", "triweight"):
        yield beside_plain(kernel, Workload(normal(2), SIZE, SIZE, {"kernel": kernel}), 15)


def hard_edges():
    square = Workload(shapes.square, SIZE, SIZE, draw_points=shapes.around_the_square)
    yield beside_plain("around a square", square, 10)
    yield beside_plain("around a square, logpdf", square, 10, KDE.logpdf)
    yield beside_plain("around a disc", Workload(disc, SIZE, SIZE, draw_points=around_the_disc), 10)
    yield beside_plain("heavy tails", Workload(shapes.student, SIZE, SIZE), 2)


test_tail_cliffs = racing([*compact_kernels(), *hard_edges()])
