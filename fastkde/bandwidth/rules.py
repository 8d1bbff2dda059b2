"""Rules of thumb: multiples of the covariance."""

from collections.abc import Callable

RULES: dict[str, Callable[[float, int], float]] = {
    # Each gives h / sigma from n_eff and d.
    "scott": lambda n, d: float(n ** (-1 / (d + 4))),
    "silverman": lambda n, d: float((n * (d + 2) / 4) ** (-1 / (d + 4))),
}
