"""Work that is done one group at a time."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from fastkde._engine import across_cores
from fastkde._inputs.groups import Groups
from fastkde._model.settings import Settings
from fastkde._tuning import batches as tuning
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

    results = _on_threads(named, chosen, settings) if across_threads else map(named, chosen)
    return with_bar(results, len(chosen), "groups") if settings.progress and chosen else results


def _on_threads(
    work: Callable[[int], Result], chosen: Sequence[int], settings: Settings
) -> Iterator[Result]:
    """Threads slow down work that is mostly in Python. So a long run is first tried both ways."""
    if len(chosen) < tuning.FEWEST_GROUPS_FOR_TRIAL:
        yield from across_cores(work, chosen, settings)
        return
    warm = tuning.GROUPS_TRIED_ON_ONE_THREAD
    tried = 2 * warm
    rest = tried + tuning.GROUPS_TRIED_ON_THREADS
    yield from across_cores(work, chosen[:warm], settings)
    on_one, seconds_on_one = _timed(map(work, chosen[warm:tried]))
    on_many, seconds_on_many = _timed(across_cores(work, chosen[tried:rest], settings))
    yield from on_one
    yield from on_many
    if seconds_on_many < seconds_on_one:
        yield from across_cores(work, chosen[rest:], settings)
    else:
        yield from map(work, chosen[rest:])


def _timed(results: Iterator[Result]) -> tuple[list[Result], float]:
    """With the seconds that each took."""
    start = time.perf_counter()
    found = list(results)
    return found, (time.perf_counter() - start) / len(found)
