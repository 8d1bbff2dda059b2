"""The commands on everyday tables: gaps, groups, times, pipes, folders and saved models."""

import datetime as dt
import decimal
import io
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cli_helpers import BARE, CLEAN, DATA
from numpy.testing import assert_allclose, assert_array_equal

import fastkde
from fastkde import KDE

BIRDS = """kind,bill,mass,seen
gull,39.1,3750,2
tern,46.5,4500,1
gull,NA,3800,1
tern,50.0,5700,3
gull,40.3,3250,1
,41.0,4000,1
gull,36.7,3450,2
tern,48.7,4450,1
gull,39.3,3650,4
tern,45.4,4800,1
"""
FRAME = pd.read_csv(io.StringIO(BIRDS))
GROUPS = dict(list(FRAME.dropna().groupby("kind")))
GROUPED = "in.csv --columns bill --by kind --dropna"
DATES = np.array(["2024-01-31T10:00", "2024-02-02T23:30", "2024-02-09T00:00"], "datetime64[s]")


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--adjust 2", {"adjust": 2}),
        ("--adaptive", {"adaptive": True}),
        ("--counts seen", {"counts": FRAME.seen}),
        ("--log-axes mass", {"log": "mass"}),
        ("--n-eff 4", {"n_eff": 4}),
        ("--bounds mass=3250:", {"bounds": (3250, None)}),
    ],
)
def test_options_reach_the_estimate(flags, options, run):
    table = run(f"eval in.csv --columns mass {flags}", BIRDS).table
    assert_allclose(table["density"], KDE(FRAME.mass, **options).pdf(FRAME.mass), rtol=1e-6)


def test_debias_and_leave_one_out(run):
    assert_allclose(run("eval in.csv --debias").table["density"], KDE(DATA).debiased().pdf(DATA))
    assert_allclose(run("eval in.csv --loo --log").table["log_density"], KDE(DATA).logpdf_loo())


def test_dropped_rows_are_counted_and_kept_with_an_empty_result(run):
    outcome = run("eval in.csv --columns mass --weights bill --dropna", BIRDS + ",,,\n")
    assert "dropped 2 of 11 rows" in outcome.messages
    assert outcome.output.splitlines()[3] == "gull,NA,3800,1,"
    expected = KDE(FRAME.mass, weights=FRAME.bill, dropna=True).pdf(FRAME.mass)
    expected[2] = np.nan
    assert_allclose(outcome.table["density"], [*expected, np.nan])


@pytest.mark.parametrize(
    ("flag", "score"),
    [
        ("", lambda bills: KDE(bills).logpdf(bills)),
        ("--loo", lambda bills: KDE(bills).logpdf_loo()),
        ("--debias", lambda bills: KDE(bills).debiased().logpdf(bills)),
    ],
)
def test_each_row_is_scored_in_its_own_group(flag, score, run):
    scores = run(f"eval {GROUPED} --log {flag}", BIRDS).table["log_density"]
    assert scores.isna().tolist() == FRAME.isna().any(axis=1).tolist()
    for rows in GROUPS.values():
        assert_allclose(scores[rows.index], score(rows.bill), rtol=1e-6)


def test_points_in_groups_and_in_none(run):
    gull, tern = (KDE(rows.bill) for rows in GROUPS.values())
    Path("own.csv").write_text("bill,kind\n47,tern\n40,gull\n")
    own = run(f"eval {GROUPED} --at own.csv", BIRDS).table
    assert_allclose(own["density"], [tern.pdf(47), gull.pdf(40)], rtol=1e-6)
    Path("shared.csv").write_text("bill\n47\n40\n")
    shared = run(f"eval {GROUPED} --at shared.csv", BIRDS).table
    assert shared["kind"].tolist() == ["gull", "gull", "tern", "tern"]
    assert_allclose(shared["density"], [*gull.pdf([47, 40]), *tern.pdf([47, 40])], rtol=1e-6)


