"""Shares out among the cores work that comes in parts, such as patches or widths.

A large part has all the cores in turn. Small ones have a core each, as their steps are too short to
share. A part's bits depend on no thread count, so the choice changes no result.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastkde._backends.cpu import NumbaBackend
from fastkde._backends.protocol import Backend, Result, Task
from fastkde._backends.tree_loops import row_blocks
from fastkde._methods.lattice.patches import Patch
from fastkde._methods.workspace import Workspace
from fastkde._tuning import lattice as tuning
from fastkde._util.arrays import Array, namespace


def suits_one_core(patch: Patch, rows: int) -> bool:
    """With so many samples to spread and points to read."""
    return rows <= tuning.MOST_ROWS_FOR_ONE_CORE and patch.nodes <= tuning.MOST_NODES_FOR_ONE_CORE


def side_by_side(
    workspace: Workspace, work: Callable[[Workspace, Task], Result], parts: Sequence[Task]
) -> Iterator[Result]:
    """Each part's result, in order. On the CPU it is given a workspace with a single core."""
    if workspace.xp is not np or len(parts) <= 1:
        return one_by_one(workspace, work, parts)
    one_core = NumbaBackend(threads=1)
    own = Workspace(workspace.kernel_sum, one_core, progress=False, cache=workspace.cache)
    return workspace.run(functools.partial(work, own), parts, "lattice: parts")


def one_by_one(
    workspace: Workspace, work: Callable[[Workspace, Task], Result], parts: Sequence[Task]
) -> Iterator[Result]:
    return (work(workspace, part) for part in parts)


def long_blocks(backend: Backend, count: int, numbers_per_row: int) -> list[slice]:
    """Of rows, for array code that makes several short calls for each part in each block."""
    blocks = row_blocks(count, numbers_per_row, backend.block_bytes)
    each = math.ceil(len(blocks) / tuning.MOST_LONG_BLOCKS) if backend.xp is np else 1
    starts = [block.start for block in blocks[::each]]
    return list(map(slice, starts, [*starts[1:], count]))


def joined(pieces: Sequence[Array]) -> Array:
    return pieces[0] if len(pieces) == 1 else namespace(pieces[0]).concatenate(pieces)


def mapped(
    backend: Backend, function: Callable[[Task], Result], tasks: Sequence[Task]
) -> list[Result]:
    """For tasks so short that a GPU need not be waited for between them."""
    return list(backend.map(function, tasks) if backend.xp is np else map(function, tasks))
