"""A race: fastkde and its rivals on one piece of work, each timed in the same run."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytest

from fastkde import KDE
from fastkde._engine import pinned
from fastkde._util import cuda
from fastkde._util.arrays import to_host

CHECKED = 48  # points at which errors are measured
Call = Callable[[], Any]


@dataclass(frozen=True)
class Job:
    """Samples and points. Each contender sets itself up from these; only the call that it returns is timed."""

    draw: Callable[[np.random.Generator, int], np.ndarray]
    n: int
    m: int
    options: dict[str, Any] = field(default_factory=dict, hash=False)
    draw_points: Callable[[np.random.Generator, int], np.ndarray] | None = None

    @property
    def data(self) -> np.ndarray:
        return _drawn(self.draw, self.n, 0)

    @property
    def points(self) -> np.ndarray:
        return _drawn(self.draw_points or self.draw, self.m, 1)

    def reference(self) -> KDE:
        options = self.options | {"backend": "numpy"}
        if options.get("adaptive") is True:  # the reference would take hours over the pilot
            options["adaptive"] = KDE(self.data, **self.options)._estimate.local_scales
        return KDE(self.data, **options)


@functools.lru_cache(maxsize=2)
def _drawn(
    draw: Callable[[np.random.Generator, int], np.ndarray], count: int, seed: int
) -> np.ndarray:
    return draw(np.random.default_rng(seed), count)


@functools.cache
def normal(d: int, dtype: str = "float64") -> Callable[[np.random.Generator, int], np.ndarray]:
    scale = 0.17 if d >= 64 else 1.0  # keeps the density within float32's range
    return lambda rng, count: (scale * rng.standard_normal((count, d))).astype(dtype)


def density_error(job: Job, values: Any) -> float:
    exact = job.reference().pdf(job.points[:CHECKED].astype(np.float64))
    found = np.asarray(to_host(values)[:CHECKED], np.float64)
    return float(np.max(abs(found - exact) / np.maximum(abs(exact), 1e-300)))


@dataclass(frozen=True)
class Entry:
    name: str
    set_up: Callable[[Job], Call]
    error: Callable[[Job, Any], float] | None = density_error
    points: int | None = None  # time only so many of the points, and scale
    job: Job | None = None  # if not the race's own
    once: bool = False  # too slow to repeat, and needs no warming


@dataclass(frozen=True)
class Race:
    """The first entry is ours. Each target names rivals, the fastest of which we must beat by its factor."""

    work: str
    job: Job
    entries: list[Entry]
    targets: dict[tuple[str, ...], float] = field(default_factory=dict)
    on_gpu: bool = False


def ours(
    name: str = "fastkde",
    use: Callable[[KDE, Any], Any] = KDE.pdf,
    method: str | None = None,
    *,
    on_gpu: bool = False,
    **keywords: Any,
) -> Entry:
    """Construction included. On a GPU, from device array to device array."""
    entry = {
        key: keywords.pop(key) for key in ("error", "points", "job", "once") if key in keywords
    }

    def set_up(job: Job) -> Call:
        xp = cuda.cupy() if on_gpu else np
        data, points = xp.asarray(job.data), xp.asarray(job.points)
        options = {"backend": "cupy" if on_gpu else "numba"} | job.options | keywords

        def call() -> Any:
            with pinned(method):
                result = use(KDE(data, **options), points)
            if on_gpu:
                xp.cuda.Device().synchronize()
            return result

        return call

    return Entry(name, set_up, **({"error": density_error if use is KDE.pdf else None} | entry))


def racing(races: list[Race]) -> Callable[..., None]:
    """A pytest-benchmark test with one case for each entry."""
    no_gpu = pytest.mark.skipif(cuda.fault() is not None, reason="no GPU")
    cases = [
        pytest.param(
            race,
            entry,
            id=f"{'gpu' if race.on_gpu else 'cpu'}: {race.work}: {entry.name}",
            marks=[no_gpu] * race.on_gpu,
        )
        for race in races
        for entry in race.entries
    ]

    @pytest.mark.parametrize(("race", "entry"), cases)
    def test(benchmark: Any, request: pytest.FixtureRequest, race: Race, entry: Entry) -> None:
        benchmark.group, whole = race.work, entry.job or race.job
        job = (
            whole
            if entry.points is None
            else Job(
                whole.draw, whole.n, min(entry.points, whole.m), whole.options, whole.draw_points
            )
        )
        call, seconds = entry.set_up(job), 1.0
        for _ in range(0 if entry.once else 2):
            start = time.perf_counter()
            call()
            seconds = time.perf_counter() - start
            if seconds > 5:
                break
        time.sleep(0.15)  # lets the last contender's spinning threads go to sleep
        rounds = 1 if entry.once else int(np.clip(0.6 / seconds, 2, 15))
        result = benchmark.pedantic(
            call, rounds=rounds, iterations=int(np.clip(2e-3 / seconds, 1, 1000))
        )
        benchmark.extra_info.update(
            section=request.module.__name__.removeprefix("test_") + "_gpu" * race.on_gpu,
            name=entry.name,
            scale=whole.m / job.m,
            timed_points=job.m,
            error=entry.error and entry.error(job, result),
            ours=entry is race.entries[0],
            targets=[[list(rivals), factor] for rivals, factor in race.targets.items()],
        )

    return test
