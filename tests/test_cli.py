import csv
import io
import os
import stat

import duckdb
import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from helpers import run_python

from fastkde import KDE, select_bandwidth
from fastkde._backends import cpu
from fastkde.cli import main

DATA = np.array([[1.5, -2.25], [3.0, 4.5], [2.75, 1.0], [0.5, 0.25], [4.0, 3.0]])
CLEAN = "x,y\n" + "".join(f"{x},{y}\n" for x, y in DATA)


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(line, text=CLEAN):
        (tmp_path / "in.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        try:
            status = main(line.split())
        except SystemExit as exit_:
            status = exit_.code
        return status, *capfd.readouterr()

    return run


def table(output):
    return pd.read_csv(io.StringIO(output))


def test_eval(run):
    status, output, notes = run(
        "eval in.csv", "id,x,y\n" + "".join(f"p{i},{x},{y}\n" for i, (x, y) in enumerate(DATA))
    )
    assert (status, notes) == (0, "fastkde: using columns x, y; left out: id\n")
    assert list(table(output)) == ["id", "x", "y", "density"]
    np.testing.assert_allclose(table(output)["density"], KDE(DATA).pdf(DATA), rtol=1e-6)


def test_every_option_reaches_the_estimate(run, tmp_path):
    (tmp_path / "at.tsv").write_text("note\ty\nfar\t4.9\nblank\t\n")
    options = "--columns y --weights x --bandwidth 2 --kernel biweight --bounds -3:5 --periodic y --backend numpy --log"
    found = table(run(f"eval in.csv --at at.tsv {options}")[1])
    kde = KDE(DATA[:, 1], 2, weights=DATA[:, 0], kernel="biweight", bounds=(-3, 5), periodic=[0])
    assert list(found) == ["note", "y", "log_density"]
    np.testing.assert_allclose(found["log_density"], [kde.logpdf(4.9), np.nan])


def test_other_formats_and_outputs(run, tmp_path):
    expected = KDE(DATA).pdf(DATA)
    np.save("in.npy", DATA)
    duckdb.from_df(pd.DataFrame(DATA, columns=["x", "y"])).write_parquet("in[1].parquet")
    pd.DataFrame(DATA, columns=["x", "y"]).to_csv("indexed.csv")
    (tmp_path / "bare.csv").write_text(CLEAN[4:])
    for source in ("in.npy", "in[1].parquet", "indexed.csv", "bare.csv", "in.csv --at in.npy"):
        np.testing.assert_allclose(table(run(f"eval {source}")[1])["density"], expected, rtol=1e-6)
    for name, read in [
        ("a.npy", np.load),
        ("a.parquet", lambda p: duckdb.read_parquet(p).df()["density"]),
        ("a.tsv", lambda p: pd.read_table(p)["density"]),
    ]:
        assert run(f"eval in.csv -o {name}")[:2] == (0, "")
        np.testing.assert_allclose(read(name), expected, rtol=1e-6)


def test_many_rows_keep_their_order_and_a_late_decimal_is_not_rounded(run, rng):
    values = np.append(rng.integers(0, 99, 300_000), 0.5)
    found = table(
        run("eval in.csv", "id,v\n" + "".join(f"r{i},{v:g}\n" for i, v in enumerate(values)))[1]
    )
    np.testing.assert_array_equal(found["v"], values)
    np.testing.assert_array_equal(found["id"], [f"r{i}" for i in range(len(values))])
    np.testing.assert_allclose(found["density"], KDE(values).pdf(values), rtol=2e-6)


def test_skip_applies_to_the_data_and_not_to_the_points(run, tmp_path):
    (tmp_path / "at.csv").write_text(CLEAN)
    assert run("eval in.csv --skip 1 --at at.csv", "Survey, spring\n" + CLEAN) == run("eval in.csv")


def test_clock_readings_keep_every_digit(run):
    found = table(
        run("eval in.csv --bandwidth 2", "t\n1700000000000000001\n1700000000000000004\n")[1]
    )
    assert found["t"].diff()[1] == 3
    np.testing.assert_allclose(found["density"], KDE([1, 4], 2).pdf([1, 4]))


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
        ("grid in.csv --size 10000000", CLEAN, "does not fit"),
        ("eval in.csv --nonsense", CLEAN, "--help"),
    ],
)
def test_errors_are_one_line_and_write_nothing(line, text, words, run, tmp_path):
    (tmp_path / "out.csv").write_text("kept")
    status, output, message = run(f"{line} -o out.csv", text)
    assert (status > 0, output, message.count("\n")) == (True, "", 1)
    assert words in message
    assert (tmp_path / "out.csv").read_text() == "kept"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664])
