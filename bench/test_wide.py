"""Every method, kernel and option, on inputs that nothing was tuned on.

Each runs beside a peer, or else beside plain `pdf`.
"""

from dataclasses import replace

import numpy as np
import peers
import shapes
from race import NARROWING, Entry, Race, Workload, duel, normal, ours, ours_on_grid, racing

from fastkde import KDE, Kernel, compat, select_bandwidth
from fastkde._model.profiles import PROFILES

SMALL = 1009
LARGE = 100_003
LARGER = 300_007


def dimensions():
    sizes = {
        5: (3001, 2999),
        7: (30_011, 9973),
        13: (30_011, 9973),
        100: (9973, 3001),
        768: (3001, 997),
    }
    for d, (n, m) in sizes.items():
        entries = [ours(), peers.NUMPY_MATMUL]
        if d < 100:
            entries.append(peers.SCIPY)
        options = {"bandwidth": NARROWING} if d > 100 else {}
        for dtype in ("float64", "float32"):
            workload = Workload(normal(d, dtype), n, m, options)
            yield duel(f"n = {n:,}, m = {m:,}, d = {d}, {dtype}", workload, entries, 1)


def lopsided_sizes():
    for d, n, m in [(3, 2_000_003, 11), (3, 37, 2_000_003), (7, LARGER, 3), (40, LARGE, 1)]:
        entries = [ours(), replace(peers.SCIPY, points=200_000)]
        yield duel(f"n = {n:,}, m = {m:,}, d = {d}", Workload(normal(d), n, m), entries, 1)


def awkward_data():
    draws = {"skewed": shapes.skewed, "clustered": shapes.clusters, "strided": shapes.strided}
    for name, draw in draws.items():
        entries = [ours(), peers.kdepy_interpolated(256)]
        yield duel(f"{name}, n = m = {LARGER:,}", Workload(draw, LARGER, LARGER), entries, 1)


def compact_grids():
    for d, n, size in [(1, SMALL, 1024), (1, LARGER, 1024), (2, LARGER, 256), (3, LARGER, 64)]:
        workload = Workload(normal(d), n, m=1, options={"kernel": "epanechnikov"})
        entries = [ours_on_grid(size), peers.kdepy(size)]
        yield duel(f"epanechnikov grid {size}^{d}, n = {n:,}", workload, entries, 1)


def drop_ins():
    def like_scipy(workload):
        return lambda: compat.gaussian_kde(workload.data.T)(workload.points.T)

    def like_sklearn(workload):
        model = compat.KernelDensity(**workload.options)
        return lambda: np.exp(model.fit(workload.data).score_samples(workload.points))

    workload = Workload(normal(2), LARGE, LARGE)
    entries = [Entry("fastkde", like_scipy), peers.SCIPY]
    yield duel(f"compat.gaussian_kde, n = m = {LARGE:,}", workload, entries, 1)
    workload = replace(workload, options={"bandwidth": 0.2})
    entries = [Entry("fastkde", like_sklearn), peers.SKLEARN]
    yield duel(f"compat.KernelDensity, n = m = {LARGE:,}", workload, entries, 1)


def gaussian_function(u):
    return np.exp(-(u * u).sum(-1) / 2)


def selector(method, axes=slice(None)):
    def set_up(workload):
        return lambda: select_bandwidth(workload.data[:, axes], method)

    return Entry("fastkde", set_up, error=None)


def slow_kinds():
    """What costs many times a plain `pdf`, beside the peers that offer it."""

    def beside(name, options, entries):
        workload = Workload(normal(2), LARGE, LARGE, options)
        return duel(f"{name} beside a peer, n = m = {LARGE:,}", workload, entries, 1)

    yield beside("exponential", {"kernel": "exponential"}, [ours(), peers.SKLEARN])
    yield beside("rtol = 1e-12", {"rtol": 1e-12}, [ours(), peers.SCIPY])
    entries = [ours(points=200), replace(peers.BARE_LOOP, points=200)]
    yield beside("function", {"kernel": gaussian_function, "bandwidth": 0.2}, entries)
    scales = np.exp(np.random.default_rng(3).normal(0, 0.4, LARGE))
    yield beside("adaptive", {"adaptive": scales, "bandwidth": 0.15}, [ours(), peers.KDEPY_TREE])
    for n in (SMALL, LARGE):
        entries = [selector("isj"), peers.KDEPY_ISJ]
        yield duel(f"isj, n = {n:,}", Workload(normal(1), n, m=1), entries, 1)


def option_entries(n):
    options = {
        **{name: {"kernel": name} for name in PROFILES if name != "gaussian"},
        "product biweight": {"kernel": Kernel("biweight", product=True)},
        "7 vanishing moments": {"kernel": Kernel("gaussian", vanishing_moments=7)},
        "weights": {"weights": np.random.default_rng(2).exponential(size=n)},
        "adaptive": {"adaptive": True},
        "periodic": {"bounds": [(-2, 2), None], "periodic": [0]},
        "rtol = 1e-12": {"rtol": 1e-12},
    }
    entries = {name: ours(options=keywords, error=None) for name, keywords in options.items()}
    return entries | {"bounds": ours(workload=walled(n), error=None)}


def walled(n):
    return Workload(shapes.square, n, n, {"bounds": [(0, 1)] * 2})


def use_entries(n):
    uses = {
        "logpdf": KDE.logpdf,
        "stderr": KDE.stderr,
        "cdf": KDE.cdf,
        "mass": lambda kde, points: kde.mass(points, points + 1),
        "logpdf_loo": lambda kde, _: kde.logpdf_loo(),
        "levels": lambda kde, _: kde.levels([0.5, 0.95]),
        "modes": lambda kde, _: kde.modes(),
        "sample": lambda kde, _: kde.sample(n, 0),
        "marginal, ppf": lambda kde, _: kde.marginal([0]).ppf(np.linspace(0, 1, 101)),
        "conditional, pdf": lambda kde, points: kde.conditional({0: 0.5}).pdf(points[:, 1]),
    }
    product_biweight = {"kernel": Kernel("biweight", product=True), "bandwidth": 0.4}
    epanechnikov = {"kernel": "epanechnikov"}
    return {
        **{name: ours(use=use) for name, use in uses.items()},
        "cdf, product biweight": ours(use=KDE.cdf, options=product_biweight),
        "epanechnikov marginal, pdf": ours(
            use=lambda kde, points: kde.marginal(0).pdf(points[:, 0]), options=epanechnikov
        ),
        "stderr, bounds": ours(use=KDE.stderr, workload=walled(n)),
        "stderr, bounds, epanechnikov": ours(
            use=KDE.stderr, workload=walled(n), options=epanechnikov
        ),
        "sj, d = 1": selector("sj", axes=0),
    }


def beside_pdf(n):
    for name, entry in (option_entries(n) | use_entries(n)).items():
        entries = [entry, ours("plain pdf", error=None)]
        yield Race(f"{name}, n = m = {n:,}", Workload(normal(2), n, n), entries)


test_wide = racing(
    [
        *dimensions(),
        *lopsided_sizes(),
        *awkward_data(),
        *compact_grids(),
        *drop_ins(),
        *slow_kinds(),
        *beside_pdf(SMALL),
        *beside_pdf(LARGE),
    ]
)
