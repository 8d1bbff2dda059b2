"""Counts what a call asks of the device. Run it as a script for a few typical calls.

An operation is a launch, an array operation or an upload; on a GPU, one is sometimes two launches.
A read makes the host wait for the device.
"""

import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import cupy
import numpy as np

from fastkde import KDE

STAND_IN = str(Path(cupy.__file__).parent)
READS = {
    "__bool__",
    "__float__",
    "__int__",
    "flatnonzero",
    "get",
    "item",
    "synchronize",
    "tolist",
    "unique",
}
# Views, allocations, and questions that the host can answer
FREE = {
    "__enter__",
    "__eq__",
    "__exit__",
    "__getattr__",
    "__getitem__",
    "__init__",
    "__len__",
    "broadcast_to",
    "device",
    "empty",
    "free_bytes",
    "get_current_stream",
    "get_default_memory_pool",
    "get_limit",
    "ravel",
    "reshape",
    "transpose",
    "used_bytes",
    "view",
}


class Counts(NamedTuple):
    operations: int
    reads: int
    lines: Counter  # of the callers that made them


def count(call, *arguments):
    kinds = Counter()
    lines = Counter()

    def note(frame, event, _):
        caller = frame.f_back
        if event != "call" or not in_stand_in(frame) or in_stand_in(caller):
            return
        name = operation_name(frame)
        if name not in FREE:
            kinds["reads" if name in READS else "operations"] += 1
            lines[f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno} {name}"] += 1

    sys.setprofile(note)
    try:
        call(*arguments)
    finally:
        sys.setprofile(None)
    return Counts(operations=kinds["operations"], reads=kinds["reads"], lines=lines)


def in_stand_in(frame):
    return frame.f_code.co_filename.startswith(STAND_IN)


def operation_name(frame):
    """Most operations share one wrapper, which holds the function that it forwards to."""
    name = frame.f_code.co_name
    if name == "forwarded":
        return getattr(frame.f_locals["function"], "__name__", name)
    return name


def build_and_evaluate(data):
    return KDE(data, "scott").logpdf(data)


def main():
    for n, d, dtype in [(1000, 2, "f8"), (60_000, 2, "f8"), (2000, 16, "f4")]:
        data = cupy.asarray(np.random.default_rng(0).standard_normal((n, d)).astype(dtype))
        kde = KDE(data, "scott")
        kde.logpdf(data)
        job = f"n = {n}, d = {d}, {kde.explain(data).method}"
        for label, call in {
            "with construction": build_and_evaluate,
            "prepared": kde.logpdf,
        }.items():
            counts = count(call, data)
            print(f"{job}, {label}: {counts.operations} operations, {counts.reads} reads")


if __name__ == "__main__":
    main()
