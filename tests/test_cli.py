"""The commands, from their arguments to what they write."""

import csv
import io
import os
import stat
from pathlib import Path
from types import SimpleNamespace

import duckdb
import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from cli_helpers import BARE, CLEAN, DATA
from helpers import run_python
from numpy.testing import assert_allclose, assert_array_equal

from fastkde import KDE, select_bandwidth
from fastkde._backends import cpu
from fastkde._util import cuda
from fastkde.cli import _comparison


def test_eval(run):
    text = "id,x,y\n" + "".join(f"p{k},{x},{y}\n" for k, (x, y) in enumerate(DATA))
    outcome = run("eval in.csv", text)
    assert outcome.messages == "fastkde: using columns x, y; left out: id\n"
    assert list(outcome.table) == ["id", "x", "y", "density"]
    assert_allclose(outcome.table["density"], KDE(DATA).pdf(DATA), rtol=1e-6)


def test_every_option_reaches_the_estimate(run):
    Path("at.tsv").write_text("note\ty\nfar\t4.9\nblank\t\n")
    table = run(
        "eval in.csv --at at.tsv --columns y --weights x --bandwidth 2 --kernel biweight "
        "--bounds -3:5 --periodic y --backend numpy --log"
    ).table
    kde = KDE(DATA[:, 1], 2, weights=DATA[:, 0], kernel="biweight", bounds=(-3, 5), periodic=[0])
    assert list(table) == ["note", "y", "log_density"]
    assert_allclose(table["log_density"], [kde.logpdf(4.9), np.nan])


@pytest.mark.parametrize(
    "source", ["in.npy", "in[1].parquet", "indexed.csv", "bare.csv", "in.csv --at in.npy"]
)
def test_other_input_formats(source, run):
    frame = pd.DataFrame(DATA, columns=["x", "y"])
    np.save("in.npy", DATA)
    duckdb.from_df(frame).write_parquet("in[1].parquet")
    frame.to_csv("indexed.csv")
    Path("bare.csv").write_text(BARE)
    assert_allclose(run(f"eval {source}").table["density"], KDE(DATA).pdf(DATA), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.npy", np.load),
        ("out.parquet", lambda path: pd.read_parquet(path)["density"]),
        ("out.tsv", lambda path: pd.read_table(path)["density"]),
    ],
)
def test_other_output_formats(name, read, run):
    outcome = run(f"eval in.csv -o {name}")
    assert outcome.status == 0
    assert outcome.output == ""
    assert_allclose(read(name), KDE(DATA).pdf(DATA), rtol=1e-6)


def test_many_rows_keep_their_order_and_a_late_decimal_is_not_rounded(run, rng):
    values = np.append(rng.integers(0, 99, 300_000), 0.5)
    text = "id,v\n" + "".join(f"r{k},{value:g}\n" for k, value in enumerate(values))
    table = run("eval in.csv", text).table
    assert_array_equal(table["v"], values)
    assert_array_equal(table["id"], [f"r{k}" for k in range(len(values))])
    assert_allclose(table["density"], KDE(values).pdf(values), rtol=2e-6)


def test_skip_applies_to_the_data_and_not_to_the_points(run):
    Path("at.csv").write_text(CLEAN)
    assert run("eval in.csv --skip 1 --at at.csv", "Survey, spring\n" + CLEAN) == run("eval in.csv")


def test_a_title_that_is_left_out_is_named(run):
    outcome = run("eval in.csv", "Survey\n" + CLEAN)
    assert outcome.output == run("eval in.csv").output
    assert "left out the title 'Survey'" in outcome.messages


@pytest.mark.parametrize(
    ("data", "points", "options", "names"),
    [
        (CLEAN, "y,x\n2,1\n", "", ["y", "x"]),
        (CLEAN, "# y x\n2 1\n", "", ["y", "x"]),
        (CLEAN, "# Query points\n1 2\n", "", ["column0", "column1"]),
        ("# Simulated samples\n" + BARE, "x,y\n1,2\n", "", ["x", "y"]),
        (CLEAN.replace(",", ";").replace(".", ","), "x,y\n1,2\n", "--decimal ,", ["x", "y"]),
    ],
)
def test_points_are_matched_to_the_data(data, points, options, names, run):
    Path("at.txt").write_text(points)
    table = run(f"eval in.csv --at at.txt {options}", data).table
    assert list(table) == [*names, "density"]
    assert_allclose(table["density"], KDE(DATA).pdf([[1, 2]]), rtol=1e-6)


def test_clock_readings_keep_every_digit(run):
    text = "t\n1700000000000000001\n1700000000000000004\n"
    table = run("eval in.csv --bandwidth 2", text).table
    assert table["t"].diff()[1] == 3
    assert_allclose(table["density"], KDE([1, 4], 2).pdf([1, 4]))


