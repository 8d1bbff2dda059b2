"""Files as people and programs write them: each reads like the clean one, or is refused with its cause."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

from fastkde.cli._layout import TextOptions
from fastkde.cli._reading import Sheet

DATA = np.array([[1.5, -2.25], [13.0, 4.5], [2.75, 1.0], [0.5, 0.25], [4.0, 3.0]])
DEFAULTS = TextOptions(delimiter=None, decimal=None, header=None, encoding="utf-8", skip=0)


def rows(form):
    return "".join(form.format(x=x, y=y, k=k) + "\n" for k, (x, y) in enumerate(DATA, start=1))


def with_commas(text):
    return text.replace(".", ",")


BARE = rows("{x},{y}")
CLEAN = "x,y\n" + BARE


def numbers_in(path, **options):
    sheet = Sheet(str(path), DEFAULTS._replace(**options))
    return {
        name: values.tolist() for name, values in sheet.columns(sheet.numeric_names(None)).items()
    }


def expected(first="x", second="y"):
    return {first: DATA[:, 0].tolist(), second: DATA[:, 1].tolist()}


@pytest.fixture
def read(tmp_path):
    def read(content, name="in.csv", **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return numbers_in(path, **options)

    return read


NAMED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces around commas": CLEAN.replace(",", " , "),
    "decimal commas": with_commas(CLEAN.replace(",", ";")),
    "quoted decimal commas": "x,y\n" + with_commas(rows('"{x}","{y}"')),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "title": "Survey of 2026\n\n" + CLEAN,
    "title over many columns": "Survey\nsite,date,note,x,y\n"
    + rows("North,2024-01-05,dry,{x},{y}"),
    "padded title": "Survey,\n,\n" + CLEAN,
    "wide title": "Survey, spring, north field\n" + CLEAN,
    "details above": "Rows,5\nsite,x,y\n" + rows("a,{x},{y}"),
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "blank rows": CLEAN.replace("\n13.0", "\n\n  \n,\n13.0") + "\n\n",
    "delimiter ends each row": CLEAN.replace("\n", ",\n"),
    "delimiter ends each row of data": "x,y\n" + rows("{x},{y},"),
    "Stan": "# model = m\n#   seed = 1\nx,y\n# Step size\n# 0.4, 0.5\n"
    + BARE
    + "# \n#  Elapsed: 1 s, in all\n",
    "comments among labels": "site,x,y\n# step size, 0.4\n" + rows("a,{x},{y}") + "#\n# done\n",
    "labels that start with #": "id,x,y\n" + rows("#{k},{x},{y}"),
    "a label like a comment": "id,x,y\n" + rows("a,{x},{y}").replace("a", "# of eggs", 1),
    "savetxt": "# x y\n" + rows("{x:.18e} {y:.18e}"),
    "savetxt with commas": "# made today\n# x,y\n" + BARE,
    "chain": f"#{'x':>9} {'y':>10}\n" + rows("{x:10} {y:10}") + "#restarted\n",
    "chain without a space": "#x   y\n" + rows(" {x:<6} {y} "),
    "write.csv": '"","x","y"\n' + rows('"{k}",{x},{y}'),
    "write.csv2": '"";"x";"y"\n' + with_commas(rows('"{k}";{x};{y}')),
    "write.table": '"x" "y"\n' + rows('"{k}" {x} {y}'),
    "write.table with labels": '"x" "y"\n' + rows('"Fiat  {k}" {x} {y}'),
    "write.table with commas": '"x","y"\n' + rows('"{k}",{x},{y}'),
    "write.table without quotes": "x\ty\n" + rows("{k}\t{x}\t{y}"),
    "a repeating index": ",x,y\n" + rows("0,{x},{y}"),
    "codes": "month,x,y\n" + rows("2020_{k},{x},{y}"),
    "other delimiters in text": "tags,time,x,y\n" + rows("a;b|c,2024-01-05 10:00,{x},{y}"),
    "apostrophes and inches": "note,x,y\n" + rows("'tis 5\" long,{x},{y}"),
    "line breaks in text": "note,x,y\n" + rows('"one\n# two",{x},{y}'),
}
UNNAMED = {
    "commas": BARE,
    "decimal commas and tabs": with_commas(rows("{x}\t{y}")),
    "decimal commas and semicolons": with_commas(rows("{x};{y}")),
    "savetxt": rows("{x:.18e} {y:.18e}"),
    "savetxt with a remark": "# drawn with seed 3\n" + rows("{x} {y}"),
    "aligned": rows("{x:10}{y:10}"),
}


@pytest.mark.parametrize("kind", NAMED)
def test_a_file_reads_like_the_clean_one(kind, read):
    assert read(NAMED[kind]) == expected()


@pytest.mark.parametrize("kind", UNNAMED)
def test_a_file_without_names_keeps_its_first_row(kind, read):
    assert read(UNNAMED[kind]) == expected("column0", "column1")


@pytest.mark.parametrize("top", ["", "Heights in 2026\n", "# Heights\n\n"])
@pytest.mark.parametrize("name", ["cm", "height in cm", "Na"])
def test_one_column(top, name, read):
    assert read(f"{top}{name}\n170\n180\n175\n") == {name: [170, 180, 175]}


@pytest.mark.parametrize(
    ("text", "options", "flag", "numbers"),
    [
        ("x;y\n1,200;5\n3,400;6\n", {"decimal": ","}, "--decimal", {"x": [1.2, 3.4], "y": [5, 6]}),
        ("cm\n1,5\n2,25\n", {"decimal": ","}, "--decimal", {"cm": [1.5, 2.25]}),
        ("cm\n1,5\n2,25\n", {"delimiter": ";"}, "--delimiter", {"cm": [1.5, 2.25]}),
        ("x y\n" + with_commas(rows("{x} {y}")), {"decimal": ","}, "--decimal", expected()),
        ("2019,2020\n" + BARE, {"header": True}, "--header", expected("2019", "2020")),
        (
            "Survey\nland,2019,2020\n" + rows("a,{x},{y}"),
            {"header": True},
            "--header",
            expected("2019", "2020"),
        ),
        (",0,1\n" + rows("{k},{x},{y}"), {"header": True}, "--header", expected("0", "1")),
        ("0,1\n2,3\n", {"header": False}, "--no-header", {"column0": [0, 2], "column1": [1, 3]}),
        ("Survey, spring\n" + CLEAN, {"skip": 1}, "--skip", expected()),
    ],
)
def test_doubt_names_the_flag_that_settles_it(text, options, flag, numbers, read):
    with pytest.raises(ValueError, match=flag):
        read(text)
    assert read(text, **options) == numbers


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("x,X\n" + BARE, "same name"),
        (CLEAN + "5,n/a\n", "'y' is missing or not finite in data row 6"),
        (CLEAN + "#5,6\n", "'#5' in data row 6"),
        (CLEAN + "5,1_0\n", "'1_0' in data row 6"),
        (CLEAN + "1,2,3\n" * 9, "Line: 7"),
        ("x,y\nNA,NA\n" + BARE, "data row 1"),
        ("x,y\nlost,lost too\n" + BARE, "'lost' in data row 1"),
        ("x,y\n-,-\n" + BARE, "data row 1, '- | -'"),
        ('x\n1\n""\n2\n', "missing or not finite in data row 2"),
        ("height in cm\nabout 170\n" + rows("{x}"), "'about 170' in data row 1"),
        ("nan\n1\n2\n4\n", "data row 1"),
        ('"","x"\n"a",NA\n"b",1\n"c",3\n', "data row 1"),
        ("x,y\n$1,2\n$2,5\n$4,3\n", "'$1'"),
        ("p;kg\n1.234;2,5\n987;3,1\n2.500;4,2\n", "may mark thousands"),
        ("n,x\na,1\nb,2\nTotal,3\n,\n", "total"),
        ('"x\n' + rows("{x}"), "quote"),
        ('x,n\n"1,a\n2,b\n', "quote"),
    ],
)
def test_a_fault_is_named(text, words, read):
    with pytest.raises(ValueError, match=re.escape(words)):
        read(text)


@pytest.mark.parametrize(
    ("delimiter", "odd", "words"),
    [
        (",", "1,2,a,4", "Line: 150002"),
        (",", "1", "data row 150001"),
        (",", '1,2,"a', "never closed"),
        (",", '1,2,"a\n3,4,b"', "encloses lines"),
        (",", '1,2,"a\n3,4,"b"', "quote"),
        (" ", "1,a", "line 150002"),
        (" ", '1,2,"a\n3,4,b"', "encloses lines"),
    ],
)
def test_an_odd_row_far_down_is_not_lost(delimiter, odd, words, read):
    text = "x,y,note\n" + "1.5,2.5,a\n" * 150_000 + odd + "\n5,6,c\n"
    with pytest.raises(ValueError, match=words):
        read(text.replace(",", delimiter))


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("utf-16", "größe"), ("cp1252", "5 € \u2013 cup"), ("shift_jis", "表ソ"), ("latin-1", "é")],
)
def test_any_encoding_can_be_named(encoding, name, read):
    content = f"{name},y\n{BARE}".encode(encoding)
    assert read(content, encoding=encoding) == expected(name)
    with pytest.raises(ValueError, match="--encoding"):
        read(content)


def test_gzip_is_read_whole_or_refused(read):
    packed = gzip.compress(CLEAN.encode())
    assert read(packed, "in.csv.gz") == expected()
    with pytest.raises(ValueError, match="cannot be read"):
        read(packed[:-10], "in.csv.gz")


@pytest.mark.parametrize("stem", ["lr=0.01/run", "r*n", "ru[n]", 'it\'s "run"'])
def test_a_path_is_only_a_path(stem, read, tmp_path):
    other = pd.DataFrame({"x": [7.0], "y": [8.0]})
    other.to_csv(tmp_path / "run.csv", index=False)
    other.to_parquet(tmp_path / "run.parquet")
    assert read(CLEAN, f"{stem}.csv") == expected()
    assert read(pd.DataFrame(expected()).to_parquet(), f"{stem}.parquet") == expected()


@pytest.mark.parametrize(
    "index",
    [pd.RangeIndex(5), pd.Index([9, 4, 1, 0, 7], name="id"), pd.MultiIndex.from_arrays(DATA.T)],
)
def test_the_index_that_pandas_stores_is_left_out(index, read):
    assert read(pd.DataFrame(expected(), index=index).to_parquet(), "in.parquet") == expected()


def test_a_workbook_is_refused_by_name(read):
    with pytest.raises(ValueError, match="workbook"):
        read(b"PK\x03\x04", "in.XLSX")


@pytest.mark.parametrize("large", [2**53 + 1, -(2**62) - 1, 2**64 - 1])
def test_large_integers_keep_their_digits(large, read, tmp_path):
    assert read(f"t\n{large}\n1\n") == {"t": [large, 1]}
    path = tmp_path / "points.csv"
    path.write_text(f"note,t\na,{large}\nb,\n")
    assert Sheet(str(path), DEFAULTS).columns(["t"], allow_missing=True)["t"].tolist() == [
        large,
        None,
    ]
