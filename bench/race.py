"""A race: fastkde and its rivals on one piece of work, each timed in the same run."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pytest

from fastkde import KDE
from fastkde._api import estimate_of
from fastkde._engine import pinned, tracing
from fastkde._util import cuda
from fastkde._util.arrays import to_host

Call = Callable[[], Any]
Draw = Callable[[np.random.Generator, int], np.ndarray]

CHECKED_POINTS = 48  # at which errors are measured
WARM_UPS = 2
LONGEST_WARM_UP_SECONDS = 5  # after a longer one there is no second
SPIN_DOWN_SECONDS = 0.15  # lets the last contender's spinning threads go to sleep
SECONDS_PER_ENTRY = 0.6
SECONDS_PER_ROUND = 2e-3  # quicker calls are repeated within a round
ROUNDS = (2, 200)  # many, so that quick calls outlast a burst of load on a shared machine
CALLS_PER_ROUND = (1, 1000)

# From this dimension on, normal data are narrowed to keep the density within float32's range.
NARROWED_DIMENSIONS = 64
NARROWING = 0.17


@dataclass(frozen=True)
class Workload:
    """Samples, points and `KDE`'s options."""

    draw: Draw
    n: int
    m: int
    options: dict[str, Any] = field(default_factory=dict, hash=False)
    draw_points: Draw | None = None

    @property
    def keywords(self) -> dict[str, Any]:
        """Scott's rule unless the options name another, as the peers use it."""
        return {"bandwidth": "scott"} | self.options

    @property
    def data(self) -> np.ndarray:
        return _drawn(self.draw, self.n, seed=0)

    @property
    def points(self) -> np.ndarray:
        return _drawn(self.draw_points or self.draw, self.m, seed=1)

    def reference(self) -> KDE:
        options = self.keywords | {"backend": "numpy"}
        if options.get("adaptive") is True:  # the reference would take hours over the pilot
            options["adaptive"] = estimate_of(KDE(self.data, **self.keywords)).local_scales
        return KDE(self.data, **options)


@functools.lru_cache(maxsize=2)
def _drawn(draw: Draw, count: int, seed: int) -> np.ndarray:
    return draw(np.random.default_rng(seed), count)


@functools.cache
def normal(d: int, dtype: str = "float64") -> Draw:
    scale = NARROWING if d >= NARROWED_DIMENSIONS else 1.0
    return lambda rng, count: (scale * rng.standard_normal((count, d))).astype(dtype)


def density_error(workload: Workload, values: Any) -> float:
    exact = workload.reference().pdf(workload.points[:CHECKED_POINTS].astype(np.float64))
    found = np.asarray(to_host(values)[:CHECKED_POINTS], np.float64)
    sizes = np.maximum(abs(exact), np.finfo(np.float64).tiny)
    return float(np.max(abs(found - exact) / sizes))


def grid_error(workload: Workload, result: tuple[list[Any], Any]) -> float:
    """At nodes among the samples."""
    axes, density = result
    places = []
    nodes = []
    for axis, column in zip(axes, workload.data[:CHECKED_POINTS].T, strict=True):
        place = np.searchsorted(axis, column).clip(max=len(axis) - 1)
        places.append(place)
        nodes.append(axis[place])
    exact = workload.reference().pdf(np.column_stack(nodes))
    return float(np.max(abs(density[tuple(places)] / exact - 1)))


@dataclass(frozen=True)
class Entry:
    """A contender. Only the call that its `set_up` returns is timed."""

    name: str
    set_up: Callable[[Workload], Call]
    error: Callable[[Workload, Any], float] | None = density_error
    points: int | None = None  # time only so many of the points, and scale
    workload: Workload | None = None  # if not the race's own
    once: bool = False  # too slow to repeat, and needs no warming


@dataclass(frozen=True)
class Race:
    """The first entry is ours. We must beat the fastest of each target's rivals by its factor."""

    work: str
    workload: Workload
    entries: list[Entry]
    targets: dict[tuple[str, ...], float] = field(default_factory=dict)
    on_gpu: bool = False