@pytest.mark.parametrize(
    ("line", "text", "words"),
    [
        ("eval absent.csv", CLEAN, "no such file"),
        ("eval in.csv", CLEAN + "5,n/a\n", "data row 6"),
        ("eval in.csv --encoding base64", CLEAN, "expected an encoding"),
        ("eval in.csv --delimiter ab", CLEAN, "one character"),
        ("eval in.csv --columns z", CLEAN, "columns are x, y"),
        ("eval in.csv --bandwidth 1,2,3", CLEAN, "does not match"),
        ("eval in.csv --bounds 0", CLEAN, "LOW:HIGH"),
        ("eval in.csv --bounds 0:,0:", CLEAN, "outside the bounds"),
        ("grid in.csv --extent 0:,0:1", CLEAN, "both ends"),
        ("grid in.csv --size 10000000", CLEAN, "does not fit"),
        ("eval in.csv --nonsense", CLEAN, "--help"),
    ],
)
def test_errors_are_one_line_and_write_nothing(line, text, words, run):
    Path("out.csv").write_text("kept")
    outcome = run(f"{line} -o out.csv", text)
    assert outcome.status > 0
    assert outcome.output == ""
    assert outcome.messages.count("\n") == 1
    assert words in outcome.messages
    assert Path("out.csv").read_text() == "kept"
    assert sorted(os.listdir()) == ["in.csv", "out.csv"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664])
@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet", "out.npy", "out.svg"])
def test_output_keeps_its_permissions(name, mode, run):
    output = Path(name)
    output.touch()
    output.chmod(mode)
    command = "plot" if name == "out.svg" else "eval"
    assert run(f"{command} in.csv --columns x --backend numpy -o {name}").status == 0
    assert output.stat().st_size > 0
    assert stat.S_IMODE(output.stat().st_mode) == mode


@pytest.mark.skipif(
    os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away"
)
def test_output_keeps_its_owner_and_group(run):
    output = Path("out.csv")
    output.touch()
    os.chown(output, 1234, 5678)
    assert run("eval in.csv -o out.csv").status == 0
    assert output.stat().st_uid == 1234
    assert output.stat().st_gid == 5678


def test_text_stays_text(run):
    text = '=name,density,x\n=1+1,007,-1\n@cmd,1,2\n"-2+3",2,3\n"a, ""b""",3,5\n'
    outcome = run("eval in.csv --columns x", text)
    header, *rows = csv.reader(io.StringIO(outcome.output))
    assert header == ["'=name", "density_0", "x", "density"]
    assert [row[0] for row in rows] == ["'=1+1", "'@cmd", "'-2+3", 'a, "b"']
    assert rows[0][1:3] == ["007", "-1"]


def test_grid(run):
    table = run("grid in.csv --size 3,4 --extent -1:1,0:3").table
    nodes = table[["x", "y"]].to_numpy()
    assert nodes[5].tolist() == [0, 1]
    assert_allclose(table["density"], KDE(DATA).pdf(nodes), rtol=1e-5, atol=1e-8)


def test_bandwidth(run):
    table = run("bandwidth in.csv --bandwidth plugin --form diagonal --backend numpy").table
    expected = select_bandwidth(DATA, "plugin", form="diagonal", backend="numpy")
    assert_allclose(table, expected, rtol=1e-4)


@pytest.mark.parametrize(
    "options", ["", "--columns x --log", "--kind corner", "--kind scatter --log"]
)
def test_plot(options, run):
    assert run(f"plot in.csv --backend numpy -o out.png {options}").status == 0
    assert matplotlib.image.imread("out.png")[..., :3].std() > 0.02


def test_info(run):
    lines = run("info").output.splitlines()
    assert [line.split()[0] for line in lines] == ["fastkde", "numpy", "numba", "cupy"]
    assert ("fastkde-engine[cuda12]" if cuda.fault() else "works") in lines[-1]


def test_compare(run):
    lines = run("compare in.csv").output.splitlines()
    (numba,) = [line for line in lines if line.startswith("numba")]
    error = float(numba.split()[-1])
    assert error < 1e-6


def test_compare_leaves_out_a_second_call_that_compiles(run, monkeypatch):
    starts_and_ends = iter([0, 100, 0, 5, 0, 3, 0, 2])  # of the reference, then of three calls
    clock = SimpleNamespace(perf_counter=starts_and_ends.__next__)
    monkeypatch.setattr(_comparison, "time", clock)
    monkeypatch.setattr(cuda, "fault", lambda: "It is switched off.")
    lines = run("compare in.csv").output.splitlines()
    (numba,) = [line for line in lines if line.startswith("numba")]
    *_, first_call, seconds, speed_up, _error = numba.split()
    assert (first_call, seconds, speed_up) == ("5", "2", "50")


@pytest.mark.parametrize("line", ["info", "compare in.csv"])
def test_a_fault_in_numba_is_reported(line, run, monkeypatch):
    monkeypatch.setattr(cpu, "fault", lambda: "It is switched off.")
    outcome = run(line)
    assert outcome.status == 0
    assert "numba unavailable: It is switched off." in " ".join(outcome.output.split())


def test_help_has_examples():
    script = (
        "import runpy, sys\n"
        "sys.argv[1:] = ['eval', '--help']\n"
        "runpy.run_module('fastkde', run_name='__main__')"
    )
    assert "examples:" in run_python(script)
