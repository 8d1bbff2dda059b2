"""Work that is done one group at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from fastkde._engine import across_cores
from fastkde._inputs.groups import Groups
from fastkde._model.settings import Settings
from fastkde._tuning import batches as tuning
from fastkde._util.arrays import slices
from fastkde._util.progress import with_bar

Result = TypeVar("Result")


def in_turn(
    work: Callable[[int], Result],
    chosen: Sequence[int],
    groups: Groups,
    settings: Settings,
    *,
    across_threads: bool,
) -> Iterator[Result]:
    """The result for each chosen group, in order. An error names the first group that has one."""

    def named(group: int) -> Result:
        with groups.naming(group):
            return work(group)

    def of_task(task: slice) -> list[Result]:
        return [named(group) for group in chosen[task]]

    results: Iterator[Result] = map(named, chosen)
    if across_threads and len(chosen) > 1:
        size = min(math.ceil(len(chosen) / tuning.FEWEST_TASKS), tuning.MOST_GROUPS_PER_TASK)
        tasks = list(slices(len(chosen), size))
        results = chain.from_iterable(across_cores(of_task, tasks, settings))
    return with_bar(results, len(chosen), "groups") if settings.progress and chosen else results
