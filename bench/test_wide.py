"""Every method, kernel and option, on inputs that nothing was tuned on: beside a peer, else beside plain `pdf`."""

from dataclasses import replace

import numpy as np
import shapes
from peers import BARE_LOOP, KDEPY_ISJ, KDEPY_TREE, MATMUL, SCIPY, SKLEARN, grid_error, kdepy
from race import Entry, Job, Race, normal, ours, racing

from fastkde import KDE, Kernel, compat, select_bandwidth
from fastkde._model.profiles import PROFILES


def shapes_and_sizes():
    for d, n, m in [
        (5, 3001, 2999),
        (7, 30_011, 9973),
        (13, 30_011, 9973),
        (100, 9973, 3001),
        (768, 3001, 997),
    ]:
        for dtype in ("float64", "float32"):
            rivals = [MATMUL[0], *[SCIPY] * (d < 100)]
            yield Race(
                f"n = {n:,}, m = {m:,}, d = {d}, {dtype}",
                Job(normal(d, dtype), n, m, {"bandwidth": 0.17} if d > 100 else {}),
                [ours(), *rivals],
                {tuple(e.name for e in rivals): 1},
            )
    for d, n, m in [(3, 2_000_003, 11), (3, 37, 2_000_003), (7, 300_007, 3), (40, 100_003, 1)]:
        rival = Entry("SciPy", SCIPY.set_up, points=200_000)
        yield Race(
            f"n = {n:,}, m = {m:,}, d = {d}", Job(normal(d), n, m), [ours(), rival], {("SciPy",): 1}
        )
    for name, draw in (
        ("skewed", shapes.skewed),
        ("clustered", shapes.clusters),
        ("strided", shapes.strided),
    ):
        yield Race(
            f"{name}, n = m = 300,007",
            Job(draw, 300_007, 300_007),
            [ours(), kdepy(256, interpolate=True)],
            {("KDEpy + interpolation",): 1},
        )
    for d, n, size in ((1, 1009, 1024), (1, 300_007, 1024), (2, 300_007, 256), (3, 300_007, 64)):
        entries = [
            ours(use=lambda kde, _, size=size: kde.grid(size), error=grid_error),
            kdepy(size),
        ]
        yield Race(
            f"epanechnikov grid {size}^{d}, n = {n:,}",
            Job(normal(d), n, 1, {"kernel": "epanechnikov"}),
            entries,
            {("KDEpy",): 1},
        )


def drop_ins():
    job = Job(normal(2), 100_003, 100_003)
    scipy_like = Entry("fastkde", lambda job: lambda: compat.gaussian_kde(job.data.T)(job.points.T))
    yield Race("compat.gaussian_kde, n = m = 100,003", job, [scipy_like, SCIPY], {("SciPy",): 1})
    sklearn_like = Entry(
        "fastkde",
        lambda job: (
            lambda: np.exp(
                compat.KernelDensity(bandwidth=0.2).fit(job.data).score_samples(job.points)
            )
        ),
    )
    yield Race(
        "compat.KernelDensity, n = m = 100,003",
        Job(normal(2), job.n, job.m, {"bandwidth": 0.2}),
        [sklearn_like, SKLEARN],
        {("scikit-learn",): 1},
    )


def slow_kinds():
    """What costs many times a plain `pdf`, beside the peers that offer it."""
    n = 100_003
    for name, options, rival in [
        ("exponential", {"kernel": "exponential"}, SKLEARN),
        ("rtol = 1e-12", {"rtol": 1e-12}, SCIPY),
        (
            "function",
            {"kernel": gaussian_function, "bandwidth": 0.2},
            replace(BARE_LOOP, points=200),
        ),
        (
            "adaptive",
            {"adaptive": np.exp(np.random.default_rng(3).normal(0, 0.4, n)), "bandwidth": 0.15},
            KDEPY_TREE,
        ),
    ]:
        entry, targets = ours(points=200 if name == "function" else None), {(rival.name,): 1}
        yield Race(
            f"{name} beside a peer, n = m = {n:,}",
            Job(normal(2), n, n, options),
            [entry, rival],
            targets,
        )
    for n in (1009, 100_003):
        entry = Entry("fastkde", lambda job: lambda: select_bandwidth(job.data, "isj"), error=None)
        yield Race(f"isj, n = {n:,}", Job(normal(1), n, 1), [entry, KDEPY_ISJ], {("KDEpy",): 1})


def gaussian_function(u):
    return np.exp(-(u * u).sum(-1) / 2)


def beside_pdf(n):
    job, weights = Job(normal(2), n, n), np.random.default_rng(2).exponential(size=n)
    options = {
        **{name: {"kernel": name} for name in PROFILES if name != "gaussian"},
        "product biweight": {"kernel": Kernel("biweight", product=True)},
        "7 vanishing moments": {"kernel": Kernel("gaussian", vanishing_moments=7)},
        "weights": {"weights": weights},
        "adaptive": {"adaptive": True},
        "periodic": {"bounds": [(-2, 2), None], "periodic": [0]},
        "rtol = 1e-12": {"rtol": 1e-12},
    }
    for name, keywords in options.items():
        yield name, ours(job=Job(job.draw, n, n, keywords), error=None)
    walled = Job(shapes.square, n, n, {"bounds": [(0, 1)] * 2})
    yield "bounds", ours(job=walled, error=None)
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
    for name, use in uses.items():
        yield name, ours(use=use)
    yield (
        "cdf, product biweight",
        ours(use=KDE.cdf, kernel=Kernel("biweight", product=True), bandwidth=0.4),
    )
    yield (
        "epanechnikov marginal, pdf",
        ours(use=lambda kde, x: kde.marginal(0).pdf(x[:, 0]), kernel="epanechnikov"),
    )
    yield "stderr, bounds", ours(use=KDE.stderr, job=walled)
    yield "stderr, bounds, epanechnikov", ours(use=KDE.stderr, job=walled, kernel="epanechnikov")
    yield (
        "sj, d = 1",
        Entry("fastkde", lambda job: lambda: select_bandwidth(job.data[:, 0], "sj"), error=None),
    )


test_wide = racing(
    [
        *shapes_and_sizes(),
        *drop_ins(),
        *slow_kinds(),
        *(
            Race(
                f"{name}, n = m = {n:,}",
                Job(normal(2), n, n),
                [entry, ours("plain pdf", error=None)],
            )
            for n in (1009, 100_003)
            for name, entry in beside_pdf(n)
        ),
    ]
)
