"""Columns of dates and durations."""

import datetime as dt
import pickle
from fractions import Fraction
from zoneinfo import ZoneInfo

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastkde
import fastkde.dask
from fastkde import KDE
from fastkde._api.access import samples_of

DAY = 86_400.0
START = np.datetime64("2021-03-01", "s")
OFFSETS = np.array([0, 2, 3, 7, 30, 31, 45]) * int(DAY)  # across a change of the clocks
DATES = START + OFFSETS
SECONDS = DATES.astype(np.int64).astype(float)
PARIS = ZoneInfo("Europe/Paris")
ZONED = pd.Series(DATES).dt.tz_localize("UTC").dt.tz_convert(PARIS)
DURATIONS = OFFSETS.astype("timedelta64[s]")
FRAME = pd.DataFrame({"when": DATES, "rain": [1.0, 4.0, 2.0, 0.5, 3.0, 6.0, 2.5]})
NUMBERS = np.column_stack([SECONDS, FRAME.rain])

NAIVE_COLUMNS = {
    "numpy": DATES,
    "numpy days": DATES.astype("datetime64[D]"),
    "numpy ns": DATES.astype("datetime64[ns]"),
    "datetimes": DATES.tolist(),
    "dates": DATES.astype("datetime64[D]").tolist(),
    "timestamps": list(pd.Series(DATES)),
    "pandas": pd.Series(DATES),
    "pandas index": pd.DatetimeIndex(DATES),
    "pandas dates": pd.Series(DATES).dt.date,
    "pandas on arrow": pd.Series(DATES).astype("date32[pyarrow]"),
    "polars": pl.Series(DATES.astype("datetime64[us]")),
    "polars dates": pl.Series(DATES.astype("datetime64[D]")),
    "arrow": pa.array(DATES),
    "arrow dates": pa.chunked_array([DATES.astype("datetime64[D]")]),
    "xarray": xr.DataArray(DATES),
}
ZONED_COLUMNS = {
    "pandas": ZONED,
    "pandas index": pd.DatetimeIndex(ZONED),
    "pandas on arrow": ZONED.astype(pd.ArrowDtype(pa.timestamp("us", "Europe/Paris"))),
    "datetimes": [each.to_pydatetime() for each in ZONED],
    "polars": pl.from_pandas(ZONED),
    "arrow": pa.array(ZONED),
}
DURATION_COLUMNS = {
    "numpy": DURATIONS,
    "timedeltas": DURATIONS.tolist(),
    "pandas": pd.Series(DURATIONS),
    "polars": pl.Series(DURATIONS.astype("timedelta64[ms]")),
    "arrow": pa.array(DURATIONS),
}


def assert_reads_as(column, seconds):
    kde = KDE(column)
    expected = KDE(seconds)
    assert_array_equal(kde.H, expected.H)
    assert_allclose(kde.pdf(column), expected.pdf(seconds), rtol=1e-12)
    return kde


@pytest.mark.parametrize("source", NAIVE_COLUMNS)
def test_dates(source):
    kde = assert_reads_as(NAIVE_COLUMNS[source], SECONDS)
    assert_array_equal(kde.data[:, 0], DATES)


@pytest.mark.parametrize("source", ZONED_COLUMNS)
def test_dates_with_a_zone(source):
    kde = assert_reads_as(ZONED_COLUMNS[source], SECONDS)
    assert samples_of(kde).times[0].tzinfo == PARIS
    in_tokyo = ZONED.dt.tz_convert("Asia/Tokyo")
    assert_array_equal(kde.pdf(in_tokyo), kde.pdf(DATES))


@pytest.mark.parametrize("source", DURATION_COLUMNS)
def test_durations(source):
    kde = assert_reads_as(DURATION_COLUMNS[source], OFFSETS)
    assert kde.sample(2).dtype.kind == "m"


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, pd.DataFrame.to_numpy])
def test_dates_beside_numbers(convert):
    kde = KDE(convert(FRAME))
    expected = KDE(NUMBERS)
    assert_array_equal(kde.data, NUMBERS)
    assert_allclose(kde.pdf(convert(FRAME)), expected.pdf(NUMBERS), rtol=1e-12)