def test_grids_and_bandwidths_of_groups(run):
    table = run(f"grid {GROUPED} --size 3 --extent 38:48 --log", BIRDS).table
    widths = run(f"bandwidth {GROUPED}", BIRDS).table.set_index("kind")["bill"]
    for kind, rows in GROUPS.items():
        kde = KDE(rows.bill)
        assert_allclose(table["log_density"][table["kind"] == kind], kde.logpdf([38, 43, 48]))
        assert_allclose(widths[kind], kde.H.item())


def test_na_is_a_label_unless_the_numbers_use_it_for_a_gap(run):
    text = "region,x\nNA,1\nEU,2\nNA,4\nEU,3\n"
    assert "dropped 0" in run("eval in.csv --by region --dropna", text).messages
    assert "dropped 3" in run("eval in.csv --by region --dropna", text + "EU,NA\n").messages


def test_a_group_that_loses_every_row_is_named_and_its_rows_are_kept(run):
    text = "x,g\n1,a\n,b\n4,a\n5,c\n"
    outcome = run("eval in.csv --by g --dropna --bandwidth 1", text)
    assert "no row is left in the group(s) 'b'" in outcome.messages
    assert outcome.table["density"].isna().tolist() == [False, True, False, False]
    grid = run("grid in.csv --by g --dropna --bandwidth 1 --size 2", text).table
    assert grid["g"].tolist() == ["a", "a", "c", "c"]


@pytest.mark.parametrize(
    ("in_text", "in_parquet"),
    [
        (["1", "2"], [1.0, 2.0]),
        (["1.0", "2.5"], pd.Categorical([1.0, 2.5])),
        (["True", "False"], [True, False]),
        (["2024-01-31", "2024-02-01"], [dt.date(2024, 1, 31), dt.date(2024, 2, 1)]),
        (["3.1", "3.10"], ["3.1", "3.10"]),
    ],
)
@pytest.mark.parametrize("files", ["in.csv --at in.parquet", "in.parquet --at in.csv"])
def test_labels_match_between_kinds_of_file(in_text, in_parquet, files, run):
    pd.DataFrame({"x": [0, 9], "g": in_parquet}).to_parquet("in.parquet")
    text = "x,g\n0,{}\n9,{}\n".format(*in_text)
    table = run(f"eval {files} --columns x --by g --bandwidth 1", text).table
    assert_allclose(table["density"], KDE([0], 1.0).pdf([0, 0]))


def test_the_labels_of_a_grid_keep_their_type_and_order(run):
    days = pd.Series(DATES[:2]).dt.tz_localize("Asia/Tokyo").dt.as_unit("us")
    sizes = pd.Categorical(["small", "large"], ["small", "large"], ordered=True)
    frame = pd.DataFrame({"x": [0, 9], "day": days, "size": sizes})
    frame.to_parquet("in.parquet")
    for by in ("day", "size"):
        run(f"grid in.parquet --by {by} --bandwidth 1 --size 2 -o out.parquet")
        labels = pd.read_parquet("out.parquet")[by][::2].reset_index(drop=True)
        pd.testing.assert_series_equal(labels, frame[by])
    doses = run("bandwidth in.csv --by dose --bandwidth 1", "x,dose\n1,10.5\n2,2.5\n").table
    assert doses["dose"].tolist() == [2.5, 10.5]


def test_an_extent_by_name_or_position(run):
    by_name = run("grid in.csv --size 2 --extent y=0:1,0=2:3").output
    assert by_name == run("grid in.csv --size 2 --extent 2:3,0:1").output != ""


def test_a_grid_in_npy_has_its_shape(run):
    run("grid in.csv --size 3,4 -o one.npy")
    assert_allclose(np.load("one.npy"), KDE(DATA).grid((3, 4))[1])
    run(f"grid {GROUPED} --size 5 --log -o many.npy", BIRDS)
    assert np.load("many.npy").shape == (2, 5)


