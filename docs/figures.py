"""`make figures`: redraws the manual's pictures."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist

from fastkde import KDE, Kernel, plot, theory
from fastkde.datasets import spiral


def banner() -> plt.Figure:
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
    kde = KDE(spiral(rng=0), "plugin")
    plot.contours(kde, ax=left)
    plot.scatter(KDE(spiral(20_000, rng=0), "plugin"), ax=middle, s=2)
    plot.curve(kde.marginal([1]), ax=right)
    right.set_xlabel("x1")
    return figure


def bandwidths() -> plt.Figure:
    figure, panels = plt.subplots(2, 3, figsize=(10, 6), layout="constrained")
    for ax, choice in zip(panels.flat, [0.5, 1, 2, 4, 8, "plugin"], strict=True):
        plot.contours(KDE(spiral(rng=0), choice), ax=ax)
        ax.set(title="plug-in" if choice == "plugin" else f"h = {choice}", xlabel="", ylabel="")
        ax.set(xlim=(-35, 35), ylim=(-27, 27), aspect="equal")
    return figure


def error_bounds() -> plt.Figure:
    figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
    n, smoothness = np.logspace(1, 9), {"beta": 2, "L": 1, "f_max": 1}
    for d in (1, 2, 4, 8, 16):
        bound = theory.mse_bound(n, theory.optimal_bandwidth(n, d, **smoothness), d, **smoothness)
        ax.loglog(n, bound, label=f"d = {d}")
    ax.set(xlabel="n", ylabel="bound on the MSE at the best h", title="β = 2, L = 1, f ≤ 1")
    ax.legend()
    return figure


def rates() -> plt.Figure:
    figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
    rng, sizes = np.random.default_rng(0), np.array([100, 300, 1000, 3000, 10_000, 30_000])
    for beta, d in [(2, 3), (2, 2), (2, 1), (4, 1)]:
        truth, kernel = (2 * np.pi) ** (-d / 2), Kernel("gaussian", vanishing_moments=beta - 1)
        widths = theory.optimal_bandwidth(
            sizes, d, beta=beta, L=truth * (beta - 1), f_max=truth, kernel=kernel
        )
        errors = []
        for n, h in zip(sizes, widths, strict=True):
            values = [
                KDE(rng.standard_normal((n, d)), h, kernel=kernel).pdf(np.zeros(d))
                for _ in range(400)
            ]
            errors.append(np.mean(np.square(np.array(values) / truth - 1)))
        rate, measured = theory.mse_rate(beta, d), -np.polyfit(np.log(sizes), np.log(errors), 1)[0]
        (dots,) = ax.loglog(
            sizes,
            errors,
            "o",
            label=f"β = {beta}, d = {d}: {measured:.2f} measured, {rate:.2f} predicted",
        )
        ax.loglog(
            sizes,
            np.exp(np.mean(np.log(errors * sizes**rate))) / sizes**rate,
            color=dots.get_color(),
        )
    ax.set(
        xlabel="n",
        ylabel="MSE / f² at the mode of a normal",
        title="Measured errors, and lines of the predicted slope",
    )
    ax.legend(fontsize=8)
    return figure


def neighbours() -> plt.Figure:
    figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
    rng, dimensions = np.random.default_rng(0), [1, 2, 3, 5, 10, 20, 50, 100]
    for n in (100, 10_000):
        measured = [
            cdist(rng.random((500, d)), rng.random((n, d))).min(axis=1).mean() for d in dimensions
        ]
        (dots,) = ax.plot(dimensions, measured, "o", label=f"n = {n:,}, measured")
        ax.plot(
            dimensions,
            [theory.nearest_neighbour_bound(n, d) for d in dimensions],
            color=dots.get_color(),
            label="lower bound",
        )
    ax.set(xscale="log", xlabel="d", ylabel="distance to the nearest of n points")
    ax.legend()
    return figure


if __name__ == "__main__":
    for draw in (banner, bandwidths, error_bounds, rates, neighbours):
        draw().savefig(Path(__file__).parent / "images" / f"{draw.__name__}.png", dpi=90)
