"""Pictures of columns that are smoothed in logs, and of dates and durations."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, ticker
from plot_helpers import (
    assert_holds_shares,
    assert_shows_density,
    assert_spans,
    new_axes,
    tick_texts,
)

from fastkde import KDE, plot

DECADE = np.log(10)
DAY = 86_400
NOON = pd.Timestamp("2024-03-05 12:00", tz="Asia/Tokyo")


@pytest.fixture
def ax():
    return new_axes()


# Logs


@pytest.fixture
def positive(rng):
    return rng.lognormal(3, 2, (200, 2))


def test_a_curve_in_logs_has_the_density_per_decade(ax, positive):
    kde = KDE(positive[:, 0], log=0)
    line, band, rug = plot.curve(kde, ax=ax)
    x, y = line.get_data()
    assert (ax.get_xscale(), ax.get_ylabel()) == ("log", "density per decade")
    np.testing.assert_allclose(y, kde.pdf(x) * x * DECADE, rtol=1e-5)
    assert np.trapezoid(y, np.log10(x)) == pytest.approx(1, abs=0.01)
    assert y.max() < band.get_paths()[0].vertices[:, 1].max() < 2 * y.max()
    np.testing.assert_allclose([segment[0, 0] for segment in rug.get_segments()], positive[:, 0])
    np.testing.assert_allclose(ax.get_xlim(), x[[0, -1]])


def test_without_a_log_scale_it_is_in_the_datas_units(ax, positive):
    kde = KDE(positive[:, 0], log=0)
    for log_scale in (False, None):  # the second follows the first
        x, y = plot.curve(kde, ax=ax, log_scale=log_scale).line.get_data()
        np.testing.assert_allclose(y, kde.pdf(x), rtol=1e-5)
    assert (ax.get_xscale(), ax.get_ylabel()) == ("linear", "density")


@pytest.mark.parametrize("sign", ["histogram", "limits"])
def test_axes_that_are_meant_to_be_linear_stay_so(sign, ax, positive):
    kde = KDE(positive[:, 0], log=0)
    if sign == "histogram":
        ax.hist(positive[:, 0], density=True)
    else:
        ax.set_xlim(0, 100)
    assert_shows_density(plot.curve(kde, ax=ax).line, kde)
    assert ax.get_xscale() == "linear"


def test_curves_with_and_without_log_share_a_unit(ax, rng):
    data = rng.lognormal(3, 0.3, 200)
    for drawn in plot.curve([KDE(data), KDE(data, log=0)], ax=ax):
        x, y = drawn.line.get_data()
        assert np.trapezoid(y, np.log10(x)) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("bandwidth", [0.8, 0.005], ids=["grid", "mesh"])
def test_regions_in_logs_are_those_of_the_logarithms(bandwidth, ax, positive):
    kde = KDE(positive[:50], bandwidth, log=[0, 1])
    contour_set = plot.contours(kde, [0.5, 0.9], ax=ax, size=64)
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert_holds_shares(contour_set, kde, [0.5, 0.9])
    of_logarithms = KDE(np.log10(positive[:50]), bandwidth / DECADE)
    np.testing.assert_allclose(contour_set.levels[:2], of_logarithms.levels([0.9, 0.5]), rtol=0.05)
    np.testing.assert_allclose(ax.collections[1].get_offsets(), positive[:50])


def test_a_corner_plot_in_logs(positive, rng):
    data = np.column_stack([rng.standard_normal(200), positive[:, 0]])
    options = {"log": 1, "bounds": [None, (None, positive.max())]}
    panels = plot.corner(data, [0.8], truths=[0, 1e-4], ax=new_axes(2), size=32, **options)
    pair = panels[1, 0]
    assert (pair.get_xscale(), pair.get_yscale()) == ("linear", "log")
    assert panels[1, 1].get_xlim() == pair.get_ylim()
    assert 1e-5 < pair.get_ylim()[0] < 1e-4
    assert_holds_shares(pair.collections[0], KDE(data, **options), [0.8])
    with pytest.raises(ValueError, match=r"truths: .* not positive"):
        plot.corner(data, truths=[0, 0], **options)


def test_dots_in_logs(ax, positive):
    kde = KDE(positive, log=1)
    dots = plot.scatter(kde, ax=ax)
    places = np.asarray(dots.get_offsets())
    assert (ax.get_xscale(), ax.get_yscale()) == ("linear", "log")
    np.testing.assert_allclose(np.sort(places, axis=0), np.sort(positive, axis=0))
    np.testing.assert_allclose(dots.get_array(), kde.pdf(places) * places[:, 1] * DECADE, rtol=1e-5)


# Times


@pytest.fixture
def visits(rng):
    when = NOON + pd.to_timedelta(rng.normal(0, 2, 100), unit="h")
    wait = pd.to_timedelta(rng.normal(60, 15, 100), unit="min")
    return pd.DataFrame({"when": when, "wait": wait})


@pytest.mark.parametrize("zone", ["Asia/Tokyo", None])
def test_dates_are_on_a_date_axis_in_their_zone(zone, ax, visits):
    when = visits["when"] if zone else visits["when"].dt.tz_localize(None)
    line, _band, rug = plot.curve(when, ax=ax)
    x, y = line.get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.01)
    assert ax.get_ylabel() == "density per day"
    marks = [segment[0, 0] for segment in rug.get_segments()]
    np.testing.assert_allclose(marks, dates.date2num(when), rtol=0, atol=1e-9)
    noon = NOON if zone else NOON.tz_localize(None)
    assert "12:00" in tick_texts(ax.xaxis)
    assert ax.format_xdata(dates.date2num(noon)) == "2024-03-05 12:00:00"


def test_limits_in_dates_stay(ax, visits):
    limits = (NOON, NOON + pd.Timedelta("1min"))
    ax.set_xlim(limits)
    x = plot.curve(visits["when"], ax=ax).line.get_xdata()
    lower, upper = dates.date2num(limits)
    assert ax.get_xlim() == (lower, upper)
    assert ((x >= lower) & (x <= upper)).sum() > 500


def in_days_and_seconds(draws):
    return draws / [DAY, 1]


def test_every_picture_of_two_columns_shows_times(visits):
    kde = KDE(visits)
    contour_set = plot.contours(visits, [0.8], ax=new_axes(), size=32)
    dots = plot.scatter(visits, ax=new_axes())
    truths = {"when": NOON, "wait": pd.Timedelta("1h")}
    pair = plot.corner(visits, [0.8], truths=truths, ax=new_axes(2), size=32)[1, 0]

    assert_holds_shares(contour_set, kde, [0.8], in_days_and_seconds)
    assert_holds_shares(pair.collections[0], kde, [0.8], in_days_and_seconds)
    np.testing.assert_allclose(dots.get_array(), DAY * np.sort(kde.pdf(visits)), rtol=1e-5)
    upright, level = pair.lines
    assert upright.get_xdata()[0] == pytest.approx(dates.date2num(NOON), rel=0, abs=1e-9)
    assert level.get_ydata()[0] == 3600
    for ax in (contour_set.axes, dots.axes, pair):
        assert "12:00" in tick_texts(ax.xaxis)
        assert "60 min" in tick_texts(pickle.loads(pickle.dumps(ax)).yaxis)
        assert_spans(ax.get_xlim(), *dates.date2num(visits["when"].quantile([0.02, 0.98])))


@pytest.mark.parametrize(("unit", "text"), [("ms", "60 ms"), ("s", "60 s"), ("D", "60 d")])
def test_durations_have_ticks_in_a_unit_that_suits_them(unit, text, ax, rng):
    plot.curve(pd.to_timedelta(rng.normal(60, 7, 50), unit=unit), ax=ax, band=False)
    assert text in tick_texts(ax.xaxis)


def test_durations_in_logs_have_ticks_in_several_units(ax, rng):
    plot.curve(pd.to_timedelta(rng.lognormal(4, 1.5, 200), unit="s"), log=0, ax=ax, band=False)
    assert {"10 s", "1 min", "1 h"} <= set(tick_texts(ax.xaxis))


@pytest.mark.parametrize("column", ["when", "wait"])
def test_the_users_ticks_stay(column, ax, visits):
    formatter = ticker.StrMethodFormatter("{x}")
    ax.xaxis.set_major_formatter(formatter)
    plot.curve(visits[column], ax=ax, band=False)
    assert ax.xaxis.get_major_formatter() is formatter


def test_groups_of_times_and_of_numbers_are_refused(ax, visits):
    with pytest.raises(ValueError, match="mix durations and numbers"):
        plot.curve([visits["wait"], [1.0, 2.0, 4.0]], labels=["a", "b"], ax=ax)