@pytest.mark.parametrize(
    ("cells", "flags"),
    [
        (["2024-01-31 10:00:00", "2024-02-02 23:30:00", "2024-02-09 00:00:00"], ""),
        (["2024-01-31T10:00", "2024-02-02T23:30", "2024-02-09"], ""),
        (["2024/01/31 10:00", "2024/02/02 23:30", "2024/02/09"], ""),
        (["2024-01-31T11:00+01:00", "2024-02-02T23:30Z", "2024-02-08T19:00-0500"], ""),
        (["31.01.24-10h00", "02.02.24-23h30", "09.02.24-00h00"], "--date-format %d.%m.%y-%Hh%M"),
    ],
)
@pytest.mark.parametrize("header", ["", "event time\n"])
def test_dates_in_text(cells, flags, header, run):
    if flags and not header:
        flags += " --no-header"
    if flags and header:
        header = "time\n"
    table = run(f"eval in.csv --bandwidth 36h {flags}", header + "\n".join(cells)).table
    assert table.iloc[:, 0].tolist() == cells
    assert_allclose(table["density"], KDE(DATES, 36 * 3600).pdf(DATES))


def test_durations_in_text(run):
    text = "lap,note\n0 days 00:01:30.5,a\n00:02:00,b\n1 days 00:00:00,c\n"
    seconds = [90.5, 120, 86_400]
    table = run("eval in.csv --bandwidth 1min --bounds 0s:", text).table
    assert_allclose(table["density"], KDE(seconds, 60, bounds=(0, None)).pdf(seconds))


@pytest.mark.parametrize("last", ["1.5s", "1000000001ns"])
def test_durations_as_pandas_and_python_write_them(last, run):
    laps = pd.to_timedelta(["-1h", "2D", last])
    cells = [str(laps[0]), f'"{laps[0].to_pytimedelta()}"', "-1:00:00", "2 days", str(laps[2])]
    text = "lap,x\n" + "".join(f"{cell},1\n" for cell in cells)
    run("eval in.csv --columns lap --bandwidth 1D -o out.parquet", text)
    assert pd.read_parquet("out.parquet")["lap"].tolist() == laps[[0, 0, 0, 1, 2]].tolist()


def test_a_long_duration_keeps_every_digit_in_text(run):
    took = pa.array([10**17 + 1], pa.duration("ns"))
    pq.write_table(pa.table({"x": [1], "took": took}), "in.parquet")
    assert ",100000000.000000001," in run("eval in.parquet --bandwidth 1").output


def test_a_grid_of_dates_keeps_their_zone(run):
    zoned = pd.Series(DATES).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
    pd.DataFrame({"when": zoned, "x": [1, 5, 2]}).to_parquet("in.parquet")
    line = "grid in.parquet --columns when --size 2 --extent 2024-02-01T00:00Z:2024-02-03T12:00Z"
    assert run(line).table["when"][1] == "2024-02-03 13:00:00+0100"
    run(f"{line} -o out.parquet")
    grid = pd.read_parquet("out.parquet")
    assert str(grid["when"].dt.tz) == "Europe/Paris"
    assert_allclose(grid["density"], KDE(zoned).pdf(grid["when"]), rtol=1e-5)


def test_parquet_columns_pass_through_unchanged(run):
    table = pa.table(
        {
            "x": pa.array([1, 5, 2], pa.int16()),
            "at": pa.array([1, None, 3], pa.timestamp("ns", "Asia/Tokyo")),
            "took": pa.array([1, 2, 3], pa.duration("ms")),
            "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
            "price": [decimal.Decimal("1.10")] * 3,
            "tags": [["p"], [], None],
            "ratio": [np.nan, None, 1.0],
        }
    )
    pq.write_table(table, "in.parquet")
    run("eval in.parquet --columns x -o out.parquet")
    written = pq.read_table("out.parquet").drop_columns("density")
    assert written.schema == pq.read_schema("in.parquet")
    assert str(written.to_pydict()) == str(table.to_pydict())
    assert "09:00:00.000000001+0900" in run("eval in.parquet --columns x").output


