"""Each picture by itself: what it shows, its view, and a corner plot's bandwidths."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from plot_helpers import (
    assert_holds_shares,
    assert_shows_density,
    assert_spans,
    labels_of,
    new_axes,
    normal_frame,
)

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


# Options


OPTIONS = {"bandwidth": "scott", "adjust": 0.7, "form": "diagonal", "adaptive": True}


@pytest.fixture
def chain(rng):
    """Weighted, bounded, and with a missing value."""
    frame = normal_frame(rng, 60, ["a", "b"]).abs().assign(w=rng.random(60))
    frame.loc[3, "a"] = np.nan
    return frame


def test_every_picture_passes_options_on(chain):
    options = OPTIONS | {"weights": "w", "bounds": {"a": (0, None)}, "dropna": True}
    single = KDE(chain[["a", "w"]], **options)
    pair = KDE(chain, **options)
    assert_shows_density(plot.curve(chain[["a", "w"]], ax=new_axes(), **options).line, single)

    contour_set = plot.contours(chain, [0.5], ax=new_axes(), size=32, **options)
    assert contour_set.levels[0] == pytest.approx(pair.levels(0.5))

    dots = plot.scatter(chain, ax=new_axes(), **options)
    np.testing.assert_allclose(dots.get_array(), np.sort(pair.pdf(pair.data)), rtol=1e-5)

    panels = plot.corner(chain, [0.5], size=32, **options)
    assert_shows_density(panels[0, 0].lines[0], single)
    assert panels[1, 0].collections[0].levels[0] == pytest.approx(pair.levels(0.5), rel=0.02)


@pytest.mark.parametrize("picture", [plot.curve, plot.contours, plot.scatter, plot.corner])
def test_an_estimate_takes_no_options(picture, frame):
    with pytest.raises(ValueError, match="adjust, log: a KDE has its own"):
        picture(KDE(frame), adjust=2, log=0)


def test_a_fill_lies_under_the_curve(frame):
    drawn = plot.curve(frame["b"], fill=True)
    (outline,) = drawn.fill.get_paths()
    assert outline.get_extents().intervaly.tolist() == [0, drawn.line.get_ydata().max()]
    assert drawn.band is None
    assert plot.curve(frame["b"]).fill is None


def test_debias_draws_the_debiased_estimate_over_the_observations(frame):
    data = frame[["b", "c"]]
    single = KDE(data["b"]).debiased()
    pair = KDE(data).debiased()
    line, _band, rug = plot.curve(data["b"], debias=True, ax=new_axes())
    assert_shows_density(line, single)
    assert [segment[0, 0] for segment in rug.get_segments()] == data["b"].tolist()

    contour_set = plot.contours(KDE(data), [0.5], debias=True, ax=new_axes(), size=32)
    assert contour_set.levels[0] == pytest.approx(pair.levels(0.5))
    dots = plot.scatter(data, debias=True, ax=new_axes())
    np.testing.assert_allclose(dots.get_array(), np.sort(pair.pdf(data)), rtol=1e-5)
    assert_shows_density(plot.corner(data, debias=True, size=32)[0, 0].lines[0], single)


# Views


def test_an_outlier_does_not_flatten_the_picture(rng):
    samples = np.append(rng.standard_normal(5000), 1e6)
    line = plot.curve(KDE(samples, 0.2)).line
    assert line.get_xdata().max() < 6
    assert line.axes.get_xlim()[1] < 6


@pytest.mark.parametrize(("n", "typo"), [(500, 1e6), (500, 25.0), (70, -25.0), (40, 100.0)])
def test_one_typo_among_few_rows_does_not_flatten_the_picture(n, typo, rng):
    data = rng.standard_normal((n, 2))
    data[7, 0] = typo
    kde = KDE(data, 0.4)
    line = plot.curve(kde.marginal(0), ax=new_axes()).line
    contour_set = plot.contours(kde, [0.5, 0.9], ax=new_axes(), size=64)
    panels = plot.corner(kde, [0.9], ax=new_axes(2), size=32)
    for ax in (line.axes, contour_set.axes, panels[0, 0], panels[1, 0]):
        assert_spans(ax.get_xlim(), -2, 2)
        assert np.ptp(ax.get_xlim()) < 11
    assert_holds_shares(contour_set, kde, [0.5, 0.9])
    # It is still drawn, for those who widen the limits.
    x, y = line.get_data()
    assert np.interp(typo, x, y) == pytest.approx(kde.marginal(0).pdf(typo), rel=0.03)


def test_a_view_keeps_a_small_cluster_that_would_show(rng):
    samples = np.append(rng.standard_normal(970), 20 + rng.standard_normal(30))
    assert_spans(plot.curve(samples, band=False).line.axes.get_xlim(), -3, 21)


def test_a_view_keeps_the_outliers_that_a_region_needs(rng):
    data = rng.standard_normal((100, 2))
    data[:3, 0] += 300
    contour_set = plot.contours(KDE(data, 0.5), [0.99], ax=new_axes(), size=64)
    assert_spans(contour_set.axes.get_xlim(), -2, 300)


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


def truths_on(panel):
    """The places of its upright lines and of its level ones."""
    straight = [line.get_data() for line in panel.lines if len(line.get_xdata()) == 2]
    upright = [x[0] for x, _ in straight if x[0] == x[1]]
    level = [y[0] for _, y in straight if y[0] == y[1]]
    return upright, level


@pytest.mark.parametrize(
    "truths",
    [[None, 0.5, 40], [np.nan, 0.5, 40], {"c": 40, "b": 0.5}, pd.Series({"c": 40, "b": 0.5})],
    ids=["None", "NaN", "mapping", "series"],
)
def test_truths_are_marked_and_in_view(truths, frame):
    panels = plot.corner(frame[:30], truths=truths, ax=new_axes(3), size=16)
    assert truths_on(panels[0, 0]) == ([], [])
    assert truths_on(panels[1, 0]) == ([], [0.5])
    assert truths_on(panels[1, 1]) == ([0.5], [])
    assert truths_on(panels[2, 1]) == ([0.5], [40])
    assert panels[2, 2].get_xlim() == panels[2, 1].get_ylim()
    assert 40 < panels[2, 2].get_xlim()[1] < 45


@pytest.mark.parametrize("truths", [[1, 2], {"d": 1}, [0, 0, np.inf], [0, 0, [1, 2]]])
def test_bad_truths_leave_no_figure(truths, frame):
    with pytest.raises(ValueError, match="truths: "):
        plot.corner(frame, truths=truths)
    assert not plt.get_fignums()


def test_a_corner_plots_text_fits_its_figure(rng):
    panels = plot.corner(-123_456 + 20_000 * rng.standard_normal((30, 2)), size=16)
    figure = panels[0, 0].figure
    assert all(figure.bbox_inches.contains(*point) for point in figure.get_tightbbox().corners())


def test_pictures_of_a_conditional(frame):
    correlated = frame[:100] @ np.triu(np.ones((3, 3)))
    kde = KDE(correlated).conditional({0: 1.0})
    assert_panels_show(plot.corner(kde, [0.5]), kde.marginal([1]), kde)

    ax = new_axes()
    assert_holds_shares(plot.contours(kde, [0.5], ax=ax), kde, [0.5])
    dots = plot.scatter(kde, ax=ax)
    points = np.asarray(dots.get_offsets())
    np.testing.assert_allclose(dots.get_array(), kde.pdf(points), rtol=1e-5)


def test_a_corner_plots_offset_is_clear_of_every_frame(rng):
    panels = plot.corner(rng.normal(20, 1, (50, 2)) * [1, 1e-10], bandwidth="scott", size=8)
    panel = panels[1, 0]
    panel.figure.draw_without_rendering()
    offset = panel.yaxis.get_offset_text()
    assert offset.get_text()
    assert all(panel.bbox.fully_contains(*end) for end in offset.get_window_extent().corners())
    plt.close(panel.figure)
