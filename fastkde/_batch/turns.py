"""Work that is done one group at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from fastkde._engine import across_cores
from fastkde._inputs.groups import Groups
from fastkde._model.settings import Settings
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

    results = across_cores(named, chosen, settings) if across_threads else map(named, chosen)
    return with_bar(results, len(chosen), "groups") if settings.progress and chosen else results
