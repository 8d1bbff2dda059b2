"""Each picture by itself: what it shows, its view, and a corner plot's bandwidths."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from plot_helpers import assert_holds_shares, assert_spans, labels_of, new_axes, normal_frame

import fastkde
from fastkde import KDE, plot

NOT_MATHEMATICS = "cost $^$"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def frame(rng):
    return normal_frame(rng, 400, [NOT_MATHEMATICS, "b", "c"])


def assert_shows_density(line, kde):
    x, y = line.get_data()
    np.testing.assert_allclose(y, kde.pdf(x), rtol=1e-5, atol=1e-8)


def test_curve(frame):
    kde = KDE(frame[[NOT_MATHEMATICS]])
    _, (ax, _current) = plt.subplots(2)
    line, band, rug = plot.curve(kde, ax=ax, color="red")
    x, y = line.get_data()
    assert line.axes is ax
    assert len(x) == 512
    assert_shows_density(line, kde)
    band_top = band.get_paths()[0].vertices[:, 1].max()
    assert y.max() < band_top < 1.5 * y.max()
    assert len(rug.get_segments()) == 400
    assert ax.get_xlim() == (x[0], x[-1])
    assert ax.get_ylim()[0] == 0
    assert labels_of(ax) == (NOT_MATHEMATICS, "density")
    ax.figure.canvas.draw()  # would fail if the label were taken for mathematics


@pytest.mark.parametrize("filled", [False, True])
def test_contours_enclose_their_share_of_the_mass(filled, frame):
    kde = KDE(frame[["b", "c"]] * [1, 50])
    contour_set = plot.contours(kde, [0.9, 0.5], filled=filled)
    np.testing.assert_allclose(contour_set.levels[:2], kde.levels([0.9, 0.5]))
    inner = contour_set.get_paths()[1]
    assert inner.contains_points(kde.sample(20_000, 0)).mean() == pytest.approx(0.5, abs=0.02)
    assert labels_of(contour_set.axes) == ("b", "c")


def test_scatter(frame):
    dots = plot.scatter(frame[["b", "c"]])
    density = KDE(frame[["b", "c"]]).pdf(frame)
    np.testing.assert_allclose(dots.get_array(), np.sort(density), rtol=1e-5)


def test_only_samples_with_weight_are_marked():
    kde = KDE([0.0, 1.0, 2.0], 1.0, weights=[1e300, 0, 1e-300])
    rug = plot.curve(kde, band=False).rug
    assert [segment[0, 0] for segment in rug.get_segments()] == [0, 2]


def test_bad_input(frame):
    with pytest.raises(ValueError, match="marginal"):
        plot.contours(frame)
    with pytest.raises(ValueError, match="probs"):
        plot.contours(frame[["b", "c"]], [])
    with pytest.raises(ValueError, match=r"columns? 2"):
        plot.corner(frame.to_numpy() * [1, 1, 0])
    with pytest.raises(ValueError, match="weights: a KDE has its own"):
        plot.corner(KDE(frame), weights=np.ones(400))
    with pytest.raises(ValueError, match=r"ax: expected a \(3, 3\) array"):
        plot.corner(frame, ax=new_axes(2))
    with pytest.raises(ValueError, match="offset"):
        plot.curve(KDE(1_700_000_000_000_000_000 + np.arange(5), 1.0))


# Views


def test_an_outlier_does_not_flatten_the_picture(rng):
    samples = np.append(rng.standard_normal(5000), 1e6)
    line = plot.curve(KDE(samples, 0.2)).line
    assert line.get_xdata().max() < 6
    assert line.axes.get_xlim()[1] < 6


def test_a_view_follows_the_weight():
    weights = np.full(10**5, 1e-12)
    weights[[3, 77_777]] += 1
    kde = KDE(np.arange(10**5), 100, weights=weights)
    x = plot.curve(kde, band=False).line.get_xdata()
    assert x[0] < 0 < 77_777 < x[-1]


def test_a_view_shows_a_whole_period(rng):
    kde = KDE(rng.uniform(0, 10, 50), 5, bounds=(0, 360), periodic=[0])
    x = plot.curve(kde).line.get_xdata()
    assert (x[0], x[-1]) == (0, 360)


def test_a_view_holds_rows_that_alternate_between_clusters():
    kde = KDE(np.tile([0.0, 100.0], 10_000), 10.0)
    line = plot.curve(kde, band=False, rug=False, size=64).line
    assert_spans(line.axes.get_xlim(), -20, 120)


def test_the_view_holds_a_contour_near_one():
    contour_set = plot.contours(KDE([[0.0, 0.0]], 1.0), [0.9999], filled=False)
    radii = np.linalg.norm(contour_set.get_paths()[0].vertices, axis=1)
    np.testing.assert_allclose(radii, np.sqrt(-2 * np.log(1e-4)), rtol=0.01)


# Corner plots


def assert_panels_show(panels, second_variable, first_pair):
    """For a corner plot with `probs=[0.5]`."""
    assert_shows_density(panels[1, 1].lines[0], second_variable)
    level = panels[1, 0].collections[0].levels[0]
    np.testing.assert_allclose(level, first_pair.levels(0.5), rtol=0.01)


def test_corner_chooses_each_panels_bandwidth(frame, rng):
    weights = rng.random(400)
    panels = plot.corner(frame, weights=weights)
    assert_shows_density(panels[1, 1].lines[0], KDE(frame["b"], weights=weights))
    levels = KDE(frame[["b", "c"]], weights=weights).levels([0.95, 0.8, 0.5])
    np.testing.assert_allclose(panels[2, 1].collections[0].levels[:3], levels, rtol=0.02)
    assert panels[0, 1] is None
    assert panels[2, 1].get_xlabel() == "b"
    assert panels[2, 0].get_ylabel() == "c"
    assert panels[1, 1].get_xlim() == panels[2, 1].get_xlim() == panels[1, 0].get_ylim()


def test_corner_follows_a_rule_also_after_loading(frame, tmp_path):
    data = frame[:100] ** 2
    KDE(data, "plugin").save(tmp_path / "model")
    panels = plot.corner(fastkde.load(tmp_path / "model"), [0.5])
    assert_panels_show(panels, KDE(data["b"], "plugin"), KDE(data.iloc[:, :2], "plugin"))


def test_corner_keeps_numbers_unless_it_is_given_a_bandwidth(frame):
    data = frame[["b", "c"]][:100]
    kde = KDE(data, [[0.5, 0.2], [0.2, 0.3]])
    assert_panels_show(plot.corner(kde, [0.5]), kde.marginal([1]), kde)

    by_rule = plot.corner(kde, [0.5], bandwidth="scott")
    assert_panels_show(by_rule, KDE(data["c"], "scott"), KDE(data, "scott"))

    by_name = plot.corner(data, [0.5], bandwidth=pd.Series({"c": 0.3, "b": 0.8}))
    assert_panels_show(by_name, KDE(data["c"], 0.3), KDE(data, [0.8, 0.3]))


def test_a_corner_plot_of_a_compact_marginal(frame):
    marginal = KDE(frame, 1.0, kernel="epanechnikov").marginal([0, 1])
    (line,) = plot.corner(marginal)[0, 0].lines
    x, y = line.get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.03)


def test_corners_levels_count_the_mass_beyond_the_view():
    islands = [[90, 0], [-90, 0], [0, 90], [0, -90]]
    weights = [1000, 0.5, 0.5, 0.5, 0.5]
    local_scales = [10, 0.5, 0.5, 0.5, 0.5]
    kde = KDE([[0, 0], *islands], 1.0, weights=weights, adaptive=local_scales)
    panel = plot.corner(kde, [0.98])[1, 0]
    assert panel.get_xlim()[1] < 90
    np.testing.assert_allclose(panel.collections[0].levels[0], kde.levels(0.98), rtol=0.02)


def test_pictures_of_a_conditional(frame):
    correlated = frame[:100] @ np.triu(np.ones((3, 3)))
    kde = KDE(correlated).conditional({0: 1.0})
    assert_panels_show(plot.corner(kde, [0.5]), kde.marginal([1]), kde)

    ax = new_axes()
    assert_holds_shares(plot.contours(kde, [0.5], ax=ax), kde, [0.5])
    dots = plot.scatter(kde, ax=ax)
    points = np.asarray(dots.get_offsets())
    np.testing.assert_allclose(dots.get_array(), kde.pdf(points), rtol=1e-5)
