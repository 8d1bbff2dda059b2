"""Several pictures on the same axes: their limits, colours and labels."""

import pickle

import numpy as np
import pytest
from matplotlib.colors import to_rgba
from plot_helpers import assert_spans, labels_of, new_axes, normal_frame

from fastkde import KDE, plot

PICTURES = [(plot.curve, 1), (plot.contours, 2), (plot.scatter, 2)]
SHARINGS = [{}, {"sharex": "col", "sharey": "row"}]


@pytest.fixture
def ax():
    return new_axes()


@pytest.fixture
def frame(rng):
    return normal_frame(rng, 100, ["x", "y", "z"])


def innermost_rgb(contour_set):
    return contour_set.to_rgba(contour_set.cvalues)[-1, :3]


# Limits and colours


@pytest.mark.parametrize("step", [1, -1])
def test_two_curves_stay_in_view(step, ax, rng):
    groups = [rng.standard_normal(200), 10 + 0.2 * rng.standard_normal(200)]
    first, second = (plot.curve(samples, ax=ax) for samples in groups[::step])
    assert_spans(ax.get_xlim(), -3, 10.5)
    assert_spans(ax.get_ylim(), 0, max(line.get_ydata().max() for line in ax.lines))
    assert first.line.get_color() != second.line.get_color()
    assert not np.array_equal(first.rug.get_color(), second.rug.get_color())


@pytest.mark.parametrize(("picture", "d"), PICTURES)
def test_limits_hold_the_users_drawings_on_shared_and_inverted_axes(picture, d, rng):
    (left, right), _ = new_axes(2, sharex=True)
    left.invert_xaxis()
    left.plot([-30, 0], [0, 40])
    left.set_xlabel("mine")
    picture(rng.standard_normal((50, d)), ax=left)
    picture(20 + rng.standard_normal((50, d)), ax=right)
    assert_spans(left.get_xlim(), -30, 21)
    assert_spans(left.get_ylim(), 0, 40)
    assert left.xaxis_inverted()
    assert left.get_xlabel() == "mine"

    left.plot([50], [0])
    assert_spans(right.get_xlim(), -30, 50)


@pytest.mark.parametrize(("picture", "d"), PICTURES)
def test_fixed_limits_stay(picture, d, ax, rng):
    ax.set(xlim=(1, -1), ylim=(0.1, 0.2))
    picture(rng.standard_normal((50, d)), ax=ax)
    assert ax.get_xlim() == (1, -1)
    assert ax.get_ylim() == (0.1, 0.2)


def test_a_second_picture_has_colours_of_its_own(ax, frame):
    data = frame[["x", "y"]]
    contour_sets = [
        plot.contours(data, ax=ax, cmap="Oranges"),
        plot.contours(data + 9, ax=ax),
        plot.contours(data - 9, ax=ax),
    ]
    strongest_channels = [innermost_rgb(contour_set).argmax() for contour_set in contour_sets]
    assert sorted(strongest_channels) == [0, 1, 2]
    assert_spans(ax.get_xlim(), -11, 11)
    assert_spans(ax.get_ylim(), -11, 11)

    first = plot.scatter(data, ax=ax)
    second = plot.scatter(data, ax=ax)
    assert first.get_cmap().name != second.get_cmap().name


@pytest.mark.parametrize("sharing", SHARINGS)
def test_a_second_corner_leaves_the_first_in_view(sharing, frame):
    panels = new_axes(2, **sharing)
    pair = panels[1, 0]
    assert plot.corner(frame[["y", "z"]], ax=panels)[1, 0] is pair
    plot.corner(frame[["z", "y"]] * 0.01 + [-20, 10], ax=panels)

    first, second = pair.collections
    assert second.get_alpha() < 1
    assert not np.allclose(innermost_rgb(first), innermost_rgb(second), atol=0.2)
    assert labels_of(pair) == ("y", "z")
    assert panels[1, 1].get_xlabel() == "z"
    assert_spans(pair.get_xlim(), -2, 10)
    assert -22 < pair.get_ylim()[0] < -20
    assert 2 < pair.get_ylim()[1] < 6

    (diagonal,) = panels[1, 1].child_axes if sharing else [panels[1, 1]]
    wide, narrow = diagonal.lines
    assert to_rgba(wide.get_color()) != to_rgba(narrow.get_color())
    assert_spans(diagonal.get_ylim(), 0, narrow.get_ydata().max())


# Labels


