import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.path import Path

import fastkde
from fastkde import KDE, plot
from fastkde.plot import _mesh, _nodes


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.standard_normal((400, 3)), columns=["cost $^$", "b", "c"])


@pytest.fixture
def ax():
    return Figure().subplots()


def share_inside(paths, points):
    """By the even-odd rule, so that holes and the bands of filled contours count rightly."""
    crossings = np.zeros(len(points), int)
    for path in paths:
        for ring in np.split(path.vertices, np.flatnonzero(path.codes == Path.MOVETO)[1:]):
            near = ((points >= ring.min(axis=0)) & (points <= ring.max(axis=0))).all(axis=1)
            crossings[near] += Path(ring).contains_points(points[near])
    return np.mean(crossings % 2)


def assert_holds_shares(drawn, kde, probs):
    draws = kde.sample(4000, 1)
    paths = drawn.get_paths()
    for level, share in enumerate(sorted(probs, reverse=True)):
        outline = paths[level:] if drawn.filled else [paths[level]]
        assert share_inside(outline, draws) == pytest.approx(share, abs=0.03)


def assert_spans(limits, low, high):
    assert min(limits) <= low
    assert max(limits) >= high


def ridge(rng, n, thinness, angle):
    turn = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    return rng.standard_normal((n, 2)) * [1, thinness] @ turn


def ring(rng, n):
    angles = rng.uniform(0, 2 * np.pi, n)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def diagonal_of_a_square(rng, offset, **keywords):
    x = rng.random(20)
    thin = 0.003 * np.array([[1, 1], [1, 1.0002]])
    return KDE(np.column_stack([x, (x + offset) % 1]), thin, bounds=[(0, 1), (0, 1)], **keywords)


def test_curve(frame):
    kde, ax = KDE(frame[["cost $^$"]]), plt.subplots(2)[1][0]
    line, band, rug = plot.curve(kde, ax=ax, color="red")
    x, y = line.get_data()
    assert len(x) == 512
    np.testing.assert_allclose(y, kde.pdf(x), rtol=1e-5, atol=1e-8)
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx((y + 2 * kde.stderr(x)).max())
    assert (len(rug.get_segments()), ax.get_xlabel(), line.axes) == (400, "cost $^$", ax)
    assert (ax.get_xlim(), ax.get_ylim()[0]) == ((x[0], x[-1]), 0)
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
    np.testing.assert_allclose(
        dots.get_array(), np.sort(KDE(frame[["b", "c"]]).pdf(frame)), rtol=1e-5
    )


def test_corner_chooses_each_panels_bandwidth(frame, rng):
    weights = rng.random(400)
    panels = plot.corner(frame, weights=weights)
    x, y = panels[1, 1].lines[0].get_data()
    np.testing.assert_allclose(y, KDE(frame["b"], weights=weights).pdf(x), rtol=1e-5, atol=1e-8)
    heights = KDE(frame[["b", "c"]], weights=weights).levels([0.95, 0.8, 0.5])
    np.testing.assert_allclose(panels[2, 1].collections[0].levels[:3], heights, rtol=0.02)
    assert (panels[0, 1], panels[2, 1].get_xlabel(), panels[2, 0].get_ylabel()) == (None, "b", "c")
    assert panels[1, 1].get_xlim() == panels[2, 1].get_xlim() == panels[1, 0].get_ylim()


def test_an_outlier_does_not_flatten_the_picture(rng):
    line, _, _ = plot.curve(KDE(np.append(rng.standard_normal(5000), 1e6), 0.2))
    assert line.get_xdata().max() < 6
    assert line.axes.get_xlim()[1] < 6


def test_bad_input(frame, ax):
    with pytest.raises(ValueError, match="marginal"):
        plot.contours(frame)
    with pytest.raises(ValueError, match="probs"):
        plot.contours(frame[["b", "c"]], [])
    with pytest.raises(ValueError, match=r"columns? 2"):
        plot.corner(frame.to_numpy() * [1, 1, 0])
    with pytest.raises(ValueError, match="offset"):
        plot.curve(KDE(1_700_000_000_000_000_000 + np.arange(5), 1.0))
    ax.set_xscale("log")
    with pytest.raises(ValueError, match="no mass"):
        plot.curve(frame["b"] - 100, ax=ax)