def duel(
    work: str, workload: Workload, entries: list[Entry], target: float, on_gpu: bool = False
) -> Race:
    """A race with one target, against the fastest of all the rivals."""
    _ours, *rivals = entries
    return Race(work, workload, entries, {names_of(rivals): target}, on_gpu)


def names_of(entries: list[Entry]) -> tuple[str, ...]:
    return tuple(entry.name for entry in entries)


def ours(
    name: str = "fastkde",
    *,
    use: Callable[[KDE, Any], Any] = KDE.pdf,
    method: str | None = None,
    on_gpu: bool = False,
    options: dict[str, Any] | None = None,
    **entry_fields: Any,
) -> Entry:
    """Construction included. On a GPU, from device array to device array."""

    def set_up(workload: Workload) -> Call:
        xp = cuda.cupy() if on_gpu else np
        data = xp.asarray(workload.data)
        points = xp.asarray(workload.points)
        keywords = {"backend": "cupy" if on_gpu else "numba"} | workload.keywords | (options or {})

        def call() -> Any:
            with pinned(method):
                result = use(KDE(data, **keywords), points)
            if on_gpu:
                xp.cuda.Device().synchronize()
            return result

        return call

    entry_fields.setdefault("error", density_error if use is KDE.pdf else None)
    return Entry(name, set_up, **entry_fields)


def ours_on_grid(size: int, extent: Any = None) -> Entry:
    return ours(use=lambda kde, _points: kde.grid(size, extent), error=grid_error)


def racing(races: list[Race]) -> Callable[..., None]:
    """A pytest-benchmark test with one case for each entry."""

    @pytest.mark.parametrize(
        ("race", "entry"), [_case(race, entry) for race in races for entry in race.entries]
    )
    def test(benchmark: Any, request: pytest.FixtureRequest, race: Race, entry: Entry) -> None:
        whole = entry.workload or race.workload
        timed = replace(whole, m=min(entry.points or whole.m, whole.m))
        benchmark.group = race.work
        result, methods = _time(benchmark, entry.set_up(timed), entry.once)
        section = request.module.__name__.removeprefix("test_")
        benchmark.extra_info.update(
            section=f"{section}_gpu" if race.on_gpu else section,
            name=entry.name,
            methods=methods,
            scale=whole.m / timed.m,
            timed_points=timed.m,
            error=entry.error(timed, result) if entry.error else None,
            ours=entry is race.entries[0],
            targets=[[list(rivals), factor] for rivals, factor in race.targets.items()],
        )

    return test


def _case(race: Race, entry: Entry) -> Any:
    device = "gpu" if race.on_gpu else "cpu"
    lacks_gpu = race.on_gpu and cuda.fault() is not None
    skip = pytest.mark.skipif(lacks_gpu, reason="no GPU")
    return pytest.param(race, entry, id=f"{device}: {race.work}: {entry.name}", marks=skip)


def _time(benchmark: Any, call: Call, once: bool) -> tuple[Any, list[str]]:
    """The call's result, and the methods that its trace shows, if it is one of ours."""
    rounds = 1
    calls = 1
    methods = []
    if not once:
        seconds, methods = _warm_up(call)
        rounds = int(np.clip(SECONDS_PER_ENTRY / seconds, *ROUNDS))
        calls = int(np.clip(SECONDS_PER_ROUND / seconds, *CALLS_PER_ROUND))
    time.sleep(SPIN_DOWN_SECONDS)
    return benchmark.pedantic(call, rounds=rounds, iterations=calls), methods


def _warm_up(call: Call) -> tuple[float, list[str]]:
    for _ in range(WARM_UPS):
        start = time.perf_counter()
        with tracing() as steps:
            call()
        seconds = time.perf_counter() - start
        if seconds > LONGEST_WARM_UP_SECONDS:
            break
    return seconds, list(dict.fromkeys(step.method for step in steps if step.depth == 0))
