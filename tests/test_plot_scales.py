"""Pictures on axes that are not linear."""

import numpy as np
import pytest
from matplotlib.path import Path
from plot_helpers import assert_holds_shares, assert_spans, new_axes

from fastkde import KDE, plot


@pytest.fixture
def ax():
    return new_axes()


def assert_smooth_on_screen(contour_set):
    ax = contour_set.axes
    (path,) = contour_set.get_paths()
    on_screen = (ax.transData - ax.transAxes).transform(path.vertices)
    is_segment = path.codes[1:] != Path.MOVETO
    steps = np.abs(np.diff(on_screen, axis=0))[is_segment]
    assert steps.max() < 0.03


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_curve_on_logarithmic_axes(when, ax, rng):
    samples = np.exp(2 * rng.standard_normal(300))
    kde = KDE(samples, 0.1)
    if when == "before":
        ax.set(xscale="log", yscale="log")
    x, y = plot.curve(kde, ax=ax, band=False).line.get_data()
    if when == "after":
        ax.set(xscale="log", yscale="log")

    shown = np.interp(np.log(samples), np.log(x[x > 0]), y[x > 0])
    np.testing.assert_allclose(shown, kde.pdf(samples), rtol=0.02)
    nodes_per_decade, _ = np.histogram(x, [0.001, 0.01, 0.1])
    assert nodes_per_decade.min() >= 15
    assert 1e-6 < ax.get_xlim()[0] < samples.min()
    assert 1e-6 < ax.get_ylim()[0] < 1e-4


def test_a_scale_that_shows_no_mass_is_refused(ax, rng):
    ax.set_xscale("log")
    with pytest.raises(ValueError, match="no mass"):
        plot.curve(rng.standard_normal(400) - 100, ax=ax)


def test_curves_decades_apart_stay_in_view(ax, rng):
    ax.set_xscale("log")
    for magnitude in (1e-3, 1e-6, 1e4):
        plot.curve(magnitude * rng.uniform(1, 2, 50), ax=ax)
    assert_spans(ax.get_xlim(), 1e-6, 2e4)


@pytest.mark.parametrize("scale", ["log", "symlog", "logit", "asinh"])
def test_nodes_are_even_in_any_scale(scale, ax, rng):
    ax.set_xscale(scale)
    kde = KDE(rng.beta(0.5, 0.5, 100), 0.2, bounds=(0, 1))
    x = plot.curve(kde, ax=ax, band=False).line.get_xdata()
    steps = np.diff(ax.xaxis.get_transform().transform(x))
    np.testing.assert_allclose(steps, steps[0], rtol=1e-6)
    np.testing.assert_allclose(ax.get_xlim(), x[[0, -1]], rtol=1e-9)


@pytest.mark.parametrize("scales", [("log", "symlog"), ("linear", "log")])
def test_contours_on_other_scales(scales, rng):
    kde = KDE(np.exp(rng.standard_normal((20, 2))), 0.5, bounds=[(0, None), (0, None)])
    panels = new_axes(2)
    x_scale, y_scale = scales
    panels[1, 0].set(xscale=x_scale, yscale=y_scale)
    plot.corner(kde, [0.5], ax=panels, size=64)

    (contour_set,) = panels[1, 0].collections
    assert_holds_shares(contour_set, kde, [0.5])
    assert_smooth_on_screen(contour_set)
    # The region goes on past the limits, so that widening them shows no false edge.
    lowest = contour_set.get_paths()[0].vertices.min(axis=0)
    assert 0 < lowest[scales.index("log")] < 1e-6


def test_a_falling_ridge_bends_on_a_logarithmic_axis(ax, rng):
    ax.set_yscale("log")
    y = np.linspace(0, 1, 20)
    x = 1 - y + 1e-3 * rng.standard_normal(20)
    contour_set = plot.contours(np.column_stack([x, y]), [0.95], ax=ax, filled=False, size=64)
    assert contour_set.get_paths()[0].vertices[:, 1].min() < 0.01
    assert_smooth_on_screen(contour_set)