def test_views_follow_the_weight_and_show_whole_periods(rng):
    weights = np.isin(np.arange(10**5), [3, 77_777]) + 1e-12
    x = plot.curve(KDE(np.arange(10**5), 100, weights=weights), band=False).line.get_xdata()
    assert x[0] < 0 < 77_777 < x[-1]
    x = plot.curve(
        KDE(rng.uniform(0, 10, 50), 5, bounds=(0, 360), periodic=[0]), ax=Figure().subplots()
    ).line.get_xdata()
    assert (x[0], x[-1]) == (0, 360)


def test_a_view_holds_rows_that_alternate_between_clusters(ax):
    plot.curve(KDE(np.tile([0.0, 100.0], 10_000), 10.0), ax=ax, band=False, rug=False, size=64)
    assert_spans(ax.get_xlim(), -20, 120)


def test_a_corner_plot_of_a_compact_marginal(frame):
    marginal = KDE(frame, 1.0, kernel="epanechnikov").marginal([0, 1])
    (line,) = plot.corner(marginal)[0, 0].lines
    assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(1, abs=0.03)


# Several pictures on the same axes


@pytest.mark.parametrize("step", [1, -1])
def test_two_curves_stay_in_view(step, ax, rng):
    samples = [rng.standard_normal(200), 10 + 0.2 * rng.standard_normal(200)]
    first, second = (plot.curve(each, ax=ax) for each in samples[::step])
    assert_spans(ax.get_xlim(), -3, 10.5)
    assert_spans(ax.get_ylim(), 0, max(line.get_ydata().max() for line in ax.lines))
    assert first.line.get_color() != second.line.get_color()
    assert not np.array_equal(first.rug.get_color(), second.rug.get_color())


@pytest.mark.parametrize(("draw", "d"), [(plot.curve, 1), (plot.contours, 2), (plot.scatter, 2)])
def test_limits_hold_the_users_drawings_on_shared_and_inverted_axes(draw, d, rng):
    left, right = Figure().subplots(1, 2, sharex=True)
    left.invert_xaxis()
    left.plot([-30, 0], [0, 40])
    left.set_xlabel("mine")
    draw(rng.standard_normal((50, d)), ax=left)
    draw(20 + rng.standard_normal((50, d)), ax=right)
    assert_spans(left.get_xlim(), -30, 21)
    assert_spans(left.get_ylim(), 0, 40)
    assert left.xaxis_inverted()
    assert left.get_xlabel() == "mine"
    left.plot([50], [0])
    assert_spans(right.get_xlim(), -30, 50)


@pytest.mark.parametrize(("draw", "d"), [(plot.curve, 1), (plot.contours, 2), (plot.scatter, 2)])
def test_fixed_limits_stay(draw, d, ax, rng):
    ax.set(xlim=(1, -1), ylim=(0.1, 0.2))
    draw(rng.standard_normal((50, d)), ax=ax)
    assert (ax.get_xlim(), ax.get_ylim()) == ((1, -1), (0.1, 0.2))


def test_a_second_picture_has_colours_of_its_own(ax, frame):
    data = frame[["b", "c"]][:50]
    drawn = [
        plot.contours(data, ax=ax, cmap="Oranges"),
        plot.contours(data + 9, ax=ax),
        plot.contours(data - 9, ax=ax),
    ]
    strongest_channels = [each.to_rgba(each.cvalues)[-1, :3].argmax() for each in drawn]
    assert sorted(strongest_channels) == [0, 1, 2]
    assert_spans(ax.get_xlim(), -11, 11)
    assert_spans(ax.get_ylim(), -11, 11)
    assert plot.scatter(data, ax=ax).get_cmap().name != plot.scatter(data, ax=ax).get_cmap().name