def test_points_in_every_form():
    kde = KDE(FRAME)
    expected = kde.pdf(NUMBERS)
    rows = [[when, rain] for when, rain in zip(DATES, FRAME.rain, strict=True)]
    assert_array_equal(kde.pdf(rows), expected)
    assert_array_equal(kde.pdf(FRAME[["rain", "when"]]), expected)
    assert_array_equal(kde.pdf(list(FRAME.itertuples(index=False))), expected)
    assert_array_equal(kde.pdf([row for _, row in FRAME.iterrows()]), expected)
    assert kde.pdf([dt.date(2021, 3, 1), 1]) == expected[0]
    assert np.isnan(kde.pdf([[pd.NaT, 1.0], [np.datetime64("NaT"), 1.0]])).all()


@pytest.mark.parametrize("start", ["2024-05-06T07:08:09.123456789", "1969-12-31T23:59:59.99999999"])
def test_nanoseconds_are_exact(start):
    ticks = np.array([0, 3, 4, 11, 17])
    dates = np.datetime64(start, "ns") + ticks
    kde = KDE(dates, np.timedelta64(2, "ns"), rtol=1e-10)
    assert_array_equal(kde.data[:, 0], dates)
    plain = KDE(ticks, 2.0, rtol=1e-10)
    assert_allclose(kde.pdf(dates + 1), 1e9 * plain.pdf(ticks + 1), rtol=1e-9)
    assert_allclose(kde.cdf(list(pd.Series(dates))), plain.cdf(ticks), atol=1e-6)


def test_short_negative_durations_keep_their_digits():
    kde = KDE([np.timedelta64(-1, "ns"), np.timedelta64(-3, "ms")], 1.0)
    held = samples_of(kde).coordinates.rounded[:, 0]
    assert held.tolist() == [float(Fraction(-1, 10**9)), -0.003]


def test_an_integer_beside_a_duration_is_not_one():
    frame = pd.DataFrame({"wait": DURATIONS, "rain": FRAME.rain})
    kde = KDE(frame, [np.timedelta64(3, "D"), 2])
    assert_allclose(np.sqrt(kde.H.diagonal()), [3 * DAY, 2])


@pytest.mark.parametrize(
    "bandwidth",
    [
        [pd.Timedelta("3D"), 0.5],
        (dt.timedelta(days=3), 0.5),
        {"rain": 0.5, "when": dt.timedelta(days=3)},
        pd.Series({"rain": 0.5, "when": pd.Timedelta("3D")}),
    ],
)
def test_bandwidths(bandwidth):
    assert_allclose(KDE(FRAME, bandwidth).H, np.diag([9 * DAY**2, 0.25]))


def test_positions_come_back_as_times():
    kde = KDE(DATES, np.timedelta64(3, "D"))
    plain = KDE(SECONDS, 3 * DAY)
    for ask in (
        lambda each: each.grid(9)[0][0],
        lambda each: each.sample(4, rng=0),
        lambda each: each.modes(),
        lambda each: each.ppf([0.1, 0.5]),
        lambda each: each.ppf(0.5),
        lambda each: each.interval(0.9),
    ):
        found = ask(kde)
        assert found.dtype.kind == "M"
        assert found.shape == np.shape(ask(plain))
        assert_allclose(found.astype(np.int64) / 1e9, ask(plain), rtol=0, atol=1e-5)
    assert np.isnat(kde.ppf([0, 1])).all()


def test_dates_beyond_the_range_of_nanoseconds():
    years = np.array(["1066", "1492", "1789"], "datetime64[Y]")
    kde = KDE(years, dt.timedelta(days=100))
    assert kde.ppf(0.5).astype("datetime64[h]") - years[1] in np.array([-1, 0], "timedelta64[h]")


def test_bounds_extents_boxes_and_conditions():
    first = np.datetime64("2021-03-01")
    last = pd.Timestamp("2021-05-01")
    ends = (SECONDS[0], last.timestamp())
    kde = KDE(FRAME, bounds={"when": (first, last)})
    plain = KDE(NUMBERS, bounds=[ends, None])
    (when, rain), density = kde.grid(5, extent=[(first, last), (0, 5)])
    assert (when[0], when[-1], rain[-1]) == (first, last, 5)
    assert_array_equal(density, plain.grid(5, extent=[ends, (0, 5)])[1])
    assert kde.mass([DATES[1], None], [None, 3]) == plain.mass([SECONDS[1], None], [None, 3])
    assert kde.conditional({"when": DATES[2]}).pdf(2) == plain.conditional({0: SECONDS[2]}).pdf(2)
    assert kde.conditional({"rain": 2}).ppf(0.5).dtype.kind == "M"
    assert kde.marginal("rain").ppf(0.5).dtype.kind == "f"
    assert kde.marginal("when").grid(3, (first, last))[0][0][0] == first


