"""The manual's Python examples run as doctests. These check the rest of what it says."""

import inspect
import pkgutil
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastkde
from fastkde._engine import registry
from fastkde.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def listed_names(table):
    first_column = " ".join(re.findall(r"(?m)^\|(.*?)\|", table))
    return re.findall(r"`(\w+)`", first_column)


SECTIONS = dict(re.findall(r"(?s)## `([\w.]+)`(.*?)(?=\n## |\Z)", text_of("api.md")))
DASK_MEMBERS = ["H", "n", "d", "n_eff", "pdf", "logpdf", "grid"]
PUBLIC = [
    *(f"{owner}.{name}" for owner, table in SECTIONS.items() for name in listed_names(table)),
    *(f"fastkde.dask.KDE.{name}" for name in DASK_MEMBERS),
    "fastkde.Kernel.__call__",
]


def resolved(name):
    if name.startswith("fastkde.torch"):
        pytest.importorskip("torch")
    if name.startswith("fastkde.jax"):
        pytest.importorskip("jax")
    return pkgutil.resolve_name(name)


@pytest.mark.parametrize("name", SECTIONS)
def test_the_public_names_are_those_in_the_reference(name):
    owner = resolved(name)
    without_underscore = [each for each in dir(owner) if not each.startswith("_")]
    public = getattr(owner, "__all__", without_underscore)
    assert set(listed_names(SECTIONS[name])) == set(public)


def test_only_public_modules_lack_an_underscore():
    found = {module.name for module in pkgutil.walk_packages(fastkde.__path__, "fastkde.")}
    public = {name for name in found if "._" not in name}
    documented = set(SECTIONS) - {"fastkde", "fastkde.KDE", "fastkde.KDEBatch"}
    assert public == documented | {"fastkde.cli"}


@pytest.mark.parametrize("name", PUBLIC)
def test_help_stands_alone(name):
    member = resolved(name)
    text = inspect.getdoc(member)
    assert ">>>" in text
    if isinstance(member, property):
        return
    for argument in inspect.signature(member).parameters.keys() - {"self"}:
        assert re.search(rf"(?m)^    [\w*, ]*\b{argument}\b[\w, ]*:", text), argument
    if not inspect.isclass(member):
        assert "Returns:" in text or name.endswith(".save")


@pytest.mark.parametrize("line", re.findall(r"(?m)^fastkde (.*)", text_of("cli.md")))
def test_command_line_examples(line, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("data.csv", "points.csv"):
        frame = pd.DataFrame(np.exp(rng.standard_normal((60, 3))), columns=["x", "y", "w"])
        frame.assign(site=["north", "south"] * 30).to_csv(name, index=False)
    fastkde.KDE(frame[["x", "y"]]).save("model.fastkde")
    assert main(shlex.split(line)) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


def test_the_tests_that_guard_the_accuracy_argument_exist():
    cited = re.findall(r"(test_\w+\.py)::(test_\w+)", text_of("accuracy.md"))
    assert cited
    for file, function in cited:
        assert f"def {function}(" in (ROOT / "tests" / file).read_text(encoding="utf-8")


def test_the_table_of_methods_has_them_all():
    rows = re.findall(r"(?m)^\| (.*?) \|", text_of("backends.md").lower())
    assert {method.name for method in registry.METHODS} <= set(rows)
