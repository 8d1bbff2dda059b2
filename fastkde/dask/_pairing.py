"""Keeps weights with their rows when they come as a collection of their own.

Dask optimises each collection apart, so `frame[["x"]]` and `frame.w` each get a run of their own of whatever made
the frame. Two runs of a shuffle, a merge or a sort put the rows in different orders.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from fastkde._inputs import labels, parsing
from fastkde._util.arrays import is_instance
from fastkde.dask import _blocks
from fastkde.dask._tasks import WAY_OUT

# A task of each of Dask's ways to shuffle a frame: on disk, between workers, and as plain tasks.
_SHUFFLE_TASKS = (
    "zpartd",
    "shuffle-transfer",
    "hash-join-transfer",
    "group-taskshuffle",
    "group-simpleshuffle",
)


class Pairs(NamedTuple):
    """Delayed blocks of the data, and of the weights of the same rows."""

    data: list[Any]
    weights: list[Any]
    by_label: bool = False  # whether the index alone ties a weight to its row


def paired(data: Any, weights: Any) -> Pairs:
    """Either may be a Dask collection or in memory.

    Raises:
        ValueError: If the two can be matched neither by position nor by index.
    """
    if _blocks.is_frame(weights) and weights.ndim != 1:
        raise ValueError(
            "weights: expected one for each sample, got a data frame. Pass one of its columns."
        )
    if _blocks.is_frame(data) and (
        _blocks.is_frame(weights) or is_instance(weights, "pandas", "Series")
    ):
        return _of_frames(data, weights)
    if _blocks.is_frame(weights) and labels.row_index(data) is not None:
        _require_lasting_index(weights)
        whole = _blocks.own_partitions(weights.repartition(npartitions=1))
        return Pairs(_as_blocks(data), whole, by_label=bool(_shuffles(weights)))
    return _by_position(data, weights)


def _of_frames(data: Any, weights: Any) -> Pairs:
    import dask.dataframe as dd  # it needs pandas, which those who pass arrays may lack

    if not _blocks.is_frame(weights):
        weights = dd.from_pandas(weights, npartitions=1, sort=False)
    data, weights = _on_one_run(data, weights)
    same_cuts = data.npartitions == weights.npartitions
    if data.known_divisions and weights.known_divisions:
        same_cuts = data.divisions == weights.divisions
    same_order = _shuffles(data) == _shuffles(weights)
    if same_cuts and same_order:
        return Pairs(_blocks.own_partitions(data), _blocks.own_partitions(weights))

    if not same_order:
        _require_lasting_index(data)
        _require_lasting_index(weights)
    count = data.npartitions
    return Pairs(_dealt_by_index(data, count), _dealt_by_index(weights, count), by_label=True)


def _dealt_by_index(frame: Any, count: int) -> list[Any]:
    """In `count` blocks, with each row in the one that its label's hash picks."""
    if frame.ndim == 2:
        return _blocks.own_partitions(frame.shuffle(on_index=True, npartitions=count))
    # Workers can only shuffle whole frames.
    dealt = _dealt_by_index(frame.to_frame("values"), count)
    return [block["values"] for block in dealt]


def _require_lasting_index(frame: Any) -> None:
    """A merge or `reset_index` numbers the rows anew. With several partitions that shows, as repeated labels."""
    if frame.npartitions == 1 and frame._meta.index.name is None and _shuffles(frame):
        raise ValueError(
            "weights: cannot be aligned with the data, as an unnamed index after a shuffle, merge or sort may "
            f"number the rows differently on each run. {WAY_OUT}"
        )


def _by_position(data: Any, weights: Any) -> Pairs:
    if _shuffles(data) != _shuffles(weights):
        raise ValueError(
            "weights: cannot be paired with the data by position, as a shuffle, merge or sort gives its rows "
            f"a new order on each run. {WAY_OUT} Or persist the frame before taking arrays from it."
        )
    if not dask.is_dask_collection(data) or _row_partitions(data) == 1:
        weights = _in_one_block(weights)
    elif isinstance(data, da.Array) and not _blocks.is_frame(weights):
        weights = _chunked_like(data, weights)

    if isinstance(data, da.Array) and isinstance(weights, da.Array):
        # Together, so that a task which both need runs once.
        data, weights = dask.optimize(_blocks.with_whole_rows(data), weights)
        pairs = Pairs(
            list(data.to_delayed(optimize_graph=False).ravel()),
            list(weights.to_delayed(optimize_graph=False).ravel()),
        )
    else:
        pairs = Pairs(_as_blocks(data), _as_blocks(weights))
    if len(pairs.weights) != len(pairs.data) and all(map(dask.is_dask_collection, (data, weights))):
        # An array taken from a frame has the partitions of its fused reads.
        pairs = Pairs(_blocks.row_blocks(data), _blocks.row_blocks(weights))
    if len(pairs.weights) != len(pairs.data):
        raise ValueError(
            f"weights: has {len(pairs.weights)} partitions and the data have {len(pairs.data)}. {WAY_OUT} "
            "Or partition them alike."
        )
    return pairs