@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet", "out.npy", "out.svg"])
def test_output_keeps_its_permissions(name, mode, run, tmp_path):
    output = tmp_path / name
    output.touch()
    output.chmod(mode)
    command = "plot" if name == "out.svg" else "eval"
    assert run(f"{command} in.csv --columns x -o {name}")[0] == 0
    assert output.stat().st_size > 0
    assert stat.S_IMODE(output.stat().st_mode) == mode


@pytest.mark.skipif(
    os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away"
)
def test_output_keeps_its_owner_and_group(run, tmp_path):
    output = tmp_path / "out.csv"
    output.touch()
    os.chown(output, 1234, 5678)
    assert run("eval in.csv -o out.csv")[0] == 0
    assert (output.stat().st_uid, output.stat().st_gid) == (1234, 5678)


def test_text_stays_text(run):
    text = '=name,density,x\n=1+1,007,-1\n@cmd,1,2\n"-2+3",2,3\n"a, ""b""",3,5\n'
    header, *rows = csv.reader(io.StringIO(run("eval in.csv --columns x", text)[1]))
    assert header == ["'=name", "density_0", "x", "density"]
    assert [row[0] for row in rows] == ["'=1+1", "'@cmd", "'-2+3", 'a, "b"']
    assert rows[0][1:3] == ["007", "-1.0"]


def test_grid_and_bandwidth(run):
    found = table(run("grid in.csv --size 3,4 --extent -1:1,0:3")[1])
    assert found.iloc[5, :2].tolist() == [0, 1]
    np.testing.assert_allclose(
        found["density"], KDE(DATA).pdf(found.to_numpy()[:, :2]), rtol=1e-5, atol=1e-8
    )
    found = table(run("bandwidth in.csv --bandwidth plugin --form diagonal")[1])
    np.testing.assert_allclose(found, select_bandwidth(DATA, "plugin", form="diagonal"), rtol=1e-4)


@pytest.mark.parametrize(
    "options", ["", "--columns x --log", "--kind corner", "--kind scatter --log"]
)
def test_plot(options, run):
    assert run(f"plot in.csv -o out.png {options}")[0] == 0
    assert matplotlib.image.imread("out.png")[..., :3].std() > 0.02


def test_info_and_compare(run):
    lines = run("info")[1].splitlines()
    assert [line.split()[0] for line in lines] == ["fastkde", "numpy", "numba", "cupy"]
    assert "works" in lines[3] or "fastkde-engine[cuda12]" in lines[3]
    numba = next(line for line in run("compare in.csv")[1].splitlines() if line.startswith("numba"))
    assert float(numba.split()[-1]) < 1e-6


@pytest.mark.parametrize("line", ["info", "compare in.csv"])
def test_a_fault_in_numba_is_reported(line, run, monkeypatch):
    monkeypatch.setattr(cpu, "fault", lambda: "It is switched off.")
    status, output, _ = run(line)
    assert status == 0
    assert "numba unavailable: It is switched off." in " ".join(output.split())


def test_help_has_examples():
    assert "examples:" in run_python(
        "import runpy, sys; sys.argv[1:] = ['eval', '--help']; runpy.run_module('fastkde', run_name='__main__')"
    )
