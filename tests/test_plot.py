import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from fastkde import KDE, plot


@pytest.fixture
def frame(rng):
    yield pd.DataFrame(rng.standard_normal((400, 3)), columns=["cost $^$", "b", "c"])
    plt.close("all")


def test_curve(frame):
    kde, ax = KDE(frame[["cost $^$"]]), plt.subplots(2)[1][0]
    line, band, rug = plot.curve(kde, ax=ax, color="red")
    x, y = line.get_data()
    np.testing.assert_allclose(y, kde.pdf(x), rtol=1e-5, atol=1e-8)
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx((y + 2 * kde.stderr(x)).max())
    assert (len(rug.get_segments()), ax.get_xlabel(), line.axes) == (400, "cost $^$", ax)
    ax.figure.canvas.draw()  # would fail if the label were taken for mathematics


@pytest.mark.parametrize("filled", [False, True])
def test_contours_enclose_their_share_of_the_mass(filled, frame):
    kde = KDE(frame[["b", "c"]] * [1, 50])
    drawn = plot.contours(kde, [0.9, 0.5], filled=filled)
    np.testing.assert_allclose(drawn.levels[:2], kde.levels([0.9, 0.5]))
    inner = drawn.get_paths()[1]
    assert inner.contains_points(kde.sample(20_000, 0)).mean() == pytest.approx(0.5, abs=0.02)
    assert (drawn.axes.get_xlabel(), drawn.axes.get_ylabel()) == ("b", "c")


def test_scatter(frame):
    dots = plot.scatter(frame[["b", "c"]])
    np.testing.assert_allclose(dots.get_array(), np.sort(KDE(frame[["b", "c"]]).pdf(frame)), rtol=1e-5)


def test_corner_chooses_each_panels_bandwidth(frame, rng):
    weights = rng.random(400)
    panels = plot.corner(frame, weights=weights)
    x, y = panels[1, 1].lines[0].get_data()
    np.testing.assert_allclose(y, KDE(frame["b"], weights=weights).pdf(x), rtol=1e-5, atol=1e-8)
    heights = KDE(frame[["b", "c"]], weights=weights).levels([0.95, 0.8, 0.5])
    np.testing.assert_allclose(panels[2, 1].collections[0].levels[:3], heights, rtol=0.02)
    assert (panels[0, 1], panels[2, 1].get_xlabel(), panels[2, 0].get_ylabel()) == (None, "b", "c")
    given = plt.subplots(3, 3)[1]
    assert plot.corner(KDE(frame), ax=given)[1, 0] is given[1, 0]


def test_an_outlier_does_not_flatten_the_picture(frame, rng):
    line, _, _ = plot.curve(KDE(np.append(rng.standard_normal(5000), 1e6), 0.2))
    assert line.get_xdata().max() < 6


def test_the_wrong_dimension(frame):
    with pytest.raises(ValueError, match="marginal"):
        plot.contours(frame)


def test_views_follow_the_weight_and_show_whole_periods(frame, rng):
    weights = np.isin(np.arange(10**5), [3, 77_777]) + 1e-12
    x = plot.curve(KDE(np.arange(10**5), 100, weights=weights), band=False).line.get_xdata()
    assert x[0] < 0 < 77_777 < x[-1]
    x = plot.curve(KDE(rng.uniform(0, 10, 50), 5, bounds=(0, 360), periodic=[0])).line.get_xdata()
    assert (x[0], x[-1]) == (0, 360)


def test_a_corner_plot_of_a_compact_marginal(frame):
    marginal = KDE(frame, 1.0, kernel="epanechnikov").marginal([0, 1])
    (line,) = plot.corner(marginal)[0, 0].lines
    assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(1, abs=0.03)