def _row_partitions(collection: Any) -> int:
    return int(collection.npartitions if _blocks.is_frame(collection) else collection.numblocks[0])


def _in_one_block(weights: Any) -> Any:
    if _blocks.is_frame(weights):
        return weights.repartition(npartitions=1)
    if isinstance(weights, da.Array) and weights.npartitions > 1:
        return weights.rechunk(-1)
    return weights


def _chunked_like(data: Any, weights: Any) -> Any:
    """As they are, if either length is unknown."""
    if not isinstance(weights, da.Array):
        weights = da.from_array(parsing.numeric(weights, "weights"), chunks=-1)
    n = data.shape[0]
    if math.isnan(n) or np.isnan(weights.shape).any():
        return weights
    if weights.shape != (n,):
        raise ValueError(
            f"weights: expected shape ({n},), one for each sample; got {weights.shape}."
        )
    return weights.rechunk(data.chunks[:1])


def _as_blocks(value: Any) -> list[Any]:
    return (
        _blocks.own_partitions(value)
        if dask.is_dask_collection(value)
        else [dask.delayed(value, traverse=False)]
    )


def _shuffles(value: Any) -> set[str]:
    """Names for the runs of shuffles that `value` is still to go through."""
    if not dask.is_dask_collection(value):
        return set()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in value.__dask_graph__()}
    return {name for name in names if any(task in name for task in _SHUFFLE_TASKS)}


def _on_one_run(data: Any, weights: Any) -> tuple[Any, Any]:
    """The same two frames, with every step that they share fixed as tasks, which the optimiser cannot part."""
    import dask.dataframe as dd

    roots = [data.expr, weights.expr]
    fixed_names: set[str] = set()
    while True:
        forks = {step._name: step for step in _forks(roots) if step._name not in fixed_names}
        if not forks:
            break
        # The earliest first, so that a later one is built on it and not on another run.
        fork = min(forks.values(), key=lambda step: len(list(step.walk())))
        fixed = _as_tasks(_needed_part(dd.get_collection_type(fork._meta)(fork), roots)).expr
        fixed_names.add(fixed._name)
        roots = [root.substitute(fork, fixed) for root in roots]
    data_root, weights_root = roots
    return type(data)(data_root), type(weights)(weights_root)


def _forks(roots: list[Any]) -> Iterator[Any]:
    """The steps that both expressions take, from which either goes its own way."""
    in_data, in_weights = ({step._name for step in root.walk() if step.ndim} for root in roots)
    shared = in_data & in_weights
    for root in roots:
        if root._name in shared:
            yield root
        for step in root.walk():
            if step._name not in shared:
                yield from (source for source in step.dependencies() if source._name in shared)


def _needed_part(frame: Any, roots: list[Any]) -> Any:
    """Only some of its columns, if all that the expressions do with it is to select those."""
    from dask.dataframe.dask_expr._expr import Projection

    steps = [step for root in roots for step in root.walk()]
    users = [
        step for step in steps if any(source._name == frame._name for source in step.dependencies())
    ]
    is_root = any(root._name == frame._name for root in roots)
    if frame.ndim < 2 or is_root or not all(isinstance(step, Projection) for step in users):
        return frame
    needed = {column for step in users for column in step.columns}
    return frame[[column for column in frame.columns if column in needed]]


def _as_tasks(frame: Any) -> Any:
    import dask.dataframe as dd

    faster = _blocks.optimised(frame)
    return dd.from_graph(
        faster.__dask_graph__(), frame._meta, frame.divisions, faster.__dask_keys__(), "shared"
    )
