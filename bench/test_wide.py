"""Every method, kernel and option, on inputs that nothing was tuned on: beside a peer, else beside plain `pdf`."""

import numpy as np
import shapes
from peers import MATMUL, SCIPY, SKLEARN, grid_error, kdepy
from race import Entry, Job, Race, normal, ours, racing

from fastkde import KDE, Kernel, compat, select_bandwidth
from fastkde.kernels import PROFILES


def shapes_and_sizes():
    for d, n, m in [(5, 3001, 2999), (7, 30_011, 9973), (13, 30_011, 9973), (100, 9973, 3001), (768, 3001, 997)]:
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
        yield Race(f"n = {n:,}, m = {m:,}, d = {d}", Job(normal(d), n, m), [ours(), rival], {("SciPy",): 1})
    for name, draw in (("skewed", shapes.skewed), ("clustered", shapes.clusters), ("strided", shapes.strided)):
        yield Race(
            f"{name}, n = m = 300,007",
            Job(draw, 300_007, 300_007),
            [ours(), kdepy(256, interpolate=True)],
            {("KDEpy + interpolation",): 1},
        )
    for d, size in ((1, 1024), (2, 256), (3, 64)):
        entries = [ours(use=lambda kde, _, size=size: kde.grid(size), error=grid_error), kdepy(size)]
        yield Race(
            f"epanechnikov grid {size}^{d}, n = 300,007",
            Job(normal(d), 300_007, 1, {"kernel": "epanechnikov"}),
            entries,
            {("KDEpy",): 1},
        )


def drop_ins():
    job = Job(normal(2), 100_003, 100_003)
    scipy_like = Entry("fastkde", lambda job: lambda: compat.gaussian_kde(job.data.T)(job.points.T))
    yield Race("compat.gaussian_kde, n = m = 100,003", job, [scipy_like, SCIPY], {("SciPy",): 1})
    sklearn_like = Entry(
        "fastkde",
        lambda job: lambda: np.exp(compat.KernelDensity(bandwidth=0.2).fit(job.data).score_samples(job.points)),
    )
    yield Race(
        "compat.KernelDensity, n = m = 100,003",
        Job(normal(2), job.n, job.m, {"bandwidth": 0.2}),
        [sklearn_like, SKLEARN],
        {("scikit-learn",): 1},
    )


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
        yield f"{name}", ours(job=Job(job.draw, n, n, keywords), error=None)
    yield "bounds", ours(job=Job(shapes.square, n, n, {"bounds": [(0, 1)] * 2}), error=None)
    yield (
        "function",
        ours(
            job=Job(job.draw, n, n, {"kernel": lambda u: np.exp(-(u * u).sum(-1) / 2), "bandwidth": 0.2}),
            points=200,
            error=None,
        ),
    )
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
        ours(use=KDE.cdf, kernel=Kernel("biweight", product=True), bandwidth=0.4, points=200),
    )
    yield ("stderr, bounds", ours(use=KDE.stderr, job=Job(shapes.square, n, n, {"bounds": [(0, 1)] * 2})))
    for method in ("sj", "isj"):
        yield (
            f"{method}, d = 1",
            Entry("fastkde", lambda job, method=method: lambda: select_bandwidth(job.data[:, 0], method), error=None),
        )


test_wide = racing(
    [
        *shapes_and_sizes(),
        *drop_ins(),
        *(
            Race(f"{name}, n = m = {n:,}", Job(normal(2), n, n), [entry, ours("plain pdf", error=None)])
            for n in (1009, 100_003)
            for name, entry in beside_pdf(n)
        ),
    ]
)