def test_hours_of_the_day_wrap_around():
    hours = pd.to_timedelta([23, 1, 2, 22], unit="h")
    kde = KDE(hours, dt.timedelta(hours=2), bounds=(0, dt.timedelta(days=1)), periodic=0)
    assert kde.pdf(dt.timedelta(hours=-1)) == kde.pdf(dt.timedelta(hours=23))


def test_times_are_saved(tmp_path):
    kde = KDE(ZONED)
    kde.save(tmp_path / "model")
    for copy in (fastkde.load(tmp_path / "model"), pickle.loads(pickle.dumps(kde))):
        assert samples_of(copy).times == samples_of(kde).times
        assert copy.ppf(0.3) == kde.ppf(0.3)


def test_dates_over_dask():
    frame = FRAME.assign(when=ZONED)
    kde = fastkde.dask.KDE(dd.from_pandas(frame, npartitions=2), [pd.Timedelta("3D"), 1])
    expected = KDE(frame, [3 * DAY, 1])
    assert_allclose(kde.pdf(frame).compute(), expected.pdf(frame), rtol=1e-6)
    (when, _), _ = kde.grid(3, [(DATES[0], DATES[-1]), (0, 1)])
    assert when[-1] == DATES[-1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: KDE(SECONDS).pdf(DATES), TypeError, "points: has dates.*has numbers"),
        (lambda: KDE(DATES).pdf(DURATIONS), TypeError, "points: has durations.*has dates"),
        (lambda: KDE(DATES).pdf(ZONED), TypeError, "time zone to both"),
        (lambda: KDE(ZONED).pdf(dt.date(2021, 3, 2)), TypeError, "time zone to both"),
        (lambda: KDE(FRAME).pdf([1.0, DATES[0]]), TypeError, "column 'rain' has numbers"),
        (lambda: KDE([DATES[0], DURATIONS[1]]), TypeError, "both"),
        (lambda: KDE([DATES[0].item(), ZONED[1]]), TypeError, "both"),
        (lambda: KDE(FRAME, pd.Timedelta("1D")), TypeError, "durations for column 'rain'"),
        (lambda: KDE(DATES, DATES[0]), TypeError, "bandwidth: has dates"),
        (lambda: KDE(SECONDS, pd.Timedelta("1D")), TypeError, "bandwidth: expected real"),
        (lambda: KDE(DURATIONS[1:], DURATIONS[1], log=0), TypeError, "not in logs"),
        (lambda: KDE(DATES, np.timedelta64(1, "M")), ValueError, "no fixed length"),
        (lambda: KDE(DATES, log=0), ValueError, "no logarithm"),
        (lambda: KDE(SECONDS, bounds=(DATES[0], None)), TypeError, "bounds: has dates"),
        (lambda: KDE(DATES, bounds=(DATES[1], None)), ValueError, "is 2021-03-01, .* s outside"),
        (lambda: KDE(SECONDS, weights=DURATIONS), TypeError, "weights: expected real"),
        (lambda: KDE([DATES[0], None]), ValueError, "row 1.*missing.*dropna"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("milliseconds", [100, 200])  # which float64 rounds down, and up
def test_a_grid_that_ends_at_the_walls_stays_within_them(milliseconds):
    dates = DATES + np.timedelta64(milliseconds, "ms")
    walls = dates[[0, -1]]
    kde = KDE(dates, bounds=walls)
    assert_allclose(kde.grid(2, walls)[1], kde.pdf(walls), rtol=1e-5)


def test_a_wall_in_seconds_may_be_at_a_sample():
    laps = np.array([1100, 2000, 2300], "timedelta64[ms]")
    in_seconds = KDE(laps, 1.0, bounds=(1.1, 2.3))
    assert_allclose(in_seconds.pdf(laps), KDE(laps, 1.0, bounds=laps[[0, -1]]).pdf(laps))


def test_gaps_among_date_objects_and_categories():
    days = [*pd.Series(DATES).dt.date, None]
    masked = np.ma.array([*days[:-1], days[0]], mask=[day is None for day in days])
    for given in (days, pd.Series(days), masked, ZONED.astype("category").reindex(range(8))):
        assert_array_equal(KDE(given, dropna=True).data[:, 0], DATES)


def test_dates_as_text_are_refused_with_the_way_out():
    with pytest.raises(TypeError, match="Parse the dates"):
        KDE(DATES.astype(str))
    with pytest.raises(ValueError, match="times, not text"):
        KDE(DATES, bounds=("2021-01-01", None))
