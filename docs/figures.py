"""`make figures`: redraws the manual's pictures. Name some, as arguments, to redraw only those."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from fastkde import KDE, Kernel, plot, theory
from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.lattice_loops import Reading
from fastkde._backends.splines import STENCIL
from fastkde._methods.lattice.filter_bank import coarsest_level, filter_bank
from fastkde._methods.lattice.fixed_fields import fixed_fields
from fastkde._methods.lattice.patches import Anchor, FixedPatch
from fastkde._methods.lattice.reading import read_field
from fastkde._methods.lattice.separable import plain_gaussian
from fastkde._methods.lattice.spreading import spread_sum
from fastkde._methods.workspace import Workspace
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_sum import KernelSum
from fastkde.datasets import spiral

IMAGES = Path(__file__).parent / "images"
DOTS_PER_INCH = 90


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


def groups() -> plt.Figure:
    """The trips of plots.md."""
    rng = np.random.default_rng(0)
    mode = rng.choice(["bus", "cycle", "train"], 900)
    km = rng.lognormal(pd.Series(mode).map({"bus": 1.8, "cycle": 1.0, "train": 3.2}), 0.6)
    speed = pd.Series(mode).map({"bus": 18, "cycle": 14, "train": 60}) * rng.lognormal(0, 0.2, 900)
    day = rng.normal(180, pd.Series(mode).map({"bus": 110, "cycle": 45, "train": 80}))
    trips = pd.DataFrame({"mode": mode, "km": km})
    trips["time"] = pd.to_timedelta(km / speed, unit="h")
    trips["start"] = pd.Timestamp("2025-01-01", tz="Europe/Oslo") + pd.to_timedelta(day, unit="D")

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
    plot.curve(trips[["km", "mode"]], by="mode", log="km", fill=True, ax=left)
    plot.contours(trips[["km", "time", "mode"]], by="mode", log=["km", "time"], ax=middle)
    plot.curve(trips[["start", "mode"]], by="mode", ax=right)
    return figure


def corner() -> plt.Figure:
    """The chains of plots.md."""
    rng = np.random.default_rng(0)

    def chain(spread: float) -> pd.DataFrame:
        mass = abs(rng.normal(0, 0.2 * spread, 5000))
        rate = rng.normal(70 - 10 * mass, spread)
        tilt = rng.normal(0.96 + 0.01 * (rate - 70), 0.01 * spread)
        weight = rng.exponential(size=5000)
        return pd.DataFrame({"mass": mass, "rate": rate, "tilt": tilt, "weight": weight})

    panels = plot.corner(
        [chain(1.0), chain(0.5)],
        probs=[0.68, 0.95],
        labels=["first survey", "both surveys"],
        weights="weight",
        bounds={"mass": (0, None)},
        truths={"rate": 69.4, "tilt": 0.954},
        debias=True,
    )
    return panels[0, 0].figure


def error_bounds() -> plt.Figure:
    figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
    n = np.logspace(1, 9)
    smoothness = {"beta": 2, "L": 1, "f_max": 1}
    for d in (1, 2, 4, 8, 16):
        h = theory.optimal_bandwidth(n, d, **smoothness)
        ax.loglog(n, theory.mse_bound(n, h, d, **smoothness), label=f"d = {d}")
    ax.set(xlabel="n", ylabel="bound on the MSE at the best h", title="β = 2, L = 1, f ≤ 1")
    ax.legend()
    return figure


def rates() -> plt.Figure:
    figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
    rng = np.random.default_rng(0)
    sizes = np.array([100, 300, 1000, 3000, 10_000, 30_000])
    for beta, d in [(2, 3), (2, 2), (2, 1), (4, 1)]:
        errors = _errors_at_the_mode(sizes, beta, d, rng)
        predicted = theory.mse_rate(beta, d)
        slope, _ = np.polyfit(np.log(sizes), np.log(errors), 1)
        label = f"β = {beta}, d = {d}: {-slope:.2f} measured, {predicted:.2f} predicted"
        (dots,) = ax.loglog(sizes, errors, "o", label=label)
        best_constant = np.exp(np.mean(np.log(errors * sizes**predicted)))
        ax.loglog(sizes, best_constant / sizes**predicted, color=dots.get_color())
    ax.set(
        xlabel="n",
        ylabel="MSE / f² at the mode of a normal",
        title="Measured errors, and lines of the predicted slope",
    )
    ax.legend(fontsize=8)
    return figure


def _errors_at_the_mode(
    sizes: np.ndarray, beta: int, d: int, rng: np.random.Generator, repeats: int = 400
) -> np.ndarray:
    """The mean squared relative error for normal samples of each size, at the best bandwidth."""
    truth = (2 * np.pi) ** (-d / 2)
    kernel = Kernel("gaussian", vanishing_moments=beta - 1)
    widths = theory.optimal_bandwidth(
        sizes, d, beta=beta, L=truth * (beta - 1), f_max=truth, kernel=kernel
    )
    errors = []
    for n, h in zip(sizes, widths, strict=True):
        estimates = (KDE(rng.standard_normal((n, d)), h, kernel=kernel) for _ in range(repeats))
        values = np.array([kde.pdf(np.zeros(d)) for kde in estimates])
        errors.append(np.mean(np.square(values / truth - 1)))
    return np.array(errors)


def neighbours() -> plt.Figure:
    figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
    rng = np.random.default_rng(0)
    dimensions = [1, 2, 3, 5, 10, 20, 50, 100]
    for n in (100, 10_000):
        distances = (cdist(rng.random((500, d)), rng.random((n, d))) for d in dimensions)
        measured = [each.min(axis=1).mean() for each in distances]
        bounds = [theory.nearest_neighbour_bound(n, d) for d in dimensions]
        (dots,) = ax.plot(dimensions, measured, "o", label=f"n = {n:,}, measured")
        ax.plot(dimensions, bounds, color=dots.get_color(), label="lower bound")
    ax.set(xscale="log", xlabel="d", ylabel="distance to the nearest of n points")
    ax.legend()
    return figure


def lattice() -> plt.Figure:
    """One sample's way through the lattice, and its certificate: the example in accuracy.md."""
    rtol = 1e-6
    workspace, patch = _one_sample_on_a_patch(rtol)
    masses = spread_sum(workspace, patch, patch.frame(workspace.kernel_sum), near=None).lattice
    (field,) = fixed_fields(workspace, patch, near=None, rtol=rtol)
    nodes = patch.lower[0] + patch.cell_size * (np.arange(len(masses)) - (STENCIL // 2 - 1))

    u = np.linspace(-4, 6, 1001)
    exact = np.exp(-u * u / 2)
    values = np.empty(len(u))
    atol = np.zeros(len(u))
    reading = Reading(values=values, rtol=rtol, atol=atol)
    certified = np.ones(len(u), bool)
    certified[read_field(workspace, field, Coordinates(u[:, None]), reading)] = False
    bounds = -atol  # reading takes each bound off its point's atol

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
    left.axvline(0, color="grey", linestyle=":", label="the sample")
    left.stem(nodes, masses, basefmt=" ", label="nodes")
    left.set(title="Spread", xlim=(-3.5, 3.5), ylabel="weight")

    middle.plot(nodes, field.values, "o", label="filtered nodes")
    middle.plot(u, values, label="read back")
    middle.plot(u, exact, "k:", label="exp(-u² / 2)")
    middle.set(title="Filter, and read back", xlim=(-3.5, 3.5))

    right.fill_between(u, 1, where=certified, color="0.92", label="certified")
    right.semilogy(u, abs(values - exact), linewidth=0.8, label="error")
    right.semilogy(u, bounds, label="bound")
    right.semilogy(u, rtol * values, "k:", label="rtol · value")
    right.set(title="Certify", xlim=(0, 6), ylim=(1e-14, 1e-5))
    for ax in (left, middle, right):
        ax.set_xlabel("u, in bandwidths")
        ax.legend(fontsize=8, loc="upper right")
    return figure


def _one_sample_on_a_patch(rtol: float) -> tuple[Workspace, FixedPatch]:
    """A sample at 0 with a bandwidth of 1, and the coarsest cells that this tolerance allows."""
    kernel_sum = KernelSum(
        samples=Coordinates(np.zeros((1, 1))),
        bandwidth=BandwidthMatrix(np.ones(1)),
        kernel=Kernel("gaussian").spec(1),
    )
    outputs = (plain_gaussian(1),)
    bank = filter_bank(outputs, coarsest_level(outputs, rtol), rtol, 0)
    patch = FixedPatch(
        lower=np.array([-10.0]),
        upper=np.array([10.0]),
        anchor=Anchor.at(kernel_sum.samples, kernel_sum),
        cell_size=bank.cell_size,
        filter_radius=bank.filter_radius,
        batch=1,
        bank=bank,
    )
    return Workspace(kernel_sum, NumbaBackend(threads=1), progress=False), patch


FIGURES = {
    draw.__name__: draw
    for draw in (banner, bandwidths, groups, corner, error_bounds, rates, neighbours, lattice)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or FIGURES:
        FIGURES[name]().savefig(IMAGES / f"{name}.png", dpi=DOTS_PER_INCH)
