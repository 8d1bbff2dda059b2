"""Probabilities and modes on inputs that invite a slow path, against plain `pdf`."""

import functools
import itertools

import numpy as np
from race import Race, Workload, duel, ours, racing

from fastkde import KDE

MOST_PDF_CALLS = 20  # that a few correlated boxes may cost
MOST_SLOWDOWN_BY_AN_OFFSET = 2
MOST_SLOWDOWN_PER_MODE = 2  # with ten times as many
NOW = 1_700_000_000  # seconds since 1970
DAY = 86_400
NANOSECONDS = 10**9


@functools.cache
def correlated(d, rho):
    covariance = rho + (1 - rho) * np.eye(d)
    return lambda rng, count: rng.multivariate_normal(np.zeros(d), covariance, count)


@functools.cache
def positive(d):
    return lambda rng, count: np.abs(correlated(d, 0.8)(rng, count))


@functools.cache
def clock(start, unit, dtype):
    """Whole seconds over a day."""
    return lambda rng, count: ((start + rng.integers(0, DAY, count)) * unit).astype(dtype)


def mass(kde, points):
    return kde.mass(points - 0.5, points + 0.5)


def percentiles(kde, _points):
    return kde.ppf(np.linspace(0.01, 0.99, 99))


def interval(kde, _points):
    return kde.interval(0.9)


def modes(kde, _points):
    return kde.modes()


def correlated_races():
    cases = itertools.product((2, 3), (0.5, 0.99), [(10**3, 100), (10**5, 100), (10**6, 1)])
    for d, rho, (n, m) in cases:
        work = f"cdf, correlation {rho}, n = {n:,}, m = {m}, d = {d}"
        entries = [ours(use=KDE.cdf), ours("plain pdf", error=None)]
        yield duel(work, Workload(correlated(d, rho), n, m), entries, 1 / MOST_PDF_CALLS)
    for d in (2, 3):
        plain = ours("plain pdf", error=None)
        workload = Workload(correlated(d, 0.5), n=10**5, m=100)
        work = f"mass, correlation 0.5, n = 100,000, m = 100, d = {d}"
        yield duel(work, workload, [ours(use=mass), plain], 1 / MOST_PDF_CALLS)
        bounded = ours(use=KDE.cdf, options={"bounds": [(0, None)] * d})
        work = f"cdf, correlated and positive, n = 100,000, m = 100, d = {d}"
        yield duel(work, Workload(positive(d), 10**5, 100), [bounded, plain], 1 / MOST_PDF_CALLS)


def clock_races():
    def times(start, unit, dtype):
        return Workload(clock(start, unit, dtype), 10**5, 10**5, {"bandwidth": 600.0 * unit})

    for use in (KDE.cdf, percentiles, interval):
        for name, unit, dtype in [("seconds", 1, "float64"), ("nanoseconds", NANOSECONDS, "int64")]:
            entries = [
                ours(use=use),
                ours("no offset", use=use, workload=times(0, unit, dtype)),
                ours("plain pdf", error=None),
            ]
            work = f"{use.__name__}, Unix {name}, n = 100,000"
            yield Race(
                work,
                times(NOW, unit, dtype),
                entries,
                {("no offset",): 1 / MOST_SLOWDOWN_BY_AN_OFFSET},
            )


def mode_race():
    def scattered(count):
        """Nearly every sample is a mode."""
        return Workload(
            lambda rng, n: rng.uniform(0, 20 * count**0.5, (n, 2)), count, count, {"bandwidth": 1.0}
        )

    entries = [
        ours(use=modes),
        ours("2,000 modes", use=modes, workload=scattered(2000)),
        ours("plain pdf", error=None),
    ]
    targets = {("2,000 modes",): 1 / (10 * MOST_SLOWDOWN_PER_MODE)}
    return Race("20,000 modes, d = 2", scattered(20_000), entries, targets)


test_box_cliffs = racing([*correlated_races(), *clock_races(), mode_race()])