def test_text_columns_get_their_types_in_parquet_and_keep_their_spelling_in_text(run):
    header = "x,zip,id,ratio,day,ok,long"
    rows = [
        "1,007,9007199254740993,1.50,2024-01-31,true,123456789012345678901",
        "3,120,,NA,2024-02-01,false,2",
    ]
    text = "\n".join([header, *rows])
    lines = run("eval in.csv --columns x", text).output.splitlines()
    assert [line.rpartition(",")[0] for line in lines] == [header, *rows]
    run("eval in.csv --columns x -o out.parquet", text)
    assert pq.read_table("out.parquet").drop_columns("density").to_pydict() == {
        "x": [1, 3],
        "zip": ["007", "120"],
        "id": [9007199254740993, None],
        "ratio": [1.5, None],
        "day": [dt.date(2024, 1, 31), dt.date(2024, 2, 1)],
        "ok": [True, False],
        "long": ["123456789012345678901", "2"],
    }


def test_only_a_column_that_is_used_may_be_rounded_in_parquet(run):
    long = "0.12345678901234567890123"
    text = f"x,tiny,long\n+1,1e-120,{long}\n{long},2,1\n"
    run("eval in.csv --columns x -o out.parquet", text)
    assert pq.read_table("out.parquet").drop_columns("density").to_pydict() == {
        "x": [1.0, float(long)],
        "tiny": [1e-120, 2.0],
        "long": [long, "1"],
    }


def test_a_dash_or_a_signed_share_is_no_formula(run):
    text = "x,change\n1,-\n2,-5%\n4,-A1\n"
    assert run("eval in.csv --columns x", text).table["change"].tolist() == ["-", "-5%", "'-A1"]


def test_parquet_on_standard_input_is_refused_as_such(run, monkeypatch):
    content = io.BytesIO(FRAME.to_parquet())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(content))
    assert "must be text" in run("eval -").messages


