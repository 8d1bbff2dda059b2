"""All that rests on Dask's private names, and so may break with a release of Dask.

These are a frame's `_meta`, the expressions that describe how it is made, and the names of tasks.
`dask.dataframe` is imported late, as it needs pandas, which those who pass arrays may lack.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import dask

Expression: TypeAlias = Any  # one step in the making of a frame, with all that leads to it

# A task of each of Dask's ways to shuffle a frame: on disk, between workers, and as plain tasks.
_SHUFFLE_TASKS = (
    "zpartd",
    "shuffle-transfer",
    "hash-join-transfer",
    "group-taskshuffle",
    "group-simpleshuffle",
)


def without_rows(frame: Any) -> Any:
    """An empty pandas frame or series with the same columns, dtypes and kind of index."""
    return frame._meta


def optimised(frame: Any) -> Any:
    """The optimised frame, with its partitions as they are.

    Left to itself, Dask fuses small reads, by a rule that depends on the columns that are read.
    """
    with dask.config.set({"optimization.tune.active": False}):
        faster = frame.optimize()
    return faster if faster.npartitions == frame.npartitions else frame


def pending_shuffles(value: Any) -> set[str]:
    """Names for the runs of shuffles that `value` is still to go through."""
    if not dask.is_dask_collection(value):
        return set()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in value.__dask_graph__()}
    return {name for name in names if any(task in name for task in _SHUFFLE_TASKS)}


def on_one_run(first: Any, second: Any) -> tuple[Any, Any]:
    """The same two frames, made from a single run of all the steps that they share.

    The optimiser would rewrite those steps for each frame apart. So each fork, a shared step after
    which the frames go their own ways, is frozen into plain tasks, which it cannot see into.
    """
    roots = [first.expr, second.expr]
    frozen_names: set[str] = set()
    while True:
        forks = [step for step in _forks(roots) if step._name not in frozen_names]
        if not forks:
            break
        # The earliest first, so that a later one is built on it and not on another run.
        fork = min(forks, key=_count_steps)
        frozen = _frozen(_needed_part(fork, roots))
        frozen_names.add(frozen._name)
        roots = [root.substitute(fork, frozen) for root in roots]
    first_root, second_root = roots
    return type(first)(first_root), type(second)(second_root)


def _forks(roots: list[Expression]) -> Iterator[Expression]:
    """The steps that both expressions take, from which either goes its own way."""
    first_root, second_root = roots
    shared = _names_of_steps(first_root) & _names_of_steps(second_root)
    for root in roots:
        if root._name in shared:
            yield root
        for step in root.walk():
            if step._name not in shared:
                yield from (source for source in step.dependencies() if source._name in shared)


def _names_of_steps(root: Expression) -> set[str]:
    """Those that give a frame or a series. A scalar has no rows to reorder."""
    return {step._name for step in root.walk() if step.ndim > 0}


def _count_steps(root: Expression) -> int:
    return len(list(root.walk()))


def _needed_part(fork: Expression, roots: list[Expression]) -> Any:
    """The fork's frame; only some of its columns, if all that is done with it is to select them."""
    import dask.dataframe as dd
    from dask.dataframe.dask_expr._expr import Projection

    frame = dd.get_collection_type(without_rows(fork))(fork)
    if frame.ndim < 2 or any(root._name == fork._name for root in roots):
        return frame
    users = [step for root in roots for step in root.walk() if _reads(step, fork)]
    if not all(isinstance(step, Projection) for step in users):
        return frame
    needed = {column for step in users for column in step.columns}
    return frame[[column for column in frame.columns if column in needed]]


def _reads(step: Expression, source: Expression) -> bool:
    return any(dependency._name == source._name for dependency in step.dependencies())


def _frozen(frame: Any) -> Expression:
    import dask.dataframe as dd

    faster = optimised(frame)
    graph = faster.__dask_graph__()
    keys = faster.__dask_keys__()
    return dd.from_graph(graph, without_rows(frame), frame.divisions, keys, "shared").expr