@pytest.mark.parametrize("sharing", [{}, {"sharex": "col", "sharey": "row"}])
def test_a_second_corner_leaves_the_first_in_view(sharing, frame):
    data = frame[["b", "c"]][:100]
    panels = Figure().subplots(2, 2, **sharing)
    assert plot.corner(data, ax=panels)[1, 0] is panels[1, 0]
    plot.corner(data[["c", "b"]] * 0.01 + [-20, 10], ax=panels)

    first, second = panels[1, 0].collections
    assert second.get_alpha() < 1
    assert not np.allclose(
        first.to_rgba(first.cvalues)[-1, :3], second.to_rgba(second.cvalues)[-1, :3], atol=0.2
    )
    assert (panels[1, 0].get_xlabel(), panels[1, 0].get_ylabel()) == ("b", "c")
    assert_spans(panels[1, 0].get_xlim(), -2, 10)
    assert -22 < panels[1, 0].get_ylim()[0] < -20
    assert 2 < panels[1, 0].get_ylim()[1] < 6
    (diagonal,) = panels[1, 1].child_axes or [panels[1, 1]]
    wide, narrow = diagonal.lines
    assert to_rgba(wide.get_color()) != to_rgba(narrow.get_color())
    assert_spans(diagonal.get_ylim(), 0, narrow.get_ydata().max())


def test_columns_follow_the_labels_on_the_axes(ax, frame):
    data = frame[["b", "c"]][:50] + np.array([0, 100])
    plot.contours(data, ax=ax)
    plot.contours(data[["c", "b"]], ax=ax)
    plot.scatter(data[["c", "b"]], ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b", "c")
    assert ax.get_xlim()[1] < 10 < 90 < ax.get_ylim()[0]


# Detail finer than an even grid

HARD_SHAPES = {
    "ridge in odd units": lambda rng: KDE(ridge(rng, 100, 1e-6, 2.0) * [1e-9, 1e12]),
    "weighted ridge": lambda rng: KDE(
        ridge(rng, 100, 1e-4, 1.5), weights=np.exp(2 * rng.standard_normal(100))
    ),
    "compact ridge": lambda rng: KDE(ridge(rng, 15, 1e-3, 1.0), kernel="epanechnikov"),
    "crossing ridges": lambda rng: KDE(
        np.vstack([ridge(rng, 50, 1e-3, 0.5), ridge(rng, 50, 1e-3, 2.0)]), 0.005
    ),
    "ring": lambda rng: KDE(ring(rng, 100), 0.003),
    "far clusters": lambda rng: KDE(
        rng.standard_normal((100, 2)) + 1e8 * rng.integers(0, 2, (100, 2)), 0.4
    ),
    "heavy tails": lambda rng: KDE(rng.standard_cauchy((100, 2)) ** 3, 0.3),
    "adaptive": lambda rng: KDE(rng.standard_normal((8, 2)), 0.5, adaptive=np.logspace(-4, 0, 8)),
    "walls": lambda rng: diagonal_of_a_square(rng, 0.0),
    "torus": lambda rng: diagonal_of_a_square(rng, 0.3, periodic=[0, 1]),
}


@pytest.mark.parametrize("shape", HARD_SHAPES)
def test_corners_contours_hold_their_share_of_hard_shapes(shape, rng):
    kde = HARD_SHAPES[shape](rng)
    (drawn,) = plot.corner(kde, [0.3, 0.9], ax=Figure().subplots(2, 2), size=32)[1, 0].collections
    assert_holds_shares(drawn, kde, [0.3, 0.9])


def test_the_outlines_of_a_ridge_follow_its_levels(ax, rng):
    kde = KDE(ridge(rng, 100, 1e-3, 0.8))
    drawn = plot.contours(kde, [0.5], ax=ax, filled=False)
    np.testing.assert_allclose(kde.pdf(drawn.get_paths()[0].vertices), kde.levels(0.5), rtol=0.02)
    assert_holds_shares(drawn, kde, [0.5])


def test_outlines_close_along_walls(ax, rng):
    kde = KDE(np.abs(rng.standard_normal((20, 2))), bounds=[(0, None), (0, None)])
    assert_holds_shares(plot.contours(kde, [0.5], ax=ax, filled=False), kde, [0.5])


@pytest.mark.parametrize("shape", ["ring", "adaptive", "walls"])
def test_contours_hold_their_share_with_too_few_nodes(shape, rng, monkeypatch):
    monkeypatch.setattr(_mesh, "_MOST_NODES", 6000)
    kde = HARD_SHAPES[shape](rng)
    assert_holds_shares(
        plot.contours(kde, [0.3, 0.9], ax=Figure().subplots(), size=32), kde, [0.3, 0.9]
    )


def test_a_corner_plot_of_a_ridge_with_a_kernel_function(rng):
    data = ridge(rng, 20, 1e-3, 0.8)
    twin = KDE(data)
    kde = KDE(
        data,
        twin.H,
        kernel=lambda u: np.exp(-(u**2).sum(axis=1) / 2) / (2 * np.pi) ** (u.shape[1] / 2),
    )
    assert_holds_shares(plot.corner(kde, [0.5], size=32)[1, 0].collections[0], twin, [0.5])


def test_the_view_holds_a_contour_near_one(ax):
    drawn = plot.contours(KDE([[0.0, 0.0]], 1.0), [0.9999], ax=ax, filled=False)
    radii = np.hypot(*drawn.get_paths()[0].vertices.T)
    np.testing.assert_allclose(radii, np.sqrt(-2 * np.log(1e-4)), rtol=0.01)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"kernel": "triangular"},
        {"adaptive": np.logspace(-3, 1, 20)},
        {"bounds": (0, 1e6), "periodic": [0]},
    ],
    ids=["plain", "compact", "adaptive", "periodic"],
)
def test_a_curve_misses_no_narrow_peak(keywords, ax, rng):
    samples = np.append(rng.uniform(0, 1e6, 19), 0.5)
    kde = KDE(samples, 1.0, **keywords)
    x, y = plot.curve(kde, ax=ax, band=False).line.get_data()
    np.testing.assert_allclose(np.interp(samples, x, y), kde.pdf(samples), rtol=0.03)
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.01)