def test_columns_follow_the_labels_on_the_axes(ax, frame):
    data = frame[["x", "y"]] + np.array([0, 100])
    plot.contours(data, ax=ax)
    plot.contours(data[["y", "x"]], ax=ax)
    plot.scatter(data[["y", "x"]], ax=ax)
    assert labels_of(ax) == ("x", "y")
    assert ax.get_xlim()[1] < 10 < 90 < ax.get_ylim()[0]


@pytest.mark.parametrize("labels", [{"xlabel": "y", "ylabel": "x"}, {"ylabel": "x"}])
def test_columns_follow_the_users_labels(labels, ax, frame):
    ax.set(**labels)
    plot.scatter(frame[["x", "y"]] + np.array([0, 100]), ax=ax)
    assert labels_of(ax) == ("y", "x")
    assert ax.get_ylim()[1] < 10 < 90 < ax.get_xlim()[0]


@pytest.mark.parametrize("sharing", SHARINGS)
def test_a_second_corner_of_other_columns_is_refused(sharing, frame):
    panels = plot.corner(KDE(frame[["x", "y"]]), ax=new_axes(2, **sharing), size=32)
    figure = panels[0, 0].figure
    artists = set(figure.findobj())
    with pytest.raises(ValueError, match="ax: already shows the column 'x'"):
        plot.corner(KDE(frame[["y", "z"]]), ax=panels)
    assert set(figure.findobj()) == artists
    assert labels_of(panels[1, 0]) == ("x", "y")
    assert panels[1, 1].get_xlabel() == "y"


def test_the_unlabelled_panels_of_a_corner_know_their_columns(frame):
    panels = plot.corner(frame + np.array([0, 100, 0]), ax=new_axes(3), size=32)
    dots = plot.scatter(frame[["y", "x"]] + np.array([100, 0]), ax=panels[1, 0], colorbar=False)
    np.testing.assert_allclose(dots.get_offsets().mean(axis=0), [0, 100], atol=1)
    with pytest.raises(ValueError, match="already shows the column 'x'"):
        plot.corner(frame[["y", "z"]], ax=panels[:2, :2])


@pytest.mark.parametrize("first", [plot.contours, plot.scatter])
@pytest.mark.parametrize("second", [plot.contours, plot.scatter])
@pytest.mark.parametrize("columns", [["y", "z"], ["x", "z"]])
def test_a_second_picture_of_other_columns_is_refused(first, second, columns, ax, frame):
    first(frame[["x", "y"]][:5], ax=ax)
    collections = list(ax.collections)
    with pytest.raises(ValueError, match="ax: already shows the column"):
        second(frame[columns], ax=ax)
    assert list(ax.collections) == collections
    assert labels_of(ax) == ("x", "y")


def test_the_label_lists_the_columns_of_several_curves(ax, frame):
    for column in ["x", "z", "x"]:
        plot.curve(frame[[column]], ax=ax)
    assert labels_of(ax) == ("x, z", "density")


def test_data_without_names_change_no_label(ax, frame):
    plot.scatter(frame[["x", "y"]].to_numpy(), ax=ax)
    assert labels_of(ax) == ("x0", "x1")
    plot.scatter(frame[["x", "y"]], ax=ax)
    plot.scatter(frame[["y", "z"]].to_numpy(), ax=ax)
    plot.curve(frame["z"].to_numpy(), ax=ax)
    assert labels_of(ax) == ("x", "y")


def test_rewritten_labels_stay_and_the_columns_are_still_known(ax, frame):
    data = frame + np.array([0, 100, 0])
    plot.scatter(data[["x", "y"]], ax=ax)
    ax.set(xlabel="Width (cm)", ylabel="Height (cm)")
    plot.scatter(data[["y", "x"]], ax=ax)
    assert labels_of(ax) == ("Width (cm)", "Height (cm)")
    assert ax.get_xlim()[1] < 10

    restored = pickle.loads(pickle.dumps(ax))
    with pytest.raises(ValueError, match="already shows the column 'x'"):
        plot.scatter(data[["y", "z"]], ax=restored)


def test_a_picture_that_is_gone_claims_no_axis(ax, frame):
    plot.scatter(frame[["x", "y"]], ax=ax, colorbar=False).remove()
    plot.scatter(frame[["y", "z"]], ax=ax, colorbar=False)
    assert labels_of(ax) == ("y", "z")
    ax.clear()
    plot.scatter(frame[["z", "x"]], ax=ax, colorbar=False)
    assert labels_of(ax) == ("z", "x")
