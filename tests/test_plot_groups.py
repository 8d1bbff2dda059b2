"""Groups in one picture: how they are given, their colours and limits, and their legend."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from plot_helpers import (
    assert_holds_shares,
    assert_shows_density,
    assert_spans,
    labels_of,
    new_axes,
    normal_frame,
    texts_of,
)
from scipy.spatial.distance import pdist

from fastkde import KDE, KDEBatch, plot

KINDS = ["a", "b", "c"]
SHIFTS = [0, 1, 60]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def ax():
    return new_axes()


@pytest.fixture
def parts(rng):
    sizes = [150, 80, 10]
    return [normal_frame(rng, n, ["x", "y"]) + by for n, by in zip(sizes, SHIFTS, strict=True)]


@pytest.fixture
def frame(parts):
    labelled = [part.assign(kind=kind) for part, kind in zip(parts, KINDS, strict=True)]
    return pd.concat(labelled, ignore_index=True).sample(frac=1, random_state=0)


def parts_of(frame, columns):
    return [part[columns] for _, part in frame.groupby("kind")]


WAYS = {
    "name": lambda frame, columns: (frame[[*columns, "kind"]], {"by": "kind"}),
    "labels": lambda frame, columns: (frame[columns], {"by": frame["kind"].to_numpy()}),
    "data": lambda frame, columns: (parts_of(frame, columns), {"labels": KINDS}),
    "estimates": lambda frame, columns: (
        [KDE(part) for part in parts_of(frame, columns)],
        {"labels": KINDS},
    ),
    "mapping": lambda frame, columns: (dict(zip(KINDS, parts_of(frame, columns), strict=True)), {}),
    "batch": lambda frame, columns: (KDEBatch(frame[[*columns, "kind"]], by="kind"), {}),
}


@pytest.mark.parametrize("way", WAYS)
def test_curves(way, ax, frame):
    given, keywords = WAYS[way](frame, ["x"])
    curves = plot.curve(given, ax=ax, **keywords)
    for drawn, part in zip(curves, parts_of(frame, ["x"]), strict=True):
        assert_shows_density(drawn.line, KDE(part))
        assert len(drawn.rug.get_segments()) == len(part)
        np.testing.assert_allclose(drawn.line.get_xdata()[[0, -1]], ax.get_xlim())
    assert_spans(ax.get_xlim(), -2, 61)
    assert_spans(ax.get_ylim(), 0, max(drawn.line.get_ydata().max() for drawn in curves))
    assert texts_of(ax.get_legend()) == KINDS
    assert labels_of(ax) == ("x", "density")
    handles = ax.get_legend().legend_handles
    assert [handle.get_color() for handle in handles] == [line.get_color() for line in ax.lines]


@pytest.mark.parametrize("filled", [True, False])
def test_contours(filled, ax, frame):
    contour_sets = plot.contours(frame, by="kind", ax=ax, filled=filled, size=64)
    for contour_set, part in zip(contour_sets, parts_of(frame, ["x", "y"]), strict=True):
        assert_holds_shares(contour_set, KDE(part), [0.5, 0.95])
    assert_spans(ax.get_xlim(), -2, 61)
    assert_spans(ax.get_ylim(), -2, 61)
    assert ax.get_legend().get_title().get_text() == "kind"
    assert texts_of(ax.get_legend()) == texts_of(ax.legend()) == KINDS


@pytest.mark.parametrize("way", ["name", "estimates", "batch"])
def test_corner(way, frame):
    given, keywords = WAYS[way](frame, ["x", "y"])
    panels = plot.corner(given, [0.7], size=32, **keywords)
    for position, part in enumerate(parts_of(frame, ["x", "y"])):
        assert_shows_density(panels[1, 1].lines[position], KDE(part["y"]))
        assert_holds_shares(panels[1, 0].collections[position], KDE(part), [0.7])
    assert panels[1, 1].get_xlim() == panels[1, 0].get_ylim()
    assert_spans(panels[1, 0].get_xlim(), -2, 61)
    (legend,) = panels[0, 0].figure.legends
    assert texts_of(legend) == KINDS


def test_arrays_without_labels_are_numbered_unless_they_are_rows(parts):
    tables = [part.to_numpy() for part in parts]
    for picture, given in [(plot.contours, tables), (plot.curve, [part["x"] for part in parts])]:
        ax = new_axes()
        picture(given, ax=ax, size=16)
        assert texts_of(ax.get_legend()) == ["0", "1", "2"]
    with pytest.raises(ValueError, match="curve draws 1 dimension, not 2"):
        plot.curve(list(tables[0]))


def test_columns_are_matched_by_name(ax, parts):
    first = parts[0] + np.array([0, 100])
    plot.contours([first, first[["y", "x"]]], ax=ax, size=32)
    pair = plot.corner([first, first[["y", "x"]]], size=32)[1, 0]
    for panel in (ax, pair):
        assert labels_of(panel) == ("x", "y")
        assert panel.get_xlim()[1] < 10 < 90 < panel.get_ylim()[0]


def test_options_reach_each_group(ax, frame, rng):
    data = frame[["x", "kind"]].assign(w=rng.random(len(frame)))
    data.iloc[0, 0] = np.nan
    options = {"weights": "w", "adjust": 2, "dropna": True}
    curves = plot.curve(data, by="kind", ax=ax, **options)
    for drawn, part in zip(curves, parts_of(data, ["x", "w"]), strict=True):
        assert_shows_density(drawn.line, KDE(part, **options))


def test_each_set_of_data_may_have_its_own_weights(ax):
    data = [[0.0, 1.0], [0.0, 2.0]]
    first, second = plot.curve(data, labels=[1, 2], weights=[[1, 9], None], bandwidth=1, ax=ax)
    assert_shows_density(first.line, KDE(data[0], 1, weights=[1, 9]))
    assert_shows_density(second.line, KDE(data[1], 1))


def test_bad_groups(frame, parts):
    kde = KDE(parts[0])
    faults = {
        "labels: expected one for each of the 3": (parts, {"labels": ["a"]}),
        "labels: names the entries of a list": (parts[0], {"labels": ["x", "y"]}),
        "labels: with by": (frame, {"by": "kind", "labels": KINDS}),
        "by: splits rows of data": (kde, {"by": "kind"}),
        "adjust: a KDE has its own": ([kde, kde], {"adjust": 2}),
        "adjust: a KDEBatch has its own": (KDEBatch(frame, by="kind"), {"adjust": 2}),
        "group '1' has 1 dimensions": ([kde, kde.marginal(0)], {}),
        "group '1' has the columns": ([parts[0], parts[1].rename(columns={"y": "z"})], {}),
        "group 'flat'": ([parts[0], 0 * parts[1]], {"labels": ["round", "flat"]}),
        "label: would give every group": (parts, {"label": "a"}),
        "colors: expected a colour for each": (parts, {"colors": ["red", "blue"]}),
    }
    for message, (given, keywords) in faults.items():
        for picture in (plot.contours, plot.corner):
            with pytest.raises(ValueError, match=message):
                picture(given, **keywords)
    with pytest.raises(ValueError, match="cannot show groups"):
        plot.scatter(frame, by="kind")


# Colours and legends


def thirty_estimates(d):
    return [KDE(np.full((1, d), float(k)), 1.0) for k in range(30)]


def test_thirty_groups_can_be_told_apart_and_their_legend_hides_nothing():
    _, ax = plt.subplots()
    lines = [drawn.line for drawn in plot.curve(thirty_estimates(1), ax=ax)]
    assert pdist([to_rgb(line.get_color()) for line in lines]).min() > 0.15
    assert len({line.get_linestyle() for line in lines}) == 3
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.x1 < box.x0 < box.x1 < ax.figure.bbox.x1
    assert box.y0 > 0


def test_a_corner_plot_widens_for_a_long_legend():
    panels = plot.corner(thirty_estimates(2), size=8)
    figure = panels[0, 0].figure
    box = figure.legends[0].get_window_extent()
    assert all(figure.bbox.contains(*point) for point in box.corners())
    assert not any(box.overlaps(panel.bbox) for panel in figure.axes)


@pytest.mark.parametrize("colours", [["red", "blue"], {"b": "blue", "a": "red"}])
def test_the_users_colours(colours, ax):
    curves = plot.curve(thirty_estimates(1)[:2], labels=["a", "b"], color=colours, ls=":", ax=ax)
    assert [to_rgb(drawn.line.get_color()) for drawn in curves] == [(1, 0, 0), (0, 0, 1)]
    assert {drawn.line.get_linestyle() for drawn in curves} == {":"}


def test_a_lone_estimates_regions_take_one_colour(ax):
    contour_set = plot.contours(KDE([[0.0, 0.0]], 1.0), [0.5, 0.9], color="red", ax=ax, size=16)
    outer, inner = contour_set.get_facecolor()
    assert outer[0] == inner[0] == 1
    assert inner[1] < outer[1] < 1
    assert ax.get_legend() is None


def test_later_pictures_get_new_colours_and_join_the_legend(ax):
    first, second, third, *_ = thirty_estimates(1)
    ax.plot([0, 1], [0, 0], label="theory")
    plot.curve([first, second], labels=["a", "b"], ax=ax)
    plot.curve(third, ax=ax)
    plot.curve([first], labels=["c"], ax=ax)
    assert len({to_rgb(line.get_color()) for line in ax.lines}) == 5
    assert texts_of(ax.get_legend()) == ["theory", "a", "b", "c"]


def test_an_overlaid_corner_plot_has_one_legend():
    first, second, *_ = thirty_estimates(2)
    panels = plot.corner([first], labels=["a"], size=8)
    plot.corner([second], labels=["b"], size=8, ax=panels)
    (legend,) = panels[0, 0].figure.legends
    assert texts_of(legend) == ["a", "b"]


def test_a_narrow_group_is_not_lost_under_later_ones(ax):
    narrow = KDE([[0.0, 0.0]], 0.3)
    wide = KDE([[0.0, 0.0]], 1.0)
    colours = ["red", "blue", "blue"]
    first, *_ = plot.contours(
        [narrow, wide, wide], [0.5], colors=colours, linewidths=3, data=False, ax=ax, size=64
    )
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    image = np.asarray(canvas.buffer_rgba())[::-1]
    columns, rows = ax.transData.transform(first.get_paths()[0].vertices).astype(int).T
    assert (image[rows, columns, :3] == [255, 0, 0]).all()
    column, row = ax.transData.transform([0, 0]).astype(int)
    red, _green, blue, _alpha = image[row, column]
    assert red > blue


@pytest.mark.parametrize(("picture", "d"), [(plot.curve, 1), (plot.contours, 2), (plot.corner, 2)])
def test_labels_stay_text(picture, d, rng):
    kinds = ["$^$", "_hidden", "from $5 to $9"]
    data = normal_frame(rng, 30, ["_$^$", "$_$"][:d]).assign(**{"$^^$": kinds * 10})
    picture(data, by="$^^$", size=16)
    figure = plt.gcf()
    figure.canvas.draw()  # would fail if any were taken for mathematics
    (legend,) = figure.legends or [figure.axes[0].get_legend()]
    assert texts_of(legend) == kinds
    assert legend.get_title().get_text() == "$^^$"


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array(["2024-03-01", "2024-04-01"], "M8[ns]"), ["2024-03-01", "2024-04-01"]),
        (
            np.array(["2024-03-01T06:30", "2024-03-02"], "M8[us]"),
            ["2024-03-01 06:30", "2024-03-02"],
        ),
        (np.array([90, 2880], "m8[m]").astype("m8[ns]"), ["1:30:00", "2 days"]),
    ],
)
def test_times_label_groups_without_idle_digits(labels, expected, rng):
    ax = Figure().subplots()
    plot.curve(rng.standard_normal(40), by=np.repeat(labels, 20), ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == expected


def test_the_legend_shows_a_filled_curves_shading(rng):
    ax = Figure().subplots()
    curves = plot.curve(rng.standard_normal(40), by=np.arange(40) % 2, fill=True, ax=ax)
    for drawn, swatch in zip(curves, ax.get_legend().get_patches(), strict=True):
        np.testing.assert_allclose(swatch.get_facecolor(), drawn.fill.get_facecolor()[0])


def test_a_corner_plot_that_fails_leaves_no_figure(rng):
    before = plt.get_fignums()
    with pytest.raises(ValueError, match=r"no colour for the groups \['b'\]"):
        plot.corner(rng.standard_normal((40, 2)), by=["a", "b"] * 20, color={"a": "red"})
    assert plt.get_fignums() == before


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist])
def test_labels_for_the_columns_of_an_array_are_explained(convert, rng):
    with pytest.raises(ValueError, match=r"no such list\. To name the axes, pass a frame"):
        plot.corner(convert(rng.standard_normal((90, 2))), labels=["a", "b"])


@pytest.mark.parametrize(
    ("picture", "keyword", "advice"),
    [
        (plot.contours, "fill", "Use filled"),
        (plot.curve, "filled", "Use fill"),
        (plot.corner, "hue", "Use by"),
        (plot.curve, "bw_adjust", "Use adjust"),
        (plot.scatter, "hue", "See contours"),
    ],
)
def test_a_mistaken_keyword_points_to_the_right_one(picture, keyword, advice):
    with pytest.raises(TypeError, match=rf"^{keyword}: {picture.__name__} has no .* {advice}\.$"):
        picture([0.0, 1.0], **{keyword: True})