def test_a_curve_with_more_peaks_than_nodes_reaches_the_tallest(ax, rng, monkeypatch):
    monkeypatch.setattr(_nodes, "_MOST_CURVE_NODES", 100)
    samples = rng.standard_normal(300)
    kde = KDE(samples, 1e-7, weights=np.arange(300) ** 4)
    y = plot.curve(kde, ax=ax, band=False).line.get_ydata()
    assert y.max() == pytest.approx(kde.pdf(samples).max(), rel=1e-4)


# Corner plots follow the estimate's bandwidth


def assert_panels_show(panels, single, pair):
    x, y = panels[1, 1].lines[0].get_data()
    np.testing.assert_allclose(y, single.pdf(x), rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(panels[1, 0].collections[0].levels[0], pair.levels(0.5), rtol=0.01)


def test_corner_follows_a_rule_also_after_loading(frame, tmp_path):
    data = frame[:100] ** 2
    KDE(data, "plugin").save(tmp_path / "model")
    panels = plot.corner(fastkde.load(tmp_path / "model"), [0.5])
    assert_panels_show(panels, KDE(data["b"], "plugin"), KDE(data.iloc[:, :2], "plugin"))


def test_corner_keeps_numbers_unless_it_is_given_a_bandwidth(frame):
    data = frame[["b", "c"]][:100]
    kde = KDE(data, [[0.5, 0.2], [0.2, 0.3]])
    assert_panels_show(plot.corner(kde, [0.5]), kde.marginal([1]), kde)
    assert_panels_show(plot.corner(kde, [0.5], bandwidth="scott"), KDE(data["c"]), KDE(data))
    by_name = plot.corner(data, [0.5], bandwidth=pd.Series({"c": 0.3, "b": 0.8}))
    assert_panels_show(by_name, KDE(data["c"], 0.3), KDE(data, [0.8, 0.3]))


def test_corners_heights_count_the_mass_beyond_the_view():
    islands = [[90, 0], [-90, 0], [0, 90], [0, -90]]
    weights = [1000] + [0.5] * 4
    kde = KDE([[0, 0], *islands], 1.0, weights=weights, adaptive=[10] + [0.5] * 4)
    panel = plot.corner(kde, [0.98])[1, 0]
    assert panel.get_xlim()[1] < 90
    np.testing.assert_allclose(panel.collections[0].levels[0], kde.levels(0.98), rtol=0.02)


def test_pictures_of_a_conditional(frame, ax):
    kde = KDE(frame[:100] @ np.triu(np.ones((3, 3)))).conditional({0: 1.0})
    assert_panels_show(plot.corner(kde, [0.5]), kde.marginal([1]), kde)
    assert_holds_shares(plot.contours(kde, [0.5], ax=ax), kde, [0.5])
    dots = plot.scatter(kde, ax=ax)
    np.testing.assert_allclose(dots.get_array(), kde.pdf(np.asarray(dots.get_offsets())), rtol=1e-5)


def test_only_samples_with_weight_are_marked(ax):
    kde = KDE([0.0, 1.0, 2.0], 1.0, weights=[1e300, 0, 1e-300])
    rug = plot.curve(kde, ax=ax, band=False).rug
    assert [segment[0, 0] for segment in rug.get_segments()] == [0, 2]


# Scales


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_curve_on_logarithmic_axes(when, ax, rng):
    samples = np.exp(2 * rng.standard_normal(300))
    kde = KDE(samples, 0.1)
    if when == "before":
        ax.set(xscale="log", yscale="log")
    x, y = plot.curve(kde, ax=ax, band=False).line.get_data()
    if when == "after":
        ax.set(xscale="log", yscale="log")
    np.testing.assert_allclose(
        np.interp(np.log(samples), np.log(x[x > 0]), y[x > 0]), kde.pdf(samples), rtol=0.02
    )
    assert np.histogram(x, [0.001, 0.01, 0.1])[0].min() >= 15
    assert 1e-6 < ax.get_xlim()[0] < samples.min()
    assert 1e-6 < ax.get_ylim()[0] < 1e-4


def test_curves_decades_apart_stay_in_view(ax, rng):
    ax.set_xscale("log")
    for size in (1e-3, 1e-6, 1e4):
        plot.curve(size * rng.uniform(1, 2, 50), ax=ax)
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
    panels = Figure().subplots(2, 2)
    panels[1, 0].set(xscale=scales[0], yscale=scales[1])
    (drawn,) = plot.corner(kde, [0.5], ax=panels, size=64)[1, 0].collections
    assert_holds_shares(drawn, kde, [0.5])
    assert_smooth_on_screen(drawn)
    # The region goes on past the limits, so that widening them shows no false edge.
    lowest = drawn.get_paths()[0].vertices.min(axis=0)
    assert 0 < lowest[scales.index("log")] < 1e-6


def test_a_falling_ridge_bends_on_a_logarithmic_axis(ax, rng):
    ax.set_yscale("log")
    y = np.linspace(0, 1, 20)
    drawn = plot.contours(
        np.column_stack([1 - y + 1e-3 * rng.standard_normal(20), y]),
        [0.95],
        ax=ax,
        filled=False,
        size=64,
    )
    assert drawn.get_paths()[0].vertices[:, 1].min() < 0.01
    assert_smooth_on_screen(drawn)


def assert_smooth_on_screen(drawn):
    ax = drawn.axes
    (path,) = drawn.get_paths()
    on_screen = (ax.transData - ax.transAxes).transform(path.vertices)
    steps = np.abs(np.diff(on_screen, axis=0))[path.codes[1:] != Path.MOVETO]
    assert steps.max() < 0.03