@pytest.mark.parametrize("line", ["eval -", "eval in.csv --at -"])
def test_standard_input(line, run, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-8-sig"))))
    assert run(line).output == run("eval in.csv").output


def test_a_process_reads_a_pipe_and_leaves_pandas_unloaded():
    script = "import sys, fastkde.cli; sys.exit(fastkde.cli.main() or 'pandas' in sys.modules)"
    options = ["eval", "-", "--columns", "bill", "--by", "kind", "--dropna"]
    command = [sys.executable, "-c", script, *options]
    done = subprocess.run(command, input=BIRDS, capture_output=True, text=True, check=True)
    assert len(done.stdout.splitlines()) == len(BIRDS.splitlines())


def test_a_folder_of_parquet_files(run):
    Path("parts/year=2024").mkdir(parents=True)
    Path("parts/_SUCCESS").touch()
    for number, row in zip([1, 2, 10, 11, 100], DATA, strict=True):
        columns = {"x": row[:1], "y": row[1:]} | ({"note": ["late"]} if number == 100 else {})
        pq.write_table(pa.table(columns), f"parts/year=2024/part.{number}.parquet")
    table = run("eval parts").table
    assert_array_equal(table[["x", "y"]], DATA)
    assert table[["year", "note"]].iloc[-1].tolist() == [2024, "late"]
    assert_allclose(table["density"], KDE(DATA).pdf(DATA), rtol=1e-6)


@pytest.mark.parametrize(
    "line", ["eval {} --at in.csv", "grid {} --size 4", "bandwidth {}", "eval {} --debias"]
)
def test_a_model_stands_in_for_its_data(line, run):
    options = "--bandwidth scott --adjust 2 --bounds 0:,:"
    assert run(f"fit in.csv {options} -o model").status == 0
    expected = run(f"{line.format('in.csv')} {options}").table
    pd.testing.assert_frame_equal(run(f"{line.format('model')} --backend numpy").table, expected)


def test_a_model_keeps_the_places_of_dropped_rows_and_is_the_library_s(run):
    run("fit in.csv --columns bill --dropna -o birds.fastkde", BIRDS)
    scores = run("eval birds.fastkde --loo --log").table["log_density"]
    assert_allclose(scores, fastkde.load("birds.fastkde").logpdf_loo())
    assert np.isnan(scores[2])


@pytest.mark.parametrize("kind", ["int64", "datetime64[ns]"])
def test_a_model_is_evaluated_at_its_exact_samples(kind, run):
    clock = (1_700_000_000_000_000_000 + np.array([0, 5, 30])).astype(kind)
    frame = pd.DataFrame({"clock": clock, "x": [0.5, 1.5, 1.0]})
    kde = KDE(frame, [10 if kind == "int64" else 1e-8, 1])
    kde.save("model")
    run("eval model -o out.parquet")
    written = pd.read_parquet("out.parquet")
    assert_array_equal(written["clock"], clock)
    assert_allclose(written["density"], kde.pdf(frame))


def test_a_model_with_no_names_takes_points_by_position(run):
    KDE(DATA).save("model")
    for text in (BARE, CLEAN):
        assert_allclose(run("eval model --at in.csv", text).table["density"], KDE(DATA).pdf(DATA))


@pytest.mark.parametrize(
    "source",
    ["model", GROUPED, "in.csv --columns bill,mass --by kind --dropna --log-axes mass --debias"],
)
def test_pictures(source, run):
    KDE(DATA).save("model")
    outcome = run(f"plot {source} --backend numpy -o out.png", BIRDS)
    assert outcome.status == 0, outcome.messages
    assert matplotlib.image.imread("out.png")[..., :3].std() > 0.02


@pytest.mark.parametrize(
    ("line", "text", "words"),
    [
        ("eval in.csv", BIRDS, "'bill' is missing in data row 3, 'gull | NA | 3800 | 1'"),
        ("eval in.csv --columns mass --by kind", BIRDS, "--dropna"),
        ("eval in.csv --dropna", CLEAN + "1,inf\n", "infinite in data row 6"),
        ("eval in.csv --loo --at in.csv", CLEAN, "not allowed with"),
        ("eval in.csv --loo --debias", CLEAN, "--loo"),
        ("eval model --bandwidth 2", CLEAN, "--bandwidth: does not apply"),
        ("eval debiased", CLEAN, "Pass --at"),
        ("compare model", CLEAN, "needs data"),
        ("fit in.csv -o in.csv", CLEAN, "not a table"),
        ("eval .", CLEAN, "no .parquet file"),
        ("eval in.csv --columns t", "t,x\n1/2/2024,1\n3/2/2024,2\n", "--date-format"),
        ("eval in.csv --columns t", "t,x\n2024-01-01,1\nsoon,2\n", "'soon' among dates"),
        ("eval in.csv --columns t", "t,x\n2024-01-01,1\n2024-02-30,2\n", "does not exist"),
        ("eval in.csv --columns t", "t,x\n1:00:00,1\nlong,2\n", "'long' among durations"),
        ("eval in.csv --columns t", "t,x\n08:30,1\n09:15,2\n", "hours or minutes"),
        ("eval in.csv --columns x --log-axes y", CLEAN, "--log-axes: 'y' is not among"),
        ("grid in.csv --extent x=0:1", CLEAN, "both ends for each column"),
        ("eval in.csv --by g --dropna --columns x", "x,g\nNA,a\nNA,b\n", "none is left"),
        ("eval in.csv --bounds 2024-01-01:,:", CLEAN, "has dates"),
        (f"eval {GROUPED} --at other.csv", BIRDS, "no group 'crow'"),
    ],
)
def test_errors(line, text, words, run):
    KDE(DATA).save("model")
    KDE(DATA).debiased().save("debiased")
    Path("other.csv").write_text("kind,bill\ncrow,50\n")
    outcome = run(line, text)
    assert outcome.status > 0
    assert outcome.messages.count("\n") == 1
    assert words in outcome.messages
    assert Path("in.csv").read_text() == text
