"""What `help()` and a type checker tell a user of the estimator."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import fastkde
from fastkde import KDE, KDEBatch, datasets
from fastkde.compat import KernelDensity, gaussian_kde

ROOT = Path(__file__).parents[1]
CLASSES = [KDE, KDEBatch, gaussian_kde, KernelDensity]
FUNCTIONS = [fastkde.load, fastkde.select_bandwidth, datasets.spiral]


def own_methods(owner):
    members = [getattr(member, "fget", member) for member in vars(owner).values()]
    return [
        member
        for member in members
        if inspect.isfunction(member)
        and member.__module__.startswith("fastkde")
        and not member.__name__.startswith("_")
    ]


@pytest.mark.parametrize(
    "public",
    [*CLASSES, *FUNCTIONS, *(method for owner in CLASSES for method in own_methods(owner))],
    ids=lambda public: public.__qualname__,
)
def test_help_gives_each_argument_and_an_example(public):
    text = inspect.getdoc(public)
    arguments = set(inspect.signature(public).parameters) - {"self"}
    assert {name for name in arguments if f"\n    {name}: " not in text} == set()
    assert ">>> " in text


# Under --strict, mypy also fails a line whose expected error is missing.
USER_PROGRAM = """
import jax
import numpy as np
import numpy.typing as npt
import polars as pl
import torch

from fastkde import KDE, load, select_bandwidth

frame = pl.DataFrame({"x": [0.0, 1.0]})
kde = KDE(frame.lazy(), [0.5], weights=frame["x"], bounds=[(0, None)], periodic=["x"])

array: npt.NDArray[np.float64] = kde.pdf(frame)
array = KDE.pdf(kde, [[0.0], [1]])
array = kde.gradient(np.zeros(3)) + kde.mass(None, [1.0, None])
array = select_bandwidth(array, "scott")
number: float = kde.pdf(0.5)
number = -kde.logpdf(np.zeros(1)) / 2 + 1.0
tensor: torch.Tensor = kde.logpdf(torch.zeros(3)).exp()
tensor = kde.mass(None, tensor)
tensor = KDE(tensor).sample(np.int64(3), rng=0)
kde.cdf(jax.numpy.zeros(3)).block_until_ready()
kde = load("model").marginal(0).conditional({"x": 1})

kde.pdf(object())  # type: ignore[call-overload]
KDE(print)  # type: ignore[arg-type]
text: str = kde.pdf([0.5])  # type: ignore[assignment]
text = kde.pdf(torch.zeros(3))  # type: ignore[assignment]
tensor = kde.pdf(array)  # type: ignore[assignment]
kde.sample(0.5)  # type: ignore[arg-type]

from fastkde._model.coordinates import Coordinates
from fastkde._model.jobs import PointsJob
from fastkde._model.logsum import LogSum

rows = Coordinates("text", print)  # type: ignore[arg-type]
LogSum(None, {})  # type: ignore[arg-type]
PointsJob(rows, 1e-6, log_atol=rows)  # type: ignore[arg-type]
PointsJob(rows, 1e-6, leave_out=kde)  # type: ignore[arg-type]
"""


@pytest.mark.slow
def test_a_type_checker_passes_good_calls_and_fails_bad_ones(tmp_path):
    for module in ("mypy", "torch", "jax"):
        pytest.importorskip(module)
    program = tmp_path / "program.py"
    program.write_text(USER_PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", program]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
