"""Errors speak the command line's language: its flags, its columns and one count of rows."""

from importlib.metadata import version

import pytest

NEGATIVE = "x,y\n1,2\n2,3.5\n-1,4\n3,1\n5,2\n"
GAP_AND_GROUPS = "x,y,g\n,2,b\n2,3.5,a\n-1,4,b\n3,1,a\n5,2,b\n4,7,a\n"


@pytest.mark.parametrize("fault", ["--bounds x=0:", "--log-axes x", "--weights x", "--counts x"])
@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("eval in.csv", NEGATIVE),
        ("compare in.csv", NEGATIVE),
        ("plot in.csv -o out.png", NEGATIVE),
        ("grid in.csv --dropna", GAP_AND_GROUPS),
        ("eval in.csv --dropna --by g", GAP_AND_GROUPS),
        ("plot in.csv --dropna --by g --kind corner -o out.png", GAP_AND_GROUPS),
    ],
)
def test_rows_are_counted_from_one_and_quoted(command, text, fault, run):
    assert "data row 3, '-1 | 4" in run(f"{command} {fault}", text).messages


@pytest.mark.parametrize(
    ("options", "text", "words"),
    [
        ("", NEGATIVE.replace("-1", ""), "data row 3, ' | 4'"),
        ("--bounds 0:,:", NEGATIVE.replace("x", "row 0"), "column 'row 0' is -1"),
        ("--bandwidth scott", "row 0,y\n1,2\n1,3\n1,5\n", "in.csv: column 'row 0' is constant"),
        ("--bandwidth scott", "x,y\n1,2\n2,4\n3,6\n", "with --form scalar"),
        ("--log-axes x", NEGATIVE, "--log-axes: needs positive data"),
        ("--periodic 0 --bounds y=0:9", NEGATIVE, "column 'x' needs finite --bounds NAME=LOW:HIGH"),
        ("--bounds 0:", NEGATIVE, "expected LOW:HIGH for each of the 2 axes"),
        ("--bounds 0:", NEGATIVE, "as in --bounds NAME=0:"),
        ("--bandwidth weekly", NEGATIVE, "a duration such as 3d"),
        ("--log-axes x", NEGATIVE, "use --bounds NAME=0: on"),
    ],
)
def test_errors_use_the_files_and_the_flags_words(options, text, words, run):
    assert words in run(f"eval in.csv {options}", text).messages


def test_the_labels_may_be_among_the_columns(run):
    line = "eval in.csv --by g --bandwidth 1 --columns"
    assert run(f"{line} y,g", GAP_AND_GROUPS).table.equals(run(f"{line} y", GAP_AND_GROUPS).table)
    assert "has only 'g', which --by takes" in run(f"{line} g", GAP_AND_GROUPS).messages


def test_version(run):
    assert run("--version") == (0, f"fastkde {version('fastkde-engine')}\n", "")
