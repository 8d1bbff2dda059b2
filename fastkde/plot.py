"""Pictures of an estimate, drawn with matplotlib. Each function takes a `KDE`, or data to make one from."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

try:
    import matplotlib.pyplot as plt
except ImportError as error:
    raise ImportError("fastkde.plot needs matplotlib. Install fastkde-engine[plot].") from error

from fastkde import inputs
from fastkde.arrays import Array, spread_indices
from fastkde.distribution.levels import heights_holding
from fastkde.kde import KDE

__all__ = ["contours", "corner", "curve", "scatter"]

_MOST_MARKS = 5000  # samples in a rug or under contours
_MOST_DOTS = 200_000
_CUT_TAIL = 1e-3  # of the weight on each side, where a few far samples would dwarf the rest


class Curve(NamedTuple):
    line: Any
    band: Any  # None if not drawn
    rug: Any


def curve(kde: Any, *, ax: Any = None, rug: bool = True, band: bool = True, size: int = 512, **style: Any) -> Curve:
    """A one-dimensional density, over a rug of the samples, in a band of two standard errors.

    Other keywords go to `Axes.plot`.
    """
    kde, ax = _as_kde(kde, "curve", 1), ax or plt.gca()
    (x,), density = kde.grid(size, _view(kde))
    (line,) = ax.plot(x, density, **style)
    shade = ticks = None
    if band and kde.n_eff > 1:
        error = 2 * kde.stderr(x)
        lower = np.maximum(density - error, np.where(density < 0, -np.inf, 0))
        shade = ax.fill_between(x, lower, density + error, color=line.get_color(), alpha=0.25, linewidth=0)
    if rug:
        marks = _marks(kde, _MOST_MARKS)[:, 0]
        ticks = ax.vlines(marks, 0, 0.03, transform=ax.get_xaxis_transform(), color="0.2", alpha=0.4, linewidth=0.6)
    ax.set(xlim=(x[0], x[-1]), ylabel="density")
    if density.min() >= 0:
        ax.set_ylim(bottom=0)
    _label(ax, kde)
    return Curve(line, shade, ticks)


def contours(
    kde: Any,
    probs: Sequence[float] = (0.25, 0.5, 0.75, 0.95),
    *,
    ax: Any = None,
    filled: bool = True,
    data: bool = True,
    size: int = 256,
    **style: Any,
) -> Any:
    """The outlines of the densest regions that hold each share of the mass, over the samples.

    Returns the contour set. Other keywords go to `Axes.contourf` or `Axes.contour`.
    """
    kde, ax = _as_kde(kde, "contours", 2), ax or plt.gca()
    axes, density = kde.grid(size, _view(kde))
    if data:
        ax.scatter(*_marks(kde, _MOST_MARKS).T, s=4, color="0.25", alpha=0.6, linewidths=0, zorder=0.5, rasterized=True)
    drawn = _draw_contours(ax, axes, density, kde.levels(probs), filled, {"alpha": 0.7 if filled else 1} | style)
    ax.set(xlim=axes[0][[0, -1]], ylim=axes[1][[0, -1]])
    _label(ax, kde)
    return drawn


def scatter(kde: Any, *, ax: Any = None, colorbar: bool = True, **style: Any) -> Any:
    """Two-dimensional samples, coloured by the density at each, the densest on top.

    Returns the path collection. Other keywords go to `Axes.scatter`.
    """
    kde, ax = _as_kde(kde, "scatter", 2), ax or plt.gca()
    marks = _marks(kde, _MOST_DOTS)
    order = (density := kde.pdf(marks)).argsort()
    dots = ax.scatter(*marks[order].T, **{"c": density[order], "s": 8, "linewidths": 0, "rasterized": True} | style)
    if colorbar:
        ax.figure.colorbar(dots, ax=ax, label="density")
    _label(ax, kde)
    return dots


def corner(
    kde: Any,
    probs: Sequence[float] = (0.5, 0.8, 0.95),
    *,
    ax: Any = None,
    weights: Any = None,
    bandwidth: Any = "scott",
    size: int = 128,
    **style: Any,
) -> Array:
    """Every one- and two-dimensional marginal of the samples.

    Each panel chooses its own bandwidth by the named rule, as one rule for all d axes would oversmooth
    it; numbers are kept as they are. `ax` and the result are (d, d) arrays of axes, of which only the lower
    triangle is used. `weights` go with plain data. Other keywords go to `Axes.contourf`.
    """
    if isinstance(kde, KDE) and weights is not None:
        raise ValueError("weights: a KDE has its own. Pass them when you make it, or pass the data here.")
    kde = _as_kde(kde if isinstance(kde, KDE) else KDE(kde, 1.0, weights=weights), "corner")
    kde._estimate.require_non_negative("corner")
    d, probabilities = kde.d, inputs.as_probabilities(probs, "probs")
    panels = _triangle(d) if ax is None else np.asarray(ax, object)
    if panels.shape != (d, d):
        raise ValueError(f"ax: expected a ({d}, {d}) array of axes; got shape {panels.shape}.")
    singles = [kde._refitted([axis], bandwidth) for axis in range(d)]
    views = np.vstack([_view(single) for single in singles])
    for column, row in itertools.combinations_with_replacement(range(d), 2):
        panel = panels[row, column]
        if row == column:
            (x,), density = singles[row].grid(4 * size, views[[row]])
            panel.plot(x, density, color=plt.get_cmap("Blues")(0.85))
            panel.set(ylim=(0, None), yticks=[])
        else:
            axes, density = kde._refitted([column, row], bandwidth).grid(size, views[[column, row]])
            heights = heights_holding(density, math.prod(axis[1] - axis[0] for axis in axes), probabilities)
            _draw_contours(panel, axes, density, heights, True, style)
            panel.set(ylim=views[row])
            panel.set_ylabel(_name(kde, row) if column == 0 else "", parse_math=False)
        panel.set_xlim(views[column])
        panel.set_xlabel(_name(kde, column) if row == d - 1 else "", parse_math=False)
        panel.tick_params(labelbottom=row == d - 1, labelleft=column == 0)
    return panels


def _triangle(d: int) -> Array:
    figure, panels = plt.figure(figsize=(1.6 * d + 1.2,) * 2), np.full((d, d), None)
    margin = 0.8 / figure.get_figwidth()
    cells = figure.add_gridspec(d, d, wspace=0.08, hspace=0.08, left=margin, bottom=margin, right=0.98, top=0.98)
    for column, row in itertools.combinations_with_replacement(range(d), 2):
        panels[row, column] = figure.add_subplot(cells[row, column])
        panels[row, column].locator_params(nbins=4)
    return panels


def _draw_contours(
    ax: Any, axes: list[Array], density: Array, heights: Array, filled: bool, style: dict[str, Any]
) -> Any:
    heights = np.unique(heights)
    if not {"cmap", "colors"} & style.keys():
        style = {"colors": plt.get_cmap("Blues")(np.linspace(0.3 if filled else 0.5, 0.9, len(heights)))} | style
    if filled:
        return ax.contourf(*axes, density.T, [*heights, 1.001 * max(density.max(), heights[-1])], **style)
    return ax.contour(*axes, density.T, heights, **style)


def _as_kde(given: Any, picture: str, d: int | None = None) -> KDE:
    kde = (given if isinstance(given, KDE) else KDE(given))._for_numpy()
    if d not in (None, kde.d):
        raise ValueError(
            f"kde: {picture} draws {d} dimension{'s' * (d != 1)}, not {kde.d}. Take a marginal, or use corner."
        )
    return kde


def _marks(kde: KDE, most: int) -> Array:
    """Samples that have weight, thinned evenly if they are many."""
    estimate = kde._estimate
    chosen = np.arange(kde.n) if estimate.weights is None else np.flatnonzero(estimate.weights)
    return estimate.rows[chosen[spread_indices(len(chosen), most)]].rounded


def _view(kde: KDE) -> Array:
    """The estimate's extent, less any long and nearly empty tails."""
    estimate, radius = kde._estimate, kde._estimate.shape.radius
    whole, cumulative = estimate.extent(0.8 * radius if radius > 1 else None), np.cumsum(estimate.shares)
    pilot = cumulative.searchsorted((np.arange(10_000) + 0.5) / 10_000 * cumulative[-1])
    low, high = np.quantile(estimate.rows[pilot].rounded, [_CUT_TAIL, 1 - _CUT_TAIL], axis=0)
    widest = 1.0 if estimate.factors is None else np.quantile(estimate.factors[pilot], 0.99)
    margin = np.maximum(0.15 * (high - low), widest * radius * estimate.bandwidth.spans(estimate.shape.product))
    view = np.column_stack([np.maximum(whole[:, 0], low - margin), np.minimum(whole[:, 1], high + margin)])
    if estimate.domain is None:
        return view
    return np.where((estimate.domain.periodic | (view[:, 0] >= view[:, 1]))[:, None], whole, view)


def _name(kde: KDE, axis: int) -> str:
    return f"x{axis}" if kde.names is None else str(kde.names[axis])


def _label(ax: Any, kde: KDE) -> None:
    for axis, set_label in enumerate((ax.set_xlabel, ax.set_ylabel)[: kde.d]):
        set_label(_name(kde, axis), parse_math=False)
