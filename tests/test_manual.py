"""The manual's Python examples run as doctests. These check the rest of what it says."""

import pkgutil
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastkde.cli import main

ROOT = Path(__file__).parents[1]
SECTIONS = re.findall(
    r"(?s)## `([\w.]+)`(.*?)(?=\n## |\Z)", (ROOT / "docs/api.md").read_text(encoding="utf-8")
)


@pytest.mark.parametrize(("name", "table"), SECTIONS, ids=[name for name, _ in SECTIONS])
def test_the_public_names_are_those_in_the_reference(name, table):
    if name == "fastkde.torch":
        pytest.importorskip("torch")
    owner = pkgutil.resolve_name(name)
    public = getattr(owner, "__all__", [each for each in dir(owner) if not each.startswith("_")])
    assert set(re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\|(.*?)\|", table)))) == set(
        public
    )


@pytest.mark.parametrize(
    "line", re.findall(r"(?m)^fastkde (.*)", (ROOT / "docs/cli.md").read_text(encoding="utf-8"))
)
def test_command_line_examples(line, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("data.csv", "points.csv"):
        pd.DataFrame(np.exp(rng.standard_normal((60, 3))), columns=["x", "y", "w"]).to_csv(
            name, index=False
        )
    assert main(shlex.split(line)) == 0


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
