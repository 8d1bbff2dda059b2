"""Counts what a call asks of the device.

An operation is a launch, an upload, or a call that has CuPy compute or copy something. A read makes
the host wait for the device. README.md has the rules.
"""

import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import cupy
import numpy as np
from cupy._array import allocation
from cupy._stopwatch import device_work

STAND_IN = str(Path(cupy.__file__).parent)
READS = {
    "__bool__",
    "__complex__",
    "__float__",
    "__format__",
    "__int__",
    "__repr__",
    "__str__",
    "asnumpy",
    "get",
    "item",
    "tobytes",
    "tolist",
}
# The data decide the size of their results, which CuPy must read before it can allocate them.
SIZED_BY_DATA = {
    "argwhere",
    "bincount",
    "compress",
    "extract",
    "flatnonzero",
    "nonzero",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
}
ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
IN_PLACE = {f"i{name}" for name in ARITHMETIC.split()} | {"nan_to_num"}
# Allocations, and ways into an array that touch none of its entries
FREE = {"<genexpr>", "__array__", "__getattr__", "__init__", "empty_like", "from_dlpack"}


class Counts(NamedTuple):
    operations: int
    reads: int
    lines: Counter  # of the callers that made them


class Cost(NamedTuple):
    operations: int = 0
    reads: int = 0


def count(call, *arguments):
    costs = []
    lines = Counter()

    def note(frame, event, result):
        caller = frame.f_back
        if event != "return" or not in_stand_in(frame) or in_stand_in(caller):
            return
        cost = cost_of(frame, result)
        if any(cost):
            costs.append(cost)
            place = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
            lines[f"{place} {operation_name(frame)}"] += sum(cost)

    sys.setprofile(note)
    try:
        call(*arguments)
    finally:
        sys.setprofile(None)
    return Counts(
        operations=sum(cost.operations for cost in costs),
        reads=sum(cost.reads for cost in costs),
        lines=lines,
    )


def host_seconds(call, *arguments):
    """The calling thread's own time, without what a GPU would do."""
    start = time.thread_time() - device_work.seconds
    call(*arguments)
    return time.thread_time() - device_work.seconds - start


def in_stand_in(frame):
    return frame.f_code.co_filename.startswith(STAND_IN)


def operation_name(frame):
    """Most operations share one wrapper, which holds the function that it forwards to."""
    name = frame.f_code.co_name
    if name == "forwarded":
        return getattr(frame.f_locals["function"], "__name__", name)
    return name


def cost_of(frame, result):
    """Of one call into the stand-in, which has just returned."""
    name = operation_name(frame)
    file = Path(frame.f_code.co_filename).name
    if file == "cuda.py":
        return Cost(reads=1) if name == "synchronize" else Cost()
    if name in FREE:
        return Cost()
    if name in READS:
        return Cost(reads=1)
    is_where_alone = name == "where" and len(frame.f_locals["args"]) == 1
    if name in SIZED_BY_DATA or is_where_alone:
        return Cost(operations=1, reads=1)

    operations = 1 if does_work(frame, result) else 0
    if name not in ("__getitem__", "__setitem__"):
        return Cost(operations)
    index = frame.f_locals["index"]
    parts = index if isinstance(index, tuple) else (index,)
    uploads = [part for part in parts if isinstance(part, np.ndarray | list)]
    masks = [part for part in parts if getattr(part, "dtype", None) == np.bool_]
    return Cost(operations=operations + len(uploads), reads=len(masks))


def does_work(frame, result):
    """A view, an empty array and a fact that the host knows all cost nothing."""
    if result is None:  # a launch, or a change in place
        return True
    outputs = [array for array in hosts_in(result) if array.size]
    function = frame.f_locals.get("function")
    may_overwrite = (
        isinstance(function, np.ufunc)
        or frame.f_code.co_name == "__array_ufunc__"
        or operation_name(frame) in IN_PLACE
        or frame.f_locals.get("kwargs", {}).get("out") is not None
    )
    if may_overwrite:
        return bool(outputs)

    parameters = ("self", "a", "obj", "args")
    inputs = hosts_in([frame.f_locals.get(parameter) for parameter in parameters])
    owner = getattr(function, "__self__", None)  # a forwarded method is bound to its host array
    if isinstance(owner, np.ndarray):
        inputs.append(owner)
    given = {id(allocation(array)) for array in inputs}
    return any(id(allocation(array)) not in given for array in outputs)


def hosts_in(value):
    """What lies behind the device arrays in a nest of tuples and lists."""
    if isinstance(value, tuple | list):
        return [array for item in value for array in hosts_in(item)]
    return [value._host] if isinstance(value, cupy.ndarray) else []
