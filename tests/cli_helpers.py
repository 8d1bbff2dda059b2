"""Runs the command line in the test's own process."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastkde.cli import main

DATA = np.array([[1.5, -2.25], [3.0, 4.5], [2.75, 1.0], [0.5, 0.25], [4.0, 3.0]])
BARE = "".join(f"{x},{y}\n" for x, y in DATA)
CLEAN = "x,y\n" + BARE


class Outcome(NamedTuple):
    status: int
    output: str
    messages: str

    @property
    def table(self):
        assert self.status == 0, self.messages
        return pd.read_csv(io.StringIO(self.output))


def run_command(capfd, line, text=CLEAN):
    """With a text as in.csv."""
    Path("in.csv").write_bytes(text.encode())
    try:
        status = main(line.split())
    except SystemExit as exit_:
        status = exit_.code
    output, messages = capfd.readouterr()
    return Outcome(status, output, messages)
